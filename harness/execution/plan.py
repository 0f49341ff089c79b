"""From validated points to the list of runs: each with its recipe, lock, request and folder."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.points import Point
from harness.config.spec import RunSpec
from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.locking import obtain_lock
from harness.environments.recipe import Recipe, find_recipe
from harness.environments.selection import Selection, choose_target, select
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UsageError, suggest
from harness.execution.request import make_request, point_id
from harness.execution.support import require_support
from harness.models.model import Model, Models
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
    model: Model


@dataclass(frozen=True, kw_only=True)
class Run:
    spec: RunSpec
    expect: tuple[str, ...] | None
    recipe: Recipe
    model: Model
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
    network_folder: Path | None = None


def check_points(points: Sequence[Point], config_folders: tuple[Path, ...], policies: list[str]) -> list[CheckedPoint]:
    """Read every recipe and model. This finds the last mistakes, and still needs no network."""
    models = Models()
    checked = []
    for point in points:
        framework = point.spec.framework
        recipe = find_recipe(framework.recipe or framework.name, config_folders)
        checked.append(CheckedPoint(point, recipe, models.describe(point.spec.model)))
    for algo in {point.spec.algo.name for point in points} - set(policies):
        raise UsageError(f"There is no algo '{algo}'. {suggest(algo, policies)}")
    return checked


def plan_runs(points: Sequence[CheckedPoint], sweep_id: str, announce: Callable[[str], None]) -> list[Run]:
    """Equal points collapse into one."""
    locks = _Locks(announce)
    runs: dict[tuple[Path, str], Run] = {}
    for checked in points:
        spec, expect = checked.point.spec, checked.point.expect
        target = choose_target(checked.recipe, spec.platform.name, spec.platform.arch, spec.framework.version)
        version, lock, verdict = locks.settle(checked.recipe, target, spec)
        request = make_request(spec, target, version, checked.model)
        identity = point_id(request)
        if earlier := runs.get((spec.output, identity)):
            runs[spec.output, identity] = dataclasses.replace(earlier, expect=earlier.expect or expect)
            continue
        name = f"{len(runs) + 1:03}-{request.framework}-{request.model}-{request.dtype}-{request.workload}"
        runs[spec.output, identity] = Run(
            spec=spec,
            expect=expect,
            recipe=checked.recipe,
            model=checked.model,
            target=target,
            lock=lock,
            request=request,
            point_id=identity,
            sweep_id=sweep_id,
            folder=spec.output / sweep_id / name,
            verdict=verdict,
        )
    return list(runs.values())


class _Locks:
    """Each lock is read or resolved once, and so is each failure to resolve one."""

    def __init__(self, announce: Callable[[str], None]) -> None:
        self._announce = announce
        self._known: dict[Selection, Lock | Verdict] = {}

    def settle(self, recipe: Recipe, target: Target, spec: RunSpec) -> tuple[str | None, Lock | None, Verdict | None]:
        version = spec.framework.version
        try:
            selection = select(recipe, target, version)
            version = selection.version
            require_support(recipe, spec)
        except RunStoppedError as refusal:
            return version, None, Verdict.of(refusal)
        if selection not in self._known:
            try:
                target.require_host_support(selection.system_version, recipe.title)
                self._known[selection] = obtain_lock(selection, self._announce)
            except RunStoppedError as failure:
                self._known[selection] = Verdict.of(failure)
        found = self._known[selection]
        return (found.version, found, None) if isinstance(found, Lock) else (version, None, found)
