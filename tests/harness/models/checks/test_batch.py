"""The checks, on answers that ONNX's evaluator gives and that are then spoiled on purpose."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from harness.config.spec import DtypeSpec, ModelSpec
from harness.contract.tensors import Examples, handover_folders, save_tensors
from harness.models.checks.batch import CheckSettings, check_batch
from harness.models.stored import StoredModel
from tests.onnx_models import Sketch, described


@pytest.fixture
def check(tmp_path, empty_cache):
    def run(sketch, outputs, spoil=lambda y: y, *, batch=3, dtype="float32", **keys):
        file = sketch.save(outputs if isinstance(outputs, dict) else {"y": outputs}, tmp_path / "model.onnx")
        stored = StoredModel(described(ModelSpec(name="onnx", path=file, **keys)), 0, print)
        examples, evaluator = Examples.load(stored.examples), ReferenceEvaluator(str(file))
        for number, order in enumerate(examples.orders(batch, 0)):
            with np.errstate(all="ignore"):
                *others, last = evaluator.run(None, examples.batch_of(order))
            found = dict(zip(evaluator.output_names, [*others, spoil(last)], strict=True))
            for folder, tensors in zip(handover_folders(tmp_path, batch, number), (found, {}), strict=True):
                save_tensors(folder, tensors)
        standard = CheckSettings(
            DtypeSpec(name=dtype, logit_tolerance=2e-4 if dtype == "float32" else None), False, False
        )
        return check_batch(stored, batch, standard, tmp_path)

    return run


def dense(sketch, value="x", inputs=16, outputs=100):
    return sketch.MatMul(value, sketch.drawn(outputs, inputs).T.copy())


@pytest.mark.parametrize(
    ("shape", "build", "batch", "against"),
    [
        (["n", 16], dense, 300, "reference"),
        (["n", 16], lambda s: s.Softmax("x", axis=0), 9, "reference"),
        (["n", 16], lambda s: s.Transpose(dense(s)), 300, "reference"),
        ([7, 16], dense, 1, "reference"),
        (["n", 16], lambda s: s.Cos("x"), 300, "onnx.reference"),
        (["n", 16], lambda s: s.ReduceMax("x", axes=[0]), 9, "onnx.reference"),
        (["n", 16], lambda s: s.ArgMax("x", axis=1), 300, "onnx.reference"),
        (
            [5, "batch", 3],
            lambda s: s.LSTM("x", s.drawn(1, 8, 3), s.drawn(1, 8, 2), hidden_size=2),
            300,
            "onnx.reference",
        ),
    ],
)
def test_the_right_answer_passes_and_one_changed_value_fails(check, shape, build, batch, against):
    def changed(y):
        y = y.copy()
        y.flat[-1] += 1 if y.dtype.kind == "i" else 0.01
        return y

    sketch = Sketch(shape)
    output = build(sketch)
    right, wrong = check(sketch, output, batch=batch), check(sketch, output, changed, batch=batch)
    assert (right.correctness.passed, right.correctness.against) == (True, against)
    assert (wrong.correctness.passed, "output y" in wrong.reason) == (False, True)


@pytest.mark.parametrize(
    ("shape", "build", "batch", "words"),
    [
        (
            ["n", 16],
            lambda s: {"y": dense(s), "z": s.Div(s.Sub("x", "x"), s.Sub("x", "x"))},
            3,
            "NaN or infinity in the output z",
        ),
        (["n", 16], lambda s: s.Log("x"), 3, "NaN or infinity in the output y"),
        (["n", 16], lambda s: s.Softmax(s.MatMul("x", np.ones((16, 4), np.float32))), 3, "doesn't depend on the input"),
        ([7, 16], lambda s: s.Add(s.Mul("x", 0.0), s.drawn(16)), 1, "doesn't depend on the input"),
        (
            ["n", 16],
            lambda s: {"y": dense(s), "z": s.Add("x", s.RandomNormalLike("x"))},
            3,
            "z depends on random numbers",
        ),
        (["n", 16], lambda s: s.Softmax("x", axis=0), 65, "checked up to batch 64"),
    ],
)
def test_a_check_without_power_is_no_pass(check, shape, build, batch, words):
    sketch = Sketch(shape)
    checked = check(sketch, build(sketch), batch=batch)
    assert (checked.correctness.passed, checked.reason) == (None, None)
    assert words in checked.correctness.note


def test_a_constant_answer_can_still_be_wrong(check):
    sketch = Sketch(["n", 16])
    assert check(sketch, sketch.Add(sketch.Mul("x", 0.0), 1.0), lambda y: y * 2).correctness.passed is False


def test_minus_infinity_in_the_same_places_is_agreement(check):
    sketch = Sketch(["n", 4])
    assert check(sketch, sketch.Add("x", np.float32([0, -np.inf, 0, 0]))).correctness.passed is True


def test_the_tolerance_of_float16_follows_the_model(check):
    def noisy(y):
        return y + np.random.default_rng(0).standard_normal(y.shape) * 0.01 * y.std()

    plain, touchy, hopeless = (Sketch(["n", 16]) for _ in "abc")
    exact = check(plain, dense(plain), noisy, dtype="float16")
    # Half precision keeps few digits of a sum with 32, and none of one with 8192.
    cancelling = check(touchy, touchy.Sub(touchy.Add(dense(touchy), 32.0), 32.0), noisy, dtype="float16")
    lost = check(hopeless, hopeless.Sub(hopeless.Add(dense(hopeless), 8192.0), 8192.0), dtype="float16")
    assert [each.correctness.passed for each in (exact, cancelling, lost)] == [False, True, None]
    assert exact.correctness.outputs["y"].tolerance < 2e-3 < 1e-2 < cancelling.correctness.outputs["y"].tolerance
    assert exact.correctness.logit_error > exact.correctness.tolerance
    assert "no check could fail" in lost.correctness.note


def without_the_best(y):
    return np.where(y == y.max(axis=1, keepdims=True), np.sort(y)[:, -20:-19], y)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda y: np.round(y * 4) / 4, None),
        (lambda y: y[:, ::-1], "have a cosine of"),
        (lambda y: np.full_like(y, -7), "have a cosine of"),
        (lambda y: (y + 7) * 2 - 7, "differ in size"),
        (without_the_best, "rank the true best"),
    ],
)
def test_int8_is_judged_by_cosine_and_top_k(check, spoil, words):
    """The logits lie near -7, as a trained classifier's may, where the plain cosine is near 1 whatever they say."""
    sketch = Sketch(["n", 16])
    checked = check(sketch, sketch.Add(dense(sketch), -7.0), spoil, dtype="int8")
    assert checked.correctness.passed == (words is None)
    assert (words or "") in (checked.reason or "")
    assert words is None or "Give real examples with model.input" in checked.reason


