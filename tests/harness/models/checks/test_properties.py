"""Seeded outputs with mixed scales, offsets, masks and sentinels: honest rounding passes, and no fault does."""

from dataclasses import dataclass

import numpy as np
import pytest

from harness.models.checks.allowance import Limit
from harness.models.checks.outputs import MOST_COSINE_DISTANCE, Advice, judge
from harness.models.checks.pairs import Pair
from harness.models.precision import epsilon_of, rounded

SEEDS = range(60)
# Each dtype, and the half precisions both with a rounded reference, as for a model, and without, as for a script.
SETUPS = [
    *((dtype, False) for dtype in ("float64", "float32", "float16", "bfloat16", "tf32", "int8")),
    *((dtype, True) for dtype in ("float16", "bfloat16", "tf32")),
]
# What docs/checks.md states, as a share of a channel's standard deviation.
STATED = {"float64": 1e-10, "float32": 2e-4, "float16": 1e-2, "tf32": 1e-2, "bfloat16": 5e-2, "int8": 0.7}
EXAMPLES = 4


@dataclass
class Drawn:
    """A dense layer's output, as [examples, positions, channels] or with the channels in the middle."""

    dtype: str
    has_reference: bool
    truth: np.ndarray
    is_masked: np.ndarray
    axis: int
    computed: object

    def verdict(self, found):
        pair = Pair(found, self.truth, np.ones(found.shape, bool), list(range(EXAMPLES)))
        if self.has_reference:
            limit = Limit("relative_l2", None, self.dtype, lambda: np.abs(self.computed(1) - self.truth))
        elif self.dtype == "int8":
            limit = Limit("cosine_distance", MOST_COSINE_DISTANCE, "int8")
        else:
            measure = "logit_error" if self.dtype in ("float32", "float64") else "relative_l2"
            limit = Limit(measure, STATED[self.dtype], self.dtype)
        return judge("y", pair, "reference", limit, Advice("not finite", "wrong"))

    def over_channels(self, reduce):
        others = tuple(each for each in range(3) if each != self.axis)
        return reduce(np.ma.array(self.truth, mask=self.is_masked), axis=others, keepdims=True).filled(0)

    @property
    def tolerances(self):
        """Each channel's own: the stated share of its spread, and what storing its values in the dtype loses."""
        stored = {"int8": 0.1, "float32": 2e-6, "float64": 1e-12}.get(self.dtype) or 2 * epsilon_of(self.dtype)
        largest = self.over_channels(lambda values, **how: np.ma.max(np.ma.abs(values), **how))
        tolerances = np.maximum(STATED[self.dtype] * self.over_channels(np.ma.std), stored * largest)
        # A channel that could be small probabilities is allowed the error of their logits.
        is_tail = (self.over_channels(np.ma.min) * self.over_channels(np.ma.max) > 0) & (largest < 1)
        wider = np.maximum(tolerances * (1 - np.log(np.where(is_tail, largest, 1))), 1e-6 * (self.dtype != "float64"))
        return np.where(is_tail, wider, tolerances)


