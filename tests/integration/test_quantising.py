"""dtype=int8 by each method, on the runtimes' real quantisers."""

import math
import platform
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import onnx
import pytest

from tests.calls import BRIEF, ROOT, write
from tests.onnx_models import Sketch

INT8 = "dtype=int8", "threads=1", *BRIEF
RUNTIMES = ["onnxruntime", pytest.param("openvino", marks=pytest.mark.thorough)]
METHODS = "dtype.method=dynamic,static,weights"
# The recipe of a framework that lists int8, as it could before there were methods.
OWN_RECIPE = """
wheels: ["numpy=={version}"]
releases: [{version: 2.2.6, python: "3.12", targets: [linux-x86_64, linux-arm64, mac-x86_64, mac-arm64]}]
supports: {devices: {cpu: [float32, int8]}}
"""


def float_weights(record):
    """Returns how many values each large tensor of floats holds, in the file that ran."""
    file = Path(record["metrics"]["model_file"])
    if file.suffix == ".xml":
        constants = ElementTree.parse(file).findall(".//layer[@type='Const']/data[@element_type='f32']")
        sizes = [int(each.get("size")) // 4 for each in constants]
    else:
        sizes = [math.prod(each.dims) for each in onnx.load(file).graph.initializer if each.data_type == each.FLOAT]
    return sorted(size for size in sizes if size > 500)


def outcomes(call):
    return [(record["status"], record["effective"]["dtype"], record["reason"]) for record in call.records]


@pytest.mark.parametrize("framework", RUNTIMES)
def test_a_kept_layer_stays_in_floats_though_the_runtime_renames_it(harness, tmp_path, framework):
    """One is fused with its bias, one is replaced, and the last is followed by an Identity that is dropped."""
    s = Sketch(["batch", 32])
    y = s.Relu(s.Gemm("x", s.drawn(64, 32), s.drawn(64), transB=1))
    y = s.Relu(s.Add(fused := s.MatMul(y, s.drawn(64, 48)), s.drawn(48)))
    y = s.Relu(s.Add(s.MatMul(y, s.drawn(48, 96)), s.drawn(96)))
    y = s.Gemm(y, s.drawn(40, 96), s.drawn(40), transB=1)
    s.nodes[-1].name = "block.replaced"
    y = s.MatMul(s.Relu(s.Gemm(y, s.drawn(32, 40), s.drawn(32), transB=1)), s.drawn(32, 24))
    s.save({"y": y}, tmp_path / "dense.onnx")
    job = f"framework={framework}", "model.path=dense.onnx", *INT8
    harness(*job, METHODS, f"dtype.keep=[{fused},block.*,{y}]")
    call = harness(*job)
    assert outcomes(call) == [("ok", "int8", None)] * 4
    assert list(map(float_weights, call.records)) == [[32 * 24, 64 * 48, 40 * 96]] * 3 + [[]]
    assert call.records[-1]["request"]["params"]["dtype.method"] == "dynamic"
    for metrics in (record["metrics"] for record in call.records):
        file = Path(metrics["model_file"])
        assert metrics["model_bytes"] == sum(each.stat().st_size for each in file.parent.glob(f"{file.stem}.*"))
    if framework == "onnxruntime":
        assert [sum(each["metrics"]["integer_kernels"].values()) for each in call.records] == [3, 3, 3, 6]


def test_a_shared_weight_passes_and_a_layer_between_quantised_ones_can_be_kept(harness, tmp_path):
    s, layers = Sketch(["batch", 16, 6, 6]), ["x"]
    shared = s._named(s.drawn(16, 16, 3, 3))
    for _ in range(3):
        layers.append(s.Conv(layers[-1], shared, pads=[1] * 4))
    s.save(layers[-1], tmp_path / "shared.onnx")
    harness("model.path=shared.onnx", *INT8, "framework.options.precise_int8=true")
    call = harness("model.path=shared.onnx", *INT8, f"dtype.keep=[{layers[2]}]")
    assert outcomes(call) == [("ok", "int8", None)] * 2
    assert [record["metrics"]["integer_kernels"] for record in call.records] == [{"QLinearConv": 3}, {"QLinearConv": 2}]
    assert float_weights(call.records[1]) == [16 * 16 * 9]


@pytest.mark.parametrize("framework", RUNTIMES)
def test_a_detector_keeps_its_scores(harness, tmp_path, framework):
    s = Sketch(["batch", 16, 50])
    boxes, scores = (s.Sigmoid(s.Conv("x", s.drawn(count, 16, 1))) for count in (4, 8))
    s.save(s.Concat(s.Mul(boxes, 640.0), scores, axis=1), tmp_path / "detector.onnx")
    call = harness(f"framework={framework}", "model.path=detector.onnx", *INT8)
    assert (outcomes(call), call.record["correctness"]["passed"]) == ([("ok", "int8", None)], True)


@pytest.mark.thorough
@pytest.mark.parametrize("framework", ["onnxruntime", "openvino"])
def test_a_transformer_by_the_static_method(harness, framework):
    call = harness(f"framework={framework}", "model=tiny_transformer", *INT8, "dtype.method=static")
    assert outcomes(call) == [("ok", "int8", None)]
    if framework == "onnxruntime":
        assert call.record["metrics"]["integer_kernels"] == {"QGemm": 13}


def test_a_run_in_floats_names_its_file_and_a_wrong_keep_its_neighbour(harness):
    wide, narrow = harness("model=tiny", "dtype=float32,int8", "dtype.keep=[conv1]", *BRIEF).records
    assert wide["metrics"]["model_bytes"] == Path(wide["metrics"]["model_file"]).stat().st_size
    assert (narrow["status"], "Did you mean /conv1" in narrow["reason"]) == ("unsupported", True)


@pytest.mark.parametrize("key", ["dtype.method=static", "dtype.keep=[a]"])
def test_the_keys_need_an_int8_point(harness, key):
    call = harness("model=tiny", "dtype=float32,float16", key)
    assert (call.status, "Add dtype=int8" in call.stderr, call.records) == (2, True, [])


def test_a_release_without_the_method_is_refused_before_anything_is_installed(plan):
    [run] = plan("model=tiny", "framework.version=1.16", "dtype=int8", "dtype.method=weights")
    assert (run.install.refusal.name, "only since 1.23" in run.install.refusal.reason) == ("unsupported", True)


def test_a_recipe_without_methods_quantises_in_its_own_way(plan, tmp_path):
    write(tmp_path / "conf/framework/own.yaml", "")
    write(tmp_path / "conf/recipes/own/adapter.py", "")
    recipe = write(tmp_path / "conf/recipes/own/recipe.yaml", OWN_RECIPE)
    job = "framework=own", "model=tiny", "dtype=int8", "dtype.method=auto,dynamic"
    usual, chosen = plan(*job)
    assert (usual.install.refusal, "dtype.method" in usual.request.params) == (None, False)
    assert "no choice of how to quantise" in chosen.install.refusal.reason
    write(recipe, OWN_RECIPE.replace("supports: {", "takes: onnx\nsupports: {methods: [weights], "))
    usual, chosen = plan(*job)
    assert (usual.install.refusal, usual.spec.dtype.method) == (None, "weights")
    assert "Use dtype.method=weights" in chosen.install.refusal.reason


@pytest.mark.thorough
@pytest.mark.parametrize(("framework", "package"), [("openvino", "nncf"), ("onnxruntime", "onnx_ir")])
def test_only_runs_that_quantise_get_the_quantiser(harness, framework, package):
    environment = harness(f"framework={framework}", "model=tiny", *BRIEF).record["environment"]["path"]
    own = f"framework={framework}", f"framework.python={environment}"
    record = harness(*own, "model=tiny", *INT8, "dtype.method=weights").records[-1]
    assert (record["status"], package in record["reason"], "pip" in record["reason"]) == ("unsupported", True, True)


@pytest.mark.system
@pytest.mark.skipif(platform.machine() != "x86_64", reason="It emulates another x86 CPU with this machine's libraries.")
def test_the_overflow_is_seen_on_a_cpu_without_vnni(harness):
    assert shutil.which("qemu-x86_64"), "Install Debian's qemu-user."
    record = harness("model=tiny", *INT8).record
    flags = Path("/proc/cpuinfo").read_text()
    assert record["effective"]["options"]["precise_int8"] == ("avx2" in flags and "vnni" not in flags)
    probe = Path(record["metrics"]["model_file"]).with_name("overflow.probe")
    code = f"import runpy; print(runpy.run_path('recipes/onnxruntime/adapter.py')['_int8_overflows']({str(probe)!r}))"
    start = ROOT / "harness/worker/__main__.py"
    code = f"import runpy; runpy.run_path({str(start)!r}); {code}"
    command = ["qemu-x86_64", "-cpu", "Haswell", f"{record['environment']['path']}/bin/python", "-c", code]
    done = subprocess.run(command, cwd=ROOT, env={"ORT_DISABLE_TELEMETRY": "1"}, capture_output=True, timeout=600)
    assert done.stdout == b"True\n", done.stderr
