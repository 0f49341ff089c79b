"""A model as a run knows it: described at once, and written to the cache when a worker first needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.config.spec import ModelSpec
from harness.durable import fill_once
from harness.hashing import hash_data
from harness.locations import cache_root
from harness.models.layers import Blueprint, build_blueprint

# Raise this when the same description would now give other weights, examples or reference values.
_REVISION = 1


@dataclass(frozen=True)
class Model:
    source_format: str
    example_shape: tuple[int, ...]
    parameter_count: int
    # Of the description or file, so it is the same for every seed.
    sha256: str
    blueprint: Blueprint

    def network_folder(self, name: str, seed: int, announce: Callable[[str], None]) -> Path:
        def fill(folder: Path) -> None:
            from harness.models.weights import write_seeded

            announce(f"Drawing the weights of {name}")
            write_seeded(self.blueprint, seed, folder)

        return fill_once(cache_root() / "networks" / f"{name}-{hash_data([_REVISION, self.sha256, seed])[:12]}", fill)


class Models:
    """Describes each distinct model of a sweep once."""

    def __init__(self) -> None:
        self._known: dict[str, Model] = {}

    def describe(self, spec: ModelSpec) -> Model:
        if (written := repr(spec)) not in self._known:
            blueprint = build_blueprint(spec)
            graph = blueprint.graph
            self._known[written] = Model(
                source_format="rigbench-yaml",
                example_shape=tuple(graph.input_shape[1:]),
                parameter_count=graph.parameter_count,
                sha256=hash_data([graph.to_json(), blueprint.draws]),
                blueprint=blueprint,
            )
        return self._known[written]
