"""Asks the CUDA driver how much of a device's memory is in use."""

from __future__ import annotations

import ctypes


def cuda_bytes_in_use() -> int | None:
    """On this thread's device, by all processes. Allocators keep what they once took, so it bounds the peak."""
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    try:
        failed = ctypes.CDLL("libcuda.so.1").cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    except OSError:
        return None
    return None if failed else total.value - free.value
