import pytest

from tests.calls import BRIEF


@pytest.mark.linux
@pytest.mark.parametrize(
    ("framework", "kernels"),
    [
        pytest.param("theano", {"gemm": "CorrMM", "legacy": "ConvOp"}, marks=pytest.mark.slow),
        (
            "torch",
            {"onednn": "mkldnn_convolution", "nnpack": "_nnpack_spatial_convolution", "slow2d": "_slow_conv2d_forward"},
        ),
    ],
)
def test_a_named_kernel_is_the_code_that_runs(harness, framework, kernels):
    call = harness(f"framework={framework}", "model=tiny", f"algo={','.join(kernels)}", *BRIEF)
    assert call.statuses == ["ok"] * len(kernels)
    assert [record["effective"]["algo"] for record in call.records] == list(kernels.values())


@pytest.mark.thorough
@pytest.mark.parametrize("framework", [pytest.param("theano", marks=pytest.mark.slow), "torch"])
def test_timing_keeps_the_fastest_and_only_on_shape_change_chooses_again(harness, framework):
    varying = ("model=tiny", "workload=forward_backward", "workload.batches=[1,32,1]", "measure.steps=6")
    once, again = harness(f"framework={framework}", "algo=time_once,time_on_shape_change", *varying).records
    assert (once["status"], again["status"]) == ("ok", "ok")
    assert [choice["batch"] for choice in once["kernels"]["choices"]] == [1]
    assert [choice["batch"] for choice in again["kernels"]["choices"]] == [1, 32]
    assert again["kernels"]["choose_s"] > 0
    for choice in again["kernels"]["choices"]:
        assert list(choice["layers"]) == ["conv1", "conv2"]
        for layer in choice["layers"].values():
            assert len(layer["candidates_s"]) > 1
            assert layer["candidates_s"][layer["kernel"]] == min(layer["candidates_s"].values())
    assert again["timings"]["fps"] == pytest.approx(68 / sum(again["timings"]["samples_s"]))


@pytest.mark.linux
def test_a_guess_follows_the_shapes(harness):
    varying = ("framework=torch", "model=tiny", "workload.batches=[1,32]", *BRIEF)
    once, again = harness(*varying, "algo=guess_once,guess_on_shape_change").records
    assert [choice["layers"]["conv1"]["kernel"] for choice in again["kernels"]["choices"]] == ["slow2d", "onednn"]
    # These are what PyTorch's profiler saw at batch 32.
    assert (once["effective"]["algo"], again["effective"]["algo"]) == ("_slow_conv2d_forward", "mkldnn_convolution")


def test_where_there_is_one_kernel_the_record_says_so(harness):
    timed, foreign = harness("framework=nnabla", "model=tiny", "algo=time_once,onednn", *BRIEF).records
    assert "only one kernel" in timed["kernels"]["note"]
    assert (foreign["status"], "algo=im2col" in foreign["reason"]) == ("unsupported", True)


@pytest.mark.thorough
def test_the_slow_kernel_does_groups_too(harness):
    record = harness("framework=torch", "model=mobilenet", "algo=slow2d", *BRIEF).record
    assert (record["status"], record["effective"]["algo"]) == ("ok", "_slow_conv2d_forward")


def test_a_kernel_that_cannot_do_a_layer_is_refused(harness):
    record = harness("framework=torch", "model=mobilenet", "algo=nnpack", *BRIEF).record
    assert (record["status"], "the layer conv2" in record["reason"]) == ("unsupported", True)
