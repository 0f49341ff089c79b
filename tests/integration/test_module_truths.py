"""Modules that change their inputs or their state, or that read variables and files."""

import numpy as np
import pytest

from tests.calls import BRIEF, write

pytestmark = pytest.mark.xdist_group("modules")
# The environment that the other tests of modules use.
JOB = "framework.packages=[einops]", *BRIEF
CHANGING = """
import torch
CALLS = []

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.hidden = torch.nn.GRUCell(6, 5), None
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, x):
        x /= 255
        self.seen += 1
        CALLS.append(1)
        self.hidden = self.cell(x, self.hidden if self.hidden is None or len(self.hidden) == len(x) else None).detach()
        repeatable = {"scaled": x, "hidden": self.hidden * self.seen, "spectrum": torch.fft.fft(x)}
        return {**repeatable, "noise": torch.rand_like(x), "calls": x * len(CALLS)}

def build():
    return Net(), torch.rand(1, 6) * 255
"""
READING = """
import os, pathlib, torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.depth = torch.nn.LazyLinear(4), int(os.environ.get("MY_" + "DEPTH", 1))
        self.gain = float(torch.from_file(str(pathlib.Path(os.environ["GAINS"]) / f"{1}.bin"), size=1))

    def forward(self, x):
        for _ in range(self.depth):
            x = self.layer(x).tanh() + x
        return x * self.gain

def build():
    return Net(), torch.randn(1, 4)
"""
FAILING_ONCE = """
import os, torch

class Net(torch.nn.Linear):
    def forward(self, x):
        if (torch.compiler.is_exporting() or x.dtype == torch.float64) and os.path.exists({flag!r}):
            raise OSError(28, "No space left on device")
        return super().forward(x)

def build():
    return Net(4, 4), torch.randn(1, 4)
"""
THRESHOLDED = """
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        return super().forward(x.repeat(int(x.abs().max() * 20), 1))[: len(x)]

def build():
    return Net(4, 4), torch.randn(1, 4)
"""


@pytest.mark.thorough
def test_the_truth_comes_from_unspoiled_inputs_and_state(harness, tmp_path):
    call = harness(f"model.path={write(tmp_path / 'net.py', CHANGING)}", "framework=torch", *JOB)
    outputs = call.record["correctness"]["outputs"]
    assert [outputs[name]["passed"] for name in ("scaled", "hidden", "spectrum")] == [True] * 3
    assert "random numbers" in outputs["noise"]["note"]
    assert "state from earlier calls" in outputs["calls"]["note"]


@pytest.mark.thorough
def test_what_is_cached_follows_the_variables_and_files_that_it_reads(harness, tmp_path):
    model, gain = f"model.path={write(tmp_path / 'mine/net.py', READING)}", tmp_path / "elsewhere/1.bin"
    gain.parent.mkdir()
    for value, depth in ((1, 1), (1, 3), (2, 3)):
        np.float32(value).tofile(gain)
        call = harness(model, "framework=torch", *JOB, env={"MY_DEPTH": depth, "GAINS": gain.parent})
    assert [record["correctness"]["passed"] for record in call.records] == [True] * 3
    assert len({record["point_id"] for record in call.records}) == 3
    assert len({record["correctness"]["output_sha256"] for record in call.records}) == 3


@pytest.mark.thorough
def test_each_value_of_a_variable_has_its_own_export_and_winner(harness, tmp_path):
    np.float32(1).tofile(tmp_path / "1.bin")
    model = f"model.path={write(tmp_path / 'net.py', READING)}", "framework.env.GAINS=."
    call = harness("-m", *model, "framework.env.MY_DEPTH=1,9", "framework=onnxruntime,torch", *JOB)
    assert [record["correctness"]["passed"] for record in call.records] == [True] * 4
    assert "Fastest correct at framework.env.MY_DEPTH=9" in call.stdout


@pytest.mark.thorough
def test_a_failure_that_may_pass_is_not_cached(harness, tmp_path):
    flag = write(tmp_path / "disk is full", "")
    model = f"model.path={write(tmp_path / 'net.py', FAILING_ONCE.format(flag=str(flag)))}"
    first = harness(model, "framework=onnxruntime,torch", *JOB)
    assert (first.statuses, first.records[1]["correctness"]["passed"]) == (["unsupported", "ok"], None)
    flag.unlink()
    second = harness(model, "framework=onnxruntime", *JOB)
    assert second.records[-1]["correctness"]["passed"] is True


@pytest.mark.thorough
def test_values_that_decide_a_modules_work_are_named(harness, tmp_path):
    call = harness("tune", f"model.path={write(tmp_path / 'net.py', THRESHOLDED)}", "framework=torch", *JOB)
    assert (call.status, "made-up values of x decide how much work" in call.stderr) == (2, True)
