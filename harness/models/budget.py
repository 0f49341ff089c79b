"""Work on a model whose size the user decides runs in a process of its own, under a budget.

As a program: python -m harness.models.budget TASK_FILE MEMORY_BYTES
"""

import contextlib
import os
import pickle
import re
import resource
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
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
# The rest is left to the system, and to the pages of the files that the work maps.
_SHARE_OF_MEMORY = 0.8
# The default time is this for each 4 GiB of memory, and never less.
_LEAST_S = 600.0
# In a budget's own process: its limit on allocations from before the budget's was set.
_earlier_limit: tuple[int, int] | None = None


class PreparationError(RunStoppedError):
    """Work on a model failed. The text goes on from a subject, such as "The reference"."""

    def __init__(self, reason: str = "", log: str = "", status: str = "crashed") -> None:
        super().__init__(reason, log)
        self.status = status


class ModuleFailedError(PreparationError):
    """A PyTorch module, or the work on it, raised an exception."""


class Budget(Frozen):
    """The anonymous memory and the time that work on a model may take."""

    memory_bytes: int
    seconds: float

    @classmethod
    def of(cls, limits: LimitsSpec) -> "Budget":
        """Returns the budget that a run's limits give. What they leave unset follows from this machine's memory."""
        from harness.system.memory import usable_bytes

        usual = int(_SHARE_OF_MEMORY * usable_bytes())
        memory = limits.preparation_memory or usual
        return cls(memory, limits.preparation_timeout or _LEAST_S * max(1, round(max(memory, usual) / 2**32)))

    @property
    def limits(self) -> Limits:
        """The limits for a process that works under it. RLIMIT_DATA would count the weights that PyTorch maps."""
        return Limits(self.seconds, self.memory_bytes, refuse_allocations=False, counts_mapped_files=False)

    def exceeded(self, which: str) -> PreparationError:
        """Returns the error for work that went beyond the limit on "timeout" or "memory"."""
        if which == "timeout":
            limit = format_seconds(self.seconds)
            return PreparationError(f"takes longer than its {limit}. Raise limits.preparation_timeout.", status=which)
        limit = format_bytes(self.memory_bytes)
        remedy = "Raise limits.preparation_memory"
        if self.memory_bytes >= Budget.of(LimitsSpec()).memory_bytes:
            remedy += " if this machine has more to give, or use a smaller model"
        return PreparationError(f"needs more than its {limit}. {remedy}.", status="oom")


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
        command: list[str | Path] = [sys.executable, "-m", __name__, file, str(budget.memory_bytes)]
        process_exit = supervise(command, limits=budget.limits, variables=variables, folder=Path(folder))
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


@contextlib.contextmanager
def allowing_mappings() -> Iterator[None]:
    """Lets the processes that are started meanwhile map large files, also from within a budget's own process.

    safetensors maps a file privately, which RLIMIT_DATA counts. The budget's supervisor still measures them.
    """
    ours = resource.getrlimit(resource.RLIMIT_DATA)
    if _earlier_limit:
        resource.setrlimit(resource.RLIMIT_DATA, _earlier_limit)
    try:
        yield
    finally:
        if _earlier_limit:
            resource.setrlimit(resource.RLIMIT_DATA, ours)


def limit_allocations(memory_bytes: int) -> None:
    """Makes this process's allocations fail beyond a size, which is sooner than a supervisor would see them."""
    global _earlier_limit
    if sys.platform == "linux":
        soft, hard = _earlier_limit = resource.getrlimit(resource.RLIMIT_DATA)
        soft = memory_bytes if soft == resource.RLIM_INFINITY else min(soft, memory_bytes)
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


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
    # Tasks import this module under its name, and must find the limit there.
    from harness.models import budget as imported

    imported.limit_allocations(int(sys.argv[2]))
    _run_task(Path(sys.argv[1]))
