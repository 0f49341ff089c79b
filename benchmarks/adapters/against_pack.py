"""For the benchmark of packs: a shipped adapter, whose step first takes turns with that of a pack's own check."""

import json
import os
import statistics
import subprocess
from pathlib import Path

import numpy as np

from harness.worker.importing import import_file
from harness.worker.loop import time_steps
from harness.workloads.generate.steps import Generation

RECIPES = Path(__file__).parents[2] / "recipes"
TURNS, TURN_S = 12, 0.15
SERVING = """
import os, pathlib, statistics, sys, time
replies = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)
import inference
pack = pathlib.Path(inference.__file__).parent
sys.path.insert(0, str(pack / "support"))
from harness.packed.manifest import Manifest
from harness.packed.observing import observe
step = observe(inference, Manifest.read(pack), pack).step
for line in sys.stdin:
    times = []
    for _ in range(1 + int(line)):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    print(statistics.median(times[1:]), file=replies, flush=True)
"""


def take_turns(ours):
    """Leaves the pack's time over ours, as the median of the turns. Both sides stay on one core."""
    if (file := Path(os.environ["RATIO"])).exists():
        return
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    count, ratios = max(1, int(TURN_S / min(time_steps([ours], 3)))), []
    command = [Path(os.environ["PACK"], "run"), "python", "-c", SERVING]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env={}) as pack:

        def theirs():
            print(count, file=pack.stdin, flush=True)
            return float(pack.stdout.readline())

        sides = [theirs, lambda: statistics.median(time_steps([ours], 1 + count)[1:])]
        for turn in range(1 + TURNS):
            times = {side: side() for side in sides[:: 1 if turn % 2 else -1]}
            ratios.append(times[sides[0]] / times[sides[1]])
    file.write_text(json.dumps(statistics.median(ratios[1:])))


class Comparing(import_file("shipped", str(RECIPES / os.environ["FRAMEWORK"] / "adapter.py")).ADAPTER):
    def compile(self, feed):
        step = super().compile(feed)
        take_turns(step.run)
        return step

    def decoder(self, batch, length):
        decoder, count = super().decoder(batch, length), self.job.workload_options["new_tokens"]
        take_turns(Generation(decoder, np.ones((batch, length - count), np.int64), count).run)
        return decoder


ADAPTER = Comparing
