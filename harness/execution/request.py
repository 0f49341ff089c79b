"""What was asked for, as the record states it, and the identity of a point."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.config.spec import KEYS, VARIABLE_PREFIX, RunSpec
from harness.credentials import masked
from harness.environments.recipe import Recipe
from harness.environments.sources import Source
from harness.environments.targets import Target
from harness.hashing import hash_data, hash_file
from harness.models.model import Model
from harness.results.record import Request

_NAMED_IN_REQUEST = {"platform.arch", "framework.version", "batch", "threads", "seed"}
_STATED_OTHERWISE = {
    "framework.env",
    "framework.python",
    "framework.recipe",
    "framework.source",
    "model.shape",
    "model.layers",
    "model.blocks",
    "limits.memory",
    "limits.timeout",
}
_WITHOUT_EFFECT = {"size", "fail_on", "output", "rounds", "resume"}
_PARAMETER_KEYS = [
    name
    for name in KEYS
    if not name.endswith(".name") and name not in _NAMED_IN_REQUEST | _STATED_OTHERWISE | _WITHOUT_EFFECT
]


def make_request(
    spec: RunSpec,
    target: Target,
    version: str | None,
    model: Model | None,
    default_threads: int,
    origin: dict[str, str],
) -> Request:
    return Request(
        platform=target.platform,
        arch=target.arch,
        framework=spec.framework.name,
        version=version,
        dtype=spec.dtype.name,
        algo=spec.algo.name,
        device=spec.device.name,
        model=spec.model.name if model else None,
        workload=spec.workload.name,
        runtime=spec.runtime.name,
        batch=spec.batch,
        threads=spec.threads or default_threads,
        seed=spec.seed,
        round=0,
        params=dict(sorted([*_params(spec, model), *origin.items()])),
    )


def origin_params(recipe: Recipe, source: Source | None) -> dict[str, str]:
    """Of a framework that doesn't come from one of our recipes and locks."""
    params = (
        {} if recipe.is_shipped else {"framework.recipe": recipe.name, "framework.recipe.sha256": recipe.content_sha256}
    )
    return params | ({"framework.source": source.label, "framework.source.identity": source.identity} if source else {})


def point_id(request: Request) -> str:
    return hash_data({name: value for name, value in vars(request).items() if name != "round"})[:16]


def _params(spec: RunSpec, model: Model | None) -> Iterator[tuple[str, Any]]:
    """Unset keys are left out, so that a key added in a later release changes no point's id."""
    yield "limits.memory", spec.limits.memory
    yield "limits.timeout", spec.timeout_s
    if model:
        yield "model.sha256", model.sha256
    if spec.framework.python:
        yield "framework.python", str(spec.framework.python)
    for name, setting in masked(spec.framework.env).items():
        yield VARIABLE_PREFIX + name, setting
    for name in _PARAMETER_KEYS:
        value = spec.setting(name)
        if isinstance(value, Path):
            # A file is known by its name and content, so that a point is the same on every machine.
            yield name, value.name
            yield f"{name}.sha256", hash_file(value)
        elif value is not None:
            yield name, list(value) if isinstance(value, tuple) else value
