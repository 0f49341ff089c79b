"""Chooses the part that encodes a pack's examples with light libraries, and the samples that prove it."""

import importlib.metadata
from pathlib import Path
from typing import Any

from harness.contract.items import IMAGE, SOUND, TEXT
from harness.frozen import Frozen
from harness.models.data.plain import image_layout
from harness.models.model import MOST_VALUES
from harness.packing.encoded_samples import EncodedSamples, Settings, encode_samples
from harness.packing.encoding_plan import EncodingPlan, NoLightEncoderError, plan_encoding
from harness.packing.own_preprocess import OwnPreprocess, cut_preprocess, pin_imports
from harness.packing.part_sources import part_source
from harness.stages import Planned
from harness.system.cache import Announce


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


def light_encoder(run: Planned, has_free_length: bool, announce: Announce) -> LightEncoder | str | None:
    """Returns a run's encoder, or one sentence on why it needs heavy libraries, or None if it takes only arrays.

    `has_free_length` is False for a framework that runs one shape only.
    """
    try:
        if not (run.model and (plan := plan_encoding(run, run.model, announce))):
            return None
        plan = plan.replace(has_free_length=plan.has_free_length and has_free_length)
        own = cut_preprocess(plan, run.recipe) if plan.has_own_preprocess else None
        return _assemble(plan, own, encode_samples(plan, own, announce))
    except NoLightEncoderError as reason:
        return str(reason)


def _assemble(plan: EncodingPlan, own: OwnPreprocess | None, encoded: EncodedSamples) -> LightEncoder:
    settings, classes = encoded.settings if plan.processor else _plain_settings(plan, encoded), encoded.facts.classes
    installed = plan.processor.environment.install.packages if plan.processor else {}
    requirements = pin_imports(own, settings.distributions, installed) if own else set()
    if library := "pillow" if plan.kind == IMAGE else "tokenizers" if settings.part == "texts" else None:
        # Without a processor, this very process has read the run's images.
        requirements.add(f"{library}=={installed.get(library) or importlib.metadata.version(library)}")
    return LightEncoder(
        kind=plan.kind,
        source=own.source if own else part_source(settings.part),
        constants=_constants(plan, settings, encoded),
        files=encoded.files,
        requirements=sorted(requirements),
        samples=encoded.path,
        sample_arrays=encoded.arrays,
        # After each class's WordNet id come its names.
        classes=[names[1].strip() for names in classes] if classes else None,
    )


def _plain_settings(plan: EncodingPlan, encoded: EncodedSamples) -> Settings:
    """Returns the settings for a model that takes its examples as they are."""
    shape = plan.example_shape
    if plan.kind == TEXT:
        return Settings("strings", {"EXAMPLE_SHAPE": shape})
    if plan.kind == SOUND:
        return Settings("sounds", {"RATE": encoded.sizes.rate, "PAD_VALUE": 0.0, "STANDARDISES": False})
    size, mode, channels_last = image_layout(shape, encoded.sizes.images[0])
    constants = {"EXAMPLE_SHAPE": shape, "COLOUR_MODE": mode, "RESIZE_TO": size, "CHANNELS_LAST": channels_last}
    return Settings("plain_images", constants)


def _constants(plan: EncodingPlan, settings: Settings, encoded: EncodedSamples) -> dict[str, Any]:
    """Adds the model's names, types and lengths to a part's settings."""
    dtypes, facts = {name: each.dtype for name, each in plan.inputs.items()}, encoded.facts
    if plan.has_own_preprocess:
        return {"DTYPES": dtypes, "RATE": encoded.sizes.rate} if plan.kind == SOUND else {"DTYPES": dtypes}
    length = plan.first_input.shape[-1]
    most = min(filter(None, [facts.most, plan.most, MOST_VALUES, not plan.has_free_length and length]))
    if settings.part == "texts":
        assert facts.padding
        return {"LENGTH": length, "MOST_TOKENS": most, "PAD_TOKEN": int(facts.padding["input_ids"]), "DTYPES": dtypes}
    ((name, dtype),) = dtypes.items()
    constants: dict[str, Any] = {"INPUT_NAME": name} | ({} if settings.part == "strings" else {"DTYPE": dtype})
    constants |= {key: tuple(each) if isinstance(each, list) else each for key, each in settings.constants.items()}
    if settings.part == "sounds":
        constants |= {"LENGTH": length, "MOST_SAMPLES": most}
    elif settings.part == "images" and plan.processor:
        constants["CHANNELS_LAST"] = plan.processor.channels_last
    return constants
