"""From a model's config to its Model, whichever way it is given. NumPy and onnx load only when they are needed."""

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.models.model import Model
from harness.models.sources.described import describe_layers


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
        from harness.models.sources.onnx_model import describe_file

        return describe_file(spec)
    if spec.name == "onnx":
        raise UsageError("model=onnx needs a file. Name it with model.path=FILE.onnx.")
    return describe_layers(spec)
