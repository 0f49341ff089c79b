import pytest

from harness.environments.targets import Target
from tests.calls import ADAPTERS, BRIEF, write

SPOILED = ("framework=nnabla", "model=tiny", f"framework.adapter={ADAPTERS / 'miscalculating.py'}", *BRIEF)
# PyTorch 2.2, the last for Intel Macs, has no layer norm in float16.
TORCHS_SMALLEST = "float32" if str(Target.host()) == "mac-x86_64" else "float16"


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("flipped_filter", "logits are off"),
        ("dropped_bias", "logits are off"),
        ("half_weights", "logits are off"),
        ("rows_reversed", "logits are off"),
        ("nan", "1 of 80 logits are NaN"),
        ("zeroed_gradient", "1 of 8 gradients are wrong; conv2.bias"),
    ],
)
def test_a_mistake_is_wrong_and_keeps_its_timings(harness, fault, words):
    call = harness(*SPOILED, "workload=forward_backward", "batch=8", f"framework.env.FAULT={fault}")
    assert (call.status, call.record["status"], call.record["correctness"]["passed"]) == (1, "wrong", False)
    assert words in call.record["reason"]
    assert "ties" not in call.record["reason"]
    assert len(call.record["timings"]["samples_s"]) == 2
    assert "Correctness: FAIL" in call.log
    assert "FAIL" in call.stdout


def test_the_same_adapter_without_a_mistake_is_ok(harness):
    assert harness(*SPOILED, "workload=forward_backward", "batch=8", "framework.env.FAULT=none").statuses == ["ok"]


def test_a_silent_fallback_is_unsupported(harness):
    record = harness(*SPOILED, "framework.env.FAULT=fallback").record
    assert (record["status"], record["timings"]) == ("unsupported", None)
    assert "fell back to float16" in record["reason"]


@pytest.mark.thorough
def test_pooling_ties_are_named_as_the_cause(harness, tmp_path):
    # Overlapping windows repeat a maximum, so the second pooling meets ties.
    layers = "{conv: 8, kernel: 3}, {max_pool: 3, stride: 1}, {max_pool: 2}, {dense: 10, activation: none}"
    write(tmp_path / "conf/model/tied.yaml", f"shape: [3, 16, 16]\nlayers: [{layers}]")
    call = harness("--config-dir", "conf", "framework=nnabla,theano", "model=tied", "workload=forward_backward", *BRIEF)
    assert call.statuses == ["ok", "wrong"]
    assert "pooling ties" in call.records[1]["reason"]


@pytest.mark.slow
def test_googlenet_finds_theanos_pooling_ties(harness):
    nnabla, theano = harness("framework=nnabla,theano", "model=googlenet", "workload=forward_backward", *BRIEF).records
    assert (nnabla["status"], theano["status"]) == ("ok", "wrong")
    assert "pooling ties" in theano["reason"]
    assert len(theano["correctness"]["gradients"]["failing"]) == 90


@pytest.mark.parametrize(
    ("framework", "dtype"),
    [("nnabla", "float32"), ("torch", TORCHS_SMALLEST), pytest.param("torch", "bfloat16", marks=pytest.mark.slow)],
)
def test_mistakes_in_a_transformer_are_wrong(harness, framework, dtype):
    faults = {
        "none": None,
        "other_padding": None,
        "dropped_values_bias": "last_hidden_state are off",
        "transposed_weight": "last_hidden_state are off",
        "ignored_mask": "last_hidden_state are off",
        "spoiled_second_output": "pooler_output are off",
        "skipped_second_output": "pooler_output is missing",
    }
    job = f"framework={framework}", f"framework.env.FRAMEWORK={framework}", f"dtype={dtype}", "model=tiny_transformer"
    # Rounding to bfloat16 alone could explain the usual 5%.
    factor = ["framework.env.FACTOR=1.1"] if dtype == "bfloat16" else []
    call = harness("-m", *SPOILED, *job, *factor, f"framework.env.FAULT={','.join(faults)}")
    for words, record in zip(faults.values(), call.records, strict=True):
        assert (record["status"], record["correctness"]["passed"]) == (("wrong", False) if words else ("ok", True))
        assert (words or "") in (record["reason"] or "")
    outputs = call.records[-2]["correctness"]["outputs"]
    assert [each["passed"] for each in outputs.values()] == [True, False]


def test_a_wrong_gradient_of_an_embedding_is_found(harness):
    job = "model=tiny_transformer", "workload=forward_backward", "framework.env.FAULT=zeroed_table_gradient"
    assert harness(*SPOILED, *job).record["correctness"]["gradients"]["failing"] == ["gather1.table"]
