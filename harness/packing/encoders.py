"""Chooses the part that encodes a pack's examples with light libraries, and the samples that prove it."""

import importlib.metadata
import itertools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from harness.contract.forms import FROM_A_FILE
from harness.contract.items import IMAGE, SOUND, TEXT, Items, load_example, read_examples
from harness.contract.rows import files_in
from harness.contract.tensors import save_tensors
from harness.errors import RigbenchError, UsageError
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.data.arrays import UsersData
from harness.models.data.encoded import facts_in, fit_encoded, load_items, save_items
from harness.models.data.plain import image_layout, plain_encoder, write_waveforms
from harness.models.model import MOST_VALUES, Model
from harness.packing import samples
from harness.packing.encoding_plan import EncodingPlan, NoLightEncoderError, plan_encoding
from harness.packing.own_preprocess import own_preprocess
from harness.packing.part_sources import part_source
from harness.stages import Planned
from harness.system.cache import Announce, fill_once, scratch_folder
from harness.system.hashing import hash_data
from harness.system.locations import cache_root

# Raise this when the same model would now get other samples or settings.
_REVISION = 1
_SETTINGS, _FILES, _ARRAYS, _FEWEST_SAMPLES = "settings.json", "files", "arrays", 4
_TOKENIZERS_OUTPUTS = ("input_ids", "attention_mask", "token_type_ids")
# The widths and heights of images with their mode, or the rates and lengths of sounds.
SampleSizes = tuple[Sequence[tuple[int, int]], str]


class LightEncoder(Frozen):
    """The part of a pack's inference.py that defines `encode`, with what it needs and what proves it."""

    # text, image or sound.
    kind: str
    source: str
    # The values for the source's upper-case names.
    constants: dict[str, Any]
    # They belong in the pack's model folder.
    files: list[Path]
    requirements: list[str]
    # A .jsonl file or a folder, with examples of our own making.
    samples: Path
    # What the model's own library makes of those, as `save_tensors` saves it.
    sample_arrays: Path
    # A name for each class, if only the model's library knows them.
    classes: list[str] | None


class _Settings(Frozen):
    """What was read from a model's tokenizer or processor."""

    part: str = ""
    constants: dict[str, Any] = msgspec.field(default_factory=dict)
    # For a module's file: the packages that provide each top-level module.
    distributions: dict[str, list[str]] = msgspec.field(default_factory=dict)


def light_encoder(run: Planned, has_free_length: bool, announce: Announce) -> LightEncoder | str | None:
    """Returns a run's encoder, or one sentence on why it needs heavy libraries, or None if it takes only arrays.

    `has_free_length` is False for a framework that runs one shape only.
    """
    try:
        if not (run.model and (plan := plan_encoding(run, run.model, announce))):
            return None
        _require_encodable(plan, run.model)
        plan = plan.replace(has_free_length=plan.has_free_length and has_free_length)
        sizes = _sample_sizes(plan, run.model)
        return _assemble(run, run.model, plan, sizes, _encode_samples(plan, run.model, sizes, announce))
    except NoLightEncoderError as reason:
        return str(reason)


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


def _example_shape(model: Model) -> tuple[int, ...]:
    return next(iter(model.inputs.values())).shape[1:]


def _sample_sizes(plan: EncodingPlan, model: Model) -> SampleSizes:
    """Chooses the samples' sizes. Where only the user's examples show what the model takes, they follow those."""
    processor, shape = plan.processor, _example_shape(model)
    if plan.kind == TEXT:
        return [], ""
    if processor and processor.origin.library != FROM_A_FILE:
        if plan.kind == IMAGE:
            return samples.IMAGE_SIZES, "RGB"
        rate = processor.rate
        assert rate
        return samples.sound_sizes(rate, shape[0] if len(shape) == 1 else rate), ""
    assert plan.data and plan.data.places
    try:
        files = itertools.islice(itertools.cycle(plan.data.places), _FEWEST_SAMPLES if processor else 1)
        own = [load_example(plan.kind, file) for file in files]
    except UsageError as error:
        raise RigbenchError(f"The run's examples are needed to pack it. {error}") from None
    if plan.kind == IMAGE:
        sizes = [each.size for each in own]
        return (sizes, own[0].mode) if processor else ([*sizes, *samples.IMAGE_SIZES[1:]], "RGB")
    return [(rate, len(each)) for rate, each in own] if processor else samples.sound_sizes(own[0][0], shape[-1]), ""


