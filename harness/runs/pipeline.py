"""The stages of one run, in order, each with the value that it gives.

    expand    plan/expand.py       the keys become a RunSpec for each point: RequestedPoint
    resolve   resolve/points.py    its recipe and model are found, and by resolve/installs.py its lock: ResolvedPoint
    plan      plan/planning.py     it gets its request, its id and its folder: Planned
    build     runs/build.py        its environment is installed, mended and verified: Built
    prepare   runs/prepare.py      its model is converted, in part by an untimed worker: Prepared
    work      runs/worker.py       a fresh process times the steps: WorkerReport. That process is worker/main.py,
                                   which runs workloads/NAME/steps.py with recipes/NAME/adapter.py
    check     runs/check.py        its answers are compared with the reference: RunResult
    score     runs/score.py        with the user's examples, another process answers them all, to find the loss
    profile   runs/profile.py      if that is asked for, another process finds the time by operator
    record    runs/record.py       the run's folder gets its Record

A call enters at `run_sweep` in api/sweep.py. Its Executor takes all points through the first four stages, so that no
build disturbs a timing. Then executors/local.py hands each run to `measure_and_record`, here or in a launcher's job.
"""

from collections.abc import Callable

from harness.environments.environment import clear_if_truncated
from harness.records.store import LOG
from harness.runs.build import Builder
from harness.runs.check import cache_references, check_run
from harness.runs.prepare import prepare_model
from harness.runs.profile import add_profile
from harness.runs.record import Start, record_run
from harness.runs.score import add_quality, cache_originals_answers
from harness.runs.worker import compile_folder, limits_of, make_job, run_worker
from harness.stages import STOPPED_FROM_OUTSIDE, Built, Prepared, Refused, RunResult
from harness.system.cache import Announce, find_damage, scratch_folder

# After any other status, the environment is searched for damage, and a damaged one is rebuilt for a second attempt.
_NO_SIGN_OF_DAMAGE = ("ok", "oom", "interrupted")


def measure(built: Built, announce: Announce) -> RunResult:
    """Prepares a built run's model, and measures the run. A model that can't be prepared gives the result at once."""
    prepared = prepare_model(built, announce)
    return prepared if isinstance(prepared, RunResult) else measure_prepared(prepared, announce)


def measure_prepared(prepared: Prepared, announce: Announce) -> RunResult:
    """Times a prepared run in a fresh worker, checks its answers, scores it and profiles it."""
    run = prepared.planned
    clear_if_truncated(compile_folder(prepared.site), announce)
    with scratch_folder() as scratch:
        report = run_worker(prepared, make_job(prepared, scratch), limits_of(run.spec), run.folder / LOG)
        result = check_run(prepared, report, scratch, announce)
    return add_profile(prepared, add_quality(prepared, result, announce))


def measure_and_record(
    run: Built | Refused, announce: Announce, measure: Callable[[Built, Announce], RunResult] = measure
) -> None:
    """Measures a run, and records it however it ends. Ctrl-C is raised again once the record is written."""

    def attempt(run: Built | Refused) -> RunResult:
        return RunResult(run.status) if isinstance(run, Refused) else measure(run, announce)

    start = Start()
    run.planned.folder.mkdir(parents=True, exist_ok=True)
    try:
        result = attempt(run)
        if isinstance(run, Built) and result.status.name not in _NO_SIGN_OF_DAMAGE and _is_damaged(run):
            result = attempt(run := Builder(announce, thorough=True).build(run.planned))
    except KeyboardInterrupt:
        result = RunResult(STOPPED_FROM_OUTSIDE)
    record_run(run.planned, run.site, result, start)
    if result.status == STOPPED_FROM_OUTSIDE:
        raise KeyboardInterrupt


def prepare_in_advance(built: Built, announce: Announce) -> None:
    """Caches a run's model and references, so that they cost no allocation or budget. The run records what fails."""
    if isinstance(prepared := prepare_model(built, announce), Prepared) and built.planned.model:
        cache_references(built.planned, announce)
        cache_originals_answers(prepared, announce)


def _is_damaged(run: Built) -> bool:
    """Tells whether any file of the run's environment is lost. An ordinary call checks only the large ones."""
    return any(find_damage(entry, thorough=True) for entry in run.site.environment.cache_entries)
