"""Reads the user's examples for a PyTorch module or a hub model."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.config.spec import ModelSpec, RunSpec
from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.errors import UsageError
from harness.models.data.arrays import UsersData, read_input_arrays
from harness.models.data.encoded import Encoder, encode_data, fit_encoded
from harness.models.data.items import IMAGE, TEXT, kind_of
from harness.models.data.plain import plain_encoder
from harness.models.data.scoring import plan_scoring
from harness.models.model import OutputFacts, Scoring
from harness.models.sources.hub_files import HubFiles, configs_in, further_files
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_description import Description
from harness.models.sources.module_source import ModuleSource
from harness.models.sources.processors import FILES, KINDS, Processor, has_processor
from harness.system.cache import Announce
from harness.system.users_files import UsersFiles


def kind_taken(description: Description) -> str:
    """Tells whether a hub model takes texts, images or sounds. timm names its input x."""
    return (KINDS | {"x": IMAGE})[next(iter(description.inputs))]


def read_data(
    run: RunSpec,
    files: UsersFiles,
    origin: ModuleOrigin,
    description: Description,
    environment: ModelEnvironment,
    repositories: Sequence[HubFiles],
    announce: Announce,
) -> UsersData:
    """Returns model.input as the arrays that the module takes."""
    spec = run.model
    assert spec.input
    if not (kind := kind_of(spec.input)):
        return read_input_arrays(spec, list(description.inputs), files)
    if repositories:
        if (taken := kind_taken(description)) != kind:
            raise UsageError(f"model.input holds {kind}s, and {spec.id} takes {taken}s. Give those, or another model.")
        further_files(spec, repositories[0], FILES[kind], announce)
    data = encode_data(spec, kind, files, _choose_encoder(spec, kind, origin, description, environment), announce)
    most = next((size.most for size in description.sizes.values()), None)
    return fit_encoded(data, {name: each.shape for name, each in description.inputs.items()}, spec.dims, most)


def _choose_encoder(
    spec: ModelSpec, kind: str, origin: ModuleOrigin, description: Description, environment: ModelEnvironment
) -> Encoder:
    if origin.library == FROM_A_FILE and not description.preprocesses:
        first = next(iter(description.inputs.values()))
        shape = [
            size if isinstance(size, int) else None for axis, size in enumerate(first.shape) if axis != first.batch_axis
        ]
        return plain_encoder(shape, first.dtype, kind)
    if origin.library == "transformers" and not has_processor(Path(origin.path), kind):
        tool = "tokenizer" if kind == TEXT else "processor"
        raise UsageError(
            f"{spec.id} comes with no {tool}, so model.input can't be read. Save its {tool} into its folder with "
            "save_pretrained, or give arrays in an .npz file."
        )
    return Processor(origin, kind, environment, spec.dims.get("image_size")).encoder()


def require_fitting(source: ModuleSource, outputs: Mapping[str, OutputFacts]) -> Scoring | None:
    """Refuses examples that the module can't take at the run's sizes, and returns how they are scored."""
    data = source.users_data
    assert data
    count = data.count(source.inputs)
    for name, array in data.arrays().items():
        facts = source.inputs[name]
        alone = [size for axis, size in enumerate(facts.shape) if axis != facts.batch_axis]
        if list(array.shape) not in (facts.shape_at(count), alone):
            raise UsageError(
                f"model.input: {name} in {data.path} has the shape {list(array.shape)}, and the run needs "
                f"{facts.shape_at(count)}. Give examples of that shape, or change the run's sizes."
            )
    data.require_valid(source.inputs, source.table_sizes)
    if source.generates:
        return None
    shapes = {name: each.shape for name, each in source.description.outputs.items()}
    home = None if source.origin.library == FROM_A_FILE else Path(source.origin.path)
    return plan_scoring(data, source.inputs, outputs, shapes, *configs_in(home))
