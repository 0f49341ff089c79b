"""Expands a call into validated points, before anything is built."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

from omegaconf import OmegaConf

from harness.config.composer import GROUPS, Composer, Tree, plain_errors
from harness.config.experiments import Case, Ending, Expectation, read_cases
from harness.config.fields import build
from harness.config.overrides import MAX_POINTS, Axes, too_many_points
from harness.config.resolved import GROUPS_WITH_OWN_KEYS
from harness.config.spec import VARIABLE_PREFIX, RunSpec
from harness.errors import UsageError

# Who gives only the key means the choice too.
_IMPLIED_CHOICES = {"model.path": "onnx", "workload.path": "script", "runtime.image": "container"}


@dataclass(frozen=True)
class Point:
    spec: RunSpec
    expect: Expectation | None = None
    ending: Ending = ()
    # A replay brings its own.
    lock_file: Path | None = None


def first_choices(composer: Composer, axes: Axes) -> dict[str, str]:
    """The group choices of the call's first point: the config that Hydra's own settings are read from."""
    return _group_choices(composer, {key: found[0] for key, found in axes.items()})


def expand(composer: Composer, axes: Axes) -> list[Point]:
    cases = list(_cases(composer, axes))
    if sum(math.prod(map(len, case.axes.values())) for case in cases) > MAX_POINTS:
        raise too_many_points()
    points = []
    unused = {key for case in cases for key in case.axes if key not in GROUPS}
    for case in cases:
        for combination in itertools.product(*case.axes.values()):
            settings = dict(zip(case.axes, combination, strict=True))
            points.append(Point(build(RunSpec, _compose(composer, settings, unused)), case.expect, case.ending))
    if sum(point.spec.rounds for point in points) > MAX_POINTS:
        raise too_many_points()
    for key in sorted(unused):
        group, _, name = key.partition(".")
        takers = [option for option in composer.options(group) if name in composer.tree({group: option})[group]]
        raise UsageError(f"{key} has no meaning here. It goes with {group}={' or '.join(takers)}.")
    return points


def _cases(composer: Composer, axes: Axes) -> Iterator[Case]:
    """A key on the command line overrides every case."""
    for experiment, size in itertools.product(axes.get("experiment", [None]), axes.get("size", [None])):
        fixed = axes | {"experiment": [experiment]} | ({"size": [size]} if size else {})
        for case in read_cases(composer, first_choices(composer, fixed), size and str(size).lower()):
            yield Case(case.axes | fixed, case.expect, case.ending)


def _group_choices(composer: Composer, settings: dict[str, Any]) -> dict[str, str]:
    settings = {key.partition(".")[0]: choice for key, choice in _IMPLIED_CHOICES.items() if key in settings} | settings
    return {key: value for key, value in settings.items() if key in GROUPS and value in composer.options(key)}


def _compose(composer: Composer, settings: dict[str, Any], unused: set[str]) -> Tree:
    """Hydra composes the groups. Plain values are set here, which is a thousand times faster."""
    choices = _group_choices(composer, settings)
    tree = {name: value for name, value in composer.tree(choices).items() if name != "experiment"}
    if "algo" in settings and "algo" not in choices:
        tree["algo"] = {"name": settings["algo"]}
    for key, value in settings.items():
        group, _, name = key.partition(".")
        if key in GROUPS or (group in GROUPS_WITH_OWN_KEYS and name not in tree[group]):
            continue
        unused.discard(key)
        tree = with_setting(tree, key, value)
    if "${" in repr(tree):
        with plain_errors():
            return cast(Tree, OmegaConf.to_container(OmegaConf.create(tree), resolve=True))
    return tree


def with_setting(tree: Tree, key: str, value: Any) -> Tree:
    """A copy that shares all that is unchanged."""
    return _with_value(tree, key.split(".", 2 if key.startswith(VARIABLE_PREFIX) else -1), value)


def _with_value(tree: Tree, path: list[str], value: Any) -> Tree:
    first, *rest = path
    return tree | {first: _with_value(tree.get(first) or {}, rest, value) if rest else value}
