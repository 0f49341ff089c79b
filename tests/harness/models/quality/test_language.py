"""A language model's loss, against figures that are worked out by other means."""

import numpy as np
import pytest
from scipy import special, stats

from harness.models.quality.language import score_passages


def score(folder, found, true, limit=None):
    np.save(folder / "found.npy", found)
    np.save(folder / "true.npy", true)
    passages = [[1] * 2 * found.shape[1]] * len(found)
    return score_passages(folder / "found.npy", folder / "true.npy", passages, limit)


def lossy(seed, noise=0.3):
    """Returns logits whose errors are alike in neighbouring positions, as a real text's are."""
    draw = np.random.default_rng(seed)
    true = draw.normal(size=(4, 128, 20))
    return true + noise * draw.normal(size=true.shape) * draw.uniform(0.2, 1.8, (4, 16, 1)).repeat(8, 1), true


def test_the_figures_are_scipys(tmp_path):
    found, true = lossy(0)
    quality, ours, theirs = score(tmp_path, found, true), special.softmax(found, -1), special.softmax(true, -1)
    assert quality.kl == pytest.approx(stats.entropy(theirs, ours, axis=-1).mean())
    assert quality.perplexity == pytest.approx(1 / stats.gmean(ours[..., 1], axis=None))
    assert quality.reference_perplexity == pytest.approx(1 / stats.gmean(theirs[..., 1], axis=None))
    assert quality.agreement == np.mean(found.argmax(-1) == true.argmax(-1))


def test_the_interval_holds_though_neighbours_are_alike(tmp_path):
    scored = [score(tmp_path, *lossy(seed)) for seed in range(200)]
    mean = np.mean([each.kl for each in scored])
    assert 0.9 <= np.mean([each.kl_interval[0] <= mean <= each.kl_interval[1] for each in scored]) < 1


def test_a_limit_is_proved_only_by_the_whole_interval(tmp_path):
    quality = score(tmp_path, *lossy(0))
    near = score(tmp_path, *lossy(0), limit=(quality.loss + quality.interval[1]) / 2)
    assert (near.proved, near.examples_needed > 3 * quality.examples) == (False, True)
    assert score(tmp_path, *lossy(0), limit=quality.interval[1] * 1.01).proved


def test_nan_is_a_large_loss(tmp_path):
    found, true = lossy(0, noise=0)
    found[0] = np.nan
    assert score(tmp_path, found, true).loss > 1
