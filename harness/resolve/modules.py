"""Describes the points' PyTorch modules, and builds the environments that this needs."""

import dataclasses
import functools
from pathlib import Path

from harness.config.spec import NO_PACKAGES_IN_AN_OWN_INSTALL, RunSpec
from harness.contract.forms import MODULE
from harness.environments.building import obtain_environment
from harness.environments.environment import Environment
from harness.environments.lock import read_lock
from harness.environments.locking import known_lock, obtain_lock
from harness.environments.projects import Project
from harness.environments.recipe import Recipe, find_recipe
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.environments.variables import chosen_variables
from harness.environments.verification import examine_install
from harness.errors import RigbenchError, RunStoppedError, UsageError
from harness.models.budget import Budget
from harness.models.model import Model
from harness.models.sources.model_builder import PACKAGES, suits_the_builder
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_model import describe_module
from harness.models.sources.module_source import module_source_of
from harness.plan.expand import RequestedPoint
from harness.resolve.installs import without_needless_cuda
from harness.stages import Status
from harness.system.cache import Announce, hold_shared_kinds
from harness.system.hashing import hash_data
from harness.system.machine import usable_cores
from harness.system.users_files import UsersFiles

# Each thread holds memory of its own, which counts towards the budget.
_MOST_THREADS = 8


class ProjectFailedError(Exception):
    """The project won't install, so its module can't be read. Only the runs of that project end with it."""

    def __init__(self, failure: RunStoppedError) -> None:
        self.status = Status.of(failure)


class Modules:
    """Describes PyTorch modules, each once for all the points that ask for the same."""

    def __init__(self, files: UsersFiles, announce: Announce) -> None:
        self._files, self._announce = files, announce
        self._models: dict[str, Model] = {}
        hold_shared_kinds()

    def describe(self, point: RequestedPoint, recipe: Recipe, project: Project | None) -> Model:
        """Returns the model of a point whose module is in a file or on the hub."""
        spec, framework = point.spec, point.spec.framework
        own = framework.python if MODULE in recipe.forms else None
        if own and framework.packages:
            raise UsageError(NO_PACKAGES_IN_AN_OWN_INSTALL)
        asked = repr((spec.model, spec.seed, spec.workload, spec.limits, framework.packages, framework.env, own))
        asked += project.identity if project else ""
        if asked not in self._models:
            environment_with = functools.partial(obtain_model_environment, point, own, project, self._announce)
            self._models[asked] = describe_module(spec, self._files, environment_with, self._announce)
        model = self._models[asked]
        if not (_takes_genai_graphs(spec, recipe) and suits_the_builder(model)):
            return model
        if (with_builder := f"{asked} builder") not in self._models:
            self._models[with_builder] = self._with_builder(model, point)
        return self._models[with_builder]

    def _with_builder(self, model: Model, point: RequestedPoint) -> Model:
        """Returns the model with the environment of onnxruntime-genai's builder, if that can be had here."""
        packages = (*(model.dependencies.packages or ()), *PACKAGES)
        try:
            builder = obtain_model_environment(
                dataclasses.replace(point, model_lock_file=None), None, None, self._announce, packages
            )
        except RigbenchError as failure:
            self._announce(f"onnxruntime-genai can't be installed, so {model.name} gets exported instead. {failure}")
            return model
        return model.replace(source=module_source_of(model).replace(builder=builder))


def _takes_genai_graphs(spec: RunSpec, recipe: Recipe) -> bool:
    """Tells whether the point has a kernel for the builder's attention. CUDA's has no float32, and CoreML has none."""
    has_kernel = spec.dtype.name in ("float16", "int4") or spec.device.name != "cuda"
    is_usual_provider = str(spec.framework.options.get("provider", "")).lower().startswith(("cpu", "cuda"))
    is_usual_provider |= "provider" not in spec.framework.options
    return has_kernel and is_usual_provider and recipe.runs_genai_graphs(spec.framework.version)


def obtain_model_environment(
    point: RequestedPoint, own: Path | None, project: Project | None, announce: Announce, packages: tuple[str, ...]
) -> ModelEnvironment:
    """Returns the environment that reads a module: the default PyTorch for the CPU, or the user's `own`."""
    torch, users = find_recipe("torch"), point.spec.framework.env
    try:
        environment = examine_install(torch, own, users) if own else _obtain_torch(point, torch, packages, announce)
    except RunStoppedError as failure:
        raise RigbenchError(f"The model needs PyTorch to be read. {failure}") from None
    if project:
        from harness.environments.project_install import install_project

        given = read_lock(point.project_lock_file) if point.project_lock_file else None
        try:
            environment = install_project(project, torch, environment, announce, given)
        except RunStoppedError as failure:
            raise ProjectFailedError(failure) from None
    layers = environment.project.layers if environment.project else ()
    threads, prefix = min(usable_cores(), _MOST_THREADS), environment.prefix
    return ModelEnvironment(
        install=environment,
        variables=chosen_variables(torch, prefix, environment.compiled_for(None), threads, users, managed=not own),
        users_variables=users,
        identity=hash_data([environment.packages, str(own), *layers]),
        budget=Budget.of(point.spec.limits),
        working_folder=Path.cwd(),
    )


def _obtain_torch(point: RequestedPoint, torch: Recipe, packages: tuple[str, ...], announce: Announce) -> Environment:
    plain = select(torch, Target.host(), None)
    selection = dataclasses.replace(plain, packages=packages)
    given = read_lock(point.model_lock_file) if point.model_lock_file else None
    # A run that was prepared for another platform has the lock of the machine that prepared it.
    lock = given if given and given.target == str(selection.target) else obtain_lock(selection, announce)
    selection.target.require_host_support(lock.system_version, torch.title)
    return obtain_environment(torch, without_needless_cuda(lock, selection), announce, base=known_lock(plain))
