"""Packs of PyTorch: a user's module, hub models and graphs, eager or compiled. Each takes over a gigabyte."""

import json
import shutil
import subprocess

import msgspec
import numpy as np
import onnx
import pytest

import fixers
from harness.packing.code import code_of
from harness.records.record import Record
from harness.system.hashing import hash_file
from harness.system.locations import cache_root
from tests.calls import BRIEF, write
from tests.onnx_models import small_classifier
from tests.support.language import GENERATING, UNSCORED
from tests.support.packs import Pack, files_with, pack_of
from tests.support.projects import pyproject
from tests.support.real_data import save_classifiers

TORCH = "framework=torch", "threads=1", *BRIEF
COMPILED = "framework.options.compile=true"
BLOCKS = """
import torch

PRIVATE_NOTE = "for nobody else"

class Gate(torch.nn.Module):
    def forward(self, y):
        return y if y.sum() > 0 else -y
"""
NET = """
import numpy as np, torch
import blocks

class Net(torch.nn.Module):
    def __init__(self, gain, weights={weights!r}):
        super().__init__()
        self.linear, self.gate, self.gain = torch.nn.Linear(4, 3, bias=False), blocks.Gate(), gain
        self.linear.weight.data = torch.tensor(np.load(weights))
        self.kinds, self.note = {{"cat", "dog", "eel", "fox"}}, "Read from " + weights

    def forward(self, x, scale, mode):
        x *= scale
        y = self.gate(self.linear(x - self.centre)) * self.gain
        return {{"scores": y, "more": (None, [y.sum(1) if mode == "sum" else y.mean(1)])}}

def build(gain):
    net, data = Net(gain), torch.tensor(np.load("patients.npy"))
    net.centre, net.example = data[0], data[1:3].clone()
    return net, (net.example, 0.5, "sum")
"""
WEIGHTS, PATIENTS, INPUTS = np.random.default_rng(0).normal(size=(3, 3, 4)).astype(np.float32)
# Only an export can hold it: its class is local, and its forward reads what the file has loaded.
LOCAL = """
import numpy as np, torch

TABLE = torch.tensor(np.load("weights.npy"))

def build():
    class Net(torch.nn.Module):
        def forward(self, x):
            return {result}

    return Net(), torch.randn(2, 5, 4)
"""
CLIPPING = """
import torch

SETTINGS = {"most": 1e9}

class Net(torch.nn.Module):
    def forward(self, x):
        return x.clamp(max=SETTINGS["most"])

def build():
    SETTINGS["most"] = 10
    return Net(), torch.randn(2, 2)
"""
STREAMING = """
import torch

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.calls = torch.nn.Conv2d(2, 3, 3), 0

    def forward(self, x):
        self.calls += 1
        return self.conv(x).flatten(1) * self.calls

def build():
    return Net(), {"x": torch.randn(2, 2, 5, 5)}
"""
PLAIN = STREAMING.replace("self.calls += 1", "pass").replace(" * self.calls", ".tanh()")


@pytest.fixture(autouse=True)
def _without_packs_left(tmp_path):
    yield
    for each in tmp_path.glob("*/python"):
        shutil.rmtree(each)


def write_net(folder):
    """Writes a module with a sibling and two files of data, and returns its keys."""
    write(folder / "mine/blocks.py", BLOCKS)
    write(folder / "mine/net.py", NET.format(weights=str(folder / "mine/weights.npy")))
    np.save(folder / "mine/weights.npy", WEIGHTS)
    np.save(folder / "patients.npy", PATIENTS)
    return "model.path=mine/net.py", "model.params.gain=3", *TORCH


def scores_of(x):
    y = (x / 2 - PATIENTS[0]) @ WEIGHTS.T
    return 3 * y * np.sign(y.sum(axis=1, keepdims=True))


def in_its_python(pack, code):
    done = pack.run("python", "-c", f"import inference, numpy as np\n{code}")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def names_in(folder):
    return sorted(each.name for each in folder.iterdir())


def require_same_bytes_again(harness, pack):
    (run,) = (harness.folder / "outputs").glob("*/001*")
    assert harness("pack", run, "--to", "again").status == 0
    one, other = (
        {str(each.relative_to(folder)): hash_file(each) for each in folder.rglob("*") if each.is_file()}
        for folder in (pack.folder, harness.folder / "again")
    )
    assert {name for name, _ in one.items() ^ other.items()} == set()


def refusal_of(harness, *keys, flags=()):
    call = harness(*keys)
    assert call.statuses == ["ok"], call.stdout
    call = harness("pack", call.folders[0], "--to", "pack", *flags)
    assert call.status and not (harness.folder / "pack").exists()
    return call.stderr


