"""Whether taking turns bends the answer: each side's step against its time alone, and both orders of the sides."""

import json
import shutil
import statistics
import tempfile
from pathlib import Path

from benchmarks.versus_verdicts import chain
from tests.calls import Harness, write

TURNS = 12
# Each step reads this many MiB. Eight fit in the last cache, and 128 push everything out of it.
READING = """
import numpy
def setup(job):
    return numpy.ones(job.params["mib"] << 17)
def step(data):
    data.sum()
"""
CASES = {
    "plain": ("batch", ("6", "256"), ("model.path=100.onnx", "threads=1")),
    "threads that spin": (
        "framework.options.spinning",
        ("false", "true"),
        ("model.path=100.onnx", "batch=256", "threads=2"),
    ),
    "fills the caches": ("workload.params.mib", ("8", "128"), ("workload.path=reading.py", "threads=1")),
}


def _told(ratios):
    low, middle, high = statistics.quantiles(ratios)
    return f"{middle:.3f} (quartiles {low:.2f}-{high:.2f})"


def main():
    with tempfile.TemporaryDirectory() as folder:
        harness = Harness(Path(folder))
        chain(harness.folder, 100)
        write(harness.folder / "reading.py", READING)

        def in_turns(key, values, keys):
            found = json.loads(harness("versus", f"{key}={','.join(values)}", *keys, "--budget=1ms", "--json").stdout)
            return found["ratio"], found["a"]["median_s"], found["b"]["median_s"]

        def alone(key, values, keys):
            shutil.rmtree(harness.folder / "outputs")
            records = harness(f"{key}={','.join(values)}", *keys, "measure.max_time=0.5s").records
            return [each["timings"]["median_s"] for each in records]

        for title, (key, values, keys) in CASES.items():
            ratios = []
            for _ in range(TURNS):
                (there, *steps), lone = in_turns(key, values, keys), alone(key, values, keys)
                back, *swapped = in_turns(key, values[::-1], keys)
                sides = zip(steps, swapped[::-1], lone, strict=True)
                ratios.append([*((before * after) ** 0.5 / own for before, after, own in sides), there * back])
            first, second, product = (_told(each) for each in zip(*ratios, strict=True))
            print(
                f"{title}: in turns over alone, {first} at {values[0]} and {second} at {values[1]}; "
                f"the two orders' ratios multiply to {product}",
                flush=True,
            )


if __name__ == "__main__":
    main()
