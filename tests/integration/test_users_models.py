import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from uv import find_uv_bin

from tests.calls import BRIEF, write
from tests.onnx_models import Sketch, every_newer_operator, every_operator, onnx_own_answer, small_classifier

# Theano compiles C++ for minutes.
TRANSLATING = ["jax,nnabla,plaidml,torch", pytest.param("theano", marks=pytest.mark.slow)]
EXPORT = """
import numpy, timm, torch
model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
images = torch.randn(3, 3, 224, 224)
torch.onnx.export(model, (images[:1],), "resnet18.onnx")
numpy.save("input.npy", images.numpy())
numpy.save("expected.npy", model(images).detach().numpy())
"""


@pytest.mark.thorough
@pytest.mark.parametrize("others", TRANSLATING)
def test_every_operator_on_every_framework(harness, tmp_path, others):
    sketch, output = every_operator()
    sketch.save(output, tmp_path / "mine (1).onnx", save_as_external_data=True, size_threshold=64)
    job, count = (f"framework=onnxruntime,{others}", "model.path=mine (1).onnx", "batch=3"), len(others.split(","))
    forward = harness(*job, *BRIEF)
    assert forward.statuses == ["ok"] * (1 + count)
    assert forward.records[0]["metrics"]["graph"] == "the user's file"
    assert forward.records[0]["model"]["source_format"] == "onnx"
    backward = harness(*job, "workload=forward_backward", *BRIEF)
    assert backward.statuses[1 + count :] == ["unsupported"] + ["ok"] * count


def test_openvino_runs_a_file_as_it_is_or_names_what_it_lacks(harness, tmp_path):
    for name, (sketch, outputs) in {"a": every_operator(), "b": every_newer_operator()}.items():
        sketch.save(outputs, tmp_path / f"{name}.onnx")
    sketch = Sketch([1, 3, 3])
    sketch.save(sketch.Det("x"), tmp_path / "c.onnx")
    harness("framework=openvino", "model.path=b.onnx", "model.dims.length=6", "batch=3", *BRIEF)
    *sound, unsupported_ops = harness("framework=openvino", "model.path=a.onnx,c.onnx", *BRIEF).records
    assert [(each["correctness"]["passed"], each["reason"]) for each in sound] == [(True, None)] * 2
    assert (unsupported_ops["status"], "Det" in unsupported_ops["reason"]) == ("unsupported", True)


@pytest.mark.thorough
def test_a_file_that_onnx_runtime_cannot_take_is_rebuilt(harness, tmp_path):
    sketch, output = every_operator()
    sketch.opset = 21
    sketch.nodes[[node.op_type for node in sketch.nodes].index("Split")].attribute.add(name="num_outputs", i=2, type=2)
    sketch.save(output, tmp_path / "new.onnx")
    record = harness("framework.version=1.14", "model.path=new.onnx", "batch=3", *BRIEF).record
    assert (record["status"], record["metrics"]["graph"][:7]) == ("ok", "rebuilt")


@pytest.mark.parametrize("opset", [6, 17])
def test_a_baked_in_batch_runs_at_eight_against_the_users_truth(harness, tmp_path, opset):
    sketch, output = small_classifier(opset)
    sketch.save(output, tmp_path / "a.onnx")
    inputs = np.random.default_rng(0).standard_normal((2, 1, 3, 224, 224)).astype(np.float32)
    truth = np.concatenate([onnx_own_answer(small_classifier()[0].model(output), each) for each in inputs])
    for name, array in (("in", inputs[:, 0]), ("right", truth), ("swapped", truth[::-1])):
        np.save(tmp_path / f"{name}.npy", array)
    data = ("model.input=in.npy", "model.expected=right.npy,swapped.npy")
    call = harness("framework=onnxruntime,nnabla", "model=onnx", "model.path=a.onnx", *data, "batch=8", *BRIEF)
    assert call.statuses == ["ok", "wrong"] * 2
    assert call.records[0]["correctness"]["against"] == "model.expected"
    assert call.records[0]["model"]["input_shape"] == [8, 3, 224, 224]


