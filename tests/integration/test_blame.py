import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest

import harness as rigbench
from harness.runs.build import Builder
from harness.search.sensitive_layers import layers_to_keep
from tests.calls import ADAPTERS, BRIEF, write
from tests.onnx_models import Sketch
from tests.support import planted

ORT = ("framework=onnxruntime", "threads=1", *BRIEF)


def blamed(harness, *keys, status="wrong", exit_status=0):
    """Runs the keys, and returns the record with what `blame` says of it."""
    run = harness(*keys)
    record = run.records[-1]
    assert status in (None, record["status"]), run.stderr
    call = harness("blame", run.folders[-1], "--json", "--trust", "--to", "found")
    assert call.status == exit_status, call.stderr + call.stdout
    return record, json.loads(call.stdout)


def plain_error(python, finding):
    """Runs the reproducer's script, which knows nothing of Rigbench."""
    script = Path(finding["reproducer"]).with_name("reproduce.py")
    shown = subprocess.run([python, "-I", script], capture_output=True, text=True, timeout=120)
    assert shown.returncode == 0, shown.stderr
    return float(re.search(r"off by up to (\S+)", shown.stdout)[1])


def python_of(record):
    return Path(record["environment"]["path"], "bin/python")


def test_a_file_that_differs_from_its_original(harness, tmp_path):
    keys, layer = planted.plant(1, tmp_path)
    run = harness(*ORT, *keys)
    [folder], mine = run.folders, write(tmp_path / "found/model.onnx", "mine")
    assert "`rigbench blame` on this run's folder" in run.record["reason"]
    assert f"rigbench blame {folder.relative_to(tmp_path)}" in run.stderr
    before = sorted(run.store.rglob("*"))
    call = harness("blame", folder, "--to", "found")
    assert (call.status, call.stdout.split()[0]) == (0, layer), call.stderr
    assert "The file itself differs from its original" in call.stdout
    assert "some of your weights and values" in call.stdout
    assert (mine.read_text(), sorted(run.store.rglob("*"))) == ("mine", before)
    [node] = onnx.load(tmp_path / "found/2/model.onnx").graph.node
    assert node.name == layer
    onnx.checker.check_model(tmp_path / "found/2/model.onnx")
    Path(keys[0].partition("=")[2]).write_bytes(b"other")
    assert "has changed since that run" in harness("blame", folder).stderr


@pytest.mark.thorough
def test_a_faulty_kernel_needs_trust_and_is_found_from_python(harness, tmp_path):
    keys, layer = planted.plant(2, tmp_path)
    [folder] = harness(*ORT, *keys).folders
    refused = harness("blame", folder)
    assert (refused.status, "faulty_layer.py" in refused.stderr, "--trust" in refused.stderr) == (2, True, True)
    with pytest.raises(rigbench.UsageError, match="trust=True"):
        rigbench.blame(folder)
    finding = rigbench.blame(folder, to=tmp_path / "found", trust=True)
    assert (finding["first"], finding["layers"][0]["name"], finding["reproduced"]) == (layer, layer, True)
    errors = [each["error"] for each in finding["layers"]]
    assert errors == sorted(errors, reverse=True)
    assert errors[0] > 100 * errors[1]


@pytest.mark.thorough
def test_the_average_pool_of_onnx_runtime_1_28(harness, tmp_path):
    sketch = Sketch(["batch", 4, 12, 12])
    x = sketch.Relu(sketch.Conv("x", sketch.drawn(6, 4, 3, 3), pads=[1] * 4))
    pooled = sketch.AveragePool(x, kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1, count_include_pad=1)
    file = sketch.save(sketch.Conv(pooled, sketch.drawn(4, 6, 1, 1)), tmp_path / "pool.onnx")
    record, finding = blamed(harness, *ORT, "framework.version=1.28.0", f"model.path={file}")
    assert (finding["first"], finding["layers"][0]["type"], finding["reproduced"]) == (pooled, "AveragePool", True)
    assert plain_error(python_of(record), finding) > 0.1
    mended, healthy = blamed(harness, *ORT, f"model.path={file}", status="ok")
    assert plain_error(python_of(mended), finding) < 1e-5
    assert (healthy["first"], healthy["layers"], healthy["reproducer"]) == (None, [], None)
    assert healthy["summary"].startswith("No layer departs")


@pytest.mark.thorough
def test_a_fault_that_vanishes_when_exposed_is_traced_to_its_fusion(harness, tmp_path):
    file, nodes = planted.gelu(tmp_path)
    approximate = "framework.options.entry.optimization.enable_gelu_approximation=1"
    record, finding = blamed(harness, *ORT, f"model.path={file}", approximate)
    assert (finding["first"], finding["layers"][0]["nodes"], finding["reproduced"]) == ("erf3", nodes, True)
    assert plain_error(python_of(record), finding) > 1e-4


