"""How often `compare` cries wolf, and how often it catches a slowdown, on real timings with one thread.

One pool of rounds is measured, and every comparison takes consecutive rounds from it, so the machine's drift is in
them. A folder as the argument keeps the pool, or reuses it.
"""

import random
import statistics
import sys
import tempfile
from pathlib import Path

from harness.compare.result import ComparisonResult, Criteria
from harness.compare.verdicts import FASTER, SLOWER
from harness.records.reading import StoredRun, read_stores
from tests.calls import Harness

POOL = 200
# The second has 5% more work in a step.
BATCHES = (20, 21)
SLOWDOWNS = (1.05, 1.1, 1.15, 1.2, 1.25, 1.3, 1.4, 1.5, 1.75, 2)


def slowed(runs, factor):
    def slower(record):
        return record.replace(timings=record.timings.replace(median_s=record.timings.median_s * factor))

    return [StoredRun(run.path, slower(run.record)) for run in runs]


def verdict(base, new, min_effect=None):
    records = [[run.record for run in side] for side in (base, new)]
    return ComparisonResult(records, criteria=Criteria(min_effect=min_effect)).verdict


def draws(pools, rounds, interleaved):
    """Every stretch of twice so many rounds, parted as the harness interleaves or as two calls would."""
    order = random.Random(0)
    for pool in pools:
        for start in range(len(pool) - 2 * rounds + 1):
            stretch = pool[start : start + 2 * rounds]
            if interleaved:
                yield tuple(
                    zip(*(order.sample(stretch[at : at + 2], 2) for at in range(0, 2 * rounds, 2)), strict=True)
                )
            else:
                yield stretch[:rounds], stretch[rounds:]


def rates(sides, min_effect=None):
    false = statistics.fmean(verdict(base, new, min_effect) in (FASTER, SLOWER) for base, new in sides)
    caught = {}
    for factor in SLOWDOWNS:
        caught[factor] = statistics.fmean(
            verdict(base, slowed(new, factor), min_effect) == SLOWER for base, new in sides
        )
        if caught[factor] >= 0.9:
            break
    smallest = f"{factor - 1:.0%}" if caught[factor] >= 0.9 else f"over {factor - 1:.0%}"
    return f"{len(sides)} draws: false verdicts {false:.1%}; 5% caught {caught[1.05]:.0%}; 90% caught at {smallest}"


def measured(store):
    if not read_stores([store]).runs:
        store.mkdir(parents=True, exist_ok=True)
        batches = ",".join(map(str, BATCHES))
        assert Harness(store)("model=tiny", "threads=1", f"batch={batches}", f"rounds={POOL}").status == 0
    runs = [run for run in read_stores([store]).runs if run.record.status == "ok"]
    loads = [run.record.host.load[0] for run in runs]
    print(f"{len(runs)} runs on {runs[0].record.host.cores} cores, at a load of {min(loads)} to {max(loads)}")
    return [[run for run in runs if run.record.request.batch == batch] for batch in BATCHES]


def main():
    with tempfile.TemporaryDirectory() as name:
        pools = measured(Path(sys.argv[1] if sys.argv[1:] else name).absolute())
    times = [[run.record.timings.median_s for run in pool] for pool in pools]
    low, middle, high = statistics.quantiles(times[0], n=4)
    print(f"the middle half of the rounds spans {(high - low) / middle:.1%} of their median")
    for rounds in (6, 10, 20):
        print(f"{rounds} rounds, interleaved: {rates(list(draws(pools, rounds, True)))}")
        print(f"{rounds} rounds, one after the other: {rates(list(draws(pools, rounds, False)))}")
    print(f"20 rounds, one after the other, no margin for drift: {rates(list(draws(pools, 20, False)), 0)}")
    starts = range(min(map(len, pools)) - 19)
    caught = statistics.fmean(verdict(*(pool[start : start + 20] for pool in pools)) == SLOWER for start in starts)
    real = statistics.median(times[1]) / statistics.median(times[0]) - 1
    print(
        f"batch {BATCHES[1]} is {real:.1%} slower than {BATCHES[0]}; 20 interleaved rounds caught that in {caught:.0%}"
    )


if __name__ == "__main__":
    main()
