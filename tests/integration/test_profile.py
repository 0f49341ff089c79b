"""Time by operator, from each framework's real profiler."""

import gzip
import json
import re

import pytest

from tests.calls import BRIEF, write
from tests.support.regressions import products

CONVOLUTIONS = {
    "onnxruntime": "Conv",
    "openvino": "Convolution",
    "torch": "aten::",
    "theano": "CorrMM",
    "nnabla": "Convolution",
}
MODULE = """
from collections import OrderedDict
import torch
from torch.nn import Linear
def build():
    layers = OrderedDict(small=Linear(64, 256), large=Linear(256, 1024), head=Linear(1024, 2))
    return torch.nn.Sequential(layers), torch.ones(1, 64)
"""


@pytest.mark.parametrize("framework", CONVOLUTIONS)
def test_each_profiler(harness, framework):
    call = harness(f"framework={framework}", "model=tiny", "batch=64", "threads=1", "profile=true", *BRIEF)
    profile = call.record["profile"]
    convolutions = [each for each in profile["operators"] if each["type"].startswith(CONVOLUTIONS[framework])]
    # ONNX Runtime may name a fused layer after its activation.
    assert {"1", "2"} <= set(re.findall(r"(?:conv|relu)(\d)", " ".join(each["name"] for each in convolutions)))
    # A warm-up that slipped into the profile would push the sum over 1.
    assert 0.1 < profile["accounted_share"] < 1.05
    assert sum(each["seconds"] for each in profile["operators"]) == pytest.approx(
        profile["accounted_share"] * profile["step_s"]
    )
    assert len(call.record["timings"]["samples_s"]) == 2
    assert convolutions[0]["type"] in call.stdout
    assert f"accounts for {profile['accounted_share']:.0%}" in call.stdout
    assert bool(profile["trace"]) == (framework in ("onnxruntime", "torch"))
    if profile["trace"]:
        assert json.loads(gzip.decompress((call.folders[0] / profile["trace"]).read_bytes()))


@pytest.mark.thorough
def test_a_submodule_has_its_name_in_both_passes(harness, tmp_path):
    write(tmp_path / "net.py", MODULE)
    # With einops it shares the environment of the other tests of modules, which saves building 1.7 GB.
    module = "framework=torch", "model.path=net.py", "framework.packages=[einops]"
    call = harness(*module, "workload=forward_backward", "batch=32", "profile=true", *BRIEF)
    named = {each["type"] for each in call.record["profile"]["operators"] if each["name"] == "large"}
    assert {"aten::linear", "aten::mm"} <= named


def test_a_run_without_a_profiler_stays_ok_and_says_so(harness, tmp_path):
    write(tmp_path / "mine.py", "def step(): pass")
    call = harness("workload.path=mine.py", "profile=true", *BRIEF)
    assert (call.status, call.record["profile"]["operators"]) == (0, [])
    assert "There is no profile. Its profiler belongs to a session" in call.stdout


def test_it_is_the_same_point_and_resuming_adds_only_what_is_missing(harness):
    for asked in ("false", "true", "true", "false"):
        call = harness("model=tiny", "resume=true", f"profile={asked}", *BRIEF)
    assert [bool(each["profile"]) for each in call.records] == [False, True]
    assert len({each["point_id"] for each in call.records}) == 1


@pytest.mark.thorough
def test_a_layer_that_was_made_slower_comes_first(harness, tmp_path):
    products(tmp_path, "old"), products(tmp_path, "new", heavy=3)
    sides = "model.path=old.onnx,new.onnx"
    call = harness("versus", sides, "batch=64", "threads=1", "profile=true", "measure.steps=12")
    assert "Operators that changed:\n  MatMul (product3) from" in call.stdout
    (point,) = json.loads(harness("compare", "--by", sides, "--json").stdout)["points"]
    assert point["operators"][0]["name"] == "product3"


@pytest.mark.slow
@pytest.mark.parametrize("framework", CONVOLUTIONS)
def test_the_profile_of_resnet50_accounts_for_its_step(harness, framework):
    record = harness(f"framework={framework}", "model=resnet50", "threads=1", "profile=true", *BRIEF).record
    assert 0.9 <= record["profile"]["accounted_share"] <= 1.02
