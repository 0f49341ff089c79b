"""From validated points to the list of runs: each with its recipe, lock, request and folder."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.points import Point
from harness.config.spec import RunSpec
from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.locking import obtain_lock
from harness.environments.recipe import Recipe, find_recipe, shipped_recipes
from harness.environments.selection import Selection, choose_target, select
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UnsupportedError, UsageError, suggest
from harness.execution.devices import require_device
from harness.execution.request import make_request, point_id
from harness.execution.runtimes.container import Container
from harness.execution.support import require_support
from harness.models.catalogue import Models
from harness.models.model import Model
from harness.results.record import Request


@dataclass(frozen=True)
class Verdict:
    """How a run ends."""

    status: str
    reason: str | None = None
    log: str = ""

    @classmethod
    def of(cls, error: RunStoppedError) -> "Verdict":
        return cls(error.status, str(error), error.log)


@dataclass(frozen=True)
class CheckedPoint:
    point: Point
    recipe: Recipe
    model: Model | None


@dataclass(frozen=True, kw_only=True)
class Run:
    spec: RunSpec
    expect: tuple[str, ...] | None
    recipe: Recipe
    model: Model | None
    target: Target
    lock: Lock | None
    request: Request
    point_id: str
    sweep_id: str
    folder: Path
    # Set where the run ends without a worker.
    verdict: Verdict | None
    # Preparation fills in the rest.
    environment: Environment | None = None
    container: Container | None = None
    network_folder: Path | None = None
    # With `resume`: the store has its record already, or Slurm has its job.
    resumed: bool = False
    job_id: str | None = None


@dataclass(frozen=True)
class Venue:
    """Where the workers will run."""

    default_threads: int
    is_this_host: bool


def check_points(points: Sequence[Point], config_folders: tuple[Path, ...], policies: list[str]) -> list[CheckedPoint]:
    """Read every recipe and model. This finds the last mistakes, and still needs no network."""
    models = Models()
    checked = []
    for point in points:
        framework = point.spec.framework
        recipe = find_recipe(framework.recipe or framework.name, config_folders)
        model = models.describe(point.spec.model) if point.spec.workload.runs_a_network else None
        checked.append(CheckedPoint(point, recipe, model))
    if named := {point.spec.algo.name for point in points} - set(policies):
        recipes = [*(each.recipe for each in checked), *shipped_recipes()]
        known = {*policies, *(kernel for recipe in recipes for kernel in recipe.supports.kernels)}
        for algo in named - known:
            raise UsageError(f"There is no algo '{algo}'. {suggest(algo, known)}")
    return checked


def plan_runs(
    points: Sequence[CheckedPoint], sweep_id: str, announce: Callable[[str], None], venue: Venue
) -> list[Run]:
    """One run for each round of each point. Equal points collapse into one."""
    installs = _Installs(announce, on_this_host=venue.is_this_host)
    runs: dict[tuple[Path, str, int], Run] = {}
    for checked in points:
        spec, expect = checked.point.spec, checked.point.expect
        target = choose_target(checked.recipe, spec.platform.name, spec.platform.arch, spec.framework.version)
        if spec.framework.python and spec.platform.arch == "auto":
            target = Target(target.platform, Target.host().arch)
        install = installs.settle(checked, target)
        request = make_request(spec, target, install.version, checked.model, venue.default_threads)
        identity = point_id(request)
        name = "-".join(filter(None, [request.framework, request.model, request.dtype, request.workload]))
        for number in range(spec.rounds):
            slot = (spec.output, identity, number)
            if earlier := runs.get(slot):
                runs[slot] = dataclasses.replace(earlier, expect=earlier.expect or expect)
                continue
            runs[slot] = Run(
                spec=spec,
                expect=expect,
                recipe=checked.recipe,
                model=checked.model,
                target=target,
                lock=install.lock,
                request=dataclasses.replace(request, round=number) if number else request,
                point_id=identity,
                sweep_id=sweep_id,
                folder=spec.output / sweep_id / f"{len(runs) + 1:03}-{name}",
                verdict=install.verdict,
                environment=install.environment,
            )
    return list(runs.values())


def interleaved(runs: Sequence[Run]) -> list[Run]:
    """Round after round, each in a seeded random order, so that the machine's drift hits every point alike."""
    ordered = list(runs)
    if any(run.request.round for run in runs):
        random.Random(runs[0].spec.seed).shuffle(ordered)
    return sorted(ordered, key=lambda run: run.request.round)


@dataclass(frozen=True)
class _Install:
    """What is known of a point's framework before anything is built."""

    version: str | None
    lock: Lock | None = None
    environment: Environment | None = None
    verdict: Verdict | None = None


class _Installs:
    """Each lock is read or resolved once, each install of the user's is examined once, and so is each failure."""

    def __init__(self, announce: Callable[[str], None], *, on_this_host: bool) -> None:
        self._announce, self._on_this_host = announce, on_this_host
        self._known: dict[object, _Install] = {}

    def settle(self, checked: CheckedPoint, target: Target) -> _Install:
        recipe, spec = checked.recipe, checked.point.spec
        python, selection = spec.framework.python, None
        try:
            if not python:
                selection = select(recipe, target, spec.framework.version, spec.device.name)
            require_support(recipe, spec, checked.model)
            require_device(spec.device, target, look_here=self._on_this_host and target.runs_here)
            if python and not target.runs_here:
                raise UnsupportedError(f"framework.python runs on this host, which is not {target}. Drop one of them.")
        except RunStoppedError as refusal:
            return _Install(selection.version if selection else spec.framework.version, verdict=Verdict.of(refusal))
        identity = selection or (recipe.folder, python, *spec.framework.env.items())
        if identity not in self._known:
            try:
                self._known[identity] = self._locked(selection) if selection else _examined(recipe, spec)
            except RunStoppedError as failure:
                self._known[identity] = _Install(selection.version if selection else None, verdict=Verdict.of(failure))
        return self._known[identity]

    def _locked(self, selection: Selection) -> _Install:
        selection.target.require_host_support(selection.system_version, selection.recipe.title)
        lock = obtain_lock(selection, self._announce)
        return _Install(lock.version, lock)


def _examined(recipe: Recipe, spec: RunSpec) -> _Install:
    from harness.environments.own_install import examine_install

    assert spec.framework.python
    environment = examine_install(recipe, spec.framework.python, spec.framework.env)
    return _Install(recipe.version_among(environment.packages), environment=environment)
