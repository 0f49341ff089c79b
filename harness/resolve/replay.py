"""Finds the point that a run's folder describes, what it takes on trust, and whether its files are unchanged."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from harness.config.composer import GROUPS
from harness.config.schema import build
from harness.config.spec import LABEL_PREFIX, OPTION_PREFIX, VARIABLE_PREFIX, RunSpec
from harness.config.user_text import leaves, mask_setting, note_secrets
from harness.config.yaml_files import read_mapping
from harness.environments.lock import Lock, read_lock
from harness.environments.projects import pin_project
from harness.environments.recipe import find_recipe, shipped_recipes
from harness.environments.sources import pin_source
from harness.errors import UsageError
from harness.plan.expand import RequestedPoint, with_setting
from harness.records.older_formats import implied_settings
from harness.records.record import Record
from harness.records.store import CONFIG, LOCK, MODEL_LOCK, PROJECT_LOCK
from harness.system.credentials import is_mask, mask_variables, without_credentials
from harness.system.hashing import hash_file
from harness.system.locations import CONF
from harness.system.media_folders import hash_content

_FRESH = {"output": "outputs", "rounds": 1, "resume": False}
# Whatever their value, these make a program load or start something.
_LOADING = re.compile(
    r"PYTHON\w*|(LD|DYLD|GCONV|BASH|OCL)_\w+|\w*(PATH|PRELOAD|HOME|PLUGINS?|BACKEND|FLAGS)|CC|CXX|ENV|SHELL"
)
_PLAIN_VALUE = re.compile(r"[\d.,-]*|true|false|yes|no|on|off", re.IGNORECASE)
_MOST_NAMED = 8


def replayed_point(
    folder: Path, earlier: Record, settings: dict[str, Any], say: Callable[[str], None]
) -> RequestedPoint:
    """Returns the point that repeats a stored run, with `settings` on top. It reads only that run's folder."""
    tree = read_mapping(folder / CONFIG)
    for group in GROUPS[:-1]:
        if not isinstance(tree.get(group), dict):
            raise UsageError(f"{folder / CONFIG} is not a run's whole config: '{group}' holds no keys. Restore it.")
    # An earlier release may have stored a secret in clear.
    note_secrets("", tree)
    for key in dict.fromkeys(_masked_keys(tree)):
        if key not in settings:
            say(f"{key} was kept secret, so it is not set. Add {key}=VALUE if the run needs it.")
            tree = with_setting(tree, key, None)
    for key, value in (implied_settings(tree, earlier) | _FRESH | settings).items():
        tree = with_setting(tree, key, value)
    try:
        spec = build(RunSpec, tree)
    except UsageError as error:
        raise UsageError(f"{folder / CONFIG}: {error} A key=value after the folder overrides that file.") from None
    locks = {name: folder / name for name in (LOCK, MODEL_LOCK, PROJECT_LOCK) if (folder / name).exists()}
    if LOCK not in locks and earlier.environment.lock_sha256:
        raise UsageError(f"{folder / LOCK} is missing. Copy the run's whole folder.")
    if LOCK in locks and read_lock(locks[LOCK]).sha256 != earlier.environment.lock_sha256:
        say(f"{folder / LOCK} has been edited since that run.")
    return RequestedPoint(
        spec,
        lock_file=locks.get(LOCK),
        model_lock_file=locks.get(MODEL_LOCK),
        project_lock_file=locks.get(PROJECT_LOCK),
        reports=_reports_of(earlier),
    )


def _reports_of(earlier: Record) -> tuple[Path, ...]:
    """Returns the files that the earlier call wrote in its project's tree."""
    project = earlier.environment.project
    return tuple(map(Path, project.left_out)) if project else ()


def _masked_keys(tree: dict[str, Any]) -> Iterator[str]:
    """Yields the key of each setting that holds a mask. A label changes no result, so it may keep one."""
    for key, value in leaves("", tree):
        if is_mask(value) and not key.startswith(LABEL_PREFIX) and key not in _FRESH:
            # A parameter with parts is given as a whole.
            yield ".".join(key.split(".")[:3]) if key.partition(".")[2].startswith("params.") else key


def require_unchanged(spec: RunSpec, earlier: Record, own_keys: Collection[str]) -> None:
    """Raises UsageError if a user's file has changed since that run. It may ask a source's repository."""
    if changed := [(key, path) for key, path in _changed_files(spec, earlier) if key not in own_keys]:
        key, path = changed[0]
        raise UsageError(f"{path} has changed since that run. Restore it, or add {key}=PATH to run with it as it is.")


