"""model=module: a PyTorch module from a file of the user's."""

import re
import struct

import onnx
import pytest

from tests.calls import ADAPTERS, BRIEF, write

pytestmark = pytest.mark.xdist_group("modules")
PACKAGES = "framework.packages=[einops]"
BLOCKS = """
import torch
from einops import rearrange

class Mixer(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.patches, self.norm = torch.nn.Conv2d(3, width, 4, 4), torch.nn.BatchNorm2d(width)
        self.head, self.dropout = torch.nn.Linear(width, 10), torch.nn.Dropout()
        self.gain, self.unused = (torch.nn.Parameter(torch.ones(())) for _ in range(2))

    def forward(self, image, scale):
        tokens = rearrange(self.norm(self.patches(image)).relu(), "b c h w -> b (h w) c")
        return {"scores": self.head(self.dropout(tokens.mean(1))).float() * scale * self.gain, "tokens": tokens}
"""
NET = """
import torch, blocks

def build(width=16):
    return blocks.Mixer(width), (torch.zeros(1, 3, 16, 16), 2.0)
"""


@pytest.fixture
def net(tmp_path):
    write(tmp_path / "mine/blocks/__init__.py", BLOCKS)
    return f"model.path={write(tmp_path / 'mine/net.py', NET)}", PACKAGES, *BRIEF


def one_layer(tmp_path, forward, example="torch.randn(2, 4)"):
    text = f"""import torch
class Net(torch.nn.Linear):
    def forward(self, x):
        {forward}
def build():
    return Net(4, 4), {example}
"""
    return f"model.path={write(tmp_path / 'layer.py', text)}", PACKAGES, *BRIEF


def passed(call):
    return [record["correctness"]["passed"] for record in call.records]


def test_it_runs_learns_and_is_exported(harness, net):
    call = harness(*net, "framework=torch,onnxruntime", "workload=forward,optimizer_step", "batch=5")
    assert (call.statuses, passed(call)) == (["ok", "ok", "ok", "unsupported"], [True, True, True, None])
    itself, learning, exported, _ = call.records
    assert (itself["request"]["model"], list(itself["correctness"]["outputs"])) == ("net", ["scores", "tokens"])
    assert itself["request"]["params"]["model.sha256"] == exported["request"]["params"]["model.sha256"]
    assert learning["correctness"]["gradients"]["checked"] == learning["correctness"]["updates"]["checked"] == 7
    assert ("einops" in itself["environment"]["packages"], "einops" in exported["environment"]["packages"]) == (
        True,
        False,
    )


@pytest.mark.thorough
def test_tune_names_the_export_that_the_winners_code_needs(harness, tmp_path):
    job = one_layer(tmp_path, "return super().forward(x)")
    printed = harness("tune", *job, "framework=onnxruntime", "threads=1", "batch=1,256").stdout
    (path,) = re.findall(r'(?m)^  path = "(.+)"$', printed)
    assert onnx.load(path).graph.node


@pytest.mark.thorough
def test_an_edit_of_what_it_imports_is_other_work(harness, net, tmp_path):
    first = harness(*net, "framework=torch", "dtype=bfloat16")
    assert (passed(first), first.record["effective"]["dtype"]) == ([True], "bfloat16")
    write(tmp_path / "mine/blocks/__init__.py", BLOCKS.replace("relu", "tanh"))
    assert "__init__.py has changed" in harness("replay", first.folders[0], "--trust").stderr
    second = harness(*net, "framework=torch", "dtype=bfloat16", "resume=true")
    assert (passed(second), len({record["point_id"] for record in second.records})) == ([True, True], 2)


@pytest.mark.thorough
def test_eager_and_compiled_in_two_dtypes_and_replayed_in_an_empty_cache(harness, net, tmp_path, usual_environments):
    job = *net, "framework=torch", "model.params.width=24", "batch=5"
    harness(*job, "dtype=float32,bfloat16", "workload=forward,optimizer_step")
    harness(*job, "framework.options.compile=true", "workload=optimizer_step")
    call = harness(*job, "framework.options.compile=true", "dtype=bfloat16")
    assert passed(call) == [True] * 6
    assert [record["effective"]["options"]["compile"] for record in call.records] == [False] * 4 + [True] * 2
    # It has no lock, model or reference. The tests of replay also build the environment again.
    (tmp_path / "empty").mkdir()
    (tmp_path / "empty/environments").symlink_to(usual_environments)
    replayed = harness("replay", call.folders[-1], "--trust", env={"RIGBENCH_CACHE": tmp_path / "empty"})
    assert "Resolving" not in replayed.stderr
    assert (passed(replayed)[-1], replayed.records[-1]["point_id"]) == (True, replayed.records[-2]["point_id"])


@pytest.mark.thorough
def test_in_training_mode_dropout_leaves_an_output_unchecked(harness, net):
    outputs = harness(*net, "framework=torch", "model.training=true", "batch=3").record["correctness"]["outputs"]
    assert (outputs["scores"]["passed"], outputs["tokens"]["passed"]) == (None, True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "forward",
    ["y = super().forward(x); return y - y.mean(0)", "return super().forward(x).square().mean()"],
    ids=["mixes the examples", "returns its loss"],
)
def test_a_module_whose_answer_is_the_whole_batchs(harness, tmp_path, forward):
    assert passed(harness(*one_layer(tmp_path, forward), "framework=torch", "workload=train", "batch=6")) == [True]


