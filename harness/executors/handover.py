"""Hands built runs over, in files, to the processes that one of Hydra's launchers starts.

A run is pickled without its secrets, which reach its job in a variable instead.
"""

import contextlib
import dataclasses
import json
import os
import pickle
import signal
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.compare.job import ComparisonJob
from harness.config.hydra_internals import start_launcher
from harness.config.resolved import resolved_tree
from harness.config.user_text import secrets_of
from harness.environments.variables import JOB_SECRETS
from harness.errors import RigbenchError
from harness.executors.local import execute
from harness.executors.progress import Listener
from harness.frozen import Frozen
from harness.records.store import has_final_record, load_record
from harness.stages import Built, Planned, Refused, Status
from harness.system.cache import hold, hold_shared_kinds
from harness.system.credentials import remember
from harness.system.slurm import own_job_is_over
from harness.system.text import first_line

# A shorter secret is withheld only where it is a whole value.
_SHORTEST_PART = 4
Withheld = list[str | int | float]
LAUNCHER_FOLDER = ".launcher"
# NFS remembers for up to a minute that a file was not there.
_NFS_DELAY_S = 90


class _Withholding(pickle.Pickler):
    """A pickler that writes an index into `withheld` in place of each value with a secret."""

    def __init__(self, file: IO[bytes], secrets: Collection[str], withheld: Withheld) -> None:
        super().__init__(file)
        self._secrets, self._withheld = secrets, withheld
        self._parts = [each for each in secrets if len(each) >= _SHORTEST_PART]

    def persistent_id(self, value: Any) -> int | None:
        if type(value) not in (str, int, float):
            return None
        if not (str(value) in self._secrets or (type(value) is str and any(each in value for each in self._parts))):
            return None
        if value not in self._withheld:
            self._withheld.append(value)
        return self._withheld.index(value)


class _Restoring(pickle.Unpickler):
    def persistent_load(self, index: Any) -> Any:
        if JOB_SECRETS not in os.environ:
            raise RigbenchError(
                f"This run's settings hold a secret, and the variable {JOB_SECRETS} did not bring it to the job. "
                "Let jobs inherit the caller's variables, as Slurm's --export=ALL does."
            )
        return json.loads(os.environ[JOB_SECRETS])[index]


def dump_without(secrets: Collection[str], job: object, file: IO[bytes], withheld: Withheld) -> None:
    """Pickles the job, and adds each value that holds one of the secrets to `withheld` instead."""
    (_Withholding(file, secrets, withheld) if secrets else pickle.Pickler(file)).dump(job)


def load_job(file: IO[bytes]) -> Any:
    """Unpickles a job, with the values that were withheld from its file."""
    return _Restoring(file).load()


@contextlib.contextmanager
def exported(withheld: Withheld) -> Iterator[None]:
    """Puts the withheld values into a variable, for the jobs that are started meanwhile."""
    if withheld:
        os.environ[JOB_SECRETS] = json.dumps(withheld)
    try:
        yield
    finally:
        os.environ.pop(JOB_SECRETS, None)


def launcher_folder(runs: Sequence[Built | ComparisonJob]) -> Path:
    """Returns the folder in the runs' sweep that holds the launcher's files."""
    return runs[0].planned.folder.parent / LAUNCHER_FOLDER


def handover_file(folder: Path, number: int) -> Path:
    """Returns the file with a job's run. It holds no secret, is private, and stays only while the job may start."""
    return folder / f"{number}.pickle"


class _RunFromFile(Frozen):
    """Hydra's task function. A job carries only a number, so no user's text has to survive Hydra's grammar."""

    folder: Path

    def __call__(self, config: DictConfig) -> None:
        file = handover_file(self.folder, config.planned_run)
        try:
            with file.open("rb") as stream:
                secrets, run = load_job(stream)
        except FileNotFoundError:
            print("This job had ended for good. To do its run again, repeat the command that submitted it.")
            return
        remember(secrets)
        # submitit ignores the signal that cancels a job, which would leave the run without a record.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            if not has_final_record(run.planned.folder):
                hold_shared_kinds()
                for side in run.sides:
                    for entry in side.site.environment.cache_entries if side.site else ():
                        hold(entry)
                execute(run, lambda line: None)
        finally:
            signal.signal(signal.SIGTERM, before)
            if has_final_record(run.planned.folder) or own_job_is_over():
                file.unlink(missing_ok=True)


@contextlib.contextmanager
def hand_over(
    runs: Sequence[Built | ComparisonJob], context: HydraContext, config: DictConfig
) -> Iterator[tuple[Launcher, list[list[str]]]]:
    """Writes each run to its file, and yields the launcher with each job's overrides. Jobs inherit the secrets."""
    withheld: Withheld = []
    folder = launcher_folder(runs)
    folder.mkdir(parents=True, exist_ok=True)
    for number, run in enumerate(runs):
        # Made here, so that this machine never remembers it as missing.
        run.planned.folder.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(handover_file(folder, number), os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            secrets = {each for side in run.sides for each in secrets_of(resolved_tree(side.planned.spec))}
            dump_without(secrets, (secrets, _safe_to_store(run)), file, withheld)
    launcher = start_launcher(context, config, _RunFromFile(folder), folder)
    with exported(withheld):
        yield launcher, [[f"+planned_run={number}"] for number in range(len(runs))]


def run_by_launcher(
    runs: Sequence[Built | ComparisonJob], context: HydraContext, config: DictConfig, listener: Listener
) -> None:
    """Has a launcher other than Slurm's carry out the runs, and sees to it that each has a record."""
    detail = ""
    with hand_over(runs, context, config) as (launcher, jobs):
        try:
            launcher.launch(jobs, initial_job_idx=0)
        except Exception as error:
            # A launcher raises when one job is lost. The store tells what became of each.
            detail = f" The launcher said: {first_line(error)}"
        finally:
            for number in range(len(runs)):
                handover_file(launcher_folder(runs), number).unlink(missing_ok=True)
    for run in runs:
        ensure_record(run.planned, detail)
        listener.ended(run.planned)


def _safe_to_store(job: Built | ComparisonJob) -> Built | Refused | ComparisonJob:
    if isinstance(job, Built):
        return _without_source_credentials(job)
    first, second = map(_without_source_credentials, job.sides)
    return job.replace(sides=(first, second))


def _without_source_credentials(built: Built | Refused) -> Built | Refused:
    """Returns a run without the credentials in its source's URL. The source is built by now, so it needs none."""
    run, source = built.planned, built.planned.install.source
    if not source:
        return built
    spec = run.spec.replace(framework=run.spec.framework.replace(source=source.pinned))
    install = run.install.replace(source=dataclasses.replace(source, location=source.shown))
    return built.replace(planned=run.replace(spec=spec, install=install))


def ensure_record(run: Planned, detail: str = "") -> None:
    """Waits until this machine can read the record of a job that has ended, or writes one that says it left none."""
    if has_final_record(run.folder):
        return
    # NFS may be hiding the job's record from us. If there is one, the server refuses to create this one.
    reason = f"Its job ended without a record.{detail} Run the same command with resume=true."
    execute(Refused(run, Status("interrupted", reason)), lambda line: None)
    deadline = time.monotonic() + _NFS_DELAY_S
    while load_record(run.folder) is None and time.monotonic() < deadline:
        time.sleep(0.5)
