"""Hands prepared runs to a launcher: our own loop on this machine, or any of Hydra's."""

import dataclasses
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.execution.plan import Run, Verdict
from harness.execution.running import execute
from harness.results.store import load_record

_BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


@dataclass(frozen=True)
class _RunFromFile:
    """Hydra's task function. A job carries only a number, so no user's text has to survive Hydra's grammar."""

    folder: Path

    def __call__(self, config: DictConfig) -> None:
        run = pickle.loads((self.folder / f"{config.planned_run}.pickle").read_bytes())
        if execute(run) == "interrupted":
            raise KeyboardInterrupt


def stays_here(config: DictConfig) -> bool:
    return "slurm" not in config.hydra.launcher._target_.lower()


def launch(
    runs: Sequence[Run],
    context: HydraContext,
    config: DictConfig,
    on_start: Callable[[Run], None],
    on_end: Callable[[Run], None],
) -> None:
    """Hydra's basic launcher composes again for each job, so it is used only where callbacks wait for its jobs."""
    local = config.hydra.launcher._target_ == _BASIC_LAUNCHER and not config.hydra.callbacks
    here = runs if local else [run for run in runs if run.verdict]
    for run in here:
        on_start(run)
        status = execute(run)
        on_end(run)
        if status == "interrupted":
            raise KeyboardInterrupt
    if not local and (elsewhere := [run for run in runs if not run.verdict]):
        _through_hydra(elsewhere, context, config, on_end)


def _through_hydra(
    runs: Sequence[Run], context: HydraContext, config: DictConfig, on_end: Callable[[Run], None]
) -> None:
    folder = runs[0].folder.parent / ".launcher"
    folder.mkdir(parents=True, exist_ok=True)
    for number, run in enumerate(runs):
        (folder / f"{number}.pickle").write_bytes(pickle.dumps(run))
    place = f"hydra.sweep.dir='{folder}'"
    config.hydra.sweep.dir = str(folder)
    config.hydra.overrides.hydra.append(place)
    launcher = Plugins.instance().instantiate_launcher(context, _RunFromFile(folder), config)
    trouble = ""
    try:
        launcher.launch([[f"+planned_run={number}"] for number in range(len(runs))], initial_job_idx=0)
    except Exception as error:
        # A launcher raises when one job is lost. The store tells what became of each.
        trouble = f" The launcher said: {str(error).strip().splitlines()[0] if str(error) else type(error).__name__}."
    for run in runs:
        if load_record(run.folder) is None:
            verdict = Verdict("interrupted", f"Its job ended without a record.{trouble} Run it again.")
            execute(dataclasses.replace(run, verdict=verdict))
        on_end(run)
