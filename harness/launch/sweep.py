"""The one path that every call takes: check, plan, build, launch, and read back from the store."""

import contextlib
from pathlib import Path
from typing import TYPE_CHECKING

from hydra._internal.callbacks import Callbacks
from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.config.composer import Composer, plain_errors
from harness.errors import UsageError
from harness.launch.claims import handing_over
from harness.launch.launchers import Queued, is_local, is_slurm, launch_elsewhere, launch_here
from harness.launch.listener import Listener
from harness.launch.local import execute
from harness.launch.outcomes import SweepResult, outcomes_of
from harness.locations import cache_root
from harness.machine import usable_cores
from harness.plan.expand import RequestedPoint
from harness.plan.planning import CheckedPoint, Venue, check_points, facing_pairs, interleaved, plan_runs
from harness.plan.resume import Finished, Slot, slot_of
from harness.results import store
from harness.results.reading import collector_paused
from harness.runs.building import Builder
from harness.runs.scratch import clear_abandoned_scratch
from harness.stages import Planned

if TYPE_CHECKING:
    from harness.searches.versus import Matchup


def run_sweep(
    composer: Composer, choices: dict[str, str], points: list[RequestedPoint], listener: Listener
) -> SweepResult:
    """Hydra's own settings, such as its launcher, come from the config that `choices` compose."""
    config = composer.config(choices)
    if not config.hydra.sweeper._target_.endswith(".BasicSweeper"):
        raise UsageError("Rigbench plans its own sweeps, and can't use another sweeper. Leave hydra/sweeper out.")
    with plain_errors():
        callbacks = Callbacks(config)
    callbacks.on_multirun_start(config=config, config_name=composer.config_name)
    with contextlib.closing(listener):
        context = HydraContext(composer.hydra.config_loader, callbacks)
        result = _sweep(check_points(points, composer, listener.say), context, config, listener)
    callbacks.on_multirun_end(config=config, config_name=composer.config_name)
    return result


def _sweep(points: list[CheckedPoint], context: HydraContext, config: DictConfig, listener: Listener) -> SweepResult:
    venue = ready_venue(points, config)
    clear_abandoned_scratch()
    with collector_paused():
        planned = plan_runs(points, store.new_sweep_id(), listener.say, venue)
    facing = facing_pairs(planned)
    # From here on a comparison is known by its side A.
    planned = [*(run for run in planned if not run.versus), *(first for first, _ in facing)]
    resumed_stores = set() if is_local(config) else {run.spec.output for run in planned if run.spec.resume}
    interrupted = False
    with handing_over(resumed_stores, listener.say) as others_wait:
        with collector_paused():
            finished, queued, folders = _resumed(planned, venue)
        builder, singles = Builder(listener.say), [run for run in planned if not run.versus]
        built = [builder.build(run) for run in interleaved(singles) if slot_of(run) not in folders]
        matchups = _matchups(facing, folders, builder, venue) if facing else []
        listener.begin(singles, resumed=len(folders) - len(queued))
        try:
            if is_local(config):
                launch_here(built, finished, folders, listener)
                for matchup in matchups:
                    listener.compares(matchup.planned, [first for first, _ in facing])
                    execute(matchup, listener.say)
            else:
                launch_elsewhere(built, matchups, queued, context, config, listener, on_submitted=others_wait.close)
        except KeyboardInterrupt:
            interrupted = True
    with collector_paused():
        outcomes = [each for run in planned for each in outcomes_of(run, folders.get(slot_of(run), run.folder))]
    return SweepResult(outcomes, max(len(planned), len(outcomes)), interrupted)


def _matchups(
    facing: list[tuple[Planned, Planned]], folders: dict[Slot, Path], builder: Builder, venue: Venue
) -> "list[Matchup]":
    """But for those that Slurm still has."""
    from harness.launch.matchups import build_matchups

    ours = [pair for pair in facing if slot_of(pair[0]) not in folders]
    return build_matchups(ours, len(facing), builder, on_this_host=venue.is_this_host)


def ready_venue(points: list[CheckedPoint], config: DictConfig) -> Venue:
    stores = dict.fromkeys((each.point.spec.output for each in points), "Name another store with output=FOLDER.")
    cache = {cache_root(): "Name another cache in the variable RIGBENCH_CACHE."}
    for what, folders in (("The store", stores), ("The cache", cache)):
        for folder, remedy in folders.items():
            store.require_writable(folder, what, remedy)
    if not is_slurm(config):
        return Venue(usable_cores(), is_this_host=True)
    from harness.launch.slurm.allocation import allocated_threads, require_shared

    require_shared(config, stores | cache)
    return Venue(allocated_threads(config), is_this_host=False)


def _resumed(planned: list[Planned], venue: Venue) -> tuple[Finished, list[Queued], dict[Slot, Path]]:
    """What the stores hold, the runs that Slurm still has, and the folder of each run that is not ours to do."""
    jobs = {}
    if not venue.is_this_host:
        from harness.launch.slurm.earlier_jobs import clear_handovers, queued_jobs

        clear_handovers({run.spec.output for run in planned})
        # The queue first: a job that ends in between is then found in the store.
        jobs = queued_jobs(planned)
    finished, queued, folders = Finished(planned, on_this_host=venue.is_this_host), [], {}
    for run in (each for each in planned if each.spec.resume):
        if folder := finished.folder_of(run):
            folders[slot_of(run)] = folder
        elif job := jobs.get(slot_of(run)):
            queued.append(job)
            folders[slot_of(run)] = job.planned.folder
    return finished, queued, folders
