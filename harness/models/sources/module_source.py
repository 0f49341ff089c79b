"""A PyTorch module's forms: its examples, its exports to ONNX, and its answers in float64."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.spec import ModelSpec
from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.errors import UnsupportedError
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError
from harness.models.model import Batching, InputFacts, Model, ModelData, Translation, UnsupportedOpsError, cache_folder
from harness.models.needs import require_room_to_convert
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_description import Description
from harness.system.cache import fill_once
from harness.system.hashing import hash_data
from harness.system.users_files import CachedFiles

if TYPE_CHECKING:
    from harness.models.data.arrays import UsersData
    from harness.models.sources.tokens import Tokens

_BATCH, _ONNX = "batch", "model.onnx"
# Raise it when torch_tasks.exporting writes another file for the same module.
_EXPORT_REVISION = 3
# Labels are taken modulo the length of an output's row.
_CLASSES = 2**20
# By folder. A failure may pass, so it is remembered only until the call ends.
_FAILED_EXPORTS: dict[Path, UnsupportedError] = {}


class ModuleSource(Frozen, kw_only=True):
    """The source of a model that is a PyTorch module."""

    name: str
    users_data: "UsersData | None"
    origin: ModuleOrigin
    environment: ModelEnvironment
    description: Description
    # Holds the description, the weights that were drawn, and the module's own examples.
    described: Path
    inputs: Mapping[str, InputFacts]
    dims: Mapping[str, int]
    # Whether it is run token by token.
    generates: bool
    # The names of a hub model's config and weights.
    file_names: Sequence[str] = ()
    tokens: "Tokens | None" = None
    # Has onnxruntime-genai's model builder, if the point's framework gets its graph from that.
    builder: ModelEnvironment | None = None

    @property
    def identity(self) -> str:
        return self.described.name

    @property
    def table_sizes(self) -> dict[str, int]:
        """The size of the table that each input indexes."""
        language = self.description.language
        return ({"input_ids": language.vocabulary} if language else {}) | self.description.table_sizes

    def data(self, seed: int) -> ModelData:
        import numpy as np

        from harness.contract.tensors import load_tensors
        from harness.models.sources.synthetic_inputs import SyntheticInputs, extend_examples

        data = self.users_data
        given = data.read(data.checked(self.inputs), self.inputs, self.table_sizes) if data else {}
        if self.tokens and self.tokens.prompt:
            given = {"input_ids": np.array([self.tokens.prompt], np.int64)}
        synthesised = SyntheticInputs(self.inputs, self.table_sizes, seed)
        if self.origin.library == FROM_A_FILE and not self.generates:
            given = extend_examples(load_tensors(self.described / "examples"), given, self.inputs, seed)
        examples = synthesised.examples(given, _CLASSES)
        return ModelData(examples, contrast=synthesised.batch(1) if len(examples.labels) == 1 else {})

    def export_file(self, dtype: str) -> Path:
        """Returns where its export to ONNX lies, or will lie."""
        key = hash_data([_EXPORT_REVISION, dtype, self._signature()])
        return cache_folder(self.name, self.identity) / f"export-{key[:12]}" / _ONNX

    def export(self, dtype: str, announce: Callable[[str], None]) -> Path:
        """Exports the module to ONNX, once, and returns the file. Raises UnsupportedError if that fails."""
        folder = self.export_file(dtype).parent

        def fill(folder: Path) -> None:
            announce(f"Exporting {self.name} to ONNX; later runs reuse it")
            require_room_to_convert(self.description.parameter_count, dtype, folder, announce, holds=dtype)
            self.environment.run_task("export", self.origin, folder, dtype=dtype, **self._signature())

        if folder not in _FAILED_EXPORTS:
            try:
                return fill_once(folder, fill, announce, what=f"export of {self.name}") / _ONNX
            except ModuleFailedError as failure:
                _FAILED_EXPORTS[folder] = UnsupportedError(
                    f"This framework needs the model in ONNX, and torch.onnx.export {failure}. Make the module "
                    "exportable, or use framework=torch.",
                    failure.log,
                )
        raise _FAILED_EXPORTS[folder]

    def _signature(self) -> dict[str, Any]:
        """Returns the shapes to export. A free size gets its usual value, so that one export serves every run."""
        if self.generates:
            return {}
        sizes = self.description.sizes
        chosen = {name: each.usual if each.is_free else self.dims[name] for name, each in sizes.items()}
        shapes, free_axes = {}, {}
        for name, each in self.description.inputs.items():
            shape = [_BATCH if axis == each.batch_axis else size for axis, size in enumerate(each.shape)]
            shapes[name] = [size if isinstance(size, int) else chosen.get(size, 2) for size in shape]
            free_axes[name] = [
                [axis, size]
                for axis, size in enumerate(shape)
                if isinstance(size, str) and (size == _BATCH or sizes[size].is_free)
            ]
        return {"shapes": shapes, "free_axes": free_axes, "outputs": list(self.description.outputs)}

    def _exported(self) -> Model:
        """Describes the module's export as a model of its own. Raises UnsupportedOpsError."""
        from harness.models.sources.onnx_model import describe_file

        sizes, has_batch = self.description.sizes, any(each.batch_axis is not None for each in self.inputs.values())
        spec = ModelSpec(
            name=self.name,
            path=self.export("float32", lambda line: None),
            dims={name: size for name, size in self.dims.items() if sizes[name].is_free},
            batch_dim=_BATCH if has_batch else "none",
        )
        model = describe_file(spec, CachedFiles())
        if model.unsupported_ops:
            raise UnsupportedOpsError(model.unsupported_ops)
        return model

    def smallest(self, seed: int) -> tuple[Translation, Batching]:
        return self._exported().source.smallest(seed)

    def translation(self, batch: int) -> Translation:
        return self._exported().source.translation(batch)


def module_source_of(model: Model) -> ModuleSource:
    """Returns the source of a model that is a PyTorch module."""
    assert isinstance(model.source, ModuleSource)
    return model.source
