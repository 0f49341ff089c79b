import pytest

from tests.calls import BRIEF

FRAMEWORKS = ("jax", "nnabla", "onnxruntime", "openvino", "plaidml", "theano", "torch")
COMPILING = {"jax", "plaidml", "theano"}
ONLY_FORWARD = {"onnxruntime", "openvino"}
MODELS = "model=alexnet,overfeat,vgg,googlenet,mobilenet,resnet50"


@pytest.mark.linux
@pytest.mark.slow
def test_mobilenet_on_plaidmls_two_cpu_devices(harness):
    call = harness("framework=plaidml", "model=mobilenet", "device=cpu,opencl_cpu", *BRIEF)
    assert call.statuses == ["ok", "ok"]
    assert [record["metrics"]["device_name"][:6] for record in call.records] == ["llvm_c", "opencl"]
    assert "\nCorrectness: PASS, max_error: " in call.log


@pytest.mark.linux
@pytest.mark.slow
def test_old_onnx_runtimes_in_float32_and_int8(harness):
    call = harness("framework.version=1.14,1.16", "dtype=float32,int8", "model=mobilenet", "batch=2", *BRIEF)
    assert call.statuses == ["ok"] * 4
    assert [record["environment"]["packages"]["onnxruntime"] for record in call.records[::2]] == ["1.14.1", "1.16.3"]
    for record in call.records[1::2]:
        assert record["metrics"]["integer_kernels"]["QLinearConv"] == 27
    assert "execstack" in {fix["kind"] for fix in call.records[2]["environment"]["fixes"]}


@pytest.mark.parametrize(
    "framework", [pytest.param(each, marks=[pytest.mark.slow] if each in COMPILING else []) for each in FRAMEWORKS]
)
def test_the_tiny_transformer_forward_and_backward(harness, framework):
    sizes = "model=tiny_transformer", "model.dims.sequence_length=9", "workload.batches=[1,3]"
    call = harness(f"framework={framework}", *sizes, "workload=forward,forward_backward", *BRIEF)
    trains = framework not in ONLY_FORWARD
    assert [record["correctness"]["passed"] for record in call.records] == [True, trains or None]
    assert not trains or call.records[1]["correctness"]["gradients"]["checked"] == 39


def test_the_tiny_transformer_in_small_dtypes(harness):
    call = harness("framework=onnxruntime,torch,nnabla", "model=tiny_transformer", "dtype=int8,float16", *BRIEF)
    # The last PyTorch for Intel Macs can't.
    on_torch = None if call.records[3]["request"]["version"] == "2.2.2" else True
    assert [record["correctness"]["passed"] for record in call.records] == [True, None, None, on_torch, None, True]


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_bert_forward_and_backward(harness, framework):
    sizes = "model=bert", "model.dims.sequence_length=16", "size=full"
    call = harness(f"framework={framework}", *sizes, "workload=forward,forward_backward", *BRIEF)
    assert [record["correctness"]["passed"] for record in call.records] == [True, framework not in ONLY_FORWARD or None]


@pytest.mark.thorough
def test_a_version_without_a_lock_is_resolved_and_stored(harness):
    calls = [harness("framework.version=1.20", "model=tiny", *BRIEF) for _ in range(2)]
    assert [(record["status"], record["request"]["version"]) for record in calls[1].records] == [("ok", "1.20.1")] * 2
    assert "Resolving" not in calls[1].stderr


@pytest.mark.slow
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_every_network_forward(harness, framework):
    assert harness(f"framework={framework}", MODELS, *BRIEF).statuses == ["ok"] * 6


@pytest.mark.slow
@pytest.mark.parametrize("framework", sorted(set(FRAMEWORKS) - ONLY_FORWARD))
def test_every_network_backward(harness, framework):
    for record in harness(f"framework={framework}", MODELS, "workload=forward_backward", "size=full", *BRIEF).records:
        ties = framework in ("theano", "plaidml") and record["request"]["model"] == "googlenet"
        assert record["status"] == ("wrong" if ties else "ok")
        assert ("pooling ties" in (record["reason"] or "")) == ties