@pytest.mark.system
def test_a_module_runs_in_a_bare_root_without_its_files(harness, tmp_path):
    pack = pack_of(harness, *write_net(tmp_path))
    shutil.rmtree(tmp_path / "mine")
    (given := tmp_path / "given").mkdir()
    np.save(given / "x.npy", np.concatenate([INPUTS, -9 * INPUTS]))
    lines = pack.in_a_bare_root("predict", "/tmp/given/x.npy", given=given).splitlines()
    assert np.allclose([json.loads(x)["scores"] for x in lines], scores_of(np.load(given / "x.npy")), atol=1e-4)
    for private in (tmp_path, "for nobody else", "patients", PATIENTS[1].tobytes()):
        assert files_with(private, pack.folder / "model") + files_with(private, pack.folder / "examples") == []
    assert not list(pack.folder.glob("python/lib/python3.*/site-packages/onnx*"))


@pytest.mark.slow
def test_two_packs_of_a_module_have_the_same_bytes(harness, tmp_path):
    pack = pack_of(harness, *write_net(tmp_path))
    require_same_bytes_again(harness, pack)
    assert files_with(cache_root(), pack.folder) == []


@pytest.mark.slow
def test_the_lines_that_tune_prints_run_on_the_users_own_module(harness, plan, tmp_path):
    record = harness(*(keys := write_net(tmp_path))).record
    lines = code_of(*plan(*keys), msgspec.convert(record, Record))
    start = ["import json, sys, numpy", "sys.path.insert(0, 'mine')", "import net", "model = net.build(3)[0]"]
    end = f"print(json.dumps({{k: v.tolist() for k, v in run({{'x': numpy.array({INPUTS[:1].tolist()})}}).items()}}))"
    command = [f"{record['environment']['path']}/bin/python", "-c", "\n".join([*start, *lines, end])]
    found = json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=600))
    assert list(found) == ["scores", "more_1_0"] and np.allclose(found["scores"], scores_of(INPUTS[:1]), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", ["dtype=bfloat16 framework.options.channels_last=true", "dtype=float16 dtype.mixed=true"]
)
def test_a_module_keeps_its_state_until_that_is_reset(harness, tmp_path, keys):
    pack = pack_of(harness, f"model.path={write(tmp_path / 'net.py', STREAMING)}", *keys.split(), *TORCH)
    step = "step = lambda: float(abs(inference.run({'x': np.ones((1, 2, 5, 5))})['output']).sum())"
    first, second, third = in_its_python(pack, f"{step}\nprint([step(), step(), inference.reset_state() or step()])")
    assert third == first and second == pytest.approx(2 * first, rel=0.01)


@pytest.mark.slow
def test_a_module_that_needs_its_files_is_exported(harness, tmp_path):
    np.save(tmp_path / "weights.npy", WEIGHTS)
    pack = pack_of(harness, f"model.path={write(tmp_path / 'net.py', LOCAL.format(result='x @ TABLE.T'))}", *TORCH)
    assert names_in(pack.folder / "model") == ["model.pt2"]
    require_same_bytes_again(harness, pack)
    (tmp_path / "weights.npy").unlink()
    found = in_its_python(pack, "print(inference.run({'x': np.ones((1, 7, 4))})['output'].tolist())")
    assert np.allclose(found, np.ones((1, 7, 4)) @ WEIGHTS.T, atol=1e-5)


@pytest.mark.slow
def test_a_global_that_build_sets_is_kept_though_no_example_shows_it(harness, tmp_path):
    pack = pack_of(harness, f"model.path={write(tmp_path / 'net.py', CLIPPING)}", *TORCH)
    assert in_its_python(pack, "print(inference.run({'x': np.full((1, 2), 1e3)})['output'].tolist())") == [[10, 10]]


@pytest.mark.slow
def test_a_module_that_can_be_neither_saved_nor_exported_is_refused(harness, tmp_path):
    np.save(tmp_path / "weights.npy", WEIGHTS)
    file = write(tmp_path / "net.py", LOCAL.format(result="x @ TABLE.T if x.sum() > 0 else -x @ TABLE.T"))
    last = refusal_of(harness, f"model.path={file}", *TORCH).splitlines()[-1]
    assert "neither saved with its code" in last and "at the top of a file" in last


@pytest.mark.slow
def test_a_secret_that_the_module_holds_is_not_packed(harness, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "hunter2-hunter2-hunter2")
    holding = "import os\n" + PLAIN.replace("3), 0", "3), os.environ['MY_TOKEN']")
    assert "would hold a secret" in refusal_of(harness, f"model.path={write(tmp_path / 'net.py', holding)}", *TORCH)


@pytest.mark.slow
def test_a_project_and_further_packages_go_in(harness, tmp_path):
    write(tmp_path / "mine/pyproject.toml", pyproject())
    write(
        tmp_path / "mine/src/myproj/__init__.py",
        "import einops\n"
        + PLAIN.replace("self.conv(x).flatten(1)", "einops.rearrange(self.conv(x), 'b c h w -> b (c h w)')"),
    )
    write(tmp_path / "net.py", "from myproj import build\n")
    pack = pack_of(harness, "model.path=net.py", "project=mine", "framework.packages=[einops]", "dtype=float64", *TORCH)
    shutil.rmtree(tmp_path / "mine")
    assert pack.check()["passed"] and "code" not in names_in(pack.folder / "model")


