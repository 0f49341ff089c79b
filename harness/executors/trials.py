"""Carries out what `bisect` and `tune` ask for, as ordinary runs in one sweep's folder."""

import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.compare.job import judge_records
from harness.compare.verdicts import ALPHA
from harness.config.arguments import Call
from harness.errors import RigbenchError, UsageError
from harness.executors.executor import Executor
from harness.executors.progress import Listener
from harness.plan.expand import first_choices, make_point
from harness.runs.build import Builder
from harness.search.search import Question, Trial
from harness.stages import Built, Planned
from harness.system.text import format_seconds, one_line


class Trials:
    """Plans a search's points, and answers its questions about them."""

    def __init__(self, call: Call, listener: Listener) -> None:
        if any(call.axes.get("experiment", ())):
            raise UsageError("An experiment has points of its own. Name the model and the other keys instead.")
        self._executor = Executor(call.composer, first_choices(call.composer, call.axes), listener)
        self._say, self._working = listener.say, listener.working
        if not self._executor.is_local:
            raise UsageError(
                "A search stays on one machine, without Hydra's launchers and callbacks. "
                "On a cluster, start the whole command with srun or sbatch."
            )
        self._numbers = itertools.count(1)
        self._folder: Path | None = None
        # Of each point that has run alone, by its index.
        self.folders: dict[int, Path] = {}

    def plan(self, settings: Sequence[dict[str, Any]]) -> list[Planned]:
        """Returns one run for each of these sets of keys."""
        points = [make_point(self._executor.composer, each) for each in settings]
        if any(point.spec.workload.is_search for point in points):
            raise UsageError("workload=max_batch is a search of its own. Use workload=forward, or sweep it in a run.")
        return [self._executor.plan([each])[0] for each in self._executor.resolve(points)]

    def attempt(self, planned: Callable[[int], Planned], question: Question) -> Trial:
        """Runs or compares the question's points, which `planned` gives by index. Raises KeyboardInterrupt."""
        if question.versus:
            self._say(one_line(question.title))
        number = next(self._numbers)
        runs = [self._number(planned(index), number, question) for index in question.indices]
        started = time.monotonic()
        if question.times_preparation:
            self._executor.prepare_in_advance(runs[0])
        preparation_s, result = time.monotonic() - started, self._executor.execute(runs)
        if result.interrupted:
            raise KeyboardInterrupt
        records = [each.record for each in result.runs]
        if question.versus:
            if (pair := records[-1].pair) and pair.refusal:
                raise UsageError(pair.refusal)
            return Trial([records[::2], records[1::2]], judge_records(records, question.versus, ALPHA))
        self.folders[question.indices[0]] = result.runs[0].folder
        step = f", {format_seconds(records[0].timings.median_s)} a step" if records[0].timings else ""
        self._say(one_line(f"{question.title}: {records[0].status}{step}"))
        return Trial([records], preparation_s=preparation_s)

    def rank_layers(self, run: Planned) -> list[str]:
        """Returns an int8 run's quantised layers, the most harmful first, or none if that can't be found out."""
        from harness.search.sensitive_layers import layers_to_keep

        self._say(f"Looking for the layers that {run.recipe.title} had better keep in floats")
        try:
            with self._working():
                built = Builder(self._say).build(run)
                return layers_to_keep(built, self._say) if isinstance(built, Built) else []
        except RigbenchError as failure:
            self._say(one_line(f"No layer can be named. {failure}"))
            return []

    def name_the_records(self) -> None:
        """Says where the search's records lie, if it left any."""
        if self._folder and self._folder.exists():
            self._say(f"Records: {self._folder}")

    def _number(self, run: Planned, number: int, question: Question) -> Planned:
        """Returns the run as the question wants it, in the folder of the search's next trial."""
        name = "versus" if question.versus else run.folder.name.partition("-")[2]
        spec = run.spec.replace(profile=run.spec.profile or question.profile)
        self._folder = run.folder.parent
        return run.replace(spec=spec, versus=question.versus, folder=self._folder / f"{number:03}-{name}")
