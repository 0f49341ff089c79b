"""time_once against guess_once, in fresh processes that take turns."""

import statistics
import tempfile
from pathlib import Path

from tests.calls import Harness

TURNS = 5
POINTS = [("torch", "alexnet"), ("torch", "googlenet"), ("torch", "mobilenet"), ("theano", "alexnet")]


def main():
    for framework, model in POINTS:
        with tempfile.TemporaryDirectory() as folder:
            job = (f"framework={framework}", f"model={model}", "threads=1", "measure.steps=15", "measure.warmup=2")
            for _ in range(TURNS):
                records = Harness(Path(folder))(*job, "algo=guess_once,time_once").records
        medians = [record["timings"]["median_s"] for record in records]
        ratios = [timed / guessed for guessed, timed in zip(medians[::2], medians[1::2], strict=True)]
        print(f"{framework} {model}: {statistics.median(ratios):.2f}x ({min(ratios):.2f} to {max(ratios):.2f})")


if __name__ == "__main__":
    main()
