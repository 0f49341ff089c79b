"""What bisect and tune decide, where the truth is known and a trial costs nothing. Real runs are in integration/."""

import math
import random

import pytest

from harness.compare.paired_test import judge_pairs
from harness.compare.verdicts import ALPHA, UNDECIDED
from harness.environments.history import Revision
from harness.search.bisect import Bisection
from harness.search.bisect_report import BisectReport
from harness.search.search import Trial, middle, run_search
from harness.search.tune import Tuning
from harness.stages import Versus
from tests.harness.report.records import parsed


class World:
    """Each place has a step's time, or a status, or both as a pair."""

    def __init__(self, places, seed=0, batches=None):
        self.places = [
            each if isinstance(each, tuple) else (1, each) if isinstance(each, str) else (each, "ok") for each in places
        ]
        self.random, self.asked, self.batches = random.Random(seed), [], batches or [1] * len(places)

    def attempt(self, question):
        self.asked.append(question.indices)
        sides = [self.places[place] for place in question.indices]
        records = [
            [parsed(time * self.random.lognormvariate(0, 0.1), status=status, batch=self.batches[place])]
            for place, (time, status) in zip(question.indices, sides, strict=True)
        ]
        versus = question.versus
        if not versus or not all(each[0].timings for each in records):
            return Trial(records)
        ratios = []
        for _ in range(versus.most_pairs or 30):
            ratios.append(sides[1][0] / sides[0][0] / versus.par * self.random.lognormvariate(0, 0.015))
            judged = judge_pairs(ratios, ALPHA, versus.within)
            if judged.is_clear_of(versus.edges) if versus.edges else judged.verdict != UNDECIDED:
                break
        return Trial(records, judged)


def bisected(places, seed=0, measures_all=False):
    world, revisions = World(places, seed), [Revision(str(each), str(each)) for each in range(len(places))]
    bisection = Bisection(revisions, Versus("framework.version", None), measures_all=measures_all)
    assert run_search(bisection.search(), world.attempt)
    return [(each.before, each.after, *each.kinds) for each in bisection.changes], bisection, world


def tuned(world, budget_s=None):
    tuning = Tuning([[f"setup={place}"] for place in range(len(world.places))], None, budget_s)
    assert run_search(tuning.search(), world.attempt)
    return tuning


def test_the_middle_steps_round_what_is_left_out():
    assert [middle(0, 8), middle(0, 8, {4}), middle(0, 3, {1}), middle(0, 3, {1, 2}), middle(4, 5)] == [
        4,
        3,
        2,
        None,
        None,
    ]


@pytest.mark.parametrize("culprit", range(1, 9))
def test_nine_releases_need_five_environments_also_for_two_kinds_of_change(culprit):
    changes, _, world = bisected([1] * culprit + [(9, "wrong")] * (9 - culprit))
    assert changes == [(culprit - 1, culprit, "time", "answer")]
    assert len({place for places in world.asked for place in places}) == 5


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([1, 1, 1, 1], []),
        ([1, 1, 3, 3, 1], []),
        ([2, 2, 2, 1, 1], [(2, 3, "time")]),
        ([1, 1.1, 1.1, 1.1, 3, 3], [(3, 4, "time")]),
        ([1, 2, 2, 2, (2, "wrong")], [(0, 1, "time"), (3, 4, "answer")]),
        ([1, 1, 1, "crashed", "crashed"], [(2, 3, "status")]),
        ([1, 1, "build_failed", 1, 2], [(3, 4, "time")]),
        ([1, 1, "load_failed", 2, 2], [(1, 3, "time")]),
        (["build_failed", 1, 2, 2, "build_failed"], [(1, 2, "time")]),
        (["build_failed"] * 4, []),
        ([1.02**place for place in range(12)], []),
    ],
)
def test_what_bisect_finds(places, expected):
    changes, bisection, _ = bisected(places)
    assert changes == expected
    assert {places[place] for place in bisection.stepped_over} == {"build_failed", "load_failed"} & set(places)


def test_all_lists_each_change_also_across_a_release_that_does_not_run():
    changes, bisection, _ = bisected([1, 3, "build_failed", 3, "crashed", 1, 1], measures_all=True)
    assert changes == [(0, 1, "time"), (3, 4, "status"), (3, 5, "time"), (4, 5, "status")]
    assert list(bisection.stepped_over) == [2]


