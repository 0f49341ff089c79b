"""Holds the gate to the rates that docs/versus.md states, in seeded simulations of its stopping rule."""

import collections
import itertools
import math
import random

import pytest

from harness.compare.gate import FAILED, PASSED, TOO_LITTLE_TO_JUDGE, Gate
from harness.compare.result import ComparisonResult, Criteria
from harness.records.record import Pair
from tests.harness.report.records import parsed

TRIALS, MOST_PAIRS = 1000, 30
RECORD = parsed(1, edits={"memory": {}})


def pair_of_records(number, ratio, **more):
    pair = {"versus": "v", "id": str(number), "key": "k", "values": [], "ratio": ratio, "typical_ratio": ratio} | more
    return [RECORD.replace(pair=Pair(**pair, side=side)) for side in "AB"]


def gated(pairs, limit):
    result = ComparisonResult(list(zip(*pairs, strict=True)), criteria=Criteria(limit=limit / 100))
    return Gate(limit).judge([result]), result


def shares(ratios_of, limit):
    """Each trial looks after every pair, and stops at a pass or a failure, as `versus` does."""
    found, chance = collections.Counter(), random.Random(0)
    for _ in range(TRIALS):
        pairs = []
        for number, ratio in enumerate(itertools.islice(ratios_of(chance), MOST_PAIRS)):
            pairs.append(pair_of_records(number, ratio))
            if (status := gated(pairs, limit)[0].exit_status) != TOO_LITTLE_TO_JUDGE:
                break
        found[status] += 1 / TRIALS
    return found


def noisy(truth, noise, correlation=0.0):
    def ratios(chance):
        error = chance.gauss(0, noise)
        while True:
            yield truth * math.exp(error)
            error = correlation * error + math.sqrt(1 - correlation**2) * chance.gauss(0, noise)

    return ratios


@pytest.mark.thorough
@pytest.mark.parametrize(("correlation", "most"), [(0, 0.005), (0.5, 0.06)])
def test_a_truth_at_the_limit_seldom_passes_and_seldom_fails(correlation, most):
    found = shares(noisy(1.1, 0.03, correlation), 10)
    assert max(found[PASSED], found[FAILED]) <= most, found


@pytest.mark.thorough
@pytest.mark.parametrize(("truth", "false"), [(1.11, PASSED), (1.09, FAILED)])
def test_a_truth_near_the_limit_is_mostly_left_open(truth, false):
    found = shares(noisy(truth, 0.03), 10)
    assert (found[false] <= 0.002, found[TOO_LITTLE_TO_JUDGE] > 0.85) == (True, True), found


@pytest.mark.parametrize(("truth", "right"), [(1, PASSED), (1.06, FAILED)])
@pytest.mark.parametrize("correlation", [0, 0.5])
def test_a_truth_that_is_clear_of_the_limit_is_found(truth, right, correlation):
    assert shares(noisy(truth, 0.015, correlation), 3)[right] > 0.99


@pytest.mark.thorough
@pytest.mark.parametrize(("share", "most"), [(0.5, 0.005), (0.3, 0.04)])
def test_a_side_that_is_slow_in_some_of_its_processes_seldom_passes(share, most):
    def ratios(chance):
        while True:
            yield (2 if chance.random() < share else 1) * chance.lognormvariate(0, 0.005)

    assert shares(ratios, 10)[PASSED] <= most


def test_what_is_the_same_never_fails():
    gate, result = gated([pair_of_records(number, 1.015 + number / 1e5, within=0.02) for number in range(10)], 1)
    assert (gate.exit_status, result.verdict) == (FAILED, "slower")


def test_pairs_that_timed_only_the_typical_step_can_fail_but_not_pass():
    def status(ratio):
        return gated([pair_of_records(n, ratio + n / 1e4, typical_ratio=None) for n in range(12)], 10)[0].exit_status

    assert (status(1), status(2)) == (TOO_LITTLE_TO_JUDGE, FAILED)


def test_other_work_that_interrupts_the_longer_step_is_no_rare_step():
    def rare_steps(mean_of_a):
        pairs = [pair_of_records(number, 2 + number / 1000, typical_ratio=4.0) for number in range(12)]
        timings = [RECORD.timings.replace(median_s=1, mean_s=mean_of_a), RECORD.timings.replace(median_s=2, mean_s=4)]
        return gated([[x.replace(timings=t) for x, t in zip(each, timings, strict=True)] for each in pairs], 3)[
            1
        ].rare_steps

    assert (rare_steps(2), rare_steps(4).side) == (None, 0)
