"""Turns a user's texts, images or sounds into a model's inputs, by the model's own library."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

import numpy as np

from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.contract.rows import RowWriter, read_rows
from harness.contract.tensors import Array
from harness.errors import UsageError
from harness.torch_tasks.tokenising import load_tokenizer, stay_offline
from harness.worker.importing import import_users_file

_TEXTS_AT_ONCE = 64
# No text is stored longer than this, or than its tokenizer allows. The parent refuses one that was cut.
_MOST_TOKENS = 2**15
Rows = Iterator[Mapping[str, Array]]


def encode(origin: ModuleOrigin, folder: Path, side: int | None, channels_last: bool, waveforms: str) -> None:
    """Writes the arrays for the items that are listed in `folder`. Sounds have been decoded into `waveforms`."""
    stay_offline()
    items = json.loads((folder / "items.json").read_text(encoding="utf-8"))
    kind, values, places = items["kind"], items["values"], items["places"]
    # The generators fill it in, for models/data/encoded.py to read.
    facts: dict[str, Any] = {}
    if origin.library == FROM_A_FILE:
        rows = _by_the_users_function(origin, as_they_are(kind, values, Path(waveforms)))
    elif kind == "text":
        rows = _tokens(origin, values, facts)
    elif kind == "sound":
        rows = _features(origin, Path(waveforms), places, facts)
    else:
        rows = (
            _pixels_by_timm(origin, values, side, facts) if origin.library == "timm" else _pixels(origin, values, side)
        )
    if channels_last:
        rows = ({name: np.moveaxis(each, 1, -1) for name, each in arrays.items()} for arrays in rows)
    writer = RowWriter(folder, len(values))
    for index, arrays in enumerate(rows):
        if not writer.fits(arrays):
            raise UsageError(
                f"model.input: {places[index]} becomes an input of another shape than the examples before it. "
                "All are timed and scored at one shape, so pad or resize them to that."
            )
        writer.append(arrays)
    (folder / "facts.json").write_text(json.dumps(facts))


def from_pretrained(auto_class: str, origin: ModuleOrigin) -> Any:
    """Loads a model's processor by one of transformers' automatic classes."""
    import transformers

    code = {"code_revision": origin.code_commit} if origin.code_commit else {}
    return getattr(transformers, auto_class).from_pretrained(origin.path, trust_remote_code=origin.trusts_code, **code)


def _tokens(origin: ModuleOrigin, texts: Sequence[str], facts: dict[str, Any]) -> Rows:
    """Yields tokens that are padded on the right, to the longest text."""
    tokenizer = load_tokenizer(origin)

    def encoded() -> Iterator[tuple[list[int], list[int]]]:
        for start in range(0, len(texts), _TEXTS_AT_ONCE):
            some = tokenizer(texts[start : start + _TEXTS_AT_ONCE], truncation=False, return_token_type_ids=True)
            yield from zip(some["input_ids"], some["token_type_ids"])

    pad = next((each for each in (tokenizer.pad_token_id, tokenizer.eos_token_id) if each is not None), 0)
    padding = {"input_ids": pad, "attention_mask": 0, "token_type_ids": 0}
    most = int(min(tokenizer.model_max_length, _MOST_TOKENS))
    facts.update(lengths=[len(tokens) for tokens, _ in encoded()], padding=padding, most=most)
    length = min(max(facts["lengths"]), most)
    for tokens, types in encoded():
        given = zip(padding, (tokens, [1] * len(tokens), types))
        yield {name: np.array([(row + [padding[name]] * length)[:length]], np.int64) for name, row in given}


def load_image_processor(origin: ModuleOrigin, side: int | None) -> tuple[Any, dict[str, Any], str]:
    """Returns the processor, the arguments that make it give one size, and the mode of the images that it takes."""
    processor = from_pretrained("AutoImageProcessor", origin)
    config = Path(origin.path, "config.json")
    is_grey = config.exists() and json.loads(config.read_bytes()).get("num_channels") == 1
    size, sizes = processor.size or {}, {}
    crops = getattr(processor, "do_center_crop", False)
    if side and crops:
        edge = size.get("shortest_edge") or size["height"]
        sizes = {"size": {"shortest_edge": round(side * edge / processor.crop_size["height"])}, "crop_size": side}
    elif getattr(processor, "crop_pct", None):
        sizes = {"size": {"shortest_edge": side}} if side else {}
    elif side or not (crops or size.get("height")):
        # A detector's processor keeps each image's proportions, and so would give many shapes.
        sizes = {"size": dict.fromkeys(("height", "width"), side or size.get("shortest_edge"))}
    return processor, sizes, "L" if is_grey else "RGB"


def _pixels(origin: ModuleOrigin, files: Sequence[str], side: int | None) -> Rows:
    from harness.contract.images import open_image

    processor, sizes, mode = load_image_processor(origin, side)
    for file in files:
        yield {"pixel_values": processor(open_image(file, mode), return_tensors="np", **sizes)["pixel_values"]}


def load_timm_config(origin: ModuleOrigin, side: int | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns a model's config, and the arguments for timm's transform."""
    from timm import data

    config = json.loads(Path(origin.path, "config.json").read_bytes())
    pretrained = {**config, **config.get("pretrained_cfg", {})}
    return pretrained, data.resolve_data_config({"img_size": side}, pretrained)


