"""Builds what the runs need, each thing once."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, TypeVar

from harness.environments.building import obtain_environment
from harness.environments.environment import Environment
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UnsupportedError
from harness.execution.conversion import ConversionFailedError, converted_folder
from harness.execution.plan import Run
from harness.execution.runtimes.container import Container
from harness.execution.verdict import Verdict

T = TypeVar("T")


class Preparer:
    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        self._made: dict[object, Any] = {}

    def with_environment(self, run: Run) -> Run:
        """This is done for all runs before the first starts, so that no build disturbs a timing."""
        if run.verdict or run.resumed or run.job_id:
            return run
        try:
            container = self._container(run) if run.spec.runtime.image and run.target.runs_here else None
            environment = run.environment or self._environment(run, container)
        except RunStoppedError as failure:
            return dataclasses.replace(run, verdict=Verdict.of(failure))
        verdict = None if run.target.runs_here else _prepared(run, environment)
        run = dataclasses.replace(run, environment=environment, container=container, verdict=verdict)
        return self._verified(run, environment) if run.spec.verify == "full" and not verdict else run

    def _verified(self, run: Run, environment: Environment) -> Run:
        from harness.environments.suite import SuiteResult, run_suite

        def verify() -> SuiteResult:
            self._announce(f"Running the test suite of {run.recipe.title} {run.request.version}")
            return run_suite(run.recipe, environment, run.spec.framework.env)

        try:
            result = self._once(
                ("suite", run.recipe.folder, environment.python, *run.spec.framework.env.items()), verify
            )
        except RunStoppedError as failure:
            return dataclasses.replace(run, verdict=Verdict.of(failure))
        return dataclasses.replace(
            run,
            environment=dataclasses.replace(environment, verification=result.verification),
            suite_log=result.log,
            verdict=Verdict("build_failed", result.complaint) if result.complaint else None,
        )

    def with_network(self, run: Run) -> Run:
        if run.verdict or not run.model:
            return run
        folder = run.model.network_folder(run.spec.model.name, run.spec.seed, self._announce)
        return dataclasses.replace(run, network_folder=folder)

    def with_everything(self, run: Run) -> Run:
        """For a job elsewhere, which should spend its allocation on nothing but its own run."""
        run = self.with_network(run)
        if run.network_folder:
            from harness.models.reference import expected_gradients, expected_logits
            from harness.worker.network import Network

            network, spec = Network(run.network_folder), run.spec
            expected_logits(network)
            for batch in spec.workload.batches or [spec.batch] if spec.workload.name == "forward_backward" else []:
                expected_gradients(network, network.order(batch, spec.seed))
            # The job will try again, and record why it fails.
            with contextlib.suppress(ConversionFailedError):
                converted_folder(run)
        return run

    def _once(self, identity: object, make: Callable[[], T]) -> T:
        if identity not in self._made:
            try:
                self._made[identity] = make()
            except RunStoppedError as failure:
                self._made[identity] = failure
        if isinstance(self._made[identity], RunStoppedError):
            raise self._made[identity].with_traceback(None)
        made: T = self._made[identity]
        return made

    def _container(self, run: Run) -> Container:
        from harness.execution.runtimes.images import obtain_container

        container = self._once(run.spec.runtime, functools.partial(obtain_container, run.spec.runtime, self._announce))
        if not (run.spec.device.is_cpu or container.has_own_processes):
            raise UnsupportedError("bubblewrap brings no GPU driver into a container. Use Docker, Podman or the host.")
        return container

    def _environment(self, run: Run, container: Container | None) -> Environment:
        assert run.lock
        system = (container.identity, container.root) if container else None
        build = functools.partial(obtain_environment, run.recipe, run.lock, self._announce, system)
        return self._once((run.recipe.folder, run.lock.sha256, system), build)


def _prepared(run: Run, environment: Environment) -> Verdict:
    count = len(environment.fixes)
    return Verdict(
        "prepared",
        f"{run.recipe.title} {run.request.version} was built for {run.target}, mended ({count} "
        f"fix{'' if count == 1 else 'es'}) and checked, but this {Target.host()} host can't run it. "
        f"Run the same command on {'a Mac' if run.target.platform == 'mac' else run.target} for "
        f"{'its test suite and ' * (run.spec.verify == 'full')}timings.",
    )
