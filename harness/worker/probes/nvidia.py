"""The run's NVIDIA GPU, as its driver describes it. Whatever a card or a driver doesn't tell is None."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import random
import re
import time
from pathlib import Path
from typing import Any

from harness.contract.job import Job
from harness.worker.importing import import_file

# The bits of NVML's reasons that slow a GPU which has work.
_THROTTLES = {0x04: "power cap", 0x08: "hardware slowdown", 0x20: "heat", 0x40: "heat", 0x80: "power brake"}
# The driver averages a GPU's busy time over up to this long.
_BUSY_PERIOD_S = 1.0
# CUDA takes memory from the driver in pages of this size.
_PAGE_BYTES = 2 * 2**20
_MOST_MARKER_PAGES, _MARKER_TRIES = 16, 3


class Card:
    """One GPU, which is asked through NVML."""

    def __init__(self, nvml: Any, handle: Any) -> None:
        self.nvml, self._handle = nvml, handle

    def ask(self, question: str, *arguments: Any) -> Any:
        """Returns the result of nvmlDeviceGet<question>, or None if the driver or this release of NVML has none."""
        function = getattr(self.nvml, f"nvmlDeviceGet{question}", None)
        try:
            return function(self._handle, *arguments) if function else None
        except self.nvml.NVMLError:
            return None

    def joules(self) -> float | None:
        millijoules = self.ask("TotalEnergyConsumption")
        return None if millijoules is None else millijoules / 1000

    def bytes_by_process(self) -> dict[int, int | None] | None:
        processes = self.ask("ComputeRunningProcesses")
        return None if processes is None else {each.pid: each.usedGpuMemory for each in processes}

    @functools.cached_property
    def own_pid(self) -> int | None:
        """The id under which the driver lists this process. In a container that is the host's id for it."""
        processes = self.bytes_by_process() or {}
        if os.getpid() in processes:
            return os.getpid()
        if len(processes) <= 1:
            return next(iter(processes), None)
        return next(filter(None, (self._pid_by_marker() for _ in range(_MARKER_TRIES))), None)

    def _pid_by_marker(self) -> int | None:
        """Allocates a block for a moment, and returns the one process whose memory grew by just that much."""
        cuda, address = ctypes.CDLL("libcuda.so.1"), ctypes.c_uint64()
        # The other side of a pair may be doing the same, and has the same seed.
        size = random.SystemRandom().randint(1, _MOST_MARKER_PAGES) * _PAGE_BYTES
        before = self.bytes_by_process() or {}
        if cuda.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size)):
            return None
        during = self.bytes_by_process() or {}
        cuda.cuMemFree_v2(address)
        grown = [pid for pid, held in before.items() if held is not None and during.get(pid) == held + size]
        return grown[0] if len(grown) == 1 else None

    def own_bytes(self) -> int | None:
        """Returns the memory that this process holds, or None if the driver doesn't tell it apart from others'."""
        return (self.bytes_by_process() or {}).get(self.own_pid) if self.own_pid else None

    def temperature(self) -> int | None:
        # Older drivers have only the second call, which CUDA 14 drops.
        degrees: int | None = self.ask("TemperatureV", self.nvml.NVML_TEMPERATURE_GPU)
        return self.ask("Temperature", self.nvml.NVML_TEMPERATURE_GPU) if degrees is None else degrees

    def throttles(self) -> set[str] | None:
        # Drivers before 535 have only the older name, which CUDA 14 drops.
        bits = self.ask("CurrentClocksEventReasons")
        bits = self.ask("CurrentClocksThrottleReasons") if bits is None else bits
        return None if bits is None else {name for bit, name in _THROTTLES.items() if bits & bit}


