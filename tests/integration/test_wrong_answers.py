import pytest

from tests.calls import ADAPTERS, BRIEF

SPOILED = ("framework=nnabla", "model=tiny", f"framework.adapter={ADAPTERS / 'miscalculating.py'}", *BRIEF)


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


def test_googlenet_finds_theanos_pooling_ties(harness):
    nnabla, theano = harness("framework=nnabla,theano", "model=googlenet", "workload=forward_backward", *BRIEF).records
    assert (nnabla["status"], theano["status"]) == ("ok", "wrong")
    assert "pooling ties" in theano["reason"]
    assert len(theano["correctness"]["gradients"]["failing"]) == 90
