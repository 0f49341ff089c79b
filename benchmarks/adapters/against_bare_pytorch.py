"""For the module benchmark: PyTorch's adapter, whose step first takes turns with plain code on the same module."""

import json
import os
import time
from pathlib import Path

import torch

from harness.worker.importing import import_file
from harness.worker.loop import time_steps
from harness.workloads.generate.steps import Generation

RECIPES = Path(__file__).parents[2] / "recipes"


def write_ratios(ours, theirs, pairs):
    """Of our time over theirs, in alternating order."""
    ours(), theirs()
    ratios = []
    for pair in range(pairs):
        times = {each: each() for each in ((ours, theirs) if pair % 2 else (theirs, ours))}
        ratios.append(times[ours] / times[theirs])
    Path(os.environ["RATIOS"]).write_text(json.dumps(ratios))


class Comparing(import_file("shipped", str(RECIPES / "torch/adapter.py")).ADAPTER):
    def compile(self, feed):
        step, module, block = super().compile(feed), self._built.module, 3
        module = torch.compile(module) if self.job.options["compile"] else module
        inputs = {name: torch.from_numpy(each) for name, each in feed.inputs.items()}

        def bare():
            with torch.inference_mode():
                start = time.perf_counter()
                for _ in range(block):
                    module(**inputs)
                return time.perf_counter() - start

        write_ratios(lambda: sum(time_steps([step.run], block)), bare, 200)
        return step

    def decoder(self, batch, length):
        decoder, count = super().decoder(batch, length), self.job.workload_options["new_tokens"]
        prompt = torch.randint(1000, (batch, length - count))
        generation = Generation(decoder, prompt.numpy(), count)

        class Clock:
            """generate hands a streamer the prompt, and then each token."""

            def __init__(self):
                self.times = []

            def put(self, _):
                self.times.append(time.perf_counter())

            def end(self):
                pass

        def ours():
            generation.run()
            return generation.further_tokens_s[-1]

        def theirs():
            clock, settings = Clock(), {"min_new_tokens": count, "max_new_tokens": count, "do_sample": False}
            with torch.inference_mode():
                self._built.module.generate(prompt, attention_mask=torch.ones_like(prompt), streamer=clock, **settings)
            return clock.times[count] - clock.times[1]

        write_ratios(ours, theirs, 30)
        return decoder


ADAPTER = Comparing
