"""Finds out why a worker did not finish, and words the reason.

Each framework's own words for running out of memory are in its recipe.
"""

import ast
import errno
import math
import os
import re
import signal
from collections.abc import Sequence
from pathlib import Path

from harness.environments.containers.container import engine_error
from harness.environments.recipe import OutOfMemoryTexts, shipped_recipes
from harness.frozen import Frozen
from harness.records.store import LOG
from harness.runs.worker import partial_result
from harness.runs.worker_report import WorkerReport
from harness.stages import STOPPED_FROM_OUTSIDE, Planned, Prepared, RunResult, Status
from harness.system.credentials import mask_text
from harness.system.locations import cache_root
from harness.system.text import format_bytes, format_seconds

# What drivers, C and C++ libraries, Python and NumPy say.
_ANY_FRAMEWORKS = OutOfMemoryTexts(
    on_device=(
        "DeviceMemoryError|CUDA_ERROR_OUT_OF_MEMORY|CUDA (error: )?out of memory|cudaErrorMemoryAllocation",
        "CU(DNN|BLAS)_STATUS_(INTERNAL_ERROR_DEVICE_)?ALLOC(ATION)?_FAILED|CL_MEM_OBJECT_ALLOCATION_FAILURE",
    ),
    on_host=(
        "(?i)MemoryError|std::bad_alloc|bad allocation|Memory allocation (still )?failed",
        "(?i)cannot allocate (memory|TLS)|out of memory allocating",
    ),
    # Without a limit these have other usual causes: a noexec mount, too many processes.
    under_a_limit=(
        "failed to map segment|cannot map zero-fill pages|Thread creation failed|pthread_create( has)? failed",
        "can't start new thread|Resource temporarily unavailable",
    ),
)
_REQUESTED = re.compile(
    r"(?:allocate|buffer of size|buffer size:|requested bytes of|Failed to allocate|bytes:) "
    r"(\d[\d.]*) ?(bytes|[KMGTPE]i?B)?(?! x)\b"
)
_ARRAY_SHAPE = re.compile(r"for an array with shape (\([\d, ]*\))")
_DURING = {
    "import": "while importing the framework",
    "device": "while opening the device",
    "convert": "while converting the model",
    "load": "while loading",
    "choose": "while choosing kernels",
    "compile": "while compiling or in the first step",
    "warmup": "during warm-up",
    "steps": "during the timed steps",
    "profile": "while profiling",
    "scoring": "while answering the examples",
    "check": "while handing over the outputs",
}
# Only the end of a process's output can tell why it ended.
_OUTPUT_TAIL = 6000
_QUOTE_LENGTH = 300
_FULL_DISK = re.compile(
    r"OSError: .*(No space left|Disk quota exceeded|requested and \d+ written|Not enough free space)"
)


class Shortage(Frozen):
    """Where memory ran out, on the host or the device, and what is known of the request that failed."""

    where: str
    requested_bytes: int | None = None
    operator: str | None = None
    shapes: list[list[int]] | None = None


def read_shortage(
    text: str, frameworks: Sequence[OutOfMemoryTexts], *, limited: bool = False, on_device: bool = False
) -> Shortage | None:
    """Returns the shortage that a text tells of, if any. `limited` says that the run had a memory limit."""

    def found(kind: str) -> re.Match[str] | None:
        patterns = (pattern for each in (*frameworks, _ANY_FRAMEWORKS) for pattern in getattr(each, kind))
        return next(filter(None, (re.search(pattern, text) for pattern in patterns)), None)

    def captured(kind: str) -> str | None:
        return match[match.lastindex or 0] if (match := found(kind)) else None

    if found("on_device") or (on_device and found("on_either")):
        where = "device"
    elif found("on_either") or found("on_host") or (limited and found("under_a_limit")):
        where = "host"
    else:
        return None
    return Shortage(where, _requested_bytes(text), captured("operator"), _shapes(captured("shapes"), text))


def _requested_bytes(text: str) -> int | None:
    if not (asked := _REQUESTED.search(text)):
        return None
    unit = asked[2] or "bytes"
    try:
        return math.ceil(math.ldexp(float(asked[1]), 10 * "bKMGTPE".index(unit[0])))
    except ValueError:
        return None


def _shapes(listed: str | None, text: str) -> list[list[int]] | None:
    """Reads the shapes that a framework `listed`, or else the one that NumPy names in the text."""
    try:
        if listed:
            return [list(shape) for shape in ast.literal_eval(listed) if isinstance(shape, tuple)]
        if single := _ARRAY_SHAPE.search(text):
            return [list(ast.literal_eval(single[1]))]
    except (ValueError, SyntaxError, TypeError):
        pass
    return None


def diagnose_failure(prepared: Prepared, report: WorkerReport) -> RunResult:
    """Returns the result of a run whose worker failed. Raises OSError if the disk is full."""
    facts, run = report.facts, prepared.planned
    if _FULL_DISK.search(facts.error) and not _script_of(run):
        # A full disk says nothing about this point, and the next point would fail too.
        raise OSError(errno.ENOSPC, "", str(cache_root()))
    if fault := _engine_fault(prepared, report):
        return partial_result(prepared, report, fault)
    shortage = _find_shortage(run, report)
    result = partial_result(prepared, report, _failure_status(prepared, report, shortage))
    if shortage and result.memory and result.status.name == "oom":
        phase = facts.phase if facts.phase in _DURING else None if facts.phase else "import"
        result = result.replace(memory=result.memory.replace(**shortage.as_dict(), phase=phase))
    if facts.traceback:
        result = result.replace(metrics=result.metrics | {"traceback": facts.traceback})
    return result


