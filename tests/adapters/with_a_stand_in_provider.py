"""ONNX Runtime on the CPU, with sessions that pass for CUDA's or CoreML's. The types in LEFT_TO_THE_CPU stay behind."""

import dataclasses
import json
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import onnxruntime as ort

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


class Session(ort.InferenceSession):
    def __init__(self, file, options=None, providers=()):
        self.provider = providers[0] if isinstance(providers[0], str) else providers[0][0]
        print("providers:", json.dumps(providers), flush=True)
        super().__init__(file, options, providers=[CPU])

    def get_providers(self):
        return [self.provider]

    def get_provider_graph_assignment_info(self):
        nodes = [node for part in super().get_provider_graph_assignment_info() for node in part.get_nodes()]
        left = [node for node in nodes if node.op_type in os.environ.get("LEFT_TO_THE_CPU", "").split()]
        return [SimpleNamespace(ep_name=CPU, get_nodes=lambda: left)]

    def end_profiling(self):
        file = Path(super().end_profiling())
        file.write_text(file.read_text().replace(CPU, self.provider))
        return file


ort.InferenceSession, ort.get_available_providers = Session, lambda: [CUDA, "CoreMLExecutionProvider", CPU]


class Pretending(runpy.run_path(str(Path(__file__).parents[2] / "recipes/onnxruntime/adapter.py"))["ADAPTER"]):
    def compile(self, feed):
        # The inputs stay on the host.
        asked, self.job = self.job, dataclasses.replace(self.job, device="cpu")
        step, self.job = super().compile(feed), asked
        return step


ADAPTER = Pretending
