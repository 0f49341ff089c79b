"""Expands a call into validated points, before anything is built."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from harness.config.composer import GROUPS, Composer, Tree
from harness.config.experiments import Case, Closing, Expectation, read_cases
from harness.config.hydra_internals import plain_errors
from harness.config.overrides import MAX_POINTS, Axes, too_many_points
from harness.config.resolved import GROUPS_WITH_OWN_KEYS
from harness.config.schema import Role, Syntax, build
from harness.config.spec import KEYS, LABEL_PREFIX, OPEN_PREFIXES, RunSpec, role_of
from harness.config.user_text import leaves, mask_setting, note_secrets
from harness.config.workloads import declared_workloads
from harness.errors import UsageError
from harness.plan.trees import refuse_crossed_sides
from harness.records.record import plain
from harness.stages import Versus
from harness.system.credentials import without_credentials

# Giving one of these keys also chooses the option that it belongs to.
_IMPLIED_CHOICES = {
    "model.file": "hub",
    "model.path": "onnx",
    "model.id": "hub",
    "workload.path": "script",
    "workload.prompt": "generate",
    "runtime.image": "container",
}
_KINDS_OF_FILES = {".py": "module", ".gguf": "gguf"}
_INTERPOLATION = re.compile(r"(\\*)\$\{")
_ONLY_FOR_THE_HUB = ("id", "file", "revision", "trust_remote_code", "code_revision", "allow_pickles")


@dataclass(frozen=True)
class RequestedPoint:
    """One combination of a call's keys, validated. Nothing that they refer to has been looked up yet."""

    spec: RunSpec
    expect: Expectation | None = None
    closing: Closing = ()
    # A replay brings its own locks.
    lock_file: Path | None = None
    model_lock_file: Path | None = None
    project_lock_file: Path | None = None
    # The files that the call writes besides its records. They are no part of a project.
    reports: tuple[Path, ...] = ()
    # It is set for one side of a comparison. Each A comes just before its B.
    versus: Versus | None = None
    # Where no dtype was asked for, the model's file may choose one. This gives the spec for it.
    with_dtype: Callable[[str], RunSpec] | None = field(default=None, compare=False)


def first_choices(composer: Composer, axes: Axes) -> dict[str, str]:
    """Returns the group choices of the call's first point, whose config gives Hydra's own settings."""
    return _group_choices(composer, {key: found[0] for key, found in axes.items()})


def expand(composer: Composer, axes: Axes, versus: Versus | None = None) -> list[RequestedPoint]:
    """Returns a point for each combination of the values in each case. Refuses a key that no point has a use for."""
    cases = list(_cases(composer, axes))
    if sum(math.prod(map(len, case.axes.values())) for case in cases) > MAX_POINTS:
        raise too_many_points()
    points = []
    unused = {key for case in cases for key in case.axes if key not in GROUPS}
    for case in cases:
        compared = _comparison_of(case, versus)
        # The last key changes fastest.
        keys = sorted(case.axes, key=lambda key: bool(compared and key == compared.key))
        for combination in itertools.product(*map(case.axes.__getitem__, keys)):
            settings = dict(zip(keys, combination, strict=True))
            point = make_point(composer, settings, unused)
            if compared and point.spec.workload.is_search:
                raise UsageError("workload=max_batch is a search of its own. Sweep it, and use `compare --by`.")
            if case.only_on not in (None, "cpu" if point.spec.device.is_cpu else "gpu"):
                continue
            points.append(replace(point, expect=case.expect, closing=case.closing, versus=compared))
    if not points:
        raise UsageError("Each case's only_on names the other kind of device. Choose another device.")
    if any(axes.get("limits.device_memory", ())) and all(point.spec.device.is_cpu for point in points):
        raise UsageError("limits.device_memory caps a GPU's memory. Add device=cuda, or use limits.memory on a CPU.")
    is_mixed = any(str(each).lower() == "true" for each in axes.get("dtype.mixed", ()))
    if is_mixed and not any(point.spec.dtype.mixed for point in points):
        raise UsageError("dtype.mixed narrows float32 to a half precision. Add dtype=bfloat16 or dtype=float16.")
    for key in ("dtype.method", "dtype.keep"):
        if any(axes.get(key, ())) and not any(point.spec.dtype.is_quantised for point in points):
            raise UsageError(f"{key} says how a model is quantised. Add dtype=int8.")
    if sum(point.spec.rounds for point in points) > MAX_POINTS:
        raise too_many_points()
    if unused:
        key = min(unused)
        group = key.partition(".")[0]
        takers = [each for each in composer.options(group) if _has_use_for(composer.tree({group: each}), key)]
        raise UsageError(f"{key} has no meaning here. It goes with {group}={' or '.join(takers)}.")
    return points


def make_point(composer: Composer, settings: dict[str, Any], unused: set[str] | None = None) -> RequestedPoint:
    """Composes and validates one point. The keys that it has a use for are taken out of `unused`."""
    spec = build(RunSpec, _compose(composer, settings, set() if unused is None else unused))
    is_open = "dtype" not in settings and "dtype.name" not in settings and spec.dtype.name == "float32"
    with_dtype = (lambda dtype: make_point(composer, settings | {"dtype": dtype}).spec) if is_open else None
    return RequestedPoint(spec, with_dtype=with_dtype)


