"""From validated points to the list of runs: each with its recipe, lock, request and folder."""

import dataclasses
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from harness.config.experiments import Ending, Expectation
from harness.config.points import Point
from harness.config.spec import RunSpec
from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.recipe import Recipe, find_recipe, shipped_recipes
from harness.environments.selection import choose_target
from harness.environments.sources import Source
from harness.environments.targets import Target
from harness.errors import UsageError, suggest
from harness.execution.installs import Installs
from harness.execution.request import make_request, origin_params, point_id
from harness.execution.runtimes.container import Container
from harness.execution.verdict import Verdict
from harness.models.catalogue import Models
from harness.models.model import Model
from harness.results.record import Request


@dataclass(frozen=True)
class CheckedPoint:
    point: Point
    recipe: Recipe
    model: Model | None


@dataclass(frozen=True, kw_only=True)
class Run:
    spec: RunSpec
    expect: Expectation | None
    # One for each experiment that has this point.
    endings: frozenset[Ending]
    recipe: Recipe
    model: Model | None
    target: Target
    lock: Lock | None
    source: Source | None
    request: Request
    point_id: str
    sweep_id: str
    folder: Path
    # Set where the run ends without a worker.
    verdict: Verdict | None
    # Preparation fills in the rest.
    environment: Environment | None = None
    container: Container | None = None
    suite_log: str | None = None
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
    installs = Installs(announce, on_this_host=venue.is_this_host)
    runs: dict[tuple[Path, str, int], Run] = {}
    for checked in points:
        spec, expect, endings = checked.point.spec, checked.point.expect, frozenset([checked.point.ending])
        target = choose_target(checked.recipe, spec.platform.name, spec.platform.arch, spec.framework.version)
        if spec.framework.python and spec.platform.arch == "auto":
            target = Target(target.platform, Target.host().arch)
        install = installs.settle(checked.point, checked.recipe, checked.model, target)
        origin = origin_params(checked.recipe, install.source)
        request = make_request(spec, target, install.version, checked.model, venue.default_threads, origin)
        identity = point_id(request)
        name = "-".join(filter(None, [request.framework, request.model, request.dtype, request.workload]))
        for number in range(spec.rounds):
            slot = (spec.output, identity, number)
            if earlier := runs.get(slot):
                runs[slot] = dataclasses.replace(
                    earlier, expect=earlier.expect or expect, endings=earlier.endings | endings
                )
                continue
            runs[slot] = Run(
                spec=spec,
                expect=expect,
                endings=endings,
                recipe=checked.recipe,
                model=checked.model,
                target=target,
                lock=install.lock,
                source=install.source,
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
