"""For the genai benchmark: ONNX Runtime's adapter, whose decoder first takes turns with onnxruntime-genai's."""

import json
import os
import statistics
import sys
import time
from pathlib import Path

import numpy as np

from harness.worker.importing import import_file
from harness.workloads.generate.steps import Generation

RECIPES = Path(__file__).parents[2] / "recipes"
ROUNDS, PAIRS, PROMPT, NEW = 4, 4, 32, 32


def load_theirs(prompt):
    # Last on the path, so that it runs on this environment's own ONNX Runtime.
    sys.path.append(os.environ["GENAI_PACKAGES"])
    import onnxruntime_genai as genai

    config = genai.Config(os.environ["GENAI_MODEL"])
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
    model = genai.Model(config)
    return lambda: their_speed(genai, model, prompt)


def their_speed(genai, model, prompt):
    """Returns the tokens a second after the first. Each is chosen greedily, and no end of text stops them."""
    settings = genai.GeneratorParams(model)
    settings.set_search_options(do_sample=False, min_length=PROMPT + NEW, max_length=PROMPT + NEW)
    generator = genai.Generator(model, settings)
    generator.append_tokens(prompt[0].astype(np.int32))
    generator.generate_next_token()
    start = time.perf_counter()
    for _ in range(NEW - 1):
        generator.generate_next_token()
    return (NEW - 1) / (time.perf_counter() - start)


def our_speed(generation):
    generation.run()
    return (NEW - 1) / generation.further_tokens_s[-1]


class Comparing(import_file("shipped", str(RECIPES / "onnxruntime/adapter.py")).ADAPTER):
    def decoder(self, batch, length):
        rounds = [self._take_turns(ours_first=number % 2 == 0) for number in range(ROUNDS)]
        Path(os.environ["SPEEDS"]).write_text(json.dumps(rounds))
        return super().decoder(batch, length)

    def _take_turns(self, ours_first):
        """Loads both anew, and returns each one's median speed.

        Of two like sessions, the one that is loaded first can be a fifth slower. So the order changes with each round.
        """
        prompt, loaders = np.random.default_rng(0).integers(100, 10_000, (1, PROMPT)), (self._load_ours, load_theirs)
        loaded = {load: load(prompt) for load in loaders[:: 1 if ours_first else -1]}
        sides = [loaded[load] for load in loaders]
        speeds = {side: [] for side in sides}
        for pair in range(1 + PAIRS):
            for side in sides[:: 1 if pair % 2 else -1]:
                speeds[side].append(side())
        self._sessions.clear()
        return [statistics.median(speeds[side][1:]) for side in sides]

    def _load_ours(self, prompt):
        generation = Generation(super().decoder(1, PROMPT + NEW), prompt, NEW)
        return lambda: our_speed(generation)


ADAPTER = Comparing