def test_int8_with_two_close_classes_swapped_fails(check):
    sketch = Sketch(["n", 16])
    output = sketch.Softmax(sketch.Mul(dense(sketch, outputs=2), 0.1))
    assert check(sketch, output, dtype="int8").correctness.passed
    assert "true best" in check(sketch, output, lambda y: y[:, ::-1], dtype="int8").reason


def test_small_scores_may_be_off_by_a_sigmoids_own_error(check):
    sketch = Sketch(["n", 16])
    output = sketch.Sigmoid(sketch.Add(sketch.Mul(dense(sketch), 0.01), -4.6))
    assert [check(sketch, output, lambda y, by=by: y + by).correctness.passed for by in (1e-7, 1e-6)] == [True, False]


def test_int8_may_round_small_probabilities_but_not_lose_a_class(check):
    def in_steps(y):
        return np.round(y * 256) / 256

    sketch = Sketch(["n", 16])
    output = sketch.Softmax(sketch.Add(dense(sketch, outputs=10), np.float32([-1.5, -9, *[0] * 8])))
    assert check(sketch, output, in_steps, dtype="int8").correctness.passed
    lost = check(sketch, output, lambda y: in_steps(y) * (np.arange(10) > 0), dtype="int8")
    assert "channel 0" in lost.reason
