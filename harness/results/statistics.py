"""Summaries of one process's step times."""

import math
import statistics
from collections.abc import Mapping
from typing import Any

from harness.contract.medians import median_interval
from harness.results.record import Timings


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
        precision=facts.get("precision"),
        steady=facts.get("steady"),
        mean_s=mean,
        sd_s=math.sqrt(statistics.fmean((sample - mean) ** 2 for sample in samples)),
        fps=examples_per_step / mean if examples_per_step and mean else None,
        batch_fps=examples_per_step / median if examples_per_step and median else None,
        warmup_samples_s=warmup,
        samples_s=samples,
    )
