"""This machine's NVIDIA driver. The parent asks, so that a run has it however early it fails."""

import functools
from typing import Any


@functools.cache
def driver_versions() -> dict[str, Any]:
    """Its own, and the newest CUDA that it runs."""
    import pynvml

    try:
        pynvml.nvmlInit()
        cuda = pynvml.nvmlSystemGetCudaDriverVersion()
        return {"driver": pynvml.nvmlSystemGetDriverVersion(), "driver_cuda": f"{cuda // 1000}.{cuda % 1000 // 10}"}
    except pynvml.NVMLError:
        return {}
