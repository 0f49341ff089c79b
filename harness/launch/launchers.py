"""Takes built runs to their end: in our own loop on this machine, on Slurm, or by another of Hydra's launchers."""

from collections.abc import Sequence
from dataclasses import dataclass

from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.launch.listener import Listener
from harness.launch.local import execute
from harness.runs.measure import prepare_for_a_job
from harness.stages import Built, Planned, Refused

_BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


@dataclass(frozen=True)
class Queued:
    """A run that Slurm has."""

    planned: Planned
    job_id: str


def is_slurm(config: DictConfig) -> bool:
    return str(config.hydra.launcher._target_).endswith("submitit_launcher.SlurmLauncher")


def launch(
    runs: Sequence[Built | Refused], queued: list[Queued], context: HydraContext, config: DictConfig, listener: Listener
) -> None:
    """Hydra's basic launcher composes again for each job, so it is used only where callbacks wait for its jobs."""
    local = config.hydra.launcher._target_ == _BASIC_LAUNCHER and not config.hydra.callbacks
    elsewhere = []
    for run in runs:
        listener.started(run.planned)
        if isinstance(run, Built) and not local:
            prepare_for_a_job(run, listener.say)
            elsewhere.append(run)
            continue
        try:
            execute(run, listener.say)
        finally:
            listener.ended(run.planned)
    if is_slurm(config) and (queued or elsewhere):
        from harness.launch.slurm.queue import submit, wait_for

        wait_for(queued + (submit(elsewhere, context, config) if elsewhere else []), listener)
    elif elsewhere:
        _by_another_launcher(elsewhere, context, config, listener)


def _by_another_launcher(runs: Sequence[Built], context: HydraContext, config: DictConfig, listener: Listener) -> None:
    from harness.launch.handover import hand_over, record_if_vanished

    launcher, jobs = hand_over(runs, context, config)
    detail = ""
    try:
        launcher.launch(jobs, initial_job_idx=0)
    except Exception as error:
        # A launcher raises when one job is lost. The store tells what became of each.
        detail = f" The launcher said: {(str(error).strip().splitlines() or [type(error).__name__])[0]}"
    for run in runs:
        record_if_vanished(run.planned, detail)
        listener.ended(run.planned)