def test_ends_that_stay_undecided_are_not_called_equal():
    bisection = Bisection(
        [Revision("1", "1"), Revision("2", "2")], Versus("framework.version", None), measures_all=False
    )
    run_search(
        bisection.search(), lambda _: Trial([[parsed()], [parsed()]], judge_pairs([0.8, 1.3, 0.9, 1.2], ALPHA, 0.05))
    )
    report = BisectReport(bisection, "It", command=None, is_whole=True)
    assert report.headline == "It may or may not have changed from 1 to 2."
    assert "undecided from 1 to 2" in report.text


def test_an_interrupted_search_tells_what_it_has():
    bisection = Bisection(
        [Revision(each, each) for each in "1234"], Versus("framework.version", None), measures_all=True
    )
    world = World([1, 2, 2, 2])

    def attempt(question):
        if question.indices == (1, 2):
            raise KeyboardInterrupt
        return world.attempt(question)

    report = BisectReport(bisection, "It", lambda *ends: "again", run_search(bisection.search(), attempt))
    assert report.exit_status == 130
    assert all(each in report.text for each in ("resume=true", "It from 1 to 2: a step takes"))


def test_tune_seldom_claims_a_winner_among_equals():
    assert sum(tuned(World([1] * 12, seed)).winner is not None for seed in range(100)) <= 2


def test_tune_drops_losers_and_never_picks_a_wrong_setup():
    world = World([1, (0.1, "wrong"), 5, "oom", 0.8, 0.9])
    tuning = tuned(world)
    assert (tuning.winner, {place: why.status for place, why in tuning.rejected.items()}) == (4, {1: "wrong", 3: "oom"})
    assert math.isclose(tuning.judged.ratio, 0.8, rel_tol=0.03)
    assert [places for places in world.asked if {1, 2, 3} & set(places)] == [(1,), (2,), (3,)]


def test_a_favourite_that_goes_wrong_later_gives_way():
    world = World([1, 0.2, 0.7])
    sound = world.attempt

    def attempt(question):
        if question.versus:
            world.places[1] = (1, "crashed")
        return sound(question)

    world.attempt = attempt
    tuning = tuned(world)
    assert (tuning.winner, list(tuning.rejected)) == (2, [1])


def test_batches_are_compared_by_the_example():
    tuning = tuned(World([1, 4, 40], batches=[1, 8, 32]))
    assert tuning.winner == 1
    assert math.isclose(tuning.judged.ratio, 0.5, rel_tol=0.03)


def test_a_spent_budget_stops_the_runs_once_one_has_worked():
    tuning = tuned(World(["oom", 1, 0.5]), budget_s=1e-9)
    assert (list(tuning.records), tuning.baseline, tuning.winner, tuning.ran_out_of_time) == ([0, 1], 1, None, True)


def test_first_time_preparation_is_no_part_of_the_budget(monkeypatch):
    world, clock = World([1, 0.9, 0.5]), [0]
    sound = world.attempt

    def attempt(question):
        clock[0] += 1 + (preparation_s := 1000 * question.times_preparation)
        return sound(question).replace(preparation_s=preparation_s)

    world.attempt = attempt
    monkeypatch.setattr("harness.search.tune.time.monotonic", lambda: clock[0])
    assert tuned(world, budget_s=60).winner == 2


def test_errors_that_change_from_run_to_run_are_no_change_of_the_answer():
    chance = random.Random(0)

    def attempt(question):
        sides = [
            [
                parsed(status="wrong", edits={"correctness.max_abs_error": chance.random()})
                for _ in range(question.versus.tries)
            ]
            for _ in question.indices
        ]
        return Trial(sides, judge_pairs([1, 1.001] * 3, ALPHA, 0.05))

    bisection = Bisection([Revision(str(n), str(n)) for n in range(30)], Versus("key", None), measures_all=True)
    assert (run_search(bisection.search(), attempt), bisection.changes) == (True, [])


def test_a_setup_whose_quickest_step_is_slow_stays_in_if_its_total_time_is_good():
    world = World([1, 0.4])
    sound = world.attempt
    steps = [[0.1] * 19 + [18.1], [0.4] * 20]
    world.attempt = lambda asked: sound(asked) if asked.versus else Trial([[parsed(samples=steps[asked.indices[0]])]])
    assert tuned(world).winner == 1
