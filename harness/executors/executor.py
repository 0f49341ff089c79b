"""The one way in which sweeps, comparisons and searches have their runs planned and carried out."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from harness.config.composer import Composer
from harness.config.hydra_internals import has_basic_launcher
from harness.errors import UsageError
from harness.executors.finished import SweepResult, read_finished_runs
from harness.executors.local import execute_and_report, lock_stores, run_here
from harness.executors.progress import Listener
from harness.plan.expand import RequestedPoint
from harness.plan.planning import comparison_pairs, interleaved, plan_runs
from harness.plan.resume import ResumableRuns, Slot, slot_of
from harness.records import store
from harness.records.reading import collector_paused
from harness.resolve.installs import resolve_installs
from harness.resolve.points import resolve_points
from harness.runs.build import Builder
from harness.runs.pipeline import prepare_in_advance
from harness.stages import Built, Planned, Refused, ResolvedPoint
from harness.system.cache import clear_abandoned_scratch
from harness.system.locations import cache_root
from harness.system.machine import physical_cores

if TYPE_CHECKING:
    from harness.compare.job import ComparisonJob
    from harness.executors.slurm.queue import QueuedRun


class Executor:
    """Carries out the runs of one call, on this machine or through Hydra's launcher, into one sweep's folder."""

    def __init__(self, composer: Composer, choices: dict[str, str], listener: Listener) -> None:
        """Takes Hydra's own settings, such as its launcher, from the config that `choices` compose."""
        self.composer, self.config, self._listener = composer, composer.config(choices), listener
        if not self.config.hydra.sweeper._target_.endswith(".BasicSweeper"):
            raise UsageError("Rigbench plans its own sweeps, and can't use another sweeper. Leave hydra/sweeper out.")
        self.context = composer.hydra.context(self.config)
        self._sweep_id, self._builder = store.new_sweep_id(), Builder(listener.say)
        self._on_this_host = not str(self.config.hydra.launcher._target_).endswith("submitit_launcher.SlurmLauncher")
        # Whether the runs need no launcher. Hydra's basic one is slow, so it is used only for callbacks.
        self.is_local = has_basic_launcher(self.config) and not self.config.hydra.callbacks
        self._finished: ResumableRuns | None = None

    def resolve(self, points: Sequence[RequestedPoint]) -> list[ResolvedPoint]:
        """Finds each point's recipe, model and lock, and makes sure that the store and the cache can be used."""
        with self._listener.working():
            resolved = resolve_points(points, self.composer, self._listener.say, on_this_host=self._on_this_host)
            self._require_usable_folders(points)
            clear_abandoned_scratch()
            with collector_paused():
                return resolve_installs(resolved, self._listener.say, on_this_host=self._on_this_host)

    def plan(self, points: Sequence[ResolvedPoint]) -> list[Planned]:
        """Gives each round of each point its id and its folder."""
        default_threads = physical_cores() if self._on_this_host else int(self.config.hydra.launcher.cpus_per_task or 1)
        with collector_paused():
            return plan_runs(points, self._sweep_id, default_threads)

    def prepare_in_advance(self, run: Planned) -> None:
        """Builds and converts what a run needs, unless the store has the run already."""
        with self._listener.working():
            if not self._finished_among([run]).folder_of(run) and isinstance(built := self._builder.build(run), Built):
                prepare_in_advance(built, self._listener.say)

    def execute(self, runs: Sequence[Planned]) -> SweepResult:
        """Builds and carries out the runs that the store lacks, and reads all of them back from it."""
        pairs, singles = comparison_pairs(runs), [run for run in runs if not run.versus]
        # From here on a comparison is known by its side A.
        planned = [*singles, *(first for first, _ in pairs)]
        resumed_stores = set() if self.is_local else {run.spec.output for run in planned if run.spec.resume}
        interrupted = False
        with self._listener.working(), lock_stores(resumed_stores, self._listener.say) as others_wait:
            with collector_paused():
                queued, folders = self._resume(planned)
            built = [self._builder.build(run) for run in interleaved(singles) if slot_of(run) not in folders]
            comparisons = []
            if ours := [pair for pair in pairs if slot_of(pair[0]) not in folders]:
                from harness.compare.job import build_comparisons

                comparisons = build_comparisons(ours, len(pairs), self._builder, on_this_host=self._on_this_host)
            self._listener.begin(singles, resumed=len(folders) - len(queued))
            try:
                if self.is_local:
                    run_here(built, comparisons, self._finished_among(planned), folders, self._listener)
                else:
                    self._launch(built, comparisons, queued, others_wait.close)
            except KeyboardInterrupt:
                interrupted = True
        with collector_paused():
            finished = [
                each for run in planned for each in read_finished_runs(run, folders.get(slot_of(run), run.folder))
            ]
        return SweepResult(finished, max(len(planned), len(finished)), interrupted)

    def _launch(
        self,
        runs: Sequence[Built | Refused],
        comparisons: "Sequence[ComparisonJob]",
        queued: "list[QueuedRun]",
        on_submitted: Callable[[], None],
    ) -> None:
        """Prepares the models here, and has the launcher do the rest. `queued` are the jobs of earlier calls."""
        from harness.executors.handover import run_by_launcher
        from harness.executors.slurm.queue import submit, wait_for

        for run in runs:
            self._listener.started(run.planned)
            if isinstance(run, Built):
                prepare_in_advance(run, self._listener.say)
            else:
                execute_and_report(run, self._listener)
        for side in (side for job in comparisons for side in job.sides if isinstance(side, Built)):
            prepare_in_advance(side, self._listener.say)
        jobs: list[Built | ComparisonJob] = [*(run for run in runs if isinstance(run, Built)), *comparisons]
        if not self._on_this_host and (queued or jobs):
            submitted = submit(jobs, self.context, self.config) if jobs else []
            on_submitted()
            wait_for(queued + submitted, self._listener)
        elif jobs:
            run_by_launcher(jobs, self.context, self.config, self._listener)

    def _require_usable_folders(self, points: Sequence[RequestedPoint]) -> None:
        """Refuses a store or a cache that can't be written to, or that Slurm's nodes can't see."""
        stores = dict.fromkeys((each.spec.output for each in points), "Name another store with output=FOLDER.")
        cache = {cache_root(): "Name another cache in the variable RIGBENCH_CACHE."}
        for what, folders in (("The store", stores), ("The cache", cache)):
            for folder, remedy in folders.items():
                store.require_writable(folder, what, remedy)
        if not self._on_this_host:
            from harness.executors.slurm.allocation import require_shared

            require_shared(self.config, stores | cache)

    def _finished_among(self, runs: Sequence[Planned]) -> ResumableRuns:
        """Returns what the stores held when they were first read. All runs of a search share one store."""
        self._finished = self._finished or ResumableRuns(runs, on_this_host=self._on_this_host)
        return self._finished

    def _resume(self, planned: list[Planned]) -> "tuple[list[QueuedRun], dict[Slot, Path]]":
        """Returns the runs that Slurm still has, and the folder of each run that is not this call's to do."""
        jobs = {}
        if not self._on_this_host:
            from harness.executors.slurm.queue import clear_handovers, queued_jobs

            clear_handovers({run.spec.output for run in planned})
            # The queue first: a job that ends in between is then found in the store.
            jobs = queued_jobs(planned)
        finished, queued, folders = self._finished_among(planned), [], {}
        for run in (each for each in planned if each.spec.resume):
            if folder := finished.folder_of(run):
                folders[slot_of(run)] = folder
            elif job := jobs.get(slot_of(run)):
                queued.append(job)
                folders[slot_of(run)] = job.planned.folder
        return queued, folders
