"""Each framework's own options: they act, they are read back, and none falls back in silence."""

import json

import pytest

from harness.environments.targets import Target
from harness.system.locations import RECIPES
from tests.calls import ADAPTERS, BRIEF, write

compiles = pytest.mark.skipif(str(Target.host()) == "mac-x86_64", reason="PyTorch 2.2 compiles on no Python 3.12")
TINY = ("model=tiny", "batch=2", *BRIEF)
RECOMPILING = """
import torch
from harness.contract.adapter import Step
from harness.worker.importing import import_file

class Forgetful(import_file("shipped", {adapter!r}).ADAPTER):
    def compile(self, feed):
        step = super().compile(feed)
        return Step(lambda: torch._dynamo.reset() or step.run(), step.read)

ADAPTER = Forgetful
"""
NOTING_ADDRESSES = """
from harness.worker.importing import import_file

class Noting(import_file("shipped", {adapter!r}).ADAPTER):
    offsets = []

    def _on_device(self, array):
        tensor = super()._on_device(array)
        self.offsets.append(tensor.data_ptr() % 64)
        return tensor

    def metrics(self):
        return dict(tensors=len(self.offsets), largest_offset=max(self.offsets))

ADAPTER = Noting
"""


def options(**values):
    return [f"framework.options.{name}={value}" for name, value in values.items()]


def read_back(record, *names):
    assert record["correctness"]["passed"] is True, record["reason"]
    return [record["effective"]["options"][name] for name in names]


def test_onnx_runtimes_options_are_read_back(harness):
    harness(*TINY)
    changed = options(optimization_level="basic", spinning=False, flush_denormals=True, provider="cpu")
    usual, other = harness(*TINY, *changed, "framework.options.entry.session.disable_prepacking=1").records
    names = "optimization_level", "spinning", "flush_denormals", "provider"
    assert read_back(usual, *names) == ["all", True, False, "CPU"]
    assert read_back(other, *names, "entry.session.disable_prepacking") == ["basic", False, True, "CPU", "1"]
    assert harness("replay", harness("report").folders[1]).records[-1]["point_id"] == other["point_id"]


def test_the_switch_for_int8_is_an_option(harness):
    precise, fast = harness(*TINY, "dtype=int8", *options(precise_int8="true,false")).records
    assert [each["effective"]["options"]["precise_int8"] for each in (precise, fast)] == [True, False]
    assert [each["request"]["params"]["framework.options.precise_int8"] for each in (precise, fast)] == [True, False]


def test_int8_that_is_never_fused_is_no_int8(harness):
    assert "fell back to float32" in harness(*TINY, "dtype=int8", *options(optimization_level="none")).record["reason"]


def test_a_provider_that_is_absent_or_leaves_work_to_the_cpu_is_unsupported(harness):
    absent, idle = harness(*TINY, *options(provider="Tensorrt,Azure")).records
    assert "has no provider Tensorrt. Use framework.options.provider=" in absent["reason"]
    assert (absent["status"], idle["status"]) == ("unsupported", "unsupported")
    assert "Azure provider would leave AveragePool, Conv, Gemm" in idle["reason"]
    allowed = harness(*TINY, *options(provider="Azure"), "framework.options.entry.session.disable_cpu_ep_fallback=0")
    assert allowed.records[-1]["metrics"]["nodes_on_cpu"]["Conv"] == 2


def test_coreml_gets_its_options_and_the_record_claims_only_what_they_settle(harness):
    job = *TINY, f"framework.adapter={ADAPTERS / 'with_a_stand_in_provider.py'}", *options(provider="CoreML")
    harness(*job)
    own = "framework.options.provider_option"
    call = harness(*job, f"{own}.ModelFormat=NeuralNetwork", f"{own}.MLComputeUnits=CPUOnly")
    assert '[["CoreMLExecutionProvider", {"ModelFormat": "MLProgram"}]]' in call.log
    claims = [(each["status"], each["effective"]["device"], each["effective"]["dtype"]) for each in call.records]
    assert claims == [("ok", None, "float32"), ("ok", "cpu", None)]
    assert "CPU provider has no options" in harness(*TINY, f"{own}.MLComputeUnits=ALL").records[-1]["reason"]


def test_pytorchs_layout_and_denormals(harness):
    job = "framework=torch", "workload=forward_backward", *TINY
    record = harness(*job, *options(channels_last=True, flush_denormals=True)).record
    assert read_back(record, "channels_last", "flush_denormals", "compile") == [True, True, False]
    assert "device=cuda" in harness(*job, *options(cuda_graphs=True)).records[-1]["reason"]


