"""The memory of the run's device."""

from __future__ import annotations

import ctypes
from typing import Any

from harness.contract.adapter import Adapter
from harness.contract.events import Events
from harness.errors import UnsupportedError
from harness.worker.probes.nvidia import Card


class DeviceMemoryError(Exception):
    """The device's memory passed its limit. The parent knows this error by its name."""


class DeviceMemory:
    """Reads the peak memory on the device."""

    def __init__(self, adapter: Adapter, card: Card | None, events: Events) -> None:
        self._adapter, self._card, self._events = adapter, card, events

    def start(self) -> None:
        """Does nothing, since the peak counts from the import on."""

    def stop(self) -> dict[str, Any]:
        self.require_within_limit()
        return {"device_peak_bytes": self._peak()}

    def require_within_limit(self) -> None:
        """Raises if the peak is beyond the job's limit. Some frameworks' allocators take no limit."""
        if not (limit := self._adapter.job.device_memory_limit):
            return
        if (peak := self._peak()) is None:
            self._require_card_within(limit)
        elif peak > limit:
            self._events.send(device_peak_bytes=peak)
            raise DeviceMemoryError(f"{peak:,} bytes are in use, and the limit is {limit:,}")

    def _peak(self) -> int | None:
        peak = self._adapter.device_peak_bytes()
        if peak is not None or self._adapter.job.device != "cuda":
            return peak
        # Allocators keep what they took, so this bounds the peak.
        return self._card.own_bytes() if self._card else None

    def _require_card_within(self, limit: int) -> None:
        """Raises unless the whole card's memory is within the limit. Beyond it, the excess may be another process's."""
        in_use = cuda_bytes_in_use() if self._adapter.job.device == "cuda" else None
        if in_use is None:
            raise UnsupportedError("Neither it nor the driver tells this device's memory. Drop limits.device_memory.")
        if in_use > limit:
            raise UnsupportedError(
                f"The GPU holds {in_use:,} bytes, which is beyond the limit, but the driver doesn't tell how many are "
                "this run's. Raise or drop limits.device_memory."
            )


def cuda_bytes_in_use() -> int | None:
    """Returns all processes' bytes on this thread's device."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    except OSError:
        return None
    return None if failed else total.value - free.value
