"""Finds the largest batch that fits. Each probe is a whole run in a fresh worker, as a real one is."""

import dataclasses
from collections.abc import Callable
from typing import Any

from harness.config.spec import MOST_BATCH, MeasureSpec
from harness.runs.measure import measure
from harness.stages import STOPPED_FROM_OUTSIDE, Built, Findings

# Allocators settle within their first few steps.
_PROBE = MeasureSpec(steps=2, warmup=0)
_FITS = ("ok", "wrong")


def find_max_batch(built: Built, announce: Callable[[str], None]) -> Findings:
    run, probes = built.planned, list[dict[str, Any]]()
    batch, how = run.spec.batch, _PROBE
    while True:
        probe = dataclasses.replace(run, spec=dataclasses.replace(run.spec, batch=batch, measure=how))
        findings = measure(Built(probe, built.site), announce)
        if findings.conclusion == STOPPED_FROM_OUTSIDE:
            return findings
        status = findings.conclusion.status
        probes.append(
            {"batch": batch, "status": status, "peak_rss_bytes": findings.memory and findings.memory.peak_rss_bytes}
        )
        too_large = min((each["batch"] for each in probes if each["status"] == "oom"), default=None)
        fitted = (each["batch"] for each in probes if each["status"] in _FITS)
        fits = max((each for each in fitted if too_large is None or each < too_large), default=0)
        found = how is not _PROBE and status in _FITS
        if found or too_large == 1 or status not in (*_FITS, "oom"):
            break
        if too_large is None:
            batch, how = (min(fits * 2, MOST_BATCH), _PROBE) if fits < MOST_BATCH else (fits, run.spec.measure)
        elif too_large - fits > max(1, fits * run.spec.workload.options.get("resolution", 0)):
            batch, how = (fits + too_large) // 2, _PROBE
        else:
            # The timed run confirms it. If that one runs out after all, the search goes on below.
            batch, how = fits, run.spec.measure
    search = {"max_batch": fits if found else None, "smallest_too_large": too_large, "probes": probes}
    conclusion = findings.conclusion
    if not found:
        conclusion = dataclasses.replace(conclusion, reason=f"At batch {batch}: {conclusion.reason}")
    return dataclasses.replace(findings, conclusion=conclusion, metrics=findings.metrics | search)
