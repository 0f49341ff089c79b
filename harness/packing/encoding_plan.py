"""Finds out how a run turns texts, images or sounds into its model's inputs, or how it would if it had any."""

from collections.abc import Mapping
from pathlib import Path

from harness.contract.forms import FROM_A_FILE
from harness.contract.items import TEXT
from harness.frozen import Frozen
from harness.models.data.arrays import UsersData
from harness.models.model import InputFacts, Model
from harness.models.sources.hub_files import configs_in, further_files, hub_files
from harness.models.sources.module_data import kind_taken
from harness.models.sources.module_source import ModuleSource
from harness.models.sources.processors import FILES, KINDS, Processor, has_processor
from harness.plan.expand import RequestedPoint
from harness.resolve.onnx_files import first_input_of, locate, processor_beside
from harness.stages import Planned
from harness.system.cache import Announce

_TOKENIZERS_OUTPUTS = ("input_ids", "attention_mask", "token_type_ids")


class NoLightEncoderError(Exception):
    """A model's examples can't be encoded with light libraries. The text is one sentence on why."""


class EncodingPlan(Frozen):
    """How a run encodes its examples."""

    kind: str
    inputs: Mapping[str, InputFacts]
    # None for a model that takes its examples as they are.
    processor: Processor | None
    # The user's examples, if they are no arrays.
    data: UsersData | None
    # The size of the table that each input indexes.
    table_sizes: dict[str, int]
    # Whether the model takes other lengths than the run's, and the longest if that is known.
    has_free_length: bool = False
    most: int | None = None

    @property
    def first_input(self) -> InputFacts:
        return next(iter(self.inputs.values()))

    @property
    def example_shape(self) -> tuple[int, ...]:
        """The shape of one example in the first input."""
        return self.first_input.shape[1:]

    @property
    def has_own_preprocess(self) -> bool:
        return self.processor is not None and self.processor.origin.library == FROM_A_FILE


def plan_encoding(run: Planned, model: Model, announce: Announce) -> EncodingPlan | None:
    """Returns how the run's model gets its inputs, or None if it takes only arrays. Raises NoLightEncoderError."""
    if isinstance(model.source, ModuleSource):
        plan = _for_module(run, model.source, announce)
    else:
        plan = _for_onnx_file(run, model, announce) if model.source_format == "onnx" else None
    if plan:
        _require_encodable(plan, model)
    return plan


def _require_encodable(plan: EncodingPlan, model: Model) -> None:
    """Refuses a model that takes more than its examples give, or takes them in no batch."""
    names, processor = list(model.inputs), plan.processor
    if plan.data:
        lacking = list(model.synthetic_inputs)
    elif processor and plan.kind == TEXT:
        lacking = [name for name in names if name not in _TOKENIZERS_OUTPUTS]
    else:
        lacking = names[1:]
    if lacking:
        raise NoLightEncoderError(f"The model also takes {lacking[0]}, which isn't made from {plan.kind}s.")
    if unbatched := [name for name in names if model.inputs[name].batch_axis != 0]:
        raise NoLightEncoderError(f"The first axis of the model's input {unbatched[0]} is not the batch.")


def _for_module(run: Planned, source: ModuleSource, announce: Announce) -> EncodingPlan | None:
    spec, origin, description = run.spec.model, source.origin, source.description
    data = source.users_data if source.users_data and source.users_data.kind else None
    if origin.library != FROM_A_FILE:
        kind = kind_taken(description)
        further_files(spec, hub_files(spec, announce), FILES[kind], announce)
    elif data:
        kind = str(data.kind)
    elif description.preprocesses:
        raise NoLightEncoderError("The run had no texts, images or sounds to show which of them preprocess() takes.")
    else:
        return None
    processor = Processor(origin, kind, source.environment, spec.dims.get("image_size"))
    if origin.library == "transformers" and not has_processor(Path(origin.path), kind):
        raise NoLightEncoderError(f"The model comes with no {processor.tool}.")
    is_plain = origin.library == FROM_A_FILE and not description.preprocesses
    size = next(iter(description.sizes.values()), None)
    return EncodingPlan(
        kind,
        source.inputs,
        None if is_plain else processor,
        data,
        source.table_sizes,
        has_free_length=bool(size and size.is_free),
        most=size.most if size else None,
    )


def _for_onnx_file(run: Planned, model: Model, announce: Announce) -> EncodingPlan | None:
    from harness.models.sources.onnx_model import OnnxSource

    source = model.source
    assert isinstance(source, OnnxSource)
    data = source.users_data if source.users_data and source.users_data.kind else None
    takes_strings = [each.dtype for each in model.inputs.values()] == ["str"]
    named = next((KINDS[name] for name in model.inputs if name in KINDS), TEXT if takes_strings else None)
    if not (kind := data.kind if data else named):
        return None
    point = RequestedPoint(run.spec)
    spec, home, _ = locate(run.spec.model, kind, run.files, announce)
    sizes, dtype, is_free = first_input_of(point, spec)
    processor = processor_beside(point, home, kind, sizes, announce) if dtype != "str" else None
    if not (processor or data or takes_strings):
        return None
    most = configs_in(home)[0].get("max_position_embeddings") if kind == TEXT else None
    return EncodingPlan(kind, model.inputs, processor, data, source.table_sizes, is_free, most)
