"""Finds the environment that goes into a pack, which may be for another platform than the run's."""

import dataclasses

from harness.config.spec import PlatformSpec
from harness.environments.building import obtain_environment
from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.locking import known_lock, obtain_lock
from harness.environments.recipe import Recipe
from harness.environments.selection import Selection, select
from harness.environments.targets import Target
from harness.errors import UsageError
from harness.plan.support import is_exported
from harness.resolve.installs import require_buildable, without_needless_cuda
from harness.stages import Built, Planned
from harness.system.cache import Announce


def choose_pack_target(recipe: Recipe, asked: PlatformSpec, own: Target, version: str | None) -> Target:
    """Returns the platform to pack for. Of its architectures, one that has the run's own release comes first."""
    platform = own.platform if asked.name == "auto" else asked.name
    if asked.arch != "auto" or platform == own.platform:
        return Target(platform, own.arch if asked.arch == "auto" else asked.arch)
    usual = [Target(platform, arch) for arch in (("arm64", "x86_64") if platform == "mac" else ("x86_64", "arm64"))]
    built = [each for each in usual if any(str(each) in release.targets for release in recipe.releases)]
    return next((each for each in built if _has_release(recipe, each, version)), (built or usual)[0])


def _has_release(recipe: Recipe, target: Target, version: str | None) -> bool:
    """Tells whether a release exists for the target. One that the recipe doesn't list is taken to."""
    listed = [each for each in recipe.releases if each.version == version]
    return not listed or any(str(target) in each.targets for each in listed)


def selection_for(run: Planned, target: Target, version: str | None) -> Selection:
    """Returns what running the model needs. Unlike the run's own selection, it has nothing for quantising."""
    selection = select(run.recipe, target, version, run.spec.device.name)
    packages = run.model_dependencies.packages or run.spec.framework.packages or ()
    return dataclasses.replace(selection, packages=() if is_exported(run.model, run.recipe) else packages)


def environment_for(built: Built, target: Target, given: Lock | None, announce: Announce) -> Environment:
    """Returns the environment for a target: the run's own, that of the `given` lock, or else a new one."""
    run = built.planned
    if target == run.target:
        return built.site.environment
    require_buildable(run.spec, run.recipe, target)
    if run.install.source or built.site.environment.project:
        raise UsageError(f"What is built from source can be packed for {target} only on such a machine. Run it there.")
    if target.platform == "mac" and not run.spec.device.is_cpu:
        raise UsageError(f"A Mac has no {run.spec.device.name} device. Pack a run with device=cpu.")
    version = run.request.version if _has_release(run.recipe, target, run.request.version) else None
    return _obtain(run, selection_for(run, target, version), given, announce)


def stand_in_for(built: Built, environment: Environment, announce: Announce) -> Environment:
    """Returns an environment that runs here, with the same release of the framework as one for another platform."""
    run, lock = built.planned, environment.lock
    assert lock
    if Target.named(lock.target).runs_here:
        return environment
    if lock.version == run.request.version:
        return built.site.environment
    announce(f"{lock.target} gets {run.recipe.title} {lock.version}, so that release is tried on this machine")
    return _obtain(run, selection_for(run, run.target, lock.version), None, announce)


def _obtain(run: Planned, selection: Selection, given: Lock | None, announce: Announce) -> Environment:
    lock = given or without_needless_cuda(obtain_lock(selection, announce), selection)
    base = known_lock(dataclasses.replace(selection, packages=()))
    return obtain_environment(run.recipe, lock, announce, base=base)
