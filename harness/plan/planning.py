"""Turns resolved points into the list of runs, each with its request, its id and its folder."""

import random
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.config.schema import Role
from harness.config.spec import DIMS_PREFIX, KEYS
from harness.config.user_text import mask_setting
from harness.plan.changed_defaults import changed_defaults
from harness.records.host import calling_commit
from harness.records.older_formats import hashed_params
from harness.records.record import Request
from harness.stages import Planned, ResolvedPoint
from harness.system.credentials import digest, mask_name
from harness.system.hashing import hash_data
from harness.system.users_files import UsersFiles

_PARAMETER_KEYS = [
    name
    for name, each in KEYS.items()
    if each.is_parameter and each.role is not Role.CALL and not (name.endswith(".name") or name.startswith("workload."))
]
_PINS, _HASH = (
    (".sha256", ".identity", "model.revision", "model.code_revision"),
    re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}"),
)


def plan_runs(points: Sequence[ResolvedPoint], sweep_id: str, default_threads: int) -> list[Planned]:
    """Returns one run for each round of each point. Equal points collapse into one."""
    commit = calling_commit()
    runs: dict[tuple[Path, str, int], Planned] = {}
    for resolved in points:
        spec, versus, request = resolved.spec, resolved.versus, _make_request(resolved, default_threads)
        identity = point_id(request)
        name = "-".join(filter(None, [request.framework, request.model, request.dtype, request.workload]))
        name = name.replace(":", "-")
        for number in range(1 if versus else spec.rounds):
            # The two sides of a comparison stay two, even if they are equal.
            slot = (spec.output, identity, -1 - len(runs) if versus else number)
            if earlier := runs.get(slot):
                runs[slot] = earlier.replace(
                    expect=earlier.expect or resolved.expect, closings=earlier.closings | resolved.closings
                )
                continue
            runs[slot] = Planned(
                **resolved.as_dict(),
                request=request.replace(round=number) if number else request,
                point_id=identity,
                sweep_id=sweep_id,
                folder=spec.output / sweep_id / f"{len(runs) + 1:03}-{'versus' if versus else name}",
                commit=commit,
            )
    return list(runs.values())


def comparison_pairs(runs: Sequence[Planned]) -> list[tuple[Planned, Planned]]:
    """Returns sides A and B of each comparison, which expanding put next to each other. Equal ones collapse."""
    sides = [run for run in runs if run.versus]
    distinct: dict[object, tuple[Planned, Planned]] = {}
    for first, second in zip(sides[::2], sides[1::2], strict=True):
        distinct.setdefault((first.spec.output, first.point_id, second.point_id), (first, second))
    return list(distinct.values())


def interleaved(runs: Sequence[Planned]) -> list[Planned]:
    """Orders runs round by round, each in a seeded random order, so that the machine's drift hits all points alike."""
    ordered = list(runs)
    if any(run.request.round for run in runs):
        random.Random(runs[0].spec.seed).shuffle(ordered)
    return sorted(ordered, key=lambda run: run.request.round)


def _make_request(resolved: ResolvedPoint, default_threads: int) -> Request:
    """Returns all that can move a point's result, with files as their hashes and secrets as masks."""
    spec, model, version = resolved.spec, resolved.model, resolved.install.version
    return Request(
        platform=resolved.target.platform,
        arch=resolved.target.arch,
        framework=spec.framework.name,
        version=version and mask_name(version),
        dtype=spec.dtype.name,
        algo=spec.algo.name,
        device=spec.device.name,
        model=mask_name(model.name) if model else None,
        workload=spec.workload.name,
        runtime=spec.runtime.name,
        batch=spec.batch,
        threads=spec.threads or default_threads,
        seed=spec.seed,
        round=0,
        params=_masked(dict(_params(resolved)), resolved.recipe.choice_keys),
        changed_defaults=changed_defaults(resolved),
    )


def _masked(given: dict[str, Any], choices: Collection[str]) -> dict[str, Any]:
    """Returns a request's parameters in order, with their secrets masked."""
    # The hash of a file or a commit is no secret, even if a variable such as CACHE_KEY holds it too.
    hashes = {name: value for name, value in given.items() if _HASH.fullmatch(str(value)) and name.endswith(_PINS)}
    stated = mask_setting("", {name: value for name, value in given.items() if name not in hashes}, choices) | hashes
    if "model.sha256" in hashes and any(stated.get(name) != given[name] for name in given if "model.params." in name):
        # A module's hash covers its parameters, so it would confirm a guess of one.
        stated["model.sha256"] = digest(hashes["model.sha256"])
    return dict(sorted(stated.items()))


def point_id(request: Request) -> str:
    """Returns a point's id. It hashes the request as stored, so it tells no more of a secret than the record does."""
    # model.sha256 holds the sizes and the batch's axis, whichever key gave them.
    covered = (DIMS_PREFIX, "model.batch_dim")
    params = {name: value for name, value in request.params.items() if not name.startswith(covered)}
    stated = {name: value for name, value in request.as_dict().items() if name != "round"}
    if not request.changed_defaults:
        del stated["changed_defaults"]
    return hash_data(stated | {"params": hashed_params(params, request.dtype)})[:16]


def _params(resolved: ResolvedPoint) -> Iterator[tuple[str, Any]]:
    """Yields a point's parameters. Unset keys and default options are left out, so that a new one changes no id."""
    spec, model, recipe, files = resolved.spec, resolved.model, resolved.recipe, resolved.files
    # Every request states these two, even if they are not set.
    yield "limits.memory", spec.limits.memory
    yield "limits.timeout", spec.timeout_s
    if model:
        yield "model.sha256", model.sha256
        yield from _flattened(DIMS_PREFIX, model.dims, files)
    if spec.framework.python:
        yield "framework.python", str(spec.framework.python)
    yield from _flattened("workload.", spec.workload.options, files)
    yield from _flattened("", {name: spec.setting(name) for name in _PARAMETER_KEYS}, files)
    if not recipe.is_shipped:
        yield "framework.recipe", recipe.name
        yield "framework.recipe.sha256", recipe.content_sha256(files.sha256)
    for key, origin in (("framework.source", resolved.install.source), ("project", resolved.project)):
        if origin:
            yield key, origin.label
            yield f"{key}.identity", origin.identity


def _flattened(prefix: str, settings: Mapping[str, Any], files: UsersFiles) -> Iterator[tuple[str, Any]]:
    """Yields each setting that has a value, under its dotted key."""
    for name, value in settings.items():
        if isinstance(value, Path):
            # A file is known by its name and content, so that a point is the same on every machine.
            yield prefix + name, value.name
            yield f"{prefix}{name}.sha256", files.sha256(value)
        elif isinstance(value, dict):
            yield from _flattened(f"{prefix}{name}.", value, files)
        elif value is not None:
            yield prefix + name, list(value) if isinstance(value, tuple) else value
