"""From a model's config to its Model, whichever way it is given. NumPy and onnx load only when they are needed."""

import functools
from pathlib import Path

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.hashing import hash_data
from harness.models.layers import Blueprint, build_blueprint
from harness.models.model import Model


class Models:
    """Describes each distinct model of a sweep once."""

    def __init__(self) -> None:
        self._known: dict[str, Model] = {}

    def describe(self, spec: ModelSpec) -> Model:
        if (written := repr(spec)) not in self._known:
            self._known[written] = _describe(spec)
        return self._known[written]


def _describe(spec: ModelSpec) -> Model:
    if spec.path:
        from harness.models.onnx_import.importing import import_model

        return import_model(spec)
    if spec.name == "onnx":
        raise UsageError("model=onnx needs a file. Name it with model.path=FILE.onnx.")
    blueprint = build_blueprint(spec)
    return Model(
        source_format="rigbench-yaml",
        example_shape=tuple(blueprint.graph.input_shape[1:]),
        parameter_count=blueprint.graph.parameter_count,
        sha256=hash_data([[vars(node) for node in blueprint.graph.nodes], blueprint.draws]),
        write=functools.partial(_write_seeded, blueprint),
    )


def _write_seeded(blueprint: Blueprint, seed: int, folder: Path) -> None:
    from harness.models.weights import write_seeded

    write_seeded(blueprint, seed, folder)
