import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
from uv import find_uv_bin

from tests.calls import BRIEF, write
from tests.onnx_models import Sketch, every_operator, onnx_own_answer, small_classifier

ALL = "framework=onnxruntime,nnabla,theano,plaidml,torch"
EXPORT = """
import numpy, timm, torch
model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True).eval()
images = torch.randn(3, 3, 224, 224)
torch.onnx.export(model, (images[:1],), "resnet18.onnx")
numpy.save("input.npy", images.numpy())
numpy.save("expected.npy", model(images).detach().numpy())
"""


def test_every_operator_on_every_framework(harness, tmp_path):
    sketch, output = every_operator()
    sketch.save(output, tmp_path / "mine (1).onnx", save_as_external_data=True, size_threshold=64)
    forward = harness(ALL, "model.path=mine (1).onnx", "batch=3", *BRIEF)
    assert forward.statuses == ["ok"] * 5
    assert forward.records[0]["metrics"]["graph"] == "the user's file"
    assert forward.records[0]["model"]["source_format"] == "onnx"
    backward = harness(ALL, "model.path=mine (1).onnx", "batch=3", "workload=forward_backward", *BRIEF)
    assert backward.statuses[5:] == ["unsupported"] + ["ok"] * 4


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


def test_an_operator_that_we_lack_runs_unchecked_on_onnx_runtime(harness, tmp_path):
    sketch = Sketch([1, 3, 4, 4])
    sketch.save(sketch.Softsign(sketch.Reshape("x", [1, 48])), tmp_path / "odd.onnx")
    call = harness("framework=onnxruntime,nnabla", "model.path=odd.onnx", "batch=2", *BRIEF)
    native, translated = call.records
    assert (native["status"], native["correctness"]["passed"], native["metrics"]["untranslated"]) == (
        "ok",
        None,
        "Softsign",
    )
    assert (translated["status"], "Softsign" in translated["reason"]) == ("unsupported", True)
    assert "unchecked" in call.stdout


@pytest.mark.slow
def test_a_pretrained_classifier_from_pytorchs_exporter(harness, tmp_path):
    from tests.support.conda_tools import conda_prefix

    python = conda_prefix("python 3.12.*", "pytorch-cpu 2.13.*", "torchvision", "timm") / "bin" / "python"
    extras = ["pip", "install", "--python", python, "--target", tmp_path / "extras", "onnxscript"]
    subprocess.run([find_uv_bin(), *extras], check=True)
    script = write(tmp_path / "extras" / "export.py", EXPORT)
    subprocess.run([python, script], cwd=tmp_path, check=True)
    files = ("model.path=resnet18.onnx", "model.input=input.npy", "model.expected=expected.npy")
    assert harness(ALL, *files, "batch=8", *BRIEF).statuses == ["ok"] * 5


def test_an_install_of_the_users_own_is_measured_and_not_changed(harness, tmp_path):
    lock = json.loads((harness("model=tiny", *BRIEF).folders[0] / "lock.json").read_text())
    pins = [f"{wheel['name']}=={wheel['version']}" for wheel in lock["wheels"]]
    base = Path(harness("model=tiny", *BRIEF).records[0]["environment"]["path"], "bin", "python")
    venv = tmp_path / "my venv"
    subprocess.run([find_uv_bin(), "venv", "--python", base, venv], check=True)
    assert "has no module onnxruntime" in harness(f"framework.python={venv}").records[-1]["reason"]

    subprocess.run([find_uv_bin(), "pip", "install", "--python", venv, *pins], check=True)
    before = {file: file.lstat().st_mtime_ns for file in venv.rglob("*")}
    record = harness(f"framework.python={venv}/bin/python", "model=tiny", *BRIEF).records[-1]
    assert (record["status"], record["request"]["version"]) == ("ok", lock["version"])
    assert (record["environment"]["path"], record["environment"]["lock_sha256"]) == (str(venv), None)
    assert {file: file.lstat().st_mtime_ns for file in venv.rglob("*")} == before
    assert harness("framework.python=/bin/ls").status == 2


def test_a_batch_that_is_pinned_inside_an_untranslated_graph_is_refused(harness, tmp_path):
    sketch = Sketch([1, 3, 4, 4])
    sketch.save(sketch.Resize("x", "", "", [1, 3, 8, 8]), tmp_path / "pinned.onnx")
    one, many = harness("model.path=pinned.onnx", "batch=1,64", *BRIEF).records
    assert (one["status"], many["status"], "batch is fixed" in many["reason"]) == ("ok", "unsupported", True)


def test_a_model_that_itself_gives_nan_is_not_blamed_on_the_framework(harness, tmp_path):
    sketch = Sketch([1, 3, 4, 4])
    sketch.save(sketch.Sqrt("x"), tmp_path / "root.onnx")
    call = harness("model.path=root.onnx", *BRIEF)
    assert (call.record["status"], call.record["correctness"]["passed"]) == ("ok", None)
    assert ("model.input" in call.stderr, "RuntimeWarning" in call.stderr) == (True, False)
