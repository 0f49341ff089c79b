"""Reads each point's recipe, model and project, and finds the last mistakes in its keys."""

from collections.abc import Sequence

from harness.config.composer import Composer
from harness.config.spec import RunSpec
from harness.contract.job import POLICIES
from harness.environments.lock import read_lock
from harness.environments.projects import pin_project
from harness.environments.recipe import Recipe, find_recipe, shipped_recipes
from harness.environments.selection import choose_target
from harness.environments.targets import Target
from harness.errors import UsageError, suggest
from harness.models.data.items import is_encoded, require_readable
from harness.models.model import Model
from harness.models.sources.described import describe_layers
from harness.plan.expand import RequestedPoint
from harness.plan.support import native_dtype
from harness.stages import Install, ResolvedPoint
from harness.system.cache import Announce, hold
from harness.system.locations import cache_root
from harness.system.users_files import UsersFiles


def resolve_points(points: Sequence[RequestedPoint], composer: Composer, announce: Announce) -> list[ResolvedPoint]:
    """Finds each point's recipe, model and project. Only a PyTorch module needs the network and an environment."""
    names = dict.fromkeys(point.spec.framework.recipe or point.spec.framework.name for point in points)
    recipes, files = {name: find_recipe(name, composer.folders) for name in names}, UsersFiles()
    _require_known_options(points, list(recipes.values()))
    _require_known_algos(points, list(recipes.values()), composer)
    if any(point.spec.model.path or point.spec.model.file for point in points):
        # A file's only copy must outlast a prune.
        hold(cache_root() / "networks")
    for point in points:
        require_readable(point.spec.model)
        for key, file in point.spec.users_files().items():
            # An ONNX file is cached by its reader, and so are texts, images and sounds.
            is_onnx = key in ("model.path", "model.reference") and not point.spec.model.is_module
            if is_onnx or (key == "model.input" and is_encoded(file)):
                files.pin(file)
            else:
                files.sha256(file, announce)
    models, resolved = _describe_plain_models(points, files, announce), []
    reports = {point.spec.project: point.reports for point in points}
    projects = {written: pin_project(written, reports[written]) if written else None for written in reports}
    modules = None
    for point in points:
        spec, project = point.spec, projects[point.spec.project]
        recipe, install = recipes[spec.framework.recipe or spec.framework.name], Install(None)
        model = models.get(repr(spec.model)) if spec.workload.runs_a_model else None
        if spec.workload.runs_a_model and spec.model.is_module:
            from harness.resolve.modules import Modules, ProjectFailedError

            modules = modules or Modules(files, announce)
            try:
                model = modules.describe(point, recipe, project)
            except ProjectFailedError as failure:
                install = Install(None, refusal=failure.status)
        if (dtype := native_dtype(recipe, spec, model)) and point.with_dtype:
            spec = point.with_dtype(dtype)
        if model and spec.model.id:
            # A branch moves on, so the record and a replay name the commit.
            pins = model.dependencies
            spec = spec.replace(model=spec.model.replace(revision=pins.commit, code_revision=pins.code_commit))
        resolved.append(
            ResolvedPoint(
                spec=_with_method(_with_options_read(spec, recipe), model, recipe),
                expect=point.expect,
                closings=frozenset([point.closing]),
                versus=point.versus,
                recipe=recipe,
                model=model,
                target=_target_of(spec, recipe),
                install=install,
                files=files,
                project=project,
                lock_file=point.lock_file,
                project_lock=read_lock(point.project_lock_file) if point.project_lock_file else None,
            )
        )
    return resolved


def _describe_plain_models(points: Sequence[RequestedPoint], files: UsersFiles, announce: Announce) -> dict[str, Model]:
    """Describes each model that is no module, by the repr of its keys."""
    plain = {
        repr(each.spec.model): each
        for each in points
        if each.spec.workload.runs_a_model and not each.spec.model.is_module
    }
    of_files = [each for each in plain.values() if each.spec.model.path or each.spec.model.file]
    models = {}
    if of_files:
        from harness.resolve.onnx_files import describe_files

        models = describe_files(of_files, files, announce)
    for written in plain.keys() - models.keys():
        if (spec := plain[written].spec.model).name == "onnx":
            raise UsageError("model=onnx needs a file. Name it with model.path=FILE.onnx.")
        models[written] = describe_layers(spec)
    return models


def _target_of(spec: RunSpec, recipe: Recipe) -> Target:
    """Returns the platform to build for. An install of the user's own has this host's architecture."""
    target = choose_target(recipe, spec.platform.name, spec.platform.arch, spec.framework.version)
    has_hosts_arch = spec.framework.python and spec.platform.arch == "auto"
    return Target(target.platform, Target.host().arch) if has_hosts_arch else target


def _require_known_options(points: Sequence[RequestedPoint], recipes: list[Recipe]) -> None:
    """Refuses an option that none of the recipes has. In a sweep, an option goes to the frameworks that have it."""
    known = {name for recipe in recipes for name in recipe.options}
    asked = {name for point in points for name in point.spec.framework.options}
    if unknown := sorted(name for name in asked if not any(recipe.option(name) for recipe in recipes)):
        titles = " or ".join(dict.fromkeys(recipe.title for recipe in recipes))
        hint = suggest(unknown[0], known) if known else "`rigbench list options` shows the options of each framework."
        raise UsageError(f"There is no option '{unknown[0]}' for {titles}. {hint}")


def _require_known_algos(points: Sequence[RequestedPoint], recipes: list[Recipe], composer: Composer) -> None:
    if named := {point.spec.algo.name for point in points} - set(POLICIES):
        known = {
            *composer.options("algo"),
            *(kernel for recipe in [*recipes, *shipped_recipes()] for kernel in recipe.supports.kernels),
        }
        if unknown := sorted(named - known):
            raise UsageError(f"There is no algo '{unknown[0]}'. {suggest(unknown[0], known)}")


def _with_options_read(spec: RunSpec, recipe: Recipe) -> RunSpec:
    """Returns the spec with its framework's options validated by the recipe."""
    if not spec.framework.options:
        return spec
    options = recipe.read_options(spec.framework.options)
    return spec.replace(framework=spec.framework.replace(options=options))


def _with_method(spec: RunSpec, model: Model | None, recipe: Recipe) -> RunSpec:
    """Returns the spec with the method that quantises its model. A file that is quantised already has none."""
    dtype = spec.dtype
    if dtype.name != "int8" or not model:
        return spec
    if model.dtype == "int8":
        return spec.replace(dtype=dtype.replace(method=None, keep=None))
    suited = "static" if model.layer_counts.is_convolutional and spec.workload.check != "generation" else "dynamic"
    # A recipe that lists int8 and no method quantises in a way of its own.
    usual = suited if suited in recipe.supports.methods else next(iter(recipe.supports.methods), None)
    return spec.replace(dtype=dtype.replace(method=dtype.method or usual))