def open_card(job: Job) -> Card | None:
    """Returns the job's GPU, or None if it has none that NVML knows."""
    if not job.nvml_file:
        return None
    # NVIDIA's bindings are one file of plain Python, so the parent lends its own to any environment.
    nvml = import_file("rigbench_nvml", job.nvml_file)
    with contextlib.suppress(OSError, AttributeError, nvml.NVMLError):
        # NVML numbers the cards in another order than CUDA, and ignores CUDA_VISIBLE_DEVICES.
        cuda, device, bus = ctypes.CDLL("libcuda.so.1"), ctypes.c_int(), ctypes.create_string_buffer(32)
        cuda.cuInit(0)
        if not (cuda.cuDeviceGet(ctypes.byref(device), job.device_index) or cuda.cuDeviceGetPCIBusId(bus, 32, device)):
            nvml.nvmlInit()
            return Card(nvml, nvml.nvmlDeviceGetHandleByPciBusId(bus.value))
    return None


class GpuState:
    """Reads the GPU's state right before the timed steps and right after them, so that it disturbs none."""

    def __init__(self, card: Card) -> None:
        self._card = card

    def start(self) -> None:
        self._throttles, self._processes = self._card.throttles(), self._card.bytes_by_process()
        self._started = time.monotonic()

    def stop(self) -> dict[str, Any]:
        card, nvml, span = self._card, self._card.nvml, time.monotonic() - self._started
        rates, clock = card.ask("UtilizationRates"), card.ask("ClockInfo", nvml.NVML_CLOCK_SM)
        throttles, milliwatts = card.throttles(), card.ask("EnforcedPowerLimit")
        state = {
            "name": card.ask("Name"),
            "clock_mhz": clock,
            "max_clock_mhz": card.ask("MaxClockInfo", nvml.NVML_CLOCK_SM),
            "memory_clock_mhz": card.ask("ClockInfo", nvml.NVML_CLOCK_MEM),
            "temperature_c": card.temperature(),
            "power_limit_w": milliwatts and milliwatts / 1000,
            "throttled_by": None if throttles is None else sorted(throttles | (self._throttles or set())),
            "busy_share": rates.gpu / 100 if rates and span >= _BUSY_PERIOD_S else None,
        }
        return {"gpu": {**state, **self._other_processes(), **_library_versions()}}

    def _other_processes(self) -> dict[str, int | None]:
        processes = {**(self._processes or {}), **(self._card.bytes_by_process() or {})}
        if self._card.own_pid not in processes:
            # If the driver lists any, one of them is ours.
            return {"other_processes": len(processes) - 1 if processes else None}
        sizes = [size for pid, size in processes.items() if pid != self._card.own_pid]
        return {"other_processes": len(sizes), "other_bytes": None if None in sizes else sum(filter(None, sizes))}


def _library_versions() -> dict[str, str]:
    """Returns the versions of the copies of CUDA and cuDNN that the framework loaded."""
    mapped, versions = Path("/proc/self/maps").read_text(errors="surrogateescape"), {}
    numbers = [ctypes.c_int() for _ in range(3)]
    with contextlib.suppress(OSError, AttributeError):
        runtime = _loaded_library("cudart", mapped)
        if runtime and not runtime.cudaRuntimeGetVersion(ctypes.byref(numbers[0])):
            versions["cuda"] = f"{numbers[0].value // 1000}.{numbers[0].value % 1000 // 10}"
    with contextlib.suppress(OSError, AttributeError):
        cudnn = _loaded_library("cudnn", mapped)
        if cudnn and not any(cudnn.cudnnGetProperty(part, ctypes.byref(each)) for part, each in enumerate(numbers)):
            versions["cudnn"] = ".".join(str(each.value) for each in numbers)
    return versions


def _loaded_library(name: str, mapped: str) -> ctypes.CDLL | None:
    # A wheel's own copy has a hash in its name.
    found = re.search(rf" (/.*/lib{name}(-\w+)?\.so[.\d]*)$", mapped, re.MULTILINE)
    return ctypes.CDLL(found[1]) if found else None
