"""For the llama.cpp benchmark: its adapter, whose decoder first takes turns with llama-bench on the same file."""

import json
import os
import statistics
import subprocess
from pathlib import Path

import numpy as np

from harness.worker.importing import import_file
from harness.workloads.generate.steps import Generation

RECIPES = Path(__file__).parents[2] / "recipes"
TURNS, REPEATS = 20, 3


class Comparing(import_file("shipped", str(RECIPES / "llama_cpp/adapter.py")).ADAPTER):
    def decoder(self, batch, length):
        decoder, count = super().decoder(batch, length), self.job.workload_options["new_tokens"]
        generation = Generation(decoder, np.random.default_rng(0).integers(1000, size=(1, length - count)), count)
        # Our first token comes with the prompt, which llama-bench calls the depth.
        sizes = ["-p", "0", "-n", str(count - 1), "-d", str(length - count), "-r", str(REPEATS)]
        command = [os.environ["PEER"], "-m", self.metrics()["model_file"], "-t", str(self.job.threads), *sizes]

        def ours():
            for _ in range(REPEATS):
                generation.run()
            return (count - 1) / statistics.median(generation.further_tokens_s[-REPEATS:])

        def theirs():
            printed = subprocess.run([*command, "-o", "json"], capture_output=True, check=True).stdout
            return statistics.median(json.loads(printed)[0]["samples_ts"])

        generation.run()
        turns = [{each: each() for each in ((ours, theirs) if turn % 2 else (theirs, ours))} for turn in range(TURNS)]
        Path(os.environ["SPEEDS"]).write_text(json.dumps([(each[ours], each[theirs]) for each in turns]))
        return decoder


ADAPTER = Comparing
