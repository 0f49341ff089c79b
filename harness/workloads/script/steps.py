"""A step is a call of `step` in the user's own file, after one call of its `setup`."""

from __future__ import annotations

import functools
import inspect
import sys
from pathlib import Path
from typing import Any, Callable

from harness.worker.importing import import_file
from harness.worker.session import Session


def _given(function: Callable[..., Any], *offered: Any) -> Callable[[], Any]:
    """What is offered is passed only to a function that takes it."""
    if (
        inspect.iscoroutinefunction(function)
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    ):
        raise TypeError(
            f"{function.__name__} is async or a generator, so a call would not run it. Make it a plain function"
        )
    return functools.partial(function, *offered) if offered and inspect.signature(function).parameters else function


def _importable_name(file: Path) -> str:
    """Its own name where that is free, since the children that multiprocessing spawns import it by name."""
    return file.stem if file.stem.isidentifier() and file.stem not in sys.modules else "rigbench_script"


def run(session: Session) -> None:
    job, events = session.job, session.events
    path = job.workload_options["path"]
    sys.path.insert(0, str(Path(path).parent))
    sys.argv = [path]
    with events.phase("load"):
        script = import_file(_importable_name(Path(path)), path, job.copies.get(path))
        if not callable(getattr(script, "step", None)):
            raise AttributeError(f"{path} defines no function step(). That is the one that is timed")
        state = [_given(script.setup, job)()] if hasattr(script, "setup") else []
    step, synchronise = _given(script.step, *state), session.adapter.synchronise

    def step_and_wait() -> None:
        step()
        synchronise()

    timed = step if job.device == "cpu" else step_and_wait
    with events.phase("compile"):
        timed()
    session.measure([timed])
