"""Sweeps from Python."""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from harness.cli.progress import Progress
from harness.cli.run import read_call
from harness.config.composer import apart_from_the_callers_hydra
from harness.config.overrides import read_axes
from harness.errors import UsageError
from harness.launch.listener import Listener
from harness.launch.sweep import run_sweep
from harness.plan.expand import expand, first_choices

if TYPE_CHECKING:
    import pandas as pd

__all__ = ["UsageError", "run"]


def run(
    *overrides: str, config_dir: str | os.PathLike[str] | None = None, progress: bool = False, **keys: Any
) -> "pd.DataFrame":
    """Runs a sweep, and returns a row for each point, as `harness.report.load` does.

    `overrides` are the command line's arguments. `keys` say the same in Python: a list sweeps, and a dict holds a
    group's keys, as in `run("framework=torch", batch=[1, 8], model={"path": "a.onnx"})`. A failed run is a row with
    its status and reason. A bad call raises UsageError. Nothing is printed without `progress`.
    """
    from harness.report import load

    if not all(isinstance(each, str) for each in overrides):
        raise UsageError('Give each override as text of its own, as in run("model=tiny", "batch=1,8").')
    with apart_from_the_callers_hydra():
        call = read_call([*overrides, *([f"--config-dir={os.fspath(config_dir)}"] if config_dir else [])])
        if call.only_shows:
            raise UsageError("--help, --cfg and their like only show something. Use them on the command line.")
        axes = call.axes | read_axes(_as_yaml_has_it(keys), call.composer)
        points, listener = expand(call.composer, axes), Progress() if progress else Listener()
        result = run_sweep(call.composer, first_choices(call.composer, axes), points, listener)
    if result.interrupted:
        raise KeyboardInterrupt
    return load(*(outcome.folder for outcome in result.outcomes))


def _as_yaml_has_it(value: Any) -> Any:
    """Tuples, ranges and arrays are lists. A path stays one, so that a comma in it doesn't sweep."""
    if isinstance(value, Mapping):
        return {str(name): _as_yaml_has_it(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_yaml_has_it(item) for item in value]
    return value
