"""Has a model's own library encode our samples, once, and reads its settings on the way."""

import itertools
import json
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from harness.contract.items import IMAGE, SOUND, TEXT, Items, load_example, read_examples
from harness.contract.rows import files_in
from harness.contract.tensors import save_tensors
from harness.errors import RigbenchError, UsageError
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.data.arrays import UsersData
from harness.models.data.encoded import Facts, facts_in, fit_encoded, load_items, save_items
from harness.models.data.plain import plain_encoder, write_waveforms
from harness.packing import samples
from harness.packing.encoding_plan import EncodingPlan, NoLightEncoderError
from harness.packing.own_preprocess import OwnPreprocess
from harness.system.cache import Announce, fill_once, scratch_folder
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root

# Raise this when the same model would now get other samples or settings.
_REVISION = 3
_SETTINGS, _FILES, _ARRAYS, _USERS_SIZES = "settings.json", "model", "arrays", 4


class Settings(Frozen):
    """What was read from a model's tokenizer or processor."""

    # The part that imitates it, and the values for that part's constants.
    part: str = ""
    constants: dict[str, Any] = msgspec.field(default_factory=dict)
    # For a module's file: the packages that provide each top-level module.
    distributions: dict[str, list[str]] = msgspec.field(default_factory=dict)


class SampleSizes(Frozen):
    """How large the sample images or sounds are. The first has the size, or the rate, that the run's examples have."""

    # Widths and heights, and the mode as Pillow names it.
    images: Sequence[tuple[int, int]] = ()
    mode: str = "RGB"
    # Rates and lengths.
    sounds: Sequence[tuple[int, int]] = ()

    @property
    def rate(self) -> int:
        return self.sounds[0][0]


class EncodedSamples(Frozen):
    """Our samples in the cache, with all that the model's library told."""

    path: Path
    sizes: SampleSizes
    arrays: Path
    # Those that the part reads.
    files: list[Path]
    settings: Settings
    facts: Facts


def encode_samples(plan: EncodingPlan, own: OwnPreprocess | None, announce: Announce) -> EncodedSamples:
    """Returns the samples with their arrays at the run's shapes. Raises NoLightEncoderError."""
    kind, sizes = plan.kind, _choose_sizes(plan)
    name = "samples.jsonl" if kind == TEXT else "samples"

    def fill(folder: Path) -> None:
        path = folder / name
        if kind == IMAGE:
            samples.write_images(path, sizes.images, sizes.mode)
        elif kind == SOUND:
            samples.write_sounds(path, sizes.sounds)
        items = Items(TEXT, list(samples.TEXTS), list(samples.TEXTS)) if kind == TEXT else read_examples(path, kind)
        with scratch_folder() as scratch:
            (encoded := scratch / "encoded").joinpath(_FILES).mkdir(parents=True)
            save_items(items, encoded)
            if plan.processor:
                _run_processor(plan, own, items, encoded, announce)
            elif kind == SOUND:
                write_waveforms(items, sizes.rate, encoded)
            else:
                plain_encoder(plan.example_shape, plan.first_input.dtype, kind).encode(items, encoded)
            # Texts have been cut to fit.
            values = load_items(encoded).values
            save_tensors(folder / _ARRAYS, _at_the_runs_shapes(plan, encoded, len(values)))
            for each in (_SETTINGS, _FILES, "facts.json"):
                if (encoded / each).exists():
                    shutil.move(encoded / each, folder)
        if kind == TEXT:
            lines = (json.dumps({"text": each}, ensure_ascii=False) + "\n" for each in values)
            path.write_text("".join(lines), encoding="utf-8")

    inputs = {name: each.as_dict() for name, each in plan.inputs.items()}
    read = plan.processor and plan.processor.identity, own and [own.source, list(map(hash_file, own.files))]
    key = hash_data([_REVISION, kind, read, inputs, plan.table_sizes, sizes.as_dict()])
    folder = fill_once(cache_root() / "networks" / f"samples-{key[:12]}", fill, announce, what="encoder's samples")
    settings = msgspec.json.decode((folder / _SETTINGS).read_bytes(), type=Settings) if plan.processor else Settings()
    files = sorted(folder.glob(f"{_FILES}/*"))
    return EncodedSamples(folder / name, sizes, folder / _ARRAYS, files, settings, facts_in(folder))


def _choose_sizes(plan: EncodingPlan) -> SampleSizes:
    """Chooses the samples' sizes. Where only the user's examples show what the model takes, they follow those."""
    processor, shape = plan.processor, plan.example_shape
    if plan.kind == TEXT:
        return SampleSizes()
    if processor and not plan.has_own_preprocess:
        if plan.kind == SOUND and (rate := processor.rate):
            return SampleSizes(sounds=samples.sound_sizes(rate, shape[0] if len(shape) == 1 else rate))
        return SampleSizes(samples.IMAGE_SIZES)
    assert plan.data and plan.data.places
    try:
        files = itertools.islice(itertools.cycle(plan.data.places), _USERS_SIZES if processor else 1)
        users = [load_example(plan.kind, file) for file in files]
    except UsageError as error:
        raise RigbenchError(f"The run's examples are needed to pack it. {error}") from None
    if plan.kind == SOUND:
        sounds = [(rate, len(each)) for rate, each in users]
        return SampleSizes(sounds=sounds if processor else samples.sound_sizes(sounds[0][0], shape[-1]))
    images = [each.size for each in users]
    return SampleSizes(images, users[0].mode) if processor else SampleSizes([*images, *samples.IMAGE_SIZES[1:]])


def _run_processor(
    plan: EncodingPlan, own: OwnPreprocess | None, items: Items, folder: Path, announce: Announce
) -> None:
    """Has the run's own processor write the samples' arrays into a folder, with its settings and its files."""
    processor = plan.processor
    assert processor
    for file in own.files if own else ():
        shutil.copyfile(file, folder / _FILES / file.name)
    announce(f"Reading the model's {processor.tool}")
    try:
        processor.run_task("describe_encoder", items, folder, shape=plan.example_shape, excerpt=own and own.source)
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


def _at_the_runs_shapes(plan: EncodingPlan, encoded: Path, count: int) -> dict[str, Any]:
    """Returns the arrays in a folder as the run would take them: named, padded, and in the model's types."""
    data = UsersData(path=encoded, sha256="", files=files_in(encoded), kind=plan.kind)
    try:
        data = fit_encoded(data, {name: each.shape for name, each in plan.inputs.items()}, {})
        arrays = data.read(range(count), plan.inputs, plan.table_sizes)
    except UsageError:
        raise _misfit(plan) from None
    if any(
        name not in arrays or list(arrays[name].shape) != each.shape_at(count) for name, each in plan.inputs.items()
    ):
        raise _misfit(plan)
    return {name: arrays[name] for name in plan.inputs}
