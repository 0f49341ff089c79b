"""How often `bisect` names a planted commit, how often `tune` claims a winner among equals, and how long `tune` takes.

Name parts to run only those: python -m benchmarks.search_results [bisect] [equals] [speed]
"""

import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.calls import Harness
from tests.support.regressions import planted_repository, products

SETUPS = (
    "framework.options.optimization_level=all,extended,none",
    "framework.options.spinning=true,false",
    "framework.options.flush_denormals=false,true",
    "threads=1,2",
)


def bisect(harness):
    """One repository for all tries, so that each commit is built once. The search never knows which it has seen."""
    commits, job = planted_repository(harness.folder, length=16, culprit=10, broken=7, percent=10)
    right = 0
    for _ in range(10):
        found = json.loads(harness("bisect", f"framework.source=counter@{commits[0]}..HEAD", *job, "--json").stdout)
        right += [(each["before"], each["after"]) for each in found["changes"]] == [(commits[9], commits[10])]
        print(found["answer"], file=sys.stderr, flush=True)
    return f"the planted commit was named in {right} of 10 tries"


def equals(harness, tries=20):
    """A variable that nothing reads makes six setups of the same work."""
    job = ("tune", products(harness.folder), "batch=16", "threads=1", "framework.env.UNREAD=1,2,3,4,5", "--json")
    claims = sum(json.loads(harness(*job).stdout)["winner"] is not None for _ in range(tries))
    return f"a winner was claimed in {claims} of {tries} tries"


def speed(harness, turns=3):
    job, ratios = ("model=tiny", "batch=64", *SETUPS), []
    commands = {"tune": ("tune", *job), "sweep": ("-m", *job, "rounds=6")}
    # Converts the model for each setup, which neither side is then to pay for.
    harness("-m", *job)
    for _ in range(turns):
        seconds = {}
        for name in random.sample(list(commands), 2):
            started = time.perf_counter()
            assert harness(*commands[name]).status == 0
            seconds[name] = time.perf_counter() - started
        ratios.append(seconds["tune"] / seconds["sweep"])
        print(seconds, file=sys.stderr, flush=True)
    return f"on 24 setups, {statistics.median(ratios):.2f} of a sweep's time ({min(ratios):.2f}-{max(ratios):.2f})"


def main():
    for part in (bisect, equals, speed):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            with tempfile.TemporaryDirectory() as folder:
                print(f"{part.__name__}: {part(Harness(Path(folder)))}", flush=True)


if __name__ == "__main__":
    main()
