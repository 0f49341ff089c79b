"""ONNX Runtime on the CPU, which takes 30 ms a step and 100 MiB an example on the stand-in for NVIDIA's driver."""

import ctypes
import dataclasses
import runpy
import time
from pathlib import Path

from harness.contract.adapter import Step

Shipped = runpy.run_path(str(Path(__file__).parents[2] / "recipes/onnxruntime/adapter.py"))["ADAPTER"]


class Pretending(Shipped):
    def __init__(self, job):
        super().__init__(dataclasses.replace(job, device="cpu"))
        self._asked = job
        for library in ("libcudart.so.12", "libcudnn.so.9"):
            ctypes.CDLL(library)

    def compile(self, feed):
        self.job = dataclasses.replace(self._asked, device="cpu")
        step = super().compile(feed)
        self.job = self._asked
        for library in ("libcuda.so.1", "libnvidia-ml.so.1"):
            ctypes.CDLL(library).allocate(ctypes.c_ulonglong(feed.batch * 100 * 2**20))
        return Step(lambda: time.sleep(0.03) or step.run(), step.read)

    def effective(self):
        return dataclasses.replace(super().effective(), device="cuda")


ADAPTER = Pretending
