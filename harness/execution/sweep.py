"""The one path that every call takes: expand, validate, build, launch, and read back from the store."""

import contextlib
from dataclasses import dataclass

from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.config.composer import Composer
from harness.config.points import Point
from harness.execution.launching import is_slurm, launch
from harness.execution.outcomes import Outcome, SweepResult
from harness.execution.plan import CheckedPoint, Run, Venue, check_points, interleaved, plan_runs
from harness.execution.preparation import Preparer
from harness.execution.progress import Progress
from harness.execution.resuming import with_finished_marked
from harness.execution.scratch import clear_abandoned_scratch
from harness.locations import cache_root
from harness.machine import usable_cores
from harness.results import store
from harness.results.reading import collector_paused


@dataclass
class SweepContext(HydraContext):
    """Hydra's context, with the call as the front end has already read it."""

    composer: Composer
    points: list[Point]


def run_sweep(context: SweepContext, config: DictConfig) -> SweepResult:
    composer = context.composer
    points = check_points(context.points, composer.folders, composer.options("algo"))
    venue = _ready_venue(points, config)
    clear_abandoned_scratch()
    interrupted = False
    with contextlib.closing(Progress()) as progress:
        with collector_paused():
            runs = _resumed(plan_runs(points, store.new_sweep_id(), progress.say, venue), venue)
        preparer = Preparer(progress.say)
        to_do = [preparer.with_environment(run) for run in interleaved(runs) if not run.resumed]
        progress.begin(runs)
        try:
            launch(to_do, preparer, HydraContext(context.config_loader, context.callbacks), config, progress)
        except KeyboardInterrupt:
            interrupted = True
    with collector_paused():
        return SweepResult([outcome for run in runs if (outcome := Outcome.of(run))], len(runs), interrupted)


def _ready_venue(points: list[CheckedPoint], config: DictConfig) -> Venue:
    stores = dict.fromkeys((each.point.spec.output for each in points), "Name another store with output=FOLDER.")
    cache = {cache_root(): "Name another cache in the variable RIGBENCH_CACHE."}
    for what, folders in (("The store", stores), ("The cache", cache)):
        for folder, remedy in folders.items():
            store.require_writable(folder, what, remedy)
    if not is_slurm(config):
        return Venue(usable_cores(), is_this_host=True)
    from harness.execution.slurm.allocation import allocated_threads, require_shared

    require_shared(config, stores | cache)
    return Venue(allocated_threads(config), is_this_host=False)


def _resumed(runs: list[Run], venue: Venue) -> list[Run]:
    if not venue.is_this_host:
        from harness.execution.slurm.queue import with_queued_marked

        # The queue first: a job that ends in between is then found in the store.
        runs = with_queued_marked(runs)
    return with_finished_marked(runs)