def _comparison_of(case: Case, asked: Versus | None) -> Versus | None:
    """Returns the comparison that a case makes, if any. One that the call `asked` for replaces the case's own."""
    if not (versus := asked or (Versus(case.versus, case.within) if case.versus else None)):
        return None
    key, found = versus.key, case.axes.get(versus.key, [])
    if len(found) != 2 and not asked:
        # A key on the command line has left nothing to compare.
        return None
    if len(found) != 2:
        raise UsageError(
            f"versus compares two values of its first key, and {key} has {len(found):,}. Write {key}=A,B, "
            "or put the key to compare first."
        )
    if (role_of(key) is Role.CALL and key != "profile") or (case.only_on and key == "device"):
        raise UsageError(f"{key} can't differ between the two sides. Put the key to compare first.")
    refuse_crossed_sides(key, case.axes)
    return versus._replace(values=tuple(format_value(key, each) for each in found))


def format_value(key: str, value: Any) -> str:
    """Returns a value as one word for a record or a command, without its secrets."""
    if value is None:
        return "null"
    return str(plain(mask_setting(key, without_credentials(str(value)) if key == "framework.source" else value)))


def _has_use_for(tree: Tree, key: str) -> bool:
    """Tells whether the chosen model, workload or runtime has a use for this key."""
    group, name = [*key.split("."), ""][:2]
    if group not in GROUPS_WITH_OWN_KEYS or name in tree[group]:
        return True
    if group == "workload" and (workload := declared_workloads().get(tree[group].get("name"))):
        return name in workload.keys
    if group == "model" and "id" in tree[group]:
        return name not in ("path", "layers", "blocks")
    return group == "model" and "path" in tree[group] and name not in ("layers", "blocks", *_ONLY_FOR_THE_HUB)


def _cases(composer: Composer, axes: Axes) -> Iterator[Case]:
    """Yields the cases of each experiment at each size. A key on the command line overrides every case."""
    for experiment, size in itertools.product(axes.get("experiment", [None]), axes.get("size", [None])):
        fixed = axes | {"experiment": [experiment]} | ({"size": [size]} if size else {})
        for case in read_cases(composer, first_choices(composer, fixed), size and str(size).lower()):
            yield case.replace(axes=case.axes | fixed)


def _group_choices(composer: Composer, settings: dict[str, Any]) -> dict[str, str]:
    """Returns the config groups' options that the settings choose, by name or by implication."""
    implied = {key.partition(".")[0]: choice for key, choice in _IMPLIED_CHOICES.items() if key in settings}
    file = str(settings.get("model.file") or settings.get("model.path")).lower()
    if file.endswith(".gguf"):
        implied |= {"framework": "llama_cpp", "workload": "generate"}
    if "model.file" not in settings and (kind := _KINDS_OF_FILES.get(Path(file).suffix)):
        implied["model"] = kind
    settings = implied | settings
    chosen = {key: value for key, value in settings.items() if key in GROUPS and value is not None}
    return {key: value for key, value in chosen.items() if value in composer.options(key)}


def _compose(composer: Composer, settings: dict[str, Any], unused: set[str]) -> Tree:
    """Returns a point's config. Hydra composes only the groups: setting values here is a thousand times faster."""
    choices = _group_choices(composer, settings)
    tree = {name: value for name, value in composer.tree(choices).items() if name != "experiment"}
    if "algo" in settings and "algo" not in choices:
        tree["algo"] = {"name": settings["algo"]}
    for key, value in settings.items():
        if key in GROUPS or not _has_use_for(tree, key):
            continue
        unused.discard(key)
        tree = with_setting(tree, key, value)
    return _interpolated(tree) if "${" in repr(tree) else tree


def _interpolated(tree: Tree) -> Tree:
    """Resolves each ${KEY}, except in labels and prose. Those often hold other people's words."""
    kept = {
        key: text
        for key, text in leaves("", tree)
        if key.startswith(LABEL_PREFIX) or (key in KEYS and KEYS[key].syntax is Syntax.PROSE and text)
    }
    # Other keys may still refer to them.
    for key, text in kept.items():
        tree = with_setting(tree, key, _INTERPOLATION.sub(r"\1\1\\${", str(text)))
    with plain_errors():
        resolved = cast(Tree, OmegaConf.to_container(OmegaConf.create(tree), resolve=True))
    for key, text in kept.items():
        resolved = with_setting(resolved, key, text)
    note_secrets("", resolved)
    return resolved


def with_setting(tree: Tree, key: str, value: Any) -> Tree:
    """Returns a copy of a tree with one key set. The copy shares all that is unchanged."""
    dots = 1 if key.startswith(LABEL_PREFIX) else 2 if key.startswith(OPEN_PREFIXES) else -1
    return _with_value(tree, key.split(".", dots), value)


def _with_value(tree: Tree, path: list[str], value: Any) -> Tree:
    first, *rest = path
    return tree | {first: _with_value(tree.get(first) or {}, rest, value) if rest else value}