def _pixels_by_timm(origin: ModuleOrigin, files: Sequence[str], side: int | None, facts: dict[str, Any]) -> Rows:
    from timm import data

    from harness.contract.images import open_image

    pretrained, settings = load_timm_config(origin, side)
    if not pretrained.get("label_names") and (subset := data.infer_imagenet_subset(pretrained)):
        known = data.ImageNetInfo(subset)
        facts["classes"] = [
            [name, *known.label_name_to_description(name, detailed=False).split(",")] for name in known.label_names()
        ]
    transform = data.create_transform(**settings)
    for file in files:
        yield {"": transform(open_image(file, "L" if settings["input_size"][0] == 1 else "RGB")).numpy()[None]}


def _features(origin: ModuleOrigin, waveforms: Path, places: Sequence[str], facts: dict[str, Any]) -> Rows:
    """Yields what a feature extractor makes of each sound. A waveform stays one, and is padded to the longest."""
    extractor = from_pretrained("AutoFeatureExtractor", origin)
    name, rate, most = extractor.model_input_names[0], extractor.sampling_rate, getattr(extractor, "n_samples", None)
    if name == "input_values" and extractor.feature_size == 1:
        facts.update(lengths=_lengths_in(waveforms), padding={name: extractor.padding_value})
    longest = max(facts.get("lengths", [0]))
    for place, samples in zip(places, _sounds_in(waveforms)):
        if most and len(samples) > most:
            raise UsageError(
                f"model.input: {place} is too long. It lasts {len(samples) / rate:.1f} s, and the model takes "
                f"{most / rate:g} s at most. Shorten it, or remove it."
            )
        features = extractor(samples, sampling_rate=rate, return_tensors="np")[name]
        if longest:
            features = np.pad(features, ((0, 0), (0, longest - len(samples))), constant_values=extractor.padding_value)
        yield {name: features}


def _lengths_in(waveforms: Path) -> list[int]:
    return list(json.loads((waveforms / "facts.json").read_bytes())["lengths"])


def _sounds_in(waveforms: Path) -> Iterator[Array]:
    for index, length in enumerate(_lengths_in(waveforms)):
        yield read_rows(str(waveforms / "0.npy"), [index])[0, :length]


def as_they_are(kind: str, values: Sequence[str], waveforms: Path) -> Iterator[Any]:
    """Returns each text, each image as Pillow has it, or each sound as an array."""
    if kind == "image":
        from harness.contract.images import open_image

        return map(open_image, values)
    return _sounds_in(waveforms) if kind == "sound" else iter(values)


def _by_the_users_function(origin: ModuleOrigin, examples: Iterator[Any]) -> Rows:
    for result in map(import_users_file(origin.path, origin.copy).preprocess, examples):
        named = result if isinstance(result, Mapping) else {"": result}
        yield {name: np.asarray(each)[None] for name, each in named.items()}
