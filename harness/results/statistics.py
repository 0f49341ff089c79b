"""Summaries of one process's step times."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from harness.results.record import Timings


def median_interval(samples: Sequence[float]) -> list[float] | None:
    """A 95% interval of the median from order statistics, which assumes no distribution. It needs six samples."""
    count = len(samples)
    if count > 1000:
        outside = math.floor((count - 1.96 * math.sqrt(count)) / 2)
    else:
        outside, tail = 0, 1
        while 2 * tail / 2**count <= 0.05:
            outside += 1
            tail += math.comb(count, outside)
    ordered = sorted(samples)
    return [ordered[outside - 1], ordered[-outside]] if outside else None


def summarise(facts: Mapping[str, Any], examples_per_step: float | None) -> Timings:
    samples, warmup = facts["samples_s"], facts["warmup_samples_s"]
    median, mean = statistics.median(samples), statistics.fmean(samples)
    return Timings(
        import_s=facts.get("import_s"),
        load_s=facts.get("load_s"),
        compile_s=facts.get("compile_s"),
        warmup_s=math.fsum(warmup),
        median_s=median,
        ci95_s=median_interval(samples),
        mean_s=mean,
        sd_s=math.sqrt(statistics.fmean((sample - mean) ** 2 for sample in samples)),
        fps=examples_per_step / mean if examples_per_step and mean else None,
        batch_fps=examples_per_step / median if examples_per_step and median else None,
        warmup_samples_s=warmup,
        samples_s=samples,
    )