ENCODER = """
import torch
class Net(torch.nn.Module):
    def __init__(self, batch_first):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=batch_first)
        self.layers = torch.nn.TransformerEncoder(layer, 1)
    def forward(self, x, padding_mask):
        return self.layers(x, src_key_padding_mask=padding_mask)
def build(batch_first):
    x = torch.randn(2, 7, 8)
    return Net(batch_first), (x if batch_first else x.transpose(0, 1), torch.arange(7) >= torch.tensor([[7], [4]]))
"""


@pytest.mark.thorough
@pytest.mark.parametrize(("batch_first", "axis"), [("true", 0), ("false", 1)])
def test_a_stock_encoder_with_padding_passes_on_each_of_its_paths(harness, tmp_path, batch_first, axis):
    model = f"model.path={write(tmp_path / 'encoder.py', ENCODER)}", f"model.params.batch_first={batch_first}"
    asked = *model, f"model.batch_dim={axis}", PACKAGES, "batch=3", *BRIEF
    harness(*asked, "framework=torch", "workload=forward,optimizer_step")
    call = harness(*asked, "framework=onnxruntime")
    assert passed(call) == [True] * 3
    assert call.records[0]["model"]["inputs"]["x"]["shape"] == ([7, 3, 8] if axis else [3, 7, 8])


@pytest.mark.thorough
def test_batch_statistics_are_checked(harness, tmp_path):
    normalising = one_layer(
        tmp_path, "return torch.nn.functional.batch_norm(super().forward(x), None, None, training=True)"
    )
    assert passed(harness(*normalising, "framework=torch", "model.training=true", "batch=8")) == [True]


@pytest.mark.thorough
def test_new_weights_in_safetensors_are_other_work(harness, tmp_path):
    loading = "import torch, safetensors.torch\ndef build():\n    net = torch.nn.Linear(4, 1, bias=False)\n"
    loading += (
        "    net.load_state_dict(safetensors.torch.load_file('w.safetensors'))\n    return net, torch.randn(2, 4)"
    )
    header = b'{"weight":{"dtype":"F32","shape":[1,4],"data_offsets":[0,16]}}  '
    for value in (1, 2):
        (tmp_path / "w.safetensors").write_bytes(
            struct.pack("<Q", len(header)) + header + struct.pack("<4f", *[value] * 4)
        )
        model = f"model.path={write(tmp_path / 'net.py', loading)}", "framework.packages=[safetensors]"
        call = harness(*model, "framework=torch", *BRIEF)
    assert len({record["correctness"]["output_sha256"] for record in call.records}) == 2


@pytest.mark.thorough
def test_one_that_will_not_export_still_runs_on_pytorch(harness, tmp_path):
    branching = one_layer(tmp_path, "return super().forward(x) if x.sum() > -99 else x")
    call = harness(*branching, "framework=onnxruntime,openvino,torch")
    assert call.statuses == ["unsupported", "unsupported", "ok"]
    assert "at layer.py, line 4" in call.records[0]["reason"]
    assert call.stderr.count("Exporting") == 1


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("def build(): raise ValueError('no weights')", 'raised "ValueError: no weights" at bad.py, line 1'),
        ("import absent_package", "Name the package in framework.packages"),
        pytest.param("x = 1", "defines no function build()", marks=pytest.mark.thorough),
        pytest.param("def build(width): pass", "model.params.NAME", marks=pytest.mark.thorough),
        pytest.param(
            "import torch\ndef build(): return torch.nn.ReLU()", "returned a ReLU", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_file_that_fails_gets_one_message(harness, tmp_path, text, words):
    call = harness(f"model.path={write(tmp_path / 'bad.py', text)}", PACKAGES)
    assert (call.status, call.records) == (2, [])
    assert words in call.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("fault", "optimizer", "dtype"),
    [
        ("skipped_update", "sgd", "float32"),
        ("skipped_update", "adamw", "bfloat16"),
        ("forgotten_averages", "adamw", "float32"),
    ],
)
def test_a_faulty_update_is_wrong(harness, fault, optimizer, dtype):
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FRAMEWORK=torch"
    work = "model=tiny", "workload=optimizer_step", f"workload.optimizer={optimizer}", f"dtype={dtype}"
    record = harness("framework=torch", *faulty, f"framework.env.FAULT={fault}", *work, *BRIEF).record
    assert (record["status"], record["correctness"]["gradients"]["passed"]) == ("wrong", True)
    assert f"not updated as {optimizer} prescribes" in record["reason"]


@pytest.mark.thorough
def test_updates_that_vanish_in_rounding_are_unchecked(harness):
    work = "model=tiny", "workload=optimizer_step", "workload.learning_rate=1e-9", "dtype=bfloat16"
    correctness = harness("framework=jax", *work, *BRIEF).record["correctness"]
    assert (correctness["passed"], "a skipped one would pass" in correctness["note"]) == (None, True)