@pytest.mark.thorough
def test_a_mistaken_expectation_blames_no_layer(harness, tmp_path):
    sketch = Sketch(["batch", 16])
    file = sketch.save(sketch.Tanh(sketch.MatMul("x", sketch.drawn(16, 16))), tmp_path / "right.onnx")
    np.save(tmp_path / "x.npy", sketch.drawn(4, 16))
    np.save(tmp_path / "y.npy", sketch.drawn(4, 16))
    _, finding = blamed(harness, *ORT, f"model.path={file}", "model.input=x.npy", "model.expected=y.npy")
    assert (finding["first"], finding["reproducer"], (tmp_path / "found").exists()) == (None, None, False)
    assert "the file differs from model.expected" in finding["summary"]


@pytest.mark.thorough
def test_a_built_in_network_on_a_framework_that_takes_the_graph(harness):
    spoiled = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FAULT=dropped_bias"
    _, finding = blamed(harness, "framework=nnabla", "model=tiny", "batch=8", *spoiled, *BRIEF)
    assert (finding["first"], finding["layers"][0]["type"]) == ("/conv1", "Conv")


@pytest.mark.thorough
def test_int8_blames_the_sensitive_layer_and_a_quantised_copy_does_too(harness, tmp_path):
    file = planted.sensitive(tmp_path)
    record, finding = blamed(harness, *ORT, f"model.path={file}", "dtype=int8", "dtype.method=dynamic", status=None)
    assert (finding["first"], finding["layers"][0]["name"], finding["reproduced"]) == ("dense3", "dense3", True)
    assert "MatMulInteger" in [node.op_type for node in onnx.load(finding["reproducer"]).graph.node]
    _, copied = blamed(
        harness, *ORT, f"model.path={record['metrics']['model_file']}", f"model.reference={file}", status=None
    )
    assert copied["first"] == "dense3"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("framework", "method", "worst"),
    [
        ("onnxruntime", "dynamic", {"dense3"}),
        ("onnxruntime", "static", {"dense2", "dense3"}),
        pytest.param("openvino", "dynamic", {"dense3"}, marks=pytest.mark.slow),
    ],
)
def test_the_sensitive_layer_is_the_first_to_keep(plan, tmp_path, framework, method, worst):
    file = planted.sensitive(tmp_path)
    [run] = plan(f"framework={framework}", f"model.path={file}", "dtype=int8", f"dtype.method={method}")
    names = layers_to_keep(Builder(print).build(run), print)
    assert (set(names[: len(worst)]), sorted(names)) == (worst, [f"dense{place}" for place in range(6)])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "first"), [("nan", "logits"), ("spoiled_second_output", None)])
def test_an_output_that_is_spoiled_afterwards_blames_no_earlier_layer(harness, fault, first):
    spoiled = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", f"framework.env.FAULT={fault}"
    _, finding = blamed(harness, "framework=nnabla", "model=tiny", *spoiled, *BRIEF, exit_status=int(not first))
    assert finding["first"] == first


MODULE = """
import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        # Only the timed module makes this mistake: neither its export nor its reference in float64 does.
        is_timed = x.dtype == torch.float32 and not torch.compiler.is_exporting()
        return super().forward(x).tanh() * (1.1 if is_timed else 1.0)
def build():
    return Net(16, 16), (torch.randn(2, 16),)
"""


@pytest.mark.slow
def test_a_fault_that_a_modules_export_lacks_blames_no_layer(harness, tmp_path):
    file = write(tmp_path / "net.py", MODULE)
    _, finding = blamed(harness, "framework=torch", f"model.path={file}", *BRIEF, exit_status=1)
    assert (finding["first"], "does not show" in finding["summary"]) == (None, True)


def test_a_script_has_no_layers(harness, tmp_path):
    script = write(tmp_path / "bench.py", "def step(state=None):\n    return 1\n")
    run = harness(*ORT, f"workload.path={script}")
    call = harness("blame", run.folders[0], "--trust")
    assert (call.status, "Run a model with workload=forward" in call.stderr) == (1, True), call.stderr


@pytest.mark.slow
def test_nineteen_of_twenty_planted_layers_are_named(harness, tmp_path):
    missed = {}
    for seed in range(20):
        keys, layer = planted.plant(seed, tmp_path)
        if (first := blamed(harness, *ORT, *keys)[1]["first"]) != layer:
            missed[seed] = layer, first
    print("Missed:", missed)
    assert len(missed) <= 1, missed
