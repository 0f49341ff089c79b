"""The memory of the run's device."""

from __future__ import annotations

import ctypes
from typing import Any

from harness.contract.adapter import Framework


class DeviceMemory:
    def __init__(self, framework: Framework) -> None:
        self._framework = framework

    def start(self) -> None:
        """The peak counts from the import on."""

    def stop(self) -> dict[str, Any]:
        peak = self._framework.device_peak_bytes()
        if peak is None and self._framework.job.device == "cuda":
            peak = cuda_bytes_in_use()
        return {"device_peak_bytes": peak}


def cuda_bytes_in_use() -> int | None:
    """On this thread's device, by all processes. Allocators keep what they once took, so it bounds the peak."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    except OSError:
        return None
    return None if failed else total.value - free.value
