"""For the loop benchmark: a built-in adapter whose step is first timed by the harness's loop and by a bare one."""

import json
import os
import time
from pathlib import Path

from harness.worker.importing import import_file
from harness.worker.loop import time_steps

RECIPES = Path(__file__).parents[2] / "recipes"
BLOCK, PAIRS = 3, 60


def bare(run):
    start = time.perf_counter()
    for _ in range(BLOCK):
        run()
    return time.perf_counter() - start


def ours(run):
    """What the record would hold, and all the time that the loop took."""
    start = time.perf_counter()
    samples = time_steps([run], BLOCK)
    return sum(samples), time.perf_counter() - start


class Comparing(import_file("shipped", str(RECIPES / os.environ["FRAMEWORK"] / "adapter.py")).ADAPTER):
    def compile(self, *arguments):
        step = super().compile(*arguments)
        bare(step.run)
        ratios = []
        for pair in range(PAIRS):
            if pair % 2:
                theirs, mine = bare(step.run), ours(step.run)
            else:
                mine, theirs = ours(step.run), bare(step.run)
            ratios.append([each / theirs for each in mine])
        Path(os.environ["RATIOS"]).write_text(json.dumps(ratios))
        return step


ADAPTER = Comparing
