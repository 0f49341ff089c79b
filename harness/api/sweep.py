"""Runs a sweep, and reads a call from Python as the command line would read its own."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from harness.config.arguments import Call, read_call
from harness.config.composer import Composer
from harness.config.hydra_internals import isolated_hydra
from harness.config.overrides import read_axes
from harness.errors import RigbenchError, UsageError
from harness.executors.executor import Executor
from harness.executors.finished import SweepResult
from harness.executors.progress import Listener, Progress
from harness.plan.expand import RequestedPoint, expand, first_choices
from harness.system.credentials import mask_text

if TYPE_CHECKING:
    import pandas as pd

Folder = str | os.PathLike[str] | None


def run(*overrides: str, config_dir: Folder = None, progress: bool = False, **keys: Any) -> "pd.DataFrame":
    """Runs a sweep, and returns a row for each point, as `harness.report.load` does.

    `overrides` are the command line's arguments. `keys` say the same in Python: a list sweeps, and a dict holds a
    group's keys, as in `run("framework=torch", batch=[1, 8], model={"path": "a.onnx"})`. A failed run is a row with
    its status and reason. A bad call raises UsageError. Nothing is printed without `progress`.
    """
    from harness.report import load

    with python_call(overrides, config_dir, keys) as call:
        points, choices = expand(call.composer, call.axes), first_choices(call.composer, call.axes)
        result = run_sweep(call.composer, choices, points, Progress() if progress else Listener())
    if result.interrupted:
        raise KeyboardInterrupt
    return load(*(each.folder for each in result.runs))


def run_sweep(
    composer: Composer, choices: dict[str, str], points: Sequence[RequestedPoint], listener: Listener
) -> SweepResult:
    """Resolves, plans and carries out the points. The config that `choices` compose names the launcher."""
    executor = Executor(composer, choices, listener)
    callbacks = executor.context.callbacks
    callbacks.on_multirun_start(config=executor.config, config_name=composer.config_name)
    with contextlib.closing(listener):
        result = executor.execute(executor.plan(executor.resolve(points)))
    callbacks.on_multirun_end(config=executor.config, config_name=composer.config_name)
    return result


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


def _as_yaml_has_it(value: Any) -> Any:
    """Turns tuples, ranges and arrays into lists. A path stays one, so that a comma in it doesn't sweep."""
    if isinstance(value, Mapping):
        return {str(name): _as_yaml_has_it(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [_as_yaml_has_it(item) for item in value]
    return value
