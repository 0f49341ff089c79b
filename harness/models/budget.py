"""Work on a model whose size the user decides runs in a process of its own, under a budget.

As a program: python -m harness.models.budget TASK_FILE
"""

import os
import pickle
import re
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harness.config.spec import LimitsSpec
from harness.errors import RigbenchError, RunStoppedError
from harness.frozen import Frozen
from harness.models.model import UnsupportedOpsError
from harness.system.locations import PACKAGE, cache_root
from harness.system.machine import usable_cores
from harness.system.supervise import Limits, supervise
from harness.system.text import format_bytes, format_seconds, last_line

T = TypeVar("T")
# Each thread of NumPy's BLAS reserves memory, which counts towards the limit.
_MOST_THREADS = 8
# Protobuf says only that it failed, and the loader that it could not map a library.
_SHORTAGE = re.compile("memory|alloc|failed to (serialize|map)", re.IGNORECASE)


class PreparationError(RunStoppedError):
    """Work on a model failed. The text goes on from a subject, such as "The reference"."""

    def __init__(self, reason: str = "", log: str = "", status: str = "crashed") -> None:
        super().__init__(reason, log)
        self.status = status


class ModuleFailedError(PreparationError):
    """A PyTorch module, or the work on it, raised an exception."""


class Budget(Frozen):
    """The memory and the time that work on a model may take."""

    memory_bytes: int
    seconds: float

    @classmethod
    def of(cls, limits: LimitsSpec) -> "Budget":
        """Returns the budget that a run's limits give."""
        return cls(limits.preparation_memory or 4 * 2**30, limits.preparation_timeout or 600.0)

    def exceeded(self, which: str) -> PreparationError:
        """Returns the error for work that went beyond the limit on "timeout" or "memory"."""
        if which == "timeout":
            limit = format_seconds(self.seconds)
            return PreparationError(f"takes longer than its {limit}. Raise limits.preparation_timeout.", status=which)
        limit = format_bytes(self.memory_bytes)
        return PreparationError(f"needs more than its {limit}. Raise limits.preparation_memory.", status="oom")


def run_in_own_process(budget: Budget, task: Callable[..., T], *arguments: Any) -> T:
    """Calls `task` in a new process, through pickles. Raises PreparationError, or what it raises on purpose."""
    variables = os.environ | {
        "PYTHONPATH": os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent)])),
        "RIGBENCH_CACHE": str(cache_root()),
        "OPENBLAS_NUM_THREADS": str(min(usable_cores(), _MOST_THREADS)),
    }
    with tempfile.TemporaryDirectory(prefix="rigbench-") as folder:
        file = Path(folder, "task")
        file.write_bytes(pickle.dumps((task, arguments)))
        command: list[str | Path] = [sys.executable, "-m", __name__, file]
        process_exit = supervise(
            command, limits=Limits(budget.seconds, budget.memory_bytes), variables=variables, folder=Path(folder)
        )
        result, error = pickle.loads(file.read_bytes()) if process_exit.returncode == 0 else (None, None)
    if process_exit.stopped_for == "interrupt":
        raise KeyboardInterrupt
    if process_exit.returncode == 0 and error is None:
        return result  # type: ignore[return-value]
    if error:
        raise error
    message = last_line(process_exit.output, f"it ended with status {process_exit.returncode}")[:300]
    if process_exit.stopped_for or process_exit.kernel_ran_out or _SHORTAGE.search(message):
        raise budget.exceeded(process_exit.stopped_for or "memory")
    raise PreparationError(f"failed ({message}). Check the model, and report this if it is sound.", process_exit.output)


def _run_task(file: Path) -> None:
    """Runs the task that is pickled in this file, and writes its result or its error in its place."""
    task, arguments = pickle.loads(file.read_bytes())
    try:
        reply: tuple[Any, Exception | None] = task(*arguments), None
    except (RigbenchError, UnsupportedOpsError, OSError) as error:
        reply = None, error
    except Exception:
        traceback.print_exc()
        sys.exit(1)
    file.write_bytes(pickle.dumps(reply))


if __name__ == "__main__":
    _run_task(Path(sys.argv[1]))
