"""Reads each point's recipe, model and project, and finds the last mistakes in its keys."""

from collections.abc import Sequence

from harness.config.composer import Composer
from harness.config.spec import RunSpec
from harness.contract.job import POLICIES, QUANTISED
from harness.environments.lock import read_lock
from harness.environments.projects import pin_project
from harness.environments.recipe import Recipe, find_recipe, shipped_recipes
from harness.environments.selection import choose_target
from harness.environments.targets import Target
from harness.errors import RunStoppedError, UsageError, suggest
from harness.models.data.items import is_encoded, require_readable
from harness.models.model import Model
from harness.models.needs import NoRoomError
from harness.models.sources.described import describe_layers
from harness.plan.expand import RequestedPoint
from harness.plan.support import native_dtype
from harness.resolve.installs import require_buildable
from harness.resolve.room import Room
from harness.stages import Install, ResolvedPoint, Status
from harness.system.cache import Announce, hold
from harness.system.locations import cache_root
from harness.system.users_files import UsersFiles


def resolve_points(
    points: Sequence[RequestedPoint], composer: Composer, announce: Announce, *, on_this_host: bool = False
) -> list[ResolvedPoint]:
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
            # An ONNX file is cached by its reader, and so are texts, images and sounds. A GGUF file stays where it is.
            holds_weights = key in ("model.path", "model.reference") and not point.spec.model.is_module
            if holds_weights or (key == "model.input" and is_encoded(file)):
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
        target, dtype = _target_of(spec, recipe), _dtype_by_option(recipe, spec)
        room = Room(spec, recipe, dtype or spec.dtype.name, on_this_host and target.runs_here, announce)
        try:
            require_buildable(spec, recipe, target)
        except RunStoppedError as failure:
            # It is told before the model is downloaded.
            install = Install(None, refusal=Status.of(failure))
        if spec.workload.runs_a_model and (spec.model.is_module or spec.model.is_gguf) and not install.refusal:
            from harness.resolve.modules import Modules, ProjectFailedError

            modules = modules or Modules(files, announce)
            try:
                room.fetch_if_it_fits()
                model = modules.describe(point, recipe, project)
            except NoRoomError as failure:
                install = Install(None, refusal=Status.of(failure))
            except ProjectFailedError as failure:
                install = Install(None, refusal=failure.status)
        if (dtype := _implied_dtype(recipe, spec, model)) and point.with_dtype:
            spec = point.with_dtype(dtype)
        if model and (refusal := room.replace(dtype=_dtype_by_option(recipe, spec) or spec.dtype.name).refuse(model)):
            install = Install(None, refusal=refusal)
        if model and spec.model.id:
            # A branch moves on, so the record and a replay name the commit.
            pins = model.dependencies
            spec = spec.replace(model=spec.model.replace(revision=pins.commit, code_revision=pins.code_commit))
        resolved.append(
            ResolvedPoint(
                spec=_with_method(_with_options_read(spec, recipe, model), model, recipe),
                expect=point.expect,
                closings=frozenset([point.closing]),
                versus=point.versus,
                recipe=recipe,
                model=model,
                target=target,
                install=install,
                files=files,
                project=project,
                lock_file=point.lock_file,
                project_lock=read_lock(point.project_lock_file) if point.project_lock_file else None,
            )
        )
    return resolved


def _describe_plain_models(points: Sequence[RequestedPoint], files: UsersFiles, announce: Announce) -> dict[str, Model]:
    """Describes each model that PyTorch doesn't read, by the repr of its keys."""
    plain = {
        repr(each.spec.model): each
        for each in points
        if each.spec.workload.runs_a_model and not (each.spec.model.is_module or each.spec.model.is_gguf)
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


def _dtype_by_option(recipe: Recipe, spec: RunSpec) -> str | None:
    """Returns the dtype that an option such as llama.cpp's `quant` gives, if the point sets one."""
    given = recipe.read_options(spec.framework.options)
    options = recipe.dtype_options.items()
    return next(
        (dtype for name, each in options for dtype in each.dtypes if given.get(name) in each.dtypes[dtype]), None
    )


def _implied_dtype(recipe: Recipe, spec: RunSpec, model: Model | None) -> str | None:
    """Returns the dtype that the point runs in if none was asked for, unless that is the default."""
    return _dtype_by_option(recipe, spec) or native_dtype(recipe, spec, model)


def _with_options_read(spec: RunSpec, recipe: Recipe, model: Model | None) -> RunSpec:
    """Returns the spec with its framework's options validated by the recipe, and in agreement with its dtype."""
    if not (spec.framework.options or recipe.dtype_options):
        return spec
    options, dtype = recipe.read_options(spec.framework.options), spec.dtype
    for name, option in recipe.dtype_options.items():
        if not dtype.is_quantised:
            # As with dtype.method, a sweep's other dtypes ignore it.
            options.pop(name, None)
        elif name in options:
            dtype = dtype.replace(name=_dtype_by_option(recipe, spec))
        elif model and model.dtype not in QUANTISED and dtype.name in option.dtypes:
            options[name] = option.dtypes[dtype.name][0]
    return spec.replace(dtype=dtype, framework=spec.framework.replace(options=options))


def _with_method(spec: RunSpec, model: Model | None, recipe: Recipe) -> RunSpec:
    """Returns the spec with the method that quantises its model. A file that is quantised already has none."""
    dtype = spec.dtype
    if not (dtype.is_quantised and model):
        return spec
    if model.dtype in QUANTISED:
        return spec.replace(dtype=dtype.replace(method=None, keep=None))
    methods = {name: each for name, each in recipe.supports.methods.items() if dtype.name in each.dtypes}
    suited = "static" if model.layer_counts.is_convolutional else "dynamic"
    if spec.workload.check == "generation":
        marked = (name for name, each in methods.items() if each.for_generation and each.is_in(spec.framework.version))
        suited = next(marked, "dynamic")
    # A recipe that lists the dtype and no method quantises in a way of its own.
    usual = suited if suited in methods else next(iter(methods), None)
    return spec.replace(dtype=dtype.replace(method=dtype.method or usual))