@pytest.mark.thorough
def test_an_operator_that_we_lack_is_checked_against_onnxs_own_reference(harness, tmp_path):
    sketch = Sketch([1, 3, 4, 4])
    sketch.save(sketch.Softsign(sketch.Reshape("x", [1, 48])), tmp_path / "odd.onnx")
    native, translated = harness("framework=onnxruntime,nnabla", "model.path=odd.onnx", "batch=2", *BRIEF).records
    assert (native["correctness"]["passed"], native["correctness"]["against"]) == (True, "onnx.reference")
    assert native["metrics"]["untranslated"] == "Softsign"
    assert (translated["status"], "Softsign" in translated["reason"]) == ("unsupported", True)


@pytest.mark.thorough
def test_an_operator_that_no_reference_has_runs_unchecked(harness, tmp_path):
    sketch = Sketch([1, 4])
    model = sketch.model(sketch.Slice(sketch.FastGelu("x", domain="com.microsoft"), [0], [1]))
    onnx.save(model, tmp_path / "own.onnx")
    call = harness("model.path=own.onnx", "batch=1,3", *BRIEF)
    one, more = call.records
    assert (one["status"], one["correctness"]["passed"], "unchecked" in call.stdout) == ("ok", None, True)
    assert "lacks FastGelu" in one["correctness"]["note"]
    assert (more["status"], more["timings"], "batch is fixed" in more["reason"]) == ("unsupported", None, True)


@pytest.mark.thorough
@pytest.mark.parametrize("others", TRANSLATING)
def test_a_decoder_with_two_outputs_on_every_framework(harness, tmp_path, others):
    sketch, outputs = every_newer_operator()
    sketch.save(outputs, tmp_path / "decoder.onnx")
    job = ("model.path=decoder.onnx", "model.dims.length=6", "batch=3", *BRIEF)
    harness(f"framework=onnxruntime,{others}", *job, "workload=forward_backward")
    # The file's opset is too new for 1.14, which gets the graph written out again.
    records = harness("framework.version=1.14,latest", *job).records
    assert [record["status"] for record in records] == ["unsupported"] + ["ok"] * (len(others.split(",")) + 2)
    assert [record["metrics"]["graph"][:7] for record in records[-2:]] == ["rebuilt", "the use"]
    for record in records[1:]:
        assert {name: each["passed"] for name, each in record["correctness"]["outputs"].items()} == dict.fromkeys(
            outputs, True
        )


def test_named_dimensions_sweep_label_the_rows_and_can_be_compared(harness, tmp_path):
    sketch = Sketch(["n", 3, "h", "w"])
    sketch.save(sketch.GlobalMaxPool("x"), tmp_path / "open.onnx")
    call = harness("model.path=open.onnx", "model.shape=[3,4,5],[3,6,5]", *BRIEF)
    assert re.search(r"^model.dims.h +status", call.stdout, re.MULTILINE)
    assert (
        "2 of 2 runs are in the store"
        in harness("model.path=open.onnx", "model.dims.h=4,6", "model.dims.w=5", "resume=true", *BRIEF).stderr
    )
    assert harness("compare", "--by", "model.dims.h=4,6").status == 0
    assert "sha256" not in harness("report").stdout


@pytest.mark.thorough
def test_a_shape_without_a_plain_batch_runs_as_it_is_and_is_asked_about(harness, tmp_path):
    sketch = Sketch([9, 1, 3])
    sketch.save(sketch.LSTM("x", sketch.drawn(1, 8, 3), sketch.drawn(1, 8, 2), hidden_size=2), tmp_path / "lstm.onnx")
    harness("model.path=lstm.onnx", "batch=1,4", *BRIEF)
    own, asked, named = harness("model.path=lstm.onnx", "batch=4", "model.batch_dim=1", *BRIEF).records
    assert (own["correctness"]["passed"], own["model"]["input_shape"]) == (True, [9, 1, 3])
    assert (asked["status"], "model.batch_dim" in asked["reason"]) == ("unsupported", True)
    assert (named["correctness"]["passed"], named["model"]["input_shape"]) == (True, [9, 4, 3])