def _samples_in(folder: Path, kind: str) -> Path:
    return folder / ("samples.jsonl" if kind == TEXT else "samples")


def _encode_samples(plan: EncodingPlan, model: Model, sizes: SampleSizes, announce: Announce) -> Path:
    """Returns the cache's folder with the samples, their arrays, the encoder's settings and its files."""
    processor, kind = plan.processor, plan.kind

    def fill(folder: Path) -> None:
        path = _samples_in(folder, kind)
        if kind == IMAGE:
            samples.write_images(path, *sizes)
        elif kind == SOUND:
            samples.write_sounds(path, sizes[0])
        items = Items(TEXT, list(samples.TEXTS), list(samples.TEXTS)) if kind == TEXT else read_examples(path, kind)
        with scratch_folder() as scratch:
            (encoded := scratch / "encoded").mkdir()
            save_items(items, encoded)
            _run_encoder(plan, model, items, sizes, encoded, announce)
            items = load_items(encoded)
            save_tensors(folder / _ARRAYS, _at_the_runs_shapes(plan, model, encoded, len(items.values)))
            for name in (_SETTINGS, _FILES, "facts.json"):
                if (encoded / name).exists():
                    shutil.move(encoded / name, folder)
        if kind == TEXT:
            lines = (json.dumps({"text": each}, ensure_ascii=False) + "\n" for each in items.values)
            path.write_text("".join(lines), encoding="utf-8")

    inputs = {name: each.as_dict() for name, each in model.inputs.items()}
    key = hash_data([_REVISION, kind, processor and processor.identity, inputs, plan.table_sizes, sizes])
    return fill_once(cache_root() / "networks" / f"samples-{key[:12]}", fill, announce, what="encoder's samples")


def _run_encoder(
    plan: EncodingPlan, model: Model, items: Items, sizes: SampleSizes, folder: Path, announce: Announce
) -> None:
    """Has the run's own encoder write the samples' arrays into a folder."""
    shape = _example_shape(model)
    if not (processor := plan.processor):
        if plan.kind == SOUND:
            write_waveforms(items, sizes[0][0][0], folder)
        else:
            plain_encoder(shape, next(iter(model.inputs.values())).dtype, plan.kind).encode(items, folder)
        return
    announce(f"Reading the model's {processor.tool}")
    try:
        processor.run_task("describe_encoder", items, folder, shape=shape)
    except UsageError as refusal:
        # The run's own encoding words its refusals for model.input.
        if str(refusal).startswith("model.input"):
            raise _misfit(plan) from None
        raise NoLightEncoderError(refusal) from None
    except ModuleFailedError as failure:
        raise NoLightEncoderError(f"On Rigbench's sample {plan.kind}s, the {processor.tool} {failure}.") from None
    except PreparationError as failure:
        raise RigbenchError(f"Reading the model's {processor.tool} {failure}") from None


def _misfit(plan: EncodingPlan) -> NoLightEncoderError:
    tool = plan.processor.tool if plan.processor else "encoding"
    return NoLightEncoderError(
        f"What the model's {tool} makes of Rigbench's sample {plan.kind}s doesn't fit its inputs."
    )