@pytest.mark.thorough
@compiles
@pytest.mark.parametrize(
    "work",
    [
        [],
        pytest.param(
            ["model=tiny,tiny_transformer", "workload=forward_backward", "dtype=float32,bfloat16"],
            marks=pytest.mark.slow,
        ),
    ],
)
def test_pytorch_compiles(harness, work):
    for record in harness("framework=torch", *TINY, *work, *options(compile=True)).records:
        assert read_back(record, "compile", "compile_mode") == [True, "default"]
        assert record["metrics"]["recompilations"] == 0


@compiles
def test_a_compile_that_stays_eager_is_unsupported(harness):
    record = harness("framework=torch", *TINY, *options(compile=True), "framework.env.TORCHDYNAMO_DISABLE=1").record
    assert (record["status"], record["timings"]) == ("unsupported", None)
    assert "left the model eager" in record["reason"]


@pytest.mark.slow
@compiles
def test_a_compile_during_the_steps_is_warned_of(harness, tmp_path):
    adapter = write(tmp_path / "forgetful.py", RECOMPILING.format(adapter=str(RECIPES / "torch/adapter.py")))
    record = harness("framework=torch", f"framework.adapter={adapter}", *TINY, *options(compile=True)).record
    assert "recompiled" in {warning["kind"] for warning in record["warnings"]}


def test_pytorchs_weights_and_inputs_are_aligned_like_its_own_tensors(harness, tmp_path):
    adapter = write(tmp_path / "noting.py", NOTING_ADDRESSES.format(adapter=str(RECIPES / "torch/adapter.py")))
    metrics = harness("framework=torch", f"framework.adapter={adapter}", *TINY).record["metrics"]
    assert metrics["tensors"] > 5
    assert metrics["largest_offset"] == 0


def test_openvinos_streams_share_the_batch(harness):
    one, two = harness("framework=openvino", *TINY, "threads=2", *options(streams="1,2")).records
    for record in (one, two):
        assert read_back(record, "streams") == [record["metrics"]["requests"]]
    assert (one["metrics"]["requests"], two["metrics"]["requests"]) == (1, min(2, two["effective"]["threads"]))


def test_openvino_tells_the_threads_that_it_really_took(harness):
    record = harness("framework=openvino", *TINY, "threads=4096", *options(performance_hint="throughput")).record
    assert read_back(record, "performance_hint") == ["throughput"]
    assert record["effective"]["threads"] <= record["host"]["cores"]
    assert "openvino-telemetry" not in record["environment"]["packages"]


@pytest.mark.linux
def test_openvino_on_a_cpu_without_half_precisions_says_so(harness):
    # OpenVINO and the oneDNN inside it each have their own switch.
    older_cpu = "framework.env.OV_CPU_MAX_ISA=AVX2", "framework.env.ONEDNN_MAX_CPU_ISA=AVX2"
    call = harness("framework=openvino", *TINY, "dtype=float16,bfloat16", *older_cpu)
    assert ["fell back to float32" in (record["reason"] or "") for record in call.records] == [True, True]


@pytest.mark.thorough
def test_a_jax_script_is_timed_with_the_work_that_it_does_not_wait_for(harness, tmp_path):
    script = "import jax\nx = jax.numpy.ones((1000, 1000))\ndef step():\n    assert (x @ x).is_ready()"
    write(tmp_path / "mine.py", script)
    assert harness("framework=jax", "workload.path=mine.py", *BRIEF).statuses == ["ok"]


@pytest.mark.thorough
def test_jax_with_one_thread_uses_one_core(harness):
    timings = harness("framework=jax", "model=tiny", "batch=2048", "threads=1", "measure.steps=8").record["timings"]
    assert 0 < timings["cpu_s"] < 1.1 * timings["mean_s"]


def test_a_session_entry_that_would_be_ignored_is_not_reported_as_used(harness, tmp_path):
    ignored = [
        "session.disable_prepackng=1",
        "session.disable_prepacking=true",
        "session.intra_op_num_threads=4",
        "memory.enable_memory_arena_shrinkage=cpu",
        "ep.cuda.use_tf32=1",
    ]
    cases = [f"framework.options.entry.{each}" for each in [*ignored, "optimization.enable_gelu_approximation=1"]]
    write(tmp_path / "conf/experiment/entries.yaml", json.dumps({"cases": cases}))
    *refused, used = harness("-cd", "conf", "experiment=entries", *TINY).records
    for entry, record in zip(ignored, refused, strict=True):
        assert (record["status"], record["effective"]["options"]) == ("unsupported", {})
        assert f"the entry {entry.partition('=')[0]}." in record["reason"]
    assert read_back(used, "entry.optimization.enable_gelu_approximation") == ["1"]