@pytest.mark.thorough
def test_inputs_and_outputs_of_other_types_by_name(harness, tmp_path):
    sketch = Sketch(image=("uint8", ["n", 5]), chosen=("bool", ["n", 5]), gain=("float32", []))
    scaled = sketch.Mul(sketch.Cast("image", to=onnx.TensorProto.FLOAT), "gain")
    sketch.save({"y": sketch.Where("chosen", scaled, 0.0), "large": sketch.Greater(scaled, 9.0)}, tmp_path / "a.onnx")
    image, chosen = np.arange(10).reshape(2, 5) * 20, np.eye(2, 5, dtype=bool)
    np.savez(tmp_path / "in.npz", image=image, chosen=chosen, gain=0.5)
    np.savez(tmp_path / "right.npz", y=image * chosen / 2, large=image > 18)
    np.savez(tmp_path / "wrong.npz", large=image > 100)
    files = ("model.path=a.onnx", "model.input=in.npz", "model.expected=right.npz,wrong.npz")
    call = harness("framework=onnxruntime,torch", *files, "batch=3", *BRIEF)
    assert [record["correctness"]["passed"] for record in call.records] == [True, False] * 2
    assert [each["against"] for each in call.records[1]["correctness"]["outputs"].values()] == [
        "reference",
        "model.expected",
    ]


def test_text_as_an_input(harness, tmp_path):
    sketch = Sketch(opset=19, words=("object", ["n", 8]))
    sketch.save(sketch.Equal("words", np.array("red", object)), tmp_path / "a.onnx")
    assert harness("model.path=a.onnx", "batch=3", *BRIEF).record["correctness"]["passed"] is True


@pytest.mark.thorough
def test_a_float16_file_runs_as_it_is_unless_a_dtype_is_asked_for(harness, tmp_path):
    sketch = Sketch(["n", 16])
    half = sketch.MatMul(sketch.Cast("x", to=onnx.TensorProto.FLOAT16), sketch.drawn(16, 40).astype(np.float16))
    sketch.save(sketch.Cast(half, to=onnx.TensorProto.FLOAT), tmp_path / "half.onnx")
    harness("framework=onnxruntime,torch,plaidml", "model.path=half.onnx", *BRIEF)
    records = harness("model.path=half.onnx", "dtype=float32", *BRIEF).records
    assert [
        (each["request"]["dtype"], each["effective"]["dtype"], each["correctness"]["passed"]) for each in records
    ] == [(dtype, dtype, True) for dtype in ("float16", "float16", "float32", "float32")]
    assert [records[0]["metrics"]["graph"], records[0]["model"]["dtype"]] == ["the user's file", "float16"]
    assert records[3]["metrics"]["graph"].endswith("it computes in float16")


@pytest.mark.thorough
def test_int8_from_a_file_with_external_data_and_that_result_against_its_original(harness, tmp_path):
    sketch, output = small_classifier()
    sketch.save(output, tmp_path / "plain.onnx", save_as_external_data=True, size_threshold=64)
    record = harness("model.path=plain.onnx", "dtype=int8", *BRIEF).record
    assert record["correctness"]["passed"] is True
    shutil.copy(record["metrics"]["model_file"], tmp_path / "small.onnx")
    sketch.save(sketch.Neg(output), tmp_path / "other.onnx")
    call = harness("model.path=small.onnx", "model.reference=plain.onnx,other.onnx", *BRIEF)
    right, wrong = call.records[1:]
    assert (right["request"]["dtype"], right["effective"]["dtype"], right["correctness"]["against"]) == (
        "int8",
        "int8",
        "model.reference",
    )
    assert (right["correctness"]["passed"], wrong["status"]) == (True, "wrong")
    assert f"{right['correctness']['cosine']:.4f}" in call.stdout


