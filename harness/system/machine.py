"""What this machine is and what it can execute."""

import contextlib
import functools
import itertools
import math
import os
import platform
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

_CPUS = Path("/sys/devices/system/cpu")


def output_of(*command: str) -> str | None:
    """Returns what a system tool prints, or None where it is missing or fails."""
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, stdin=subprocess.DEVNULL)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return done.stdout.strip() if done.returncode == 0 else None


def host_platform() -> str:
    """Returns `mac` or `linux`."""
    return "mac" if sys.platform == "darwin" else "linux"


@functools.cache
def host_arch() -> str:
    """Returns the hardware's architecture, even when this Python is itself translated."""
    if host_platform() == "mac" and output_of("/usr/sbin/sysctl", "-n", "hw.optional.arm64") == "1":
        return "arm64"
    return {"aarch64": "arm64", "amd64": "x86_64"}.get(platform.machine(), platform.machine())


@functools.cache
def is_emulated() -> bool:
    """Tells whether Linux runs this Python, and so every framework, through QEMU or Rosetta."""
    if any(name in cpu_features().get("model name", "") for name in ("QEMU TCG", "VirtualApple")):
        return True
    # An emulator answers for uname and /proc/self/exe itself, but leaves these two to the kernel.
    with contextlib.suppress(OSError):
        return Path("/proc/sys/kernel/arch").read_text().strip() != platform.machine()
    # That file came with Linux 6.1.
    with contextlib.suppress(OSError):
        return Path("/proc/thread-self/exe").readlink().name.startswith(("qemu-", "rosetta"))
    return False


@functools.cache
def has_rosetta() -> bool:
    """Tells whether this Mac can run x86_64 programs."""
    return output_of("/usr/bin/arch", "-x86_64", "/usr/bin/true") is not None


def _control_groups() -> Iterator[Path]:
    """Yields this process's CPU control groups and those above them, in both versions' layouts."""
    with contextlib.suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                below = Path(group.lstrip("/"))
                yield from (Path("/sys/fs/cgroup", controllers, each) for each in (below, *below.parents))


def core_set() -> list[int] | None:
    """Returns the cores that this process is pinned to, or None if it may use all."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    return cores if 0 < len(cores) < (os.cpu_count() or 0) else None


@functools.cache
def usable_cores() -> int:
    """Counts the logical CPUs that affinity and a container's CPU quota leave to this process."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for folder in _control_groups():
        for files in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):
                quota, period = (int(word) for name in files for word in (folder / name).read_text().split())
                if quota > 0:
                    cores = min(cores, math.ceil(quota / period))
    return cores


@functools.cache
def physical_cores() -> int:
    """Counts the physical cores among the usable ones. On Apple silicon only the performance cores count.

    A step's threads wait for the slowest, and one that shares a core or has an efficiency core holds the others up.
    """
    cores = _performance_cores() if host_platform() == "mac" else _cores_in_affinity()
    return min(cores or usable_cores(), usable_cores())


def _performance_cores() -> int | None:
    # The first came with macOS 12.
    counts = (output_of("/usr/sbin/sysctl", "-n", name) for name in ("hw.perflevel0.physicalcpu", "hw.physicalcpu"))
    return next((int(each) for each in counts if each and each.isdigit()), None)


def _cores_in_affinity() -> int | None:
    """Counts the cores of the logical CPUs that this process may use. Those of one core list the same siblings."""
    with contextlib.suppress(OSError, AttributeError):
        cpus = os.sched_getaffinity(0)
        return len({(_CPUS / f"cpu{each}/topology/thread_siblings_list").read_text() for each in cpus})
    return None


@functools.cache
def cpu_features() -> dict[str, str]:
    """Returns what Linux says of the first core: its model, and the instructions that it has."""
    found = {}
    with contextlib.suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in itertools.takewhile(str.strip, lines):
            name, _, value = (part.strip() for part in line.partition(":"))
            if name in ("model name", "flags", "Features", "CPU part"):
                found[name] = value
    return found


def cpu_float_types() -> list[str]:
    """Lists float32, and the narrower floats that this CPU has instructions for."""
    features = cpu_features()
    flags = set(features.get("flags", features.get("Features", "")).split())
    if (host_platform(), host_arch()) == ("mac", "arm64"):
        flags = {"asimdhp", *["bf16"] * (output_of("/usr/sbin/sysctl", "-n", "hw.optional.arm.FEAT_BF16") == "1")}
    needed = {"bfloat16": {"avx512_bf16", "amx_bf16", "bf16"}, "float16": {"avx512_fp16", "amx_fp16", "asimdhp"}}
    return ["float32", *(name for name in needed if needed[name] & flags)]
