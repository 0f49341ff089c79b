"""Builds what the runs need, each thing once, before the first is launched."""

import dataclasses
from collections.abc import Callable

from harness.environments.building import obtain_environment
from harness.environments.environment import Environment
from harness.environments.targets import Target
from harness.errors import RunStoppedError
from harness.execution.plan import Run, Verdict


class Preparer:
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        self._environments: dict[tuple[object, ...], Environment | Verdict] = {}

    def prepare(self, run: Run) -> Run:
        if run.verdict:
            return run
        built = run.environment or self._environment(run)
        if isinstance(built, Verdict):
            return dataclasses.replace(run, verdict=built)
        if not run.target.runs_here:
            return dataclasses.replace(run, environment=built, verdict=_prepared(run, built))
        network = run.model.network_folder(run.spec.model.name, run.spec.seed, self._announce) if run.model else None
        return dataclasses.replace(run, environment=built, network_folder=network)

    def _environment(self, run: Run) -> Environment | Verdict:
        assert run.lock
        identity = (run.recipe.folder, run.lock.sha256)
        if identity not in self._environments:
            try:
                self._environments[identity] = obtain_environment(run.recipe, run.lock, self._announce)
            except RunStoppedError as failure:
                self._environments[identity] = Verdict.of(failure)
        return self._environments[identity]


def _prepared(run: Run, environment: Environment) -> Verdict:
    count = len(environment.fixes)
    return Verdict(
        "prepared",
        f"{run.recipe.title} {run.request.version} was built for {run.target}, mended ({count} "
        f"fix{'' if count == 1 else 'es'}) and checked, but this {Target.host()} host can't run it. "
        f"Run the same command on {'a Mac' if run.target.platform == 'mac' else run.target} for timings.",
    )