@pytest.mark.slow
def test_a_pretrained_classifier_from_pytorchs_exporter(harness, tmp_path):
    from tests.support.conda_tools import conda_prefix

    python = conda_prefix("python 3.12.*", "pytorch-cpu 2.13.*", "torchvision", "timm") / "bin" / "python"
    extras = ["pip", "install", "--python", python, "--target", tmp_path / "extras", "onnxscript"]
    subprocess.run([find_uv_bin(), *extras], check=True, timeout=900)
    script = write(tmp_path / "extras" / "export.py", EXPORT)
    subprocess.run([python, script], cwd=tmp_path, check=True, timeout=900)
    files = ("model.path=resnet18.onnx", "model.input=input.npy", "model.expected=expected.npy")
    assert (
        harness("framework=onnxruntime,nnabla,theano,plaidml,torch", *files, "batch=8", *BRIEF).statuses == ["ok"] * 5
    )
    small = harness("model.path=resnet18.onnx", "dtype=int8", "batch=1,8", *BRIEF).records[5:]
    assert [record["correctness"]["passed"] for record in small] == [True, True]


def test_an_install_of_the_users_own_is_measured_and_not_changed(harness, tmp_path):
    lock = json.loads((harness("model=tiny", *BRIEF).folders[0] / "lock.json").read_text())
    pins = [f"{wheel['name']}=={wheel['version']}" for wheel in lock["wheels"]]
    base = Path(harness("model=tiny", *BRIEF).records[0]["environment"]["path"], "bin", "python")
    venv = tmp_path / "my venv"
    subprocess.run([find_uv_bin(), "venv", "--python", base, venv], check=True, timeout=900)
    assert "has no module onnxruntime" in harness(f"framework.python={venv}").records[-1]["reason"]

    subprocess.run([find_uv_bin(), "pip", "install", "--python", venv, *pins], check=True, timeout=900)
    before = {file: file.lstat().st_mtime_ns for file in venv.rglob("*")}
    record = harness(f"framework.python={venv}/bin/python", "model=tiny", *BRIEF).records[-1]
    assert (record["status"], record["request"]["version"]) == ("ok", lock["version"])
    assert (record["environment"]["path"], record["environment"]["lock_sha256"]) == (str(venv), None)
    assert {file: file.lstat().st_mtime_ns for file in venv.rglob("*")} == before
    assert harness("framework.python=/bin/ls").status == 2


@pytest.mark.thorough
def test_a_batch_that_is_pinned_inside_the_graph_is_rebuilt_or_refused(harness, tmp_path):
    for name, mode in (("translated", "linear"), ("untranslated", "cubic")):
        sketch = Sketch([1, 3, 4, 4])
        sketch.save(sketch.Resize("x", "", "", [1, 3, 8, 8], mode=mode), tmp_path / f"{name}.onnx")
    call = harness("model.path=translated.onnx,untranslated.onnx", "batch=1,64", *BRIEF)
    assert call.statuses == ["ok", "ok", "ok", "unsupported"]
    assert call.records[1]["metrics"]["graph"].endswith("its batch is fixed")
    assert "batch is fixed" in call.records[3]["reason"]


def test_a_model_that_itself_gives_nan_is_not_blamed_on_the_framework(harness, tmp_path):
    sketch = Sketch([1, 3, 4, 4])
    sketch.save(sketch.Sqrt("x"), tmp_path / "root.onnx")
    call = harness("model.path=root.onnx", *BRIEF)
    assert (call.record["status"], call.record["correctness"]["passed"]) == ("ok", None)
    assert ("model.input" in call.stderr, "RuntimeWarning" in call.stderr) == (True, False)
