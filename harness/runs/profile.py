"""Finds where a step's time goes. That takes a worker of its own, so that the profiler moves no timing or peak."""

import dataclasses
import gzip
import shutil

from harness.records.record import Profile, ProfiledOperator
from harness.records.store import LOG, TRACE
from harness.runs.failures import diagnose_failure
from harness.runs.worker import make_job, run_worker
from harness.stages import Prepared, RunResult
from harness.system.cache import scratch_folder
from harness.system.supervise import Limits


def add_profile(prepared: Prepared, result: RunResult) -> RunResult:
    """Adds the time by operator to a timed run that asks for it. A pass that fails only leaves a note."""
    run = prepared.planned
    if not (run.spec.profile and result.timings):
        return result
    choices = result.kernels.choices if result.kernels else None
    with scratch_folder() as scratch:
        trace = scratch / "trace.json"
        job = dataclasses.replace(make_job(prepared, scratch), trace_file=str(trace), chosen_kernels=choices)
        # The profiler's own memory is not for the run's limit to count.
        report = run_worker(prepared, job, Limits(run.spec.timeout_s), run.folder / LOG)
        if report.process_exit.stopped_for == "interrupt":
            raise KeyboardInterrupt
        if not (found := report.facts.profile):
            note = report.facts.unsupported or diagnose_failure(prepared, report).status.reason
            return result.replace(profile=Profile(note=note))
        if has_trace := trace.exists():
            with trace.open("rb") as source, gzip.open(run.folder / TRACE, "wb", compresslevel=3) as target:
                shutil.copyfileobj(source, target)
    operators = [
        ProfiledOperator(type=kind, name=name, seconds=seconds, share=seconds / found.step_s)
        for kind, name, seconds in sorted(found.operators, key=lambda each: -each[2])
    ]
    profile = Profile(
        operators=operators,
        accounted_share=sum(each.share for each in operators),
        step_s=found.step_s,
        steps=found.steps,
        trace=TRACE if has_trace else None,
        note=None if operators else "The profiler saw no operator.",
    )
    return result.replace(profile=profile)
