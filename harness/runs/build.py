"""Builds what the runs need, each thing once. All of it comes before the first run, so that it disturbs no timing."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

from harness.environments.building import obtain_environment
from harness.environments.containers.container import Container
from harness.environments.environment import Environment
from harness.environments.locking import known_lock
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UnsupportedError
from harness.plan.support import is_exported
from harness.stages import Built, Planned, Refused, Site, Status
from harness.system.cache import Announce

T = TypeVar("T")


class Builder:
    """Builds runs' environments, and remembers each result or failure for the later runs that need the same."""

    def __init__(self, announce: Announce, *, thorough: bool = False) -> None:
        """With `thorough`, every file of an environment that is already built is checked."""
        self._announce, self._thorough = announce, thorough
        self._made: dict[object, Any] = {}

    def build(self, run: Planned) -> Built | Refused:
        """Gets a run's container, environment and project ready, and runs the test suite if it is asked for."""
        if run.install.refusal:
            return Refused(run, run.install.refusal)
        site = Site(run.install.own) if run.install.own else None
        try:
            container = self._obtain_container(run) if run.spec.runtime.image and run.target.runs_here else None
            site = Site(run.install.own or self._obtain_environment(run, container), container)
            if not run.target.runs_here:
                return Refused(run, _built_for_another_host(run, site.environment), site)
            site = Site(self._with_project(run, site.environment), container)
            return self._run_suite(run, site) if run.spec.verify == "full" else Built(run, site)
        except RunStoppedError as failure:
            return Refused(run, Status.of(failure), site)

    def _with_project(self, run: Planned, environment: Environment) -> Environment:
        # A framework that gets a module as its export never imports the project.
        if not run.project or is_exported(run.model, run.recipe):
            return environment
        from harness.environments.project_install import install_project

        arguments = (run.project, run.recipe, environment, self._announce, run.project_lock)
        install = functools.partial(install_project, *arguments, thorough=self._thorough)
        return self._once((run.project.identity, run.recipe.folder, environment.python), install)

    def _run_suite(self, run: Planned, site: Site) -> Built | Refused:
        from harness.environments.suite import SuiteResult, run_suite

        environment, variables = site.environment, run.spec.framework.env

        def verify() -> SuiteResult:
            self._announce(f"Running the test suite of {run.recipe.title} {run.request.version}")
            return run_suite(run.recipe, environment, variables)

        result = self._once(("suite", run.recipe.folder, environment.python, *variables.items()), verify)
        site = Site(environment.replace(verification=result.verification), site.container, result.log)
        return Refused(run, Status("build_failed", result.complaint), site) if result.complaint else Built(run, site)

    def _once(self, identity: object, make: Callable[[], T]) -> T:
        """Returns what `make` returned, or raises what it raised, when it was first called for this identity."""
        if identity not in self._made:
            try:
                self._made[identity] = make()
            except RunStoppedError as failure:
                self._made[identity] = failure
        if isinstance(self._made[identity], RunStoppedError):
            raise self._made[identity].with_traceback(None)
        made: T = self._made[identity]
        return made

    def _obtain_container(self, run: Planned) -> "Container":
        from harness.environments.containers.images import obtain_container

        container = self._once(run.spec.runtime, functools.partial(obtain_container, run.spec.runtime, self._announce))
        if not (run.spec.device.is_cpu or container.has_own_processes):
            raise UnsupportedError("bubblewrap brings no GPU driver into a container. Use Docker, Podman or the host.")
        return container

    def _obtain_environment(self, run: Planned, container: "Container | None") -> Environment:
        lock, system = run.install.lock, (container.identity, container.root) if container else None
        assert lock

        def build() -> Environment:
            base = known_lock(select(run.recipe, run.target, run.spec.framework.version, run.spec.device.name))
            return obtain_environment(run.recipe, lock, self._announce, system, base=base, thorough=self._thorough)

        return self._once((run.recipe.folder, lock.sha256, system), build)


def _built_for_another_host(run: Planned, environment: Environment) -> Status:
    count = len(environment.fixes)
    gains = "its test suite and timings" if run.spec.verify == "full" else "timings"
    return Status(
        "prepared",
        f"{run.recipe.title} {run.request.version} was built for {run.target}, mended ({count} "
        f"fix{'' if count == 1 else 'es'}) and checked, but this {Target.host()} host can't run it. "
        f"Run the same command on {'a Mac' if run.target.platform == 'mac' else run.target} for {gains}.",
    )
