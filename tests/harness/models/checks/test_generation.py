"""The verdict on logits that come from quantised weights."""

import json

import numpy as np
import pytest

from harness.config.spec import DtypeSpec
from harness.models.checks.generation import Logits, judge_logits
from harness.models.references.language import Prediction

SOUND = {"unplaced": 0, "error": 0.1, "most_error": 0.375, "worst": "blk.0.attn_q.weight"}


def verdict(folder, spoil=lambda error: error, weights=SOUND):
    draw = np.random.default_rng(0)
    truth = draw.normal(size=(1, 128, 300))
    # A few positions have most of the error.
    sizes = 0.02 * np.where(np.arange(128) % 16, 1, 8)[:, None]
    np.save(folder / "truth.npy", truth)
    np.save(folder / "rounded.npy", truth + sizes * draw.normal(size=truth.shape))
    np.save(folder / "found.npy", truth + spoil(sizes * draw.normal(size=truth.shape)))
    if weights:
        (folder / "weights.json").write_text(json.dumps(weights))
    return judge_logits(Logits("logits", [folder / "found.npy"], Prediction(folder), [0], [0]), DtypeSpec(name="int4"))


def test_honest_rounding_passes(tmp_path):
    assert verdict(tmp_path).correctness.passed


@pytest.mark.parametrize(
    "fault",
    [
        pytest.param(0.04 * np.random.default_rng(1).normal(size=(128, 300)), id="mild, at every position"),
        pytest.param(np.sin(np.arange(300)) * (np.arange(128) == 70)[:, None], id="at one position"),
        pytest.param(2.0 * (np.arange(300) == 7), id="for one token"),
        pytest.param(np.where(np.arange(300) == 7, np.nan, 0), id="NaN"),
    ],
)
def test_a_fault_is_wrong(tmp_path, fault):
    assert verdict(tmp_path, lambda error: error + fault).correctness.passed is False


def test_weights_that_are_not_the_originals_are_wrong_though_the_logits_agree(tmp_path):
    assert "blk.0.attn_q.weight differs" in verdict(tmp_path, weights=SOUND | {"error": 0.5}).reason


@pytest.mark.parametrize("weights", [None, SOUND | {"unplaced": 2}])
def test_without_all_of_the_runs_weights_there_is_no_verdict(tmp_path, weights):
    assert verdict(tmp_path, lambda error: 10 * error, weights).correctness.passed is None
