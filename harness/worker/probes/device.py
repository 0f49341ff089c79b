"""The memory of the run's device."""

from __future__ import annotations

import ctypes
import os
from typing import Any

from harness.contract.adapter import Framework
from harness.contract.events import Events
from harness.errors import UnsupportedError
from harness.worker.probes.nvidia import Card


class DeviceMemoryError(Exception):
    """The parent knows it by this name."""


class DeviceMemory:
    def __init__(self, framework: Framework, card: Card | None, events: Events) -> None:
        self._framework, self._card, self._events = framework, card, events

    def start(self) -> None:
        """The peak counts from the import on."""

    def stop(self) -> dict[str, Any]:
        self.require_within_limit()
        return {"device_peak_bytes": self._peak()}

    def require_within_limit(self) -> None:
        """For frameworks whose allocators take no limit."""
        if not (limit := self._framework.job.device_memory_limit):
            return
        if (peak := self._peak()) is None:
            raise UnsupportedError("Neither it nor the driver tells this device's memory. Drop limits.device_memory.")
        if peak > limit:
            self._events.send(device_peak_bytes=peak)
            raise DeviceMemoryError(f"{peak:,} bytes are in use, and the limit is {limit:,}")

    def _peak(self) -> int | None:
        peak = self._framework.device_peak_bytes()
        if peak is not None or self._framework.job.device != "cuda":
            return peak
        processes = self._card.bytes_by_process() if self._card else None
        return (processes or {}).get(os.getpid()) or cuda_bytes_in_use()


def cuda_bytes_in_use() -> int | None:
    """On this thread's device, by all processes. Allocators keep what they once took, so it bounds the peak."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    except OSError:
        return None
    return None if failed else total.value - free.value