def _engine_fault(prepared: Prepared, report: WorkerReport) -> Status | None:
    """Returns a status that `resume` tries again, if the container's engine failed and not the worker."""
    container, process_exit = prepared.site.container, report.process_exit
    if not container or process_exit.stopped_for:
        return None
    if not (said := engine_error(process_exit.returncode, process_exit.output, worker_began=bool(report.facts.system))):
        return None
    return Status(
        "build_failed",
        f"{container.engine} could not run the container, and said {_quoted(said)}. Mend that or choose another "
        "runtime.engine, and run again with resume=true.",
    )


def _script_of(run: Planned) -> Path | None:
    return run.spec.workload.options.get("path")


def _failure_status(prepared: Prepared, report: WorkerReport, shortage: Shortage | None) -> Status:
    """Returns the status of a failed worker, with a reason that names the cause and the remedy."""
    run, facts, process_exit = prepared.planned, report.facts, report.process_exit
    during = _DURING.get(facts.phase, "at some point") if facts.phase else "at its start"
    if process_exit.stopped_for == "interrupt":
        return STOPPED_FROM_OUTSIDE
    if "SLURM_JOB_ID" in os.environ and process_exit.returncode == -signal.SIGTERM:
        return Status("interrupted", f"Its job was cancelled {during}. Run it again with resume=true.")
    if facts.unsupported is not None:
        return Status("unsupported", f"{run.recipe.title} can't run this. {facts.unsupported}")
    if shortage:
        return Status("oom", _shortage_reason(run, shortage, during))
    if process_exit.stopped_for == "timeout":
        limit = format_seconds(run.spec.timeout_s)
        return Status("timeout", f"It passed its limit of {limit} {during}. Raise limits.timeout, or do less.")
    what = f"raised {_quoted(facts.error)}" if facts.error else _describe_exit(process_exit.returncode)
    if (script := _script_of(run) or run.spec.model.path) and (frames := _users_frames(script, facts.traceback)):
        what += f" at {frames[-1]},"
    if facts.phase not in (None, "import") or process_exit.returncode == -signal.SIGKILL:
        fixed_batch, hint = run.model and run.model.fixed_batch, ""
        if fixed_batch not in (None, run.spec.batch):
            hint = f" The file was exported for batch={fixed_batch}, and may need that."
        return Status("crashed", f"The worker {what} {during}.{hint} See {LOG} in the run's folder.")
    if "'harness.worker.adapter'" in facts.error:
        remedy = "Import from harness.contract.adapter, as the changelog describes."
        return Status("load_failed", f"{run.adapter_file} imports harness.worker.adapter, which is gone. {remedy}")
    if "ADAPTER" in facts.error:
        return Status("load_failed", f"{run.adapter_file} defines no ADAPTER. Set it to your Adapter subclass.")
    remedy = f"Run `python -m fixers check {prepared.site.environment.prefix}`, and see {LOG}."
    return Status("load_failed", f"The worker {what} {during}. {remedy}")


def _find_shortage(run: Planned, report: WorkerReport) -> Shortage | None:
    """Returns the memory that ran out, if the worker's end or its last words show that any did."""
    facts, process_exit = report.facts, report.process_exit
    if process_exit.stopped_for == "memory" or (
        process_exit.kernel_ran_out and process_exit.returncode == -signal.SIGKILL and not process_exit.stopped_for
    ):
        return Shortage("host")
    limited = run.spec.limits.memory is not None
    if facts.error:
        said = facts.error
        # A failed import or compiler is reported in general words, after the real cause was printed.
        if limited and facts.phase in ("import", "compile") and not _script_of(run):
            said += "\n" + process_exit.output[-_OUTPUT_TAIL:]
    elif process_exit.stopped_for == "timeout" and not limited:
        return None
    else:
        said = process_exit.output[-_OUTPUT_TAIL:]
    # A script, or a recipe of the user's, may use any of the frameworks.
    texts = [each.out_of_memory for each in (run.recipe, *shipped_recipes())]
    return read_shortage(said, texts, limited=limited, on_device=not run.spec.device.is_cpu)


def _shortage_reason(run: Planned, shortage: Shortage, during: str) -> str:
    key = "limits.memory" if shortage.where == "host" else "limits.device_memory"
    limit = run.spec.setting(key)
    parts = [f"{shortage.where.title()} memory ran out {during}"]
    if shortage.operator:
        parts.append(f"in {shortage.operator}")
    if shortage.requested_bytes:
        parts.append(f"asking for {format_bytes(shortage.requested_bytes)}")
    if limit:
        parts.append(f"under a limit of {format_bytes(limit)}")
    return f"{', '.join(parts)}. {f'Raise {key}, or use' if limit else 'Use'} a smaller batch, dtype or model."


def _users_frames(script: Path, traceback: str) -> list[str]:
    """Lists a traceback's frames in the script and the modules beside it, without those of installed packages."""
    frames = re.findall(r'File "([^"]+)", (line .*)', traceback[traceback.find(f'File "{script}"') :])
    return [
        f"{Path(file).relative_to(script.parent)}, {line}"
        for file, line in frames
        if Path(file).is_relative_to(script.parent) and "/lib/python3" not in file.removeprefix(str(script.parent))
    ]


def _quoted(error: str) -> str:
    """Returns an error's first line in quotes, masked and cut short."""
    # Masked before it is cut, or the start of a secret could stay.
    line = mask_text(error).strip().splitlines()[0].rstrip(". :")
    return f'"{line[:_QUOTE_LENGTH]}{"..." if len(line) > _QUOTE_LENGTH else ""}"'


def _describe_exit(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode} before it had finished,"
    if returncode == -signal.SIGKILL:
        return "was killed by SIGKILL from outside, with no sign that memory ran out,"
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-returncode, f'signal {-returncode}')}"
