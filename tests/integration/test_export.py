"""A module's export to ONNX: its nodes' names, and the forms in which runtimes get it."""

import re
import subprocess

import onnx
import pytest

from harness.models.sources.module_source import module_source_of
from tests.calls import BRIEF, write

pytestmark = pytest.mark.xdist_group("export")
NET = """
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, approximate):
        super().__init__()
        self.up, self.gelu, self.down = nn.Linear(8, 16), nn.GELU(approximate), nn.Linear(16, 8)
        self.norm = nn.LayerNorm(8)

    def forward(self, x):
        return self.norm(x + self.down(self.gelu(self.up(x))))

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.norm = nn.Conv2d(3, 8, 2, 2), nn.BatchNorm2d(8)
        self.blocks = nn.Sequential(Block("none"), Block("tanh"))
        self.heads = nn.ModuleDict({"a, [b]": nn.Linear(8, 4)})

    def forward(self, image):
        tokens = self.blocks(self.norm(self.patches(image)).flatten(2).transpose(1, 2))
        # It looks like GELU's end, but its middle is needed too.
        gate = 0.5 * (1 + tokens.tanh())
        return self.heads["a, [b]"](tokens * gate), gate

def build():
    return Net(), torch.randn(2, 3, 4, 4)
"""
OPTIMISING = """
import sys, onnxruntime
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = sys.argv[2]
onnxruntime.InferenceSession(sys.argv[1], options)
"""


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return f"model.path={write(tmp_path_factory.mktemp('export') / 'net.py', NET)}", "batch=3", "threads=1", *BRIEF


def test_it_has_the_modules_names_and_onnx_runtime_fuses_what_pays(harness, plan, job, tmp_path):
    record = harness(*job).record
    assert record["correctness"]["passed"] is True
    export = module_source_of(plan(*job)[0].model).export_file("float32")
    names = [node.name for node in onnx.load(export).graph.node]
    assert len(set(names)) == len(names)
    assert all(re.fullmatch(r"[\w./]+", name) for name in names)
    assert {"patches/Conv", "blocks.1.down/MatMul", "blocks.0.gelu/Mul_1", "heads.a___b_/MatMul", "Tanh"} <= set(names)

    python, optimised = f"{record['environment']['path']}/bin/python", tmp_path / "optimised.onnx"
    command = [python, "-c", OPTIMISING, export, optimised]
    subprocess.run(command, env={"ORT_DISABLE_TELEMETRY": "1"}, check=True, timeout=60)
    operators = [node.op_type for node in onnx.load(optimised).graph.node]
    assert sum(each.endswith("Gelu") for each in operators) == 2, operators
    assert operators.count("LayerNormalization") == 2, operators


@pytest.mark.thorough
@pytest.mark.parametrize("runtime", ["framework.version=1.14", "framework=openvino", "framework=jax"])
def test_other_runtimes_compute_it_rightly(harness, job, runtime):
    record = harness(*job, runtime).record
    assert (record["status"], record["correctness"]["passed"]) == ("ok", True), record["reason"]
