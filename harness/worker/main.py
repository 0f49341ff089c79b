"""Runs one job, from the framework's import to the last event."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
from pathlib import Path

from harness.contract.events import Events
from harness.contract.job import PACKED_SETTINGS, Job
from harness.contract.memory_kills import MemoryKills
from harness.errors import UnsupportedError
from harness.worker.importing import import_file, without_collections
from harness.worker.own_modules import imported_packages, watch_imports
from harness.worker.probes.host import largest_child_bytes, peak_rss_bytes, system

_MESSAGE_LENGTH = 20_000


def _run_job(job: Job, events: Events) -> None:
    with events.phase("import"), without_collections():
        # This loads NumPy, which counts as part of the framework's import.
        from harness.worker.session import ProfileFinished, Session

        watch_imports(events)
        adapter_class = import_file("rigbench_adapter", job.adapter_file, job.copies.get(job.adapter_file)).ADAPTER
    with events.phase("device"):
        adapter = adapter_class(job)
    session = Session(job, events, adapter)
    if job.convert_only:
        assert job.converted_folder
        with events.phase("convert"):
            adapter.convert(session.model(), Path(job.converted_folder))
    elif job.scoring:
        from harness.worker.scoring import answer_all

        answer_all(session, **job.scoring)
    else:
        with contextlib.suppress(ProfileFinished):
            importlib.import_module(f"harness.workloads.{job.workload}.steps").run(session)
        if job.pack_folder:
            with events.phase("convert"):
                if (settings := adapter.pack(Path(job.pack_folder))) is not None:
                    Path(job.scratch_folder, PACKED_SETTINGS).write_text(json.dumps(settings))


def _send_error(error: BaseException, events: Events) -> None:
    """Sends an error. Its traceback starts where Rigbench's own frames end, unless it has no others."""
    import traceback

    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").startswith(("harness.", "importlib")):
        frames = frames.tb_next
    text = "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))
    events.send(error=f"{type(error).__name__}: {error}"[:_MESSAGE_LENGTH], traceback=text[-_MESSAGE_LENGTH:])
    print(text, end="", flush=True)


def main(job_file: Path) -> None:
    """Runs the job in this file, tells the parent how it ended, and exits."""
    job = Job.read(job_file)
    events = Events(job.events_pipe)
    events.send(system=system())
    status, kills = 1, MemoryKills()
    try:
        _run_job(job, events)
        if job.lists_packages:
            events.send(packages=imported_packages())
        events.send(finished=True)
        status = 0
    except UnsupportedError as refusal:
        events.send(unsupported=str(refusal))
    except BaseException as error:
        _send_error(error, events)
    finally:
        with contextlib.suppress(BaseException):
            children = {"memory_kills": kills.since(), "largest_child_bytes": largest_child_bytes()}
            events.send(peak_rss_bytes=peak_rss_bytes(), **children)
        # A framework's exit handlers can take seconds, hang or crash, and all that matters has been sent.
        os._exit(status)
