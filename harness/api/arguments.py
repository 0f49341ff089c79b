"""Reads the arguments of the API's functions as the command line would read its own."""

import argparse
import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from harness.config.arguments import Call, read_call
from harness.config.flags import duration, percent
from harness.config.hydra_internals import isolated_hydra
from harness.config.overrides import read_axes
from harness.errors import RigbenchError, UsageError
from harness.system.credentials import mask_text

Folder = str | os.PathLike[str] | None
Amount = float | str | None


@contextlib.contextmanager
def python_call(overrides: Sequence[str], config_dir: Folder, keys: dict[str, Any]) -> Iterator[Call]:
    """Gives the call. Meanwhile the caller's Hydra is kept apart, and secrets are kept out of any error."""
    if not all(isinstance(each, str) for each in overrides):
        raise UsageError('Give each override as text of its own, as in run("model=tiny", "batch=1,8").')
    try:
        with isolated_hydra():
            call = read_call([*overrides, *([f"--config-dir={os.fspath(config_dir)}"] if config_dir else [])])
            if call.only_shows:
                raise UsageError("--help, --cfg and their like only show something. Use them on the command line.")
            yield call.replace(axes=call.axes | read_axes(_as_yaml_has_it(keys), call.composer))
    except RigbenchError as error:
        error.args = (mask_text(str(error)),)
        raise error from None


def read_limits(within: Amount, budget: Amount) -> tuple[float | None, float | None]:
    """Returns a search's `within` as a share, and its `budget` in seconds."""
    try:
        percentage = None if within is None else percent(str(within))
        budget_s = None if budget is None else duration(str(budget))
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{error}.") from None
    if percentage is not None and not 0 < percentage < 100:
        raise UsageError("--within must lie between 0 and 100. Give a percentage such as 2.")
    return percentage and percentage / 100, budget_s


def _as_yaml_has_it(value: Any) -> Any:
    """Turns tuples, ranges and arrays into lists. A path stays one, so that a comma in it doesn't sweep."""
    if isinstance(value, Mapping):
        return {str(name): _as_yaml_has_it(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_yaml_has_it(item) for item in value]
    return value