def _at_the_runs_shapes(plan: EncodingPlan, model: Model, encoded: Path, count: int) -> dict[str, Any]:
    """Returns the arrays in a folder as the run would take them: named, padded, and in the model's types."""
    data = UsersData(path=encoded, sha256="", files=files_in(encoded), kind=plan.kind)
    try:
        data = fit_encoded(data, {name: each.shape for name, each in model.inputs.items()}, {})
        arrays = data.read(range(count), model.inputs, plan.table_sizes)
    except UsageError:
        raise _misfit(plan) from None
    if {name: list(each.shape) for name, each in arrays.items()} != {
        name: each.shape_at(count) for name, each in model.inputs.items()
    }:
        raise _misfit(plan)
    return {name: arrays[name] for name in model.inputs}


def _assemble(run: Planned, model: Model, plan: EncodingPlan, sizes: SampleSizes, folder: Path) -> LightEncoder:
    processor, classes = plan.processor, facts_in(folder).classes
    settings = (
        msgspec.json.decode((folder / _SETTINGS).read_bytes(), type=_Settings)
        if processor
        else _plain_settings(plan, model, sizes)
    )
    if processor and processor.origin.library == FROM_A_FILE:
        source, files, requirements = own_preprocess(run, processor, settings.distributions, folder)
        constants: dict[str, Any] = {"DTYPES": {name: each.dtype for name, each in model.inputs.items()}}
        constants |= {"RATE": sizes[0][0][0]} if plan.kind == SOUND else {}
    else:
        source, files, requirements = part_source(settings.part), sorted(folder.glob(f"{_FILES}/*")), []
        constants = _constants(settings, plan, model, folder)
    if library := "pillow" if plan.kind == IMAGE else "tokenizers" if settings.part == "texts" else None:
        version = processor.environment.install.packages[library] if processor else importlib.metadata.version(library)
        requirements = sorted({*requirements, f"{library}=={version}"})
    return LightEncoder(
        kind=plan.kind,
        source=source,
        constants=constants,
        files=files,
        requirements=requirements,
        samples=_samples_in(folder, plan.kind),
        sample_arrays=folder / _ARRAYS,
        # After each class's WordNet id come its names.
        classes=[names[1].strip() for names in classes] if classes else None,
    )


def _plain_settings(plan: EncodingPlan, model: Model, sizes: SampleSizes) -> _Settings:
    """Returns the settings for a model that takes its examples as they are."""
    shape = _example_shape(model)
    if plan.kind == TEXT:
        return _Settings("strings", {"EXAMPLE_SHAPE": shape})
    if plan.kind == SOUND:
        return _Settings("sounds", {"RATE": sizes[0][0][0], "PAD_VALUE": 0.0, "STANDARDISES": False})
    size, mode, channels_last = image_layout(shape, sizes[0][0])
    constants = {"EXAMPLE_SHAPE": shape, "COLOUR_MODE": mode, "RESIZE_TO": size, "CHANNELS_LAST": channels_last}
    return _Settings("plain_images", constants)


def _constants(settings: _Settings, plan: EncodingPlan, model: Model, folder: Path) -> dict[str, Any]:
    """Adds the model's names, types and lengths to a part's settings."""
    (name, first), facts = next(iter(model.inputs.items())), facts_in(folder)
    length = first.shape[-1]
    most = min(filter(None, [facts.most, plan.most, MOST_VALUES, not plan.has_free_length and length]))
    if settings.part == "texts":
        assert facts.padding
        dtypes = {name: each.dtype for name, each in model.inputs.items()}
        return {"LENGTH": length, "MOST_TOKENS": most, "PAD_TOKEN": int(facts.padding["input_ids"]), "DTYPES": dtypes}
    constants: dict[str, Any] = {"INPUT_NAME": name} | ({} if settings.part == "strings" else {"DTYPE": first.dtype})
    constants |= {key: tuple(each) if isinstance(each, list) else each for key, each in settings.constants.items()}
    if settings.part == "sounds":
        constants |= {"LENGTH": length, "MOST_SAMPLES": most}
    elif settings.part == "images" and plan.processor:
        constants["CHANNELS_LAST"] = plan.processor.channels_last
    return constants
