"""Describes where a run happens, for its record: the machine, the GPU's driver, and the calling folder's commit."""

import functools
import os
import platform
import re
import shutil
from pathlib import Path
from typing import Any

from harness.records.record import ContainerFacts, Host
from harness.system import machine


def describe_host(
    load: list[float],
    other_load: float | None,
    container: ContainerFacts | None,
    variables: dict[str, str],
    *,
    translated: bool,
) -> Host:
    """Describes this machine, together with what the caller observed during a run."""
    return Host(
        name=_host_name(),
        cpu=cpu_name(),
        arch=machine.host_arch(),
        cores=os.cpu_count(),
        usable_cores=machine.usable_cores(),
        physical_cores=machine.physical_cores(),
        core_set=machine.core_set(),
        memory_bytes=os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"),
        os=_os_name(),
        kernel=platform.release(),
        libc=" ".join(platform.libc_ver()).strip() or None if machine.host_platform() == "linux" else None,
        gpu=gpu_names(),
        load=load,
        translated=translated or machine.is_emulated(),
        other_load=other_load,
        container=container,
        slurm_job=os.environ.get("SLURM_JOB_ID"),
        variables=variables,
    )


@functools.cache
def _host_name() -> str:
    """Returns the host's name. For a Mac it is the one in its settings, since the other changes with the network."""
    own = machine.output_of("/usr/sbin/scutil", "--get", "LocalHostName") if machine.host_platform() == "mac" else None
    return f"{own}.local" if own else platform.node()


@functools.cache
def cpu_name() -> str | None:
    """Returns the processor's model, or None if the system doesn't tell."""
    if machine.host_platform() == "mac":
        return machine.output_of("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string")
    if name := machine.cpu_features().get("model name"):
        return name
    # On ARM the kernel gives only part numbers, and lscpu knows their names.
    names = re.findall(r"Model name: +(\w.*)", machine.output_of("env", "LC_ALL=C", "lscpu") or "")
    return " and ".join(dict.fromkeys(names)) or None


@functools.cache
def _os_name() -> str:
    if machine.host_platform() == "mac":
        return f"macOS {platform.mac_ver()[0]}"
    try:
        return platform.freedesktop_os_release()["PRETTY_NAME"]
    except OSError:
        return "Linux"


@functools.cache
def gpu_names() -> list[str] | None:
    """Returns the model of each GPU, or None if there is none."""
    if machine.host_platform() == "mac":
        displays = machine.output_of("/usr/sbin/system_profiler", "SPDisplaysDataType") or ""
        return re.findall(r"Chipset Model: (.+)", displays) or None
    if shutil.which("nvidia-smi"):
        return (machine.output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader") or "").splitlines() or None
    return None


@functools.cache
def driver_versions() -> dict[str, Any]:
    """Returns the NVIDIA driver's version and the newest CUDA that it runs, by their fields in `Gpu`."""
    import pynvml

    try:
        pynvml.nvmlInit()
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return {"driver": pynvml.nvmlSystemGetDriverVersion(), "driver_cuda": f"{cuda // 1000}.{cuda % 1000 // 10}"}
    except pynvml.NVMLError:
        return {}


def calling_commit() -> str | None:
    """Returns the working folder's commit, with `-dirty` if a tracked file differs from it, as `git describe` does."""
    # Outside a repository, no process is started.
    here = Path.cwd()
    if not any((folder / ".git").exists() for folder in (here, *here.parents)):
        return None
    options = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--untracked-files=no")
    status = machine.output_of("git", "-c", "core.quotePath=true", "--no-optional-locks", "status", *options) or ""
    if not (commit := re.search(r"^# branch\.oid ([0-9a-f]+)$", status, re.MULTILINE)):
        return None
    return commit[1] + ("-dirty" if re.search(r"^[^#]", status, re.MULTILINE) else "")
