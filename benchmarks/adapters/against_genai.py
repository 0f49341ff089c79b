"""For the genai benchmark: ONNX Runtime's adapter, whose decoder first takes turns with onnxruntime-genai's."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

from harness.worker.importing import import_file
from harness.workloads.generate.steps import Generation

RECIPES = Path(__file__).parents[2] / "recipes"
PAIRS, PROMPT, NEW = 16, 32, 32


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
        # Last on the path, so that it runs on this environment's own ONNX Runtime.
        sys.path.append(os.environ["GENAI_PACKAGES"])
        import onnxruntime_genai as genai

        decoder, config = super().decoder(batch, max(length, PROMPT + NEW)), genai.Config(os.environ["GENAI_MODEL"])
        config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": 1}}}}))
        model, prompt = genai.Model(config), np.random.default_rng(0).integers(100, 10_000, (1, PROMPT))
        generation = Generation(decoder, prompt, NEW)
        ours, theirs = lambda: our_speed(generation), lambda: their_speed(genai, model, prompt)
        ours(), theirs()
        pairs = []
        for pair in range(PAIRS):
            speeds = {each: each() for each in ((ours, theirs) if pair % 2 else (theirs, ours))}
            pairs.append([speeds[ours], speeds[theirs]])
        Path(os.environ["SPEEDS"]).write_text(json.dumps(pairs))
        return decoder


ADAPTER = Comparing
