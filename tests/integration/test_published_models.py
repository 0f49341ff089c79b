"""Files that others exported: a sentence-embedding model from Hugging Face, and ONNX's own cases."""

import collections
import hashlib
import json
import os
import subprocess
import sys
import urllib.request
import zipfile

import numpy as np
import onnx
import pytest

from harness.models.onnx_facts import fed_inputs
from tests.calls import BRIEF, write
from tests.support.conda_tools import cached_folder

MINILM = {
    "model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
    "model_quantized.onnx": "afdb6f1a0e45b715d0bb9b11772f032c399babd23bfc31fed1c170afc848bdb1",
}


@pytest.fixture
def minilm():
    def download(folder):
        hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co")
        for name, content in MINILM.items():
            with urllib.request.urlopen(f"{hub}/Xenova/all-MiniLM-L6-v2/resolve/main/onnx/{name}", timeout=300) as file:
                (folder / name).write_bytes(file.read())
            assert hashlib.sha256((folder / name).read_bytes()).hexdigest() == content

    return cached_folder("minilm", download)


@pytest.mark.slow
def test_minilm_at_two_lengths_and_two_batches(harness, minilm):
    sizes = "model.dims.sequence_length=16,128", "batch=1,8"
    call = harness("framework=onnxruntime,torch", f"model.path={minilm / 'model.onnx'}", *sizes, *BRIEF)
    assert [record["correctness"]["passed"] for record in call.records] == [True] * 8
    shapes = {tuple(record["model"]["inputs"]["attention_mask"]["shape"]) for record in call.records}
    assert shapes == {(1, 16), (8, 16), (1, 128), (8, 128)}


@pytest.mark.thorough
def test_minilms_int8_file_passes_against_the_original(harness, minilm):
    files = f"model.path={minilm / 'model_quantized.onnx'}", f"model.reference={minilm / 'model.onnx'}"
    call = harness(*files, "model.dims.sequence_length=16", "batch=8", *BRIEF)
    check = call.record["correctness"]
    assert (check["passed"], call.record["effective"]["dtype"], 0.95 < check["cosine"] < 0.999) == (True, "int8", True)
    assert f"{check['cosine']:.4f}" in call.stdout


@pytest.mark.thorough
@pytest.mark.parametrize(
    "framework", ["nnabla", *(pytest.param(each, marks=pytest.mark.slow) for each in ("theano", "plaidml"))]
)
def test_minilm_on_the_older_frameworks(harness, minilm, framework):
    call = harness(
        f"framework={framework}", f"model.path={minilm / 'model.onnx'}", "model.dims.sequence_length=16", *BRIEF
    )
    assert call.record["correctness"]["passed"] is True


def unpack_cases(folder):
    wheel = ["--only-binary=:all:", "--python-version=3.11", "--platform=manylinux2014_x86_64", "onnx==1.14.1"]
    subprocess.run(
        [sys.executable, "-m", "pip", "download", "--no-deps", *wheel, "--dest", folder], check=True, timeout=600
    )
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as archive:
        archive.extractall(folder, [name for name in archive.namelist() if "/test/data/pytorch-" in name])
    for file in folder.rglob("model.onnx"):
        graph = onnx.load(file).graph
        for kind, values in (("input", fed_inputs(graph)), ("output", graph.output)):
            tensors = (onnx.load_tensor(file.parent / f"test_data_set_0/{kind}_{n}.pb") for n in range(len(values)))
            arrays = {
                each.name: onnx.numpy_helper.to_array(tensor) for each, tensor in zip(values, tensors, strict=True)
            }
            np.savez(file.with_name(f"{kind}.npz"), **arrays)


@pytest.mark.slow
@pytest.mark.parametrize(("framework", "least"), [("onnxruntime", 110), ("torch", 95)])
def test_onnxs_converted_and_operator_cases(harness, tmp_path, framework, least):
    cases = [
        {
            "model.path": str(file),
            "model.input": str(file.with_name("input.npz")),
            "model.expected": str(file.with_name("output.npz")),
        }
        for file in sorted(cached_folder("onnx-cases", unpack_cases).rglob("model.onnx"))
    ]
    assert len(cases) == 117
    write(tmp_path / "conf/experiment/cases.yaml", json.dumps({"cases": cases}))
    records = harness("-cd", "conf", "experiment=cases", f"framework={framework}", *BRIEF).records
    passed = collections.Counter(record["correctness"]["passed"] for record in records)
    assert passed[True] >= least
    assert all(
        record["reason"] or record["correctness"]["note"] for record in records if not record["correctness"]["passed"]
    )
    assert "crashed" not in {record["status"] for record in records}