@pytest.mark.slow
@pytest.mark.parametrize(("model", "examples"), [("text", "texts.txt"), ("image", "images"), ("sound", "sounds")])
def test_a_hub_model_answers_as_transformers_does(harness, tmp_path, model, examples):
    save_classifiers(tmp_path)
    # Most of the texts are longer.
    keys = ["model.dims.sequence_length=5"] if model == "text" else [f"model.input={examples}"]
    pack = pack_of(harness, f"model.id={tmp_path / model}", *keys, *TORCH)
    shutil.rmtree(tmp_path / model)
    labels = [["LOW", "HIGH"].index(each["label"]) for each in pack.predict(tmp_path / examples)]
    assert labels == json.loads((tmp_path / f"{model}.json").read_text())
    assert not list(pack.folder.glob("python/lib/python3.*/site-packages/onnx*"))


@pytest.mark.slow
@pytest.mark.system
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"])
def test_a_published_model_runs_in_a_bare_root(harness, name):
    pack = pack_of(harness, f"model.id={name}", *TORCH)
    assert json.loads(pack.in_a_bare_root("check", "--json", "--seconds", "0"))["passed"]


@pytest.mark.slow
def test_a_language_model_continues_a_text_as_the_run_did(harness, tmp_path, llama):
    prompt = "workload.prompt=It was the best of"
    keys = [each for each in GENERATING if "prompt_tokens" not in each]
    pack = pack_of(harness, f"model.id={llama}", "framework=torch", "dtype=bfloat16", prompt, UNSCORED, *keys)
    (record,) = (json.loads(each.read_text()) for each in tmp_path.glob("outputs/*/001*/result.json"))
    (answer,) = pack.predict("--text", prompt.partition("=")[2])
    assert answer["text"].strip() == record["metrics"]["text"].strip() != ""


@pytest.mark.slow
def test_a_built_in_network_keeps_its_kernels(harness):
    pack = pack_of(harness, "model=tiny", "algo=nnpack", *TORCH)
    (chosen,) = json.loads((pack.folder / "model/job.json").read_text())["chosen_kernels"]
    assert {each["kernel"] for each in chosen["layers"].values()} == {"nnpack"} and pack.check()["passed"]


@pytest.mark.slow
@pytest.mark.system
def test_a_compiled_module_needs_no_compiler(harness, tmp_path):
    file = write(tmp_path / "net.py", PLAIN)
    pack = pack_of(harness, f"model.path={file}", COMPILED, "framework.options.channels_last=true", "batch=2", *TORCH)
    assert "model.so" in names_in(pack.folder / "model") and "model.pt" not in names_in(pack.folder / "model")
    assert json.loads(pack.in_a_bare_root("check", "--json", "--seconds", "0"))["passed"]
    np.save(tmp_path / "larger.npy", np.ones((2, 2, 9, 9), np.float32))
    assert "must have (2, 2, 5, 5)" in pack.run("predict", tmp_path / "larger.npy").stderr
    require_same_bytes_again(harness, pack)
    assert files_with(cache_root(), pack.folder / "model") == []


@pytest.mark.slow
@pytest.mark.parametrize("keys", [(), (COMPILED,)])
def test_an_onnx_file_is_packed(harness, tmp_path, keys):
    sketch, logits = small_classifier()
    onnx.save(sketch.model({"logits": logits}), tmp_path / "net.onnx")
    pack = pack_of(harness, "model.path=net.onnx", "batch=2", *keys, *TORCH)
    assert pack.check()["passed"] and (pack.folder / "model/model.so").exists() == bool(keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("source", "flags", "cause"), [(STREAMING, (), "with no state"), (PLAIN, ("platform=mac",), "this machine's CPU")]
)
def test_what_cannot_be_compiled_ahead_is_refused_at_once(harness, tmp_path, source, flags, cause):
    source = source.replace("self.calls += 1", "self.last = x").replace(" * self.calls", "")
    said = refusal_of(harness, f"model.path={write(tmp_path / 'net.py', source)}", COMPILED, *TORCH, flags=flags)
    assert cause in said and "Checking" not in said


@pytest.mark.slow
def test_tune_leaves_out_what_no_pack_can_hold(harness, tmp_path):
    file = write(tmp_path / "net.py", STREAMING)
    call = harness("tune", f"model.path={file}", *TORCH, "framework.options.compile=false,true", "--pack", "pack")
    assert call.status == 0 and "Leaving out what no pack can hold" in call.stderr, call.stderr
    assert Pack(tmp_path / "pack").check()["passed"]


@pytest.mark.slow
@pytest.mark.linux
def test_a_module_is_packed_for_a_mac(harness, tmp_path):
    pack = pack_of(harness, *write_net(tmp_path), flags=["platform=mac"])
    assert list(pack.folder.rglob("libtorch_cpu.dylib")) and not fixers.check(pack.folder, self_contained=True).errors
