"""Finds the largest batch that fits. Each probe is a whole run in a fresh worker, as a real one is."""

import dataclasses
from typing import Any

from harness.config.spec import MeasureSpec
from harness.execution.measuring import Findings, measure
from harness.execution.plan import Run
from harness.execution.verdict import Verdict

# Allocators settle within their first few steps.
_PROBE = MeasureSpec(steps=2, warmup=0)
_FITS = ("ok", "wrong")


def find_max_batch(run: Run, findings: Findings) -> Verdict:
    probes: list[dict[str, Any]] = []

    def attempt(batch: int, how: MeasureSpec) -> Verdict:
        findings.clear()
        verdict = measure(
            dataclasses.replace(run, spec=dataclasses.replace(run.spec, batch=batch, measure=how)), findings
        )
        probes.append({"batch": batch, "status": verdict.status, "peak_rss_bytes": findings["memory"].peak_rss_bytes})
        return verdict

    batch, how = run.spec.batch, _PROBE
    while True:
        verdict = attempt(batch, how)
        too_large = min((each["batch"] for each in probes if each["status"] == "oom"), default=None)
        fitted = (each["batch"] for each in probes if each["status"] in _FITS)
        fits = max((each for each in fitted if too_large is None or each < too_large), default=0)
        found = how is not _PROBE and verdict.status in _FITS
        if found or too_large == 1 or verdict.status not in (*_FITS, "oom"):
            break
        if too_large is None:
            batch = fits * 2
        elif too_large - fits > max(1, fits * (run.spec.workload.resolution or 0)):
            batch, how = (fits + too_large) // 2, _PROBE
        else:
            # The timed run confirms it. If that one runs out after all, the search goes on below.
            batch, how = fits, run.spec.measure
    findings["metrics"] |= {"max_batch": fits if found else None, "smallest_too_large": too_large, "probes": probes}
    if found:
        return verdict
    return dataclasses.replace(verdict, reason=f"At batch {batch}: {verdict.reason}")
