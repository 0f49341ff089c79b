"""Reads what a pack needs to imitate a model's tokenizer or processor, and has the real one encode some samples."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np

from harness.contract.forms import ModuleOrigin
from harness.errors import UsageError
from harness.torch_tasks.encoding import as_they_are, encode, from_pretrained, load_image_processor, load_timm_config
from harness.torch_tasks.tokenising import save_backend, stay_offline
from harness.worker.importing import import_file, import_users_file

# The name of a file in harness/packed/parts, and the values for its constants.
Settings = Mapping[str, Any]
# ConvNeXt's processor ignores its crop_pct from this size on.
_UNCROPPED_SIZE = 384
_FEWEST_SAMPLES = 4


def describe_encoder(
    origin: ModuleOrigin,
    folder: Path,
    shape: list[int],
    excerpt: str | None,
    side: int | None,
    channels_last: bool,
    waveforms: str,
) -> None:
    """Encodes the items that are listed in `folder`, and adds settings.json and the files that a part reads.

    `shape` is one example's in the run's first input. Texts are cut to fit it. `excerpt` is the part that holds a
    module's own `preprocess`.
    """
    stay_offline()
    items = json.loads((folder / "items.json").read_text(encoding="utf-8"))
    files = folder / "model"
    settings: Settings
    if excerpt:
        preprocess = import_users_file(origin.path, origin.copy).preprocess
        if items["kind"] == "text":
            _cut_texts(items, lambda text: _gives_shape(preprocess, text, shape))
        _require_standing_alone(excerpt, folder, next(as_they_are(items["kind"], items["values"], Path(waveforms))))
        settings = {"distributions": _distributions()}
    elif items["kind"] == "text":
        tokenizer = save_backend(origin, files)
        most = min(shape[-1], tokenizer.model_max_length)
        _cut_texts(items, lambda text: 0 < len(tokenizer(text)["input_ids"]) <= most)
        settings = {"part": "texts"}
    elif items["kind"] == "sound":
        settings = _of_feature_extractor(origin, files)
    else:
        read = _of_timm if origin.library == "timm" else _of_image_processor
        height, width = shape[:2] if channels_last else shape[1:]
        # A run without images has the size in the model's config, which need not be its processor's.
        if (constants := read(origin, side))["CROP_TO"] != [width, height]:
            constants = read(origin, side := height)
        settings = {"part": "images", "constants": constants}
    (folder / "items.json").write_text(json.dumps(items), encoding="utf-8")
    (folder / "settings.json").write_text(json.dumps(settings))
    encode(origin, folder, side, channels_last, waveforms)


def _cut_texts(items: dict[str, Any], fits: Callable[[str], bool]) -> None:
    """Cuts each text to its longest start that fits, and drops one that has none."""
    starts = [[text[:end].rstrip() for end in range(len(text), 0, -1)] for text in items["values"]]
    items["values"] = list(dict.fromkeys(filter(None, (next(filter(fits, each), "") for each in starts))))
    if len(items["values"]) < _FEWEST_SAMPLES:
        raise UsageError("Too few of Rigbench's sample texts give an input of the run's shape to prove an encoder.")


def _gives_shape(preprocess: Callable[[str], Any], text: str, shape: Sequence[int]) -> bool:
    try:
        result = preprocess(text)
    except Exception:
        # It may know only some words or letters.
        return False
    return any(list(np.shape(each)) == shape for each in (result.values() if isinstance(result, Mapping) else [result]))


def _require_standing_alone(excerpt: str, folder: Path, example: Any) -> None:
    """Runs the code that was cut out of the user's file, in a folder that has only what a pack would have."""
    (file := folder / "inference.py").write_text(excerpt, encoding="utf-8")
    before = Path.cwd()
    os.chdir(folder)
    try:
        import_file("rigbench_excerpt", str(file), str(file)).preprocess(example)
    except Exception as error:
        raise UsageError(
            f"Away from the module's file and folder, preprocess() raises {type(error).__name__}."
        ) from None
    finally:
        os.chdir(before)


def _distributions() -> dict[str, list[str]]:
    """Returns the installed packages that provide each top-level module."""
    from importlib import metadata

    return dict(metadata.packages_distributions())


def _of_feature_extractor(origin: ModuleOrigin, files: Path) -> Settings:
    extractor = from_pretrained("AutoFeatureExtractor", origin)
    rate, name = extractor.sampling_rate, type(extractor).__name__
    if name == "WhisperFeatureExtractor" and not extractor.dither:
        np.save(files / "mel_filters.npy", extractor.mel_filters)
        sizes = {"LENGTH": extractor.n_samples, "FRAME": extractor.n_fft, "HOP": extractor.hop_length}
        return {"part": "spectrograms", "constants": {"RATE": rate, **sizes}}
    if name == "Wav2Vec2FeatureExtractor":
        constants = {"RATE": rate, "PAD_VALUE": extractor.padding_value, "STANDARDISES": extractor.do_normalize}
        return {"part": "sounds", "constants": constants}
    raise UsageError(f"The model's {name} can't run without transformers.")


def _of_image_processor(origin: ModuleOrigin, side: int | None) -> dict[str, Any]:
    from PIL import Image

    processor, sizes, mode = load_image_processor(origin, side)

    def setting(name: str) -> Any:
        return sizes.get(name) or getattr(processor, name, None)

    def width_and_height(size: Any) -> list[int]:
        return [size, size] if isinstance(size, int) else [size["width"], size["height"]]

    size = setting("size") or {}
    edge, share = size.get("shortest_edge"), setting("crop_pct")
    if not (setting("do_resize") and (size.get("height") or (edge and not size.get("longest_edge")))):
        raise UsageError(f"The model's {type(processor).__name__} sizes images in a way that needs transformers.")
    resized = cropped = width_and_height(edge or size)
    keeps_proportions = bool(edge)
    if setting("do_center_crop"):
        cropped = width_and_height(setting("crop_size"))
        resized = [int(each / share) for each in resized] if share else resized
    elif edge and share:
        keeps_proportions = edge < _UNCROPPED_SIZE
        resized = [int(edge / share)] * 2 if keeps_proportions else resized
    resample = setting("resample")
    return {
        "COLOUR_MODE": mode,
        "RESIZE_TO": resized,
        "KEEPS_PROPORTIONS": keeps_proportions,
        "FILTER": Image.Resampling(2 if resample is None else resample).name,
        "CROP_TO": cropped,
        "ROUNDS_CROP": False,
        "SCALE": setting("rescale_factor") if setting("do_rescale") else 1.0,
        "MEAN": np.ravel(setting("image_mean") if setting("do_normalize") else 0.0).tolist(),
        "STD": np.ravel(setting("image_std") if setting("do_normalize") else 1.0).tolist(),
    }


def _of_timm(origin: ModuleOrigin, side: int | None) -> dict[str, Any]:
    config = load_timm_config(origin, side)[1]
    channels, height, width = config["input_size"]
    squashes = config["crop_mode"] == "squash"
    if config["crop_mode"] == "border" or not (squashes or height == width):
        raise UsageError("The model's transform pads images or crops them to an oblong, which needs timm.")
    return {
        "COLOUR_MODE": "L" if channels == 1 else "RGB",
        "RESIZE_TO": [math.floor(each / config["crop_pct"]) for each in (width, height)],
        "KEEPS_PROPORTIONS": not squashes,
        "FILTER": config["interpolation"].upper(),
        "CROP_TO": [width, height],
        "ROUNDS_CROP": True,
        "SCALE": 1 / 255,
        "MEAN": list(config["mean"]),
        "STD": list(config["std"]),
    }
