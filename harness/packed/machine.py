"""Tells one CPU from another, and refuses a machine that a pack would crash on."""

from __future__ import annotations

import hashlib
import importlib
import itertools
import platform
import re
import subprocess
import sys
from pathlib import Path

from harness.errors import RigbenchError
from harness.packed.manifest import Manifest

# The flags that stand for instructions which a compiler may use by itself, by their line in /proc/cpuinfo on x86 and on
# ARM. On x86, sme and smep are none.
_INSTRUCTIONS = {
    "flags": r"(avx|amx|s?sse|bmi)\w*|fma4?|f16c|gfni|movbe|popcnt|abm|xop|apx_f",
    "Features": r"(asimd|sve|sme)\w*|i8mm|bf16|fphp|atomics|i?lrcpc",
}
_DECIDING = ("vendor_id", "cpu family", "model", "model name", "cache size", "CPU implementer", "CPU part")


def _first_core() -> dict[str, str]:
    """Returns what Linux says of the first core. Other systems, and roots without /proc, give nothing."""
    try:
        with Path("/proc/cpuinfo").open() as lines:
            pairs = [line.partition(":") for line in itertools.takewhile(str.strip, lines)]
    except OSError:
        return {}
    return {name.strip(): value.strip() for name, _, value in pairs}


def cpu_instructions() -> list[str]:
    """Lists this CPU's extensions, as far as Linux tells them."""
    told = _first_core()
    listed = {x for name, known in _INSTRUCTIONS.items() for x in told.get(name, "").split() if re.fullmatch(known, x)}
    # An emulator may list its host's. NumPy, which needs SSE 4.2, asks an x86 CPU itself about most of them.
    if "sse4_2" in listed:
        importlib.import_module("numpy")
        core = sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get("numpy.core._multiarray_umath")
        listed -= {name.lower() for name, is_there in getattr(core, "__cpu_features__", {}).items() if not is_there}
    return sorted(listed)


def cpu_identity() -> str | None:
    """Returns a hash of all by which runtimes choose their kernels, and so their rounding. None if that is unknown."""
    facts = [value for name, value in _first_core().items() if name in _DECIDING] + cpu_instructions()
    if sys.platform == "darwin":
        brand = subprocess.check_output(["/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string"], text=True)
        facts = [brand, platform.mac_ver()[0]]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16] if facts else None


def require_suitable(manifest: Manifest) -> None:
    """Raises RigbenchError if this machine lacks the instructions or the system that the runtime was built for."""
    if manifest.instructions and not _first_core():
        raise RigbenchError("This pack is compiled for one kind of CPU, and only /proc tells this one's. Mount /proc.")
    if manifest.instructions and (lacking := sorted(set(manifest.instructions) - set(cpu_instructions()))):
        raise RigbenchError(
            f"This pack is compiled for a CPU with {', '.join(lacking)}, which this one lacks. "
            "Run and pack the model again on this kind of machine."
        )
    system, has = ("macOS", platform.mac_ver()[0]) if sys.platform == "darwin" else ("glibc", platform.libc_ver()[1])
    # Pythons built with an old SDK see every newer macOS as 10.16.
    if has not in ("", "10.16") and _numbers(has) < _numbers(manifest.system_version):
        raise RigbenchError(
            f"This pack needs {system} {manifest.system_version}, and this machine has {has}. "
            "Use a newer system, or run and pack the model again on one like this."
        )


def _numbers(version: str) -> list[int]:
    return [int(each) for each in re.findall(r"\d+", version)[:2]]
