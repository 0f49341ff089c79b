"""Takes planned runs to their end: in our own loop on this machine, on Slurm, or by another of Hydra's launchers."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.execution.plan import Run
from harness.execution.preparation import Preparer
from harness.execution.running import execute

_BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


class Listener(Protocol):
    def say(self, line: str) -> None: ...
    def started(self, run: Run) -> None: ...
    def ended(self, run: Run) -> None: ...


def is_slurm(config: DictConfig) -> bool:
    return str(config.hydra.launcher._target_).endswith("submitit_launcher.SlurmLauncher")


def launch(
    runs: Sequence[Run], preparer: Preparer, context: HydraContext, config: DictConfig, listener: Listener
) -> None:
    """Hydra's basic launcher composes again for each job, so it is used only where callbacks wait for its jobs."""
    local = config.hydra.launcher._target_ == _BASIC_LAUNCHER and not config.hydra.callbacks
    elsewhere = []
    for run in runs:
        if not run.job_id:
            listener.started(run)
            run = preparer.with_network(run) if local else preparer.with_everything(run)
        if run.job_id or not (local or run.verdict):
            elsewhere.append(run)
            continue
        try:
            execute(run)
        finally:
            listener.ended(run)
    if any(run.job_id for run in elsewhere) or (elsewhere and is_slurm(config)):
        from harness.execution.slurm.queue import submit, wait_for

        queued, new = [run for run in elsewhere if run.job_id], [run for run in elsewhere if not run.job_id]
        ids = submit(new, context, config) if new else []
        submitted = [dataclasses.replace(run, job_id=job_id) for run, job_id in zip(new, ids, strict=True)]
        wait_for(queued + submitted, listener.say, listener.ended)
    elif elsewhere:
        _by_another_launcher(elsewhere, context, config, listener)


def _by_another_launcher(runs: Sequence[Run], context: HydraContext, config: DictConfig, listener: Listener) -> None:
    from harness.execution.handover import hand_over, record_if_vanished

    launcher, jobs = hand_over(runs, context, config)
    detail = ""
    try:
        launcher.launch(jobs, initial_job_idx=0)
    except Exception as error:
        # A launcher raises when one job is lost. The store tells what became of each.
        detail = f" The launcher said: {(str(error).strip().splitlines() or [type(error).__name__])[0]}"
    for run in runs:
        record_if_vanished(run, detail)
        listener.ended(run)