def _changed_files(spec: RunSpec, earlier: Record) -> Iterator[tuple[str, object]]:
    params = earlier.request.params
    for key, path in spec.users_files().items():
        if hash_content(path) != params.get(f"{key}.sha256"):
            yield key, path
    # What a module imports or reads, and the files of a hub model's folder.
    for name, content in (earlier.model.files or {}).items():
        if not Path(name).is_file() or hash_file(Path(name)) != content:
            yield "model.id" if spec.model.id else "model.path", name
    if "framework.recipe.sha256" in params:
        recipe = find_recipe(spec.framework.recipe or spec.framework.name)
        if recipe.content_sha256(hash_file) != params["framework.recipe.sha256"]:
            yield "framework.recipe", recipe.folder
    if (source := spec.framework.source) and pin_source(source).identity != params.get("framework.source.identity"):
        yield "framework.source", source
    if spec.project and pin_project(spec.project, _reports_of(earlier)).identity != params.get("project.identity"):
        yield "project", spec.project


def list_untrusted(spec: RunSpec, lock_files: Iterable[Path | None], own_keys: Collection[str]) -> list[str]:
    """Returns a line for each thing that a replay must be trusted with, except what the user set in `own_keys`."""
    lines = [line for key, line in _untrusted_settings(spec) if key not in own_keys]
    packages = (line for file in lock_files if file for line in _unshipped_packages(read_lock(file)))
    return [*lines, *dict.fromkeys(packages)]


def _untrusted_settings(spec: RunSpec) -> Iterator[tuple[str, str]]:
    """Yields each key that brings in other people's code, with the words for it."""
    framework, recipe = spec.framework, spec.framework.recipe or spec.framework.name
    if framework.python:
        yield "framework.python", f"the program {framework.python}"
    if framework.source:
        yield "framework.source", f"a build from the source {without_credentials(framework.source)}"
    for shipped in shipped_recipes():
        if shipped.name == recipe and shipped.build.sdist and framework.version:
            pinned = [each.version for each in shipped.releases if each.sha256]
            if framework.version not in pinned:
                yield "framework.version", f"a build of {shipped.build.sdist} {framework.version}, which is not pinned"
    if spec.project:
        yield "project", f"the project {spec.project}, with its build and its requirements"
    if recipe not in (each.name for each in shipped_recipes()):
        yield "framework.recipe", f"the recipe {recipe}, with its adapter and its commands"
    for key, path in spec.users_files().items():
        if not key.startswith("model.") or (key == "model.path" and spec.model.is_module):
            yield key, f"the {'file' if key.startswith(OPTION_PREFIX) else 'code in'} {path} ({key})"
    if framework.packages:
        # Where a lock is missing, they are installed afresh.
        yield "framework.packages", f"the packages {', '.join(framework.packages)}"
    # A hub model's config can name a repository of kernels, and an option can name a library.
    named = {"model.params": spec.model.params if spec.model.id else {}, "framework.options": framework.options}
    for key, value in leaves("", named):
        if isinstance(value, str) and "/" in value:
            yield key, f"what {key}={mask_setting(key, value)} names"
    if spec.model.trust_remote_code:
        yield "model.trust_remote_code", f"the code that comes with the model {spec.model.id}"
    if spec.model.allow_pickles:
        yield "model.allow_pickles", f"the pickled weights of the model {spec.model.id}"
    if spec.runtime.image not in (None, read_mapping(CONF / "runtime/container.yaml")["image"]):
        yield "runtime.image", f"the container image {spec.runtime.image}"
    # Only a number or a switch is sure to name no program.
    for name, value in mask_variables(framework.env).items():
        if _LOADING.fullmatch(name) or not _PLAIN_VALUE.fullmatch(value):
            yield VARIABLE_PREFIX + name, f"the variable {name}={value}"


def _unshipped_packages(lock: Lock) -> Iterator[str]:
    """Yields the words for a lock's packages and build tools that no shipped lock holds."""
    shipped = [read_lock(file) for recipe in shipped_recipes() for file in recipe.folder.glob("locks/*.lock")]
    if lock in shipped:
        return
    known = {repr(package) for each in shipped for package in each.entries}
    other = [f"{each.name} {each.version}" for each in lock.entries if repr(each) not in known]
    if other:
        more = f" and {len(other) - _MOST_NAMED} more" if len(other) > _MOST_NAMED else ""
        yield f"packages that no shipped lock holds: {', '.join(other[:_MOST_NAMED])}{more}"
    if tools := set(lock.build_constraints).difference(*(each.build_constraints for each in shipped)):
        yield f"build tools that no shipped lock holds: {without_credentials(', '.join(sorted(tools)))}"