def draw(seed, dtype, has_reference):
    random = np.random.default_rng(seed)
    positions, channels = random.choice([16, 50]), random.choice([3, 12, 100])
    decades = {"float16": 2, "int8": 3}.get(dtype, 5)
    scales = [
        np.ones(channels),
        np.where(np.arange(channels) < channels // 3, 640.0, 0.3),
        np.where(np.arange(channels) == 0, 10.0**-decades, 1.0),
        np.where(np.arange(channels) == 0, 10.0**decades, 1.0),
        10 ** random.uniform(-decades, decades, channels),
    ][seed % 5]
    offsets = [0, 20 * scales.min(), 5 * scales * random.standard_normal(channels)][seed // 5 % 3]
    x, weights = random.standard_normal((EXAMPLES, positions, 24)), random.standard_normal((24, channels)) / 24**0.5
    sentinel = random.choice([-1e4 if scales.max() <= 1 else -1e9, -1e9, np.finfo("float32").min, -np.inf])
    is_masked = np.broadcast_to(
        [
            False,
            (np.arange(channels) % 3 == 2),
            random.random((EXAMPLES, positions, channels)) < 0.3,
            np.arange(positions)[:, None] >= positions * 0.6,
        ][seed // 15 % 4],
        (EXAMPLES, positions, channels),
    )
    axis = 1 + seed % 2

    def finished(values, mask):
        return np.moveaxis(np.where(is_masked, mask, values), 2, axis)

    def computed(variant):
        """As a framework would. Variants round at other places, as a framework and the rounded reference do."""
        if dtype == "int8":
            # Each channel has its own 256 levels.
            y = (np.round(x * 32) / 32 @ np.round(weights * 128) / 128) * scales
            step = np.abs(y).max(axis=(0, 1)) / 127
            return finished(np.round(y / step) * step + offsets, sentinel)
        if dtype == "float64":
            return finished(x[..., ::-1] @ (weights * scales)[::-1] + offsets, sentinel)
        y = rounded(x, dtype) @ rounded(weights if variant else weights * 1.1, dtype) / (1 if variant else 1.1)
        lowest = max(sentinel, -65504.0) if dtype == "float16" else max(sentinel, -3.38e38)
        return finished(rounded(rounded(y * scales, dtype) + offsets, dtype), rounded(np.array(lowest), dtype))

    truth = finished(x @ weights * scales + offsets, sentinel)
    return Drawn(dtype, has_reference, truth, np.moveaxis(is_masked, 2, axis), axis, computed), random


@pytest.mark.thorough
@pytest.mark.parametrize(("dtype", "has_reference"), SETUPS)
def test_honest_rounding_always_passes(dtype, has_reference):
    for seed in SEEDS:
        drawn, _ = draw(seed, dtype, has_reference)
        judged = drawn.verdict(drawn.computed(0))
        assert judged.check.passed and judged.has_power, (seed, judged.reason or judged.check.note)


def one_channel(drawn, random):
    chosen = random.choice(np.flatnonzero(drawn.tolerances))
    return (np.arange(drawn.tolerances.size) == chosen).reshape(drawn.tolerances.shape) & ~drawn.is_masked


def one_example(drawn, random):
    return (np.arange(EXAMPLES) == random.integers(EXAMPLES))[:, None, None] & ~drawn.is_masked


@pytest.mark.parametrize("where", [one_channel, one_example])
@pytest.mark.parametrize(("dtype", "has_reference"), SETUPS)
def test_a_fault_of_three_times_a_channels_own_tolerance_never_passes(dtype, has_reference, where):
    for seed in SEEDS:
        drawn, random = draw(seed, dtype, has_reference)
        signs = random.choice([-1, 1], drawn.truth.shape) if random.integers(2) else 1
        fault = np.where(where(drawn, random), 3 * drawn.tolerances * signs, 0)
        assert not drawn.verdict(drawn.computed(0) + fault).check.passed, seed


@pytest.mark.thorough
@pytest.mark.parametrize("fault", ["zeroed", "negated", "constant", "another example's"])
@pytest.mark.parametrize(("dtype", "has_reference"), SETUPS)
def test_a_plainly_wrong_answer_is_wrong(dtype, has_reference, fault):
    for seed in SEEDS[::4]:
        drawn, random = draw(seed, dtype, has_reference)
        found = drawn.computed(0)
        if fault == "another example's":
            both = ~drawn.is_masked[1] & ~drawn.is_masked[2]
            found[2][both] = found[1][both]
        else:
            wrong = {"zeroed": 0, "negated": -found, "constant": drawn.over_channels(np.ma.mean)}[fault]
            found = np.where(one_channel(drawn, random), wrong, found)
        assert drawn.verdict(found).check.passed is False, seed
