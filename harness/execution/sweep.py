"""The one path that every call takes: expand, validate, build, launch, and read back from the store."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.config.composer import Composer
from harness.config.overrides import Axes
from harness.config.points import expand
from harness.execution.launching import launch, stays_here
from harness.execution.plan import Run, check_points, plan_runs
from harness.execution.preparation import Preparer
from harness.execution.progress import Progress
from harness.execution.scratch import clear_abandoned_scratch
from harness.locations import cache_root
from harness.results import store
from harness.results.axes import flat_request, format_setting, varying_keys
from harness.statuses import SUCCESSFUL
from harness.units import format_seconds

_ALWAYS_IN_LABEL = ("framework", "model")
_SHOWN_BY_VALUE = (*_ALWAYS_IN_LABEL, "version", "platform", "arch", "dtype", "algo", "device", "workload", "runtime")


@dataclass
class SweepContext(HydraContext):
    """Hydra's context, with the call as the front end has already read it."""

    composer: Composer
    axes: Axes


@dataclass(frozen=True)
class Outcome:
    record: store.RecordData
    folder: Path
    expect: tuple[str, ...] | None
    fail_on: tuple[str, ...]

    @property
    def status(self) -> str:
        return str(self.record["status"])

    @property
    def fails(self) -> bool:
        return self.status not in self.expect if self.expect else self.status in self.fail_on

    @property
    def succeeds(self) -> bool:
        return self.status in (self.expect or SUCCESSFUL)


@dataclass(frozen=True)
class SweepResult:
    outcomes: list[Outcome]
    planned: int
    interrupted: bool

    @property
    def exit_status(self) -> int:
        if self.interrupted:
            return 130
        return int(any(each.fails for each in self.outcomes) or not any(each.succeeds for each in self.outcomes))


def run_sweep(context: SweepContext, config: DictConfig) -> SweepResult:
    composer = context.composer
    points = check_points(expand(composer, context.axes), composer.folders, composer.options("algo"))
    for folder in {checked.point.spec.output for checked in points}:
        store.require_writable(folder, "The store", "Name another folder with output=FOLDER.")
    store.require_writable(cache_root(), "The cache", "Name another folder in the variable RIGBENCH_CACHE.")
    clear_abandoned_scratch()
    with contextlib.closing(Progress()) as progress:
        preparer = Preparer(progress.say)
        runs = [
            preparer.prepare(run)
            for run in plan_runs(points, store.new_sweep_id(), progress.say, on_this_host=stays_here(config))
        ]
        interrupted = False
        try:
            _launch_with_progress(runs, context, config, progress)
        except KeyboardInterrupt:
            interrupted = True
    outcomes = [outcome for run in runs if (outcome := _outcome(run))]
    return SweepResult(outcomes, len(runs), interrupted)


def _outcome(run: Run) -> Outcome | None:
    record = store.load_record(run.folder)
    return Outcome(record, run.folder, run.expect, run.spec.fail_on) if record else None


def _launch_with_progress(runs: list[Run], context: SweepContext, config: DictConfig, progress: Progress) -> None:
    keys = list(dict.fromkeys([*_ALWAYS_IN_LABEL, *varying_keys([flat_request(vars(run.request)) for run in runs])]))

    def label(run: Run) -> str:
        request = flat_request(vars(run.request))
        settings = {name: format_setting(name, request[name]) for name in keys if request.get(name) is not None}
        return " ".join(value if name in _SHOWN_BY_VALUE else f"{name}={value}" for name, value in settings.items())

    def on_end(run: Run) -> None:
        outcome = _outcome(run)
        assert outcome
        progress.finished(label(run), _in_brief(outcome))

    progress.begin(len(runs))
    launch(runs, context, config, lambda run: progress.started(label(run)), on_end)


def _in_brief(outcome: Outcome) -> str:
    timings, reason = outcome.record["timings"], outcome.record["reason"]
    text = outcome.status + (" (as expected)" if outcome.expect and outcome.succeeds else "")
    if timings:
        text += f", {format_seconds(timings['median_s'])} a step"
    return f"{text}. {reason}" if reason else text
