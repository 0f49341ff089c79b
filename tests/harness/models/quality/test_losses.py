"""Each kind of loss against a plain computation, and the intervals against simulation."""

import numpy as np
import pytest
from scipy import special, stats

from harness.contract.forms import Dataset
from harness.contract.rows import RowWriter
from harness.models.model import CLASSES, DISTRIBUTIONS, VALUES, Scoring
from harness.models.quality.intervals import of_changed_answers
from harness.models.quality.summary import score_answers
from harness.search.float_layers import fewest_layers


@pytest.fixture
def score(tmp_path_factory):
    def scored(found, true, kind=VALUES, labels=None, limit=None, order=None, pooling=None):
        folder = tmp_path_factory.mktemp("answers")
        for name, rows in (("found", found), ("true", true)):
            RowWriter(folder / name / "0", len(true)).append(
                {"": rows.astype(np.float32) if rows.dtype.kind == "f" else rows}
            )
        scoring = Scoring(Dataset({}, {}, {}, len(true)), {"y": kind}, labels, pooling)
        return score_answers(scoring, folder / "found", folder / "true", order or list(range(len(true))), limit)

    return scored


def drawn(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def test_a_classifier_loses_accuracy_or_without_labels_its_answers(score):
    labels, true, found = [0] * 200, np.eye(2)[[1] * 10 + [0] * 190], np.eye(2)[[1] * 9 + [0] * 188 + [1] * 3]
    quality = score(found, true, CLASSES, labels, limit=0.01)
    assert (quality.accuracy, quality.reference_accuracy, quality.agreement, quality.loss) == (0.94, 0.95, 0.98, 0.01)
    assert (quality.proved, quality.examples_needed) == (False, None)
    assert score(found, true, CLASSES).loss == 0.02
    assert score(found, true, CLASSES, labels, order=list(range(100))).loss == -0.01
    assert score(np.full((200, 2), np.nan), true, CLASSES, labels).accuracy == 0


def test_no_changed_answer_proves_a_limit_only_with_enough_examples(score):
    def unchanged(count):
        return score(drawn(count, 3), drawn(count, 3), CLASSES, limit=0.01)

    few = unchanged(100)
    assert few.interval == pytest.approx([0, stats.binomtest(0, 100).proportion_ci(method="wilson").high])
    assert [unchanged(few.examples_needed - fewer).proved for fewer in (1, 0)] == [False, True]


@pytest.mark.parametrize(("worse", "better", "count"), [(0.01, 0, 200), (0.02, 0.01, 100), (0.3, 0.2, 40)])
def test_the_interval_holds_the_truth_as_often_as_it_says(worse, better, count):
    draws = np.random.default_rng(0).multinomial(count, [worse, better, 1 - worse - better], 600) / count
    ends = np.array([of_changed_answers(each[0], each[1])(count) for each in draws])
    assert 0.92 < np.mean((ends[:, 0] <= worse - better) & (worse - better <= ends[:, 1])) <= 1


def test_a_pooled_vector_has_its_plain_cosine(score):
    true = drawn(50, 16) * np.arange(1, 17)
    found = true + drawn(50, 16, seed=1)
    cosines = (found * true).sum(1) / np.linalg.norm(found, axis=1) / np.linalg.norm(true, axis=1)
    assert score(found, true, pooling="mean").loss == pytest.approx(1 - cosines.mean(), rel=1e-4)


@pytest.mark.parametrize("axis", [1, 2])
def test_a_large_channel_hides_no_small_one(score, axis):
    true = np.abs(drawn(20, 12, 30)) * np.where(np.arange(12) < 4, 640, 0.01)[:, None]
    found = np.where(np.arange(12)[:, None] < 4, true, 0)
    assert score(np.moveaxis(found, 1, axis), np.moveaxis(true, 1, axis)).loss > 0.3
    assert score(true * (1 + 1e-7), true).loss < 1e-9


def test_no_offset_or_scale_hides_an_error_and_a_constant_channel_makes_none(score):
    true = 290 + drawn(100, 24)
    flat = np.where(np.arange(100)[:, None] % 10 == 3, 290, true)
    quality = score(flat, true)
    assert (quality.loss > 0.04, sorted(quality.worst_examples)) == (True, list(range(3, 100, 10)))
    assert score(1.2 * drawn(100, 24), drawn(100, 24)).loss == pytest.approx(0.02, rel=0.1)
    steady = drawn(100, 4) * [1, 1, 1, 0] + 0.7
    assert score(steady + 0.008, steady).loss < 0.002


def test_a_masks_background_hides_no_lost_object(score):
    true = np.zeros((50, 400), np.int64)
    true[:, :4] = 1
    assert score(true * (np.arange(50) >= 5)[:, None], true).loss == pytest.approx(0.1)


def test_labels_that_the_original_does_not_fit_prove_nothing(score):
    quality = score(drawn(900, 3), drawn(900, 3), CLASSES, [0, 1, 2] * 300, limit=0.05)
    assert (quality.proved, "by chance" in quality.note) == (False, True)


def test_a_single_number_and_nan_lose_too(score):
    true = 100 + drawn(50, 1)
    assert score(true + 0.5, true).loss == pytest.approx(0.25 / true.var() / 2, rel=1e-3)
    broken = drawn(50, 9)
    broken[:5, 0] = np.nan
    assert score(broken, drawn(50, 9)).loss == pytest.approx(0.1, abs=0.01)


def test_distributions_lose_by_their_divergence(score):
    true = drawn(10, 4, 30)
    found = true + drawn(10, 4, 30, seed=1) / 4 + 60
    kl = stats.entropy(special.softmax(true, -1), special.softmax(found, -1), axis=-1).mean()
    assert score(found, true, DISTRIBUTIONS).loss == pytest.approx(np.expm1(kl), rel=1e-3)


@pytest.mark.parametrize("needed", ["a", "ab", "c", "be", "aj", "l"])
def test_the_fewest_layers_are_found_wherever_they_rank(needed):
    def attempt(kept):
        yield kept
        return set(needed) <= set(kept)

    search, runs = fewest_layers("abcdefghijkl", attempt), 0
    with pytest.raises(StopIteration) as end:
        while next(search):
            runs += 1
    # To keep all is no answer.
    assert (end.value.value, runs <= 16) == (None if needed == "l" else list(needed), True)
