"""What PyTorch and JAX are told for a GPU's sake, as far as a CPU shows it."""

import pytest

from harness.packing.code import code_of
from harness.system.locations import RECIPES
from tests.calls import BRIEF, write

TINY = "model=tiny", "threads=1", *BRIEF
SEEING_STATIC_INPUTS = """
import torch
from harness.worker.importing import import_file

seen = {{}}

def backend(graph, examples):
    # This is where the compiler looks when it chooses which inputs a CUDA graph must copy.
    for node, example in zip(graph.graph.nodes, examples):
        kind = "static" if node.meta["tensor_dict"].get("_dynamo_static_input_type") else "copied"
        seen[kind] = seen.get(kind, 0) + example.nbytes
    return graph

class Seeing(import_file("shipped", {adapter!r}).ADAPTER):
    def _compiled(self, function, fullgraph=False):
        return torch.compile(function, backend=backend, fullgraph=fullgraph, dynamic=False)

    def metrics(self):
        return dict(super().metrics(), **seen)

ADAPTER = Seeing
"""
AS_IF_ON_CUDA = """
import dataclasses
from jax import stages
from jaxlib.xla_client import generate_pjrt_gpu_plugin_options
from harness.worker.importing import import_file

given, compile = [], stages.Lowered.compile
stages.Lowered.compile = lambda lowered, options=None: given.append(options) or compile(lowered, options)

class Pretending(import_file("shipped", {adapter!r}).ADAPTER):
    def __init__(self, job):
        super().__init__(job)
        self.job = dataclasses.replace(job, device="cuda")

    def device_peak_bytes(self):
        return 0

    def metrics(self):
        return dict(given[-1], share=generate_pjrt_gpu_plugin_options().get("memory_fraction"))

ADAPTER = Pretending
"""


@pytest.fixture
def adapted(tmp_path):
    def keys(framework, text):
        file = write(tmp_path / "adapter.py", text.format(adapter=str(RECIPES / framework / "adapter.py")))
        return f"framework={framework}", f"framework.adapter={file}", *TINY

    return keys


@pytest.mark.linux
def test_a_cuda_graph_would_copy_no_weight(harness, adapted):
    record = harness(*adapted("torch", SEEING_STATIC_INPUTS), "framework.options.compile_mode=reduce-overhead").record
    assert record["correctness"]["passed"] is True, record["reason"]
    assert record["metrics"]["static"] == record["metrics"]["model_bytes"]
    assert record["metrics"]["copied"] > 0


@pytest.mark.thorough
def test_pytorch_tells_the_bytes_of_the_weights_as_they_ran(harness, tmp_path):
    tied = (
        "import torch\ndef build():\n    layer = torch.nn.Linear(4, 4)\n"
        "    return torch.nn.Sequential(layer, layer), torch.randn(2, 4)"
    )
    call = harness(
        f"model.path={write(tmp_path / 'tied.py', tied)}", "framework=torch", "dtype=float32,float64", *BRIEF
    )
    assert [record["metrics"]["model_bytes"] for record in call.records] == [20 * 4, 20 * 8]


@pytest.mark.parametrize(("dtype", "allowed"), [("float32", "False"), ("tf32", "True")])
def test_the_printed_code_sets_tf32_as_the_run_did(plan, dtype, allowed):
    lines = code_of(*plan("framework=torch", "model=tiny", "device=cuda", f"dtype={dtype}"))
    assert [line.split()[-1] for line in lines if "cudnn.allow_tf32" in line] == [allowed]


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize(
    ("keys", "level", "share"),
    [
        ("algo=guess_once", 0, 1.0),
        pytest.param(
            "algo=time_once framework.env.XLA_PYTHON_CLIENT_MEM_FRACTION=0.5", 4, 0.5, marks=pytest.mark.thorough
        ),
        pytest.param(
            "workload=optimizer_step framework.env.XLA_PYTHON_CLIENT_PREALLOCATE=1", 0, None, marks=pytest.mark.thorough
        ),
    ],
)
def test_jax_gets_the_whole_card_and_autotunes_only_when_asked(harness, adapted, keys, level, share):
    record = harness(*adapted("jax", AS_IF_ON_CUDA), *keys.split()).record
    assert record["correctness"]["passed"] is True, record["reason"]
    assert (record["metrics"]["xla_gpu_autotune_level"], record["metrics"]["share"]) == (level, share)
    assert record["kernels"]["switches"]["xla_gpu_autotune_level"] == level
