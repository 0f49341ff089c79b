"""One job, from the framework's import to the last event."""

from __future__ import annotations

import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType

from harness.worker.events import Events
from harness.worker.graph import UnsupportedError
from harness.worker.job import Job

_MESSAGE_LENGTH = 20_000


def import_file(name: str, file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    if spec is None or spec.loader is None:
        raise ImportError(f"{file} is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _work(job: Job, events: Events) -> None:
    with events.phase("import"):
        # These load NumPy, which counts as part of the framework's import.
        from harness.worker.network import Network
        from harness.worker.session import Session

        adapter_class = import_file("rigbench_adapter", job.adapter_file).ADAPTER
    with events.phase("device"):
        adapter = adapter_class(job)
    if job.convert_only:
        assert job.network_folder and job.converted_folder
        with events.phase("convert"):
            adapter.convert(Network(Path(job.network_folder)), Path(job.converted_folder))
    else:
        importlib.import_module(f"harness.worker.workloads.{job.workload}").run(Session(job, events, adapter))


def main(job_file: Path) -> None:
    job = Job.read(job_file)
    events = Events(job.events_pipe)
    status = 1
    try:
        _work(job, events)
        events.send(finished=True)
        status = 0
    except UnsupportedError as refusal:
        events.send(unsupported=str(refusal))
    except BaseException as error:
        events.send(error=f"{type(error).__name__}: {error}"[:_MESSAGE_LENGTH])
        traceback.print_exc()
    finally:
        # A framework's exit handlers can take seconds, hang or crash, and all that matters has been sent.
        os._exit(status)
