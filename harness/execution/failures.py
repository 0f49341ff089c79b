"""Says why a worker did not finish."""

import errno
import os
import re
import signal

from harness.execution.out_of_memory import Shortage, read_shortage
from harness.execution.plan import Run
from harness.execution.verdict import Verdict
from harness.execution.worker_process import WorkerReport, adapter_file
from harness.locations import cache_root
from harness.results.store import LOG
from harness.units import format_bytes, format_seconds

_DURING = {
    "import": "while importing the framework",
    "device": "while opening the device",
    "convert": "while converting the model",
    "load": "while loading",
    "choose": "while choosing kernels",
    "compile": "while compiling or in the first step",
    "warmup": "during warm-up",
    "steps": "during the timed steps",
    "check": "while handing over the outputs",
}
# Only the last words of a process can tell why it ended.
_LAST_WORDS = 6000
_QUOTE_LENGTH = 300
_FULL_DISK = re.compile(
    r"OSError: .*(No space left|Disk quota exceeded|requested and \d+ written|Not enough free space)"
)


def explain_failure(run: Run, report: WorkerReport) -> tuple[Verdict, Shortage | None]:
    facts, ending = report.facts, report.ending
    phase = facts.get("phase")
    during = _DURING.get(phase or "", "at some point" if "phase" in facts else "at its start")
    if _FULL_DISK.search(facts.get("error", "")) and not run.spec.workload.path:
        # That is no finding about this point, and the next would meet it too.
        raise OSError(errno.ENOSPC, "", str(cache_root()))
    if "SLURM_JOB_ID" in os.environ and ending.returncode == -signal.SIGTERM:
        return Verdict("interrupted", f"Its job was cancelled {during}. Run it again with resume=true."), None
    if "unsupported" in facts:
        return Verdict("unsupported", f"{run.recipe.title} can't run this. {facts['unsupported']}"), None
    if shortage := _shortage(run, report):
        return Verdict("oom", _shortage_reason(run, shortage, during)), shortage
    if ending.stopped_for == "timeout":
        limit = format_seconds(run.spec.timeout_s)
        return Verdict("timeout", f"It passed its limit of {limit} {during}. Raise limits.timeout, or do less."), None
    what = f"raised {_quoted(facts['error'])}" if "error" in facts else _death(ending.returncode)
    if (script := run.spec.workload.path) and (lines := _lines_in(str(script), facts.get("traceback", ""))):
        what += f" at {script.name}, {lines[-1]},"
    if phase in (None, "import") and ending.returncode != -signal.SIGKILL:
        assert run.environment
        if "ADAPTER" in facts.get("error", ""):
            return Verdict(
                "load_failed", f"{adapter_file(run)} defines no ADAPTER. Set it to your Adapter subclass."
            ), None
        remedy = f"Run `python -m fixers check {run.environment.prefix}`, and see {LOG}."
        return Verdict("load_failed", f"The worker {what} {during}. {remedy}"), None
    return Verdict("crashed", f"The worker {what} {during}. See {LOG} in the run's folder."), None


def _shortage(run: Run, report: WorkerReport) -> Shortage | None:
    ending = report.ending
    if ending.stopped_for == "memory" or (
        ending.kernel_ran_out and ending.returncode == -signal.SIGKILL and not ending.stopped_for
    ):
        return Shortage("host")
    limited = run.spec.limits.memory is not None
    if "error" in report.facts:
        said = report.facts["error"]
        # A failed import or compiler is reported in general words, after the real cause was printed.
        if limited and report.facts.get("phase") in ("import", "compile") and not run.spec.workload.path:
            said += "\n" + ending.output[-_LAST_WORDS:]
    elif ending.stopped_for == "timeout" and not limited:
        return None
    else:
        said = ending.output[-_LAST_WORDS:]
    return read_shortage(said, limited=limited, on_device=not run.spec.device.is_cpu)


def _shortage_reason(run: Run, shortage: Shortage, during: str) -> str:
    limit = run.spec.limits.memory if shortage.where == "host" else None
    parts = [f"{shortage.where.title()} memory ran out {during}"]
    if shortage.operator:
        parts.append(f"in {shortage.operator}")
    if shortage.requested_bytes:
        parts.append(f"asking for {format_bytes(shortage.requested_bytes)}")
    if limit:
        parts.append(f"under a limit of {format_bytes(limit)}")
    return f"{', '.join(parts)}. {'Raise limits.memory, or use' if limit else 'Use'} a smaller batch, dtype or model."


def _lines_in(file: str, traceback: str) -> list[str]:
    return re.findall(rf'File "{re.escape(file)}", (line .*)', traceback)


def _quoted(error: str) -> str:
    line = error.strip().splitlines()[0].rstrip(". :")
    return f'"{line[:_QUOTE_LENGTH]}{"..." if len(line) > _QUOTE_LENGTH else ""}"'


def _death(returncode: int) -> str:
    if returncode >= 0:
        return f"exited with status {returncode} before it had finished,"
    if returncode == -signal.SIGKILL:
        return "was killed by SIGKILL from outside, with no sign that memory ran out,"
    names = {number.value: number.name for number in signal.Signals}
    return f"died of {names.get(-returncode, f'signal {-returncode}')}"
