"""Turns images and sounds into arrays without a model's own processor."""

import functools
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.contract.rows import RowWriter
from harness.contract.sounds import read_sound
from harness.contract.tensors import Array
from harness.errors import UsageError
from harness.models.data.encoded import Encoder
from harness.models.data.items import IMAGE, SOUND, Items


def plain_encoder(shape: Sequence[int | None], dtype: str, kind: str) -> Encoder:
    """Returns the encoder for a model's first input. `shape` is one example's, with None for an open size."""
    how = (
        "with values from 0 to 1, since the model has no processor"
        if kind == IMAGE and dtype.startswith("float")
        else "as they are"
    )
    return Encoder([shape, dtype], how, functools.partial(_encode, shape, dtype))


def _encode(shape: Sequence[int | None], dtype: str, items: Items, folder: Path) -> None:
    if items.kind == IMAGE:
        _write_images(items, shape, dtype, folder)
    elif items.kind == SOUND:
        write_waveforms(items, None, folder)
    elif dtype == "str":
        RowWriter(folder, len(items.values)).append({"": np.array(items.values).reshape(-1, *[1] * len(shape))})
    else:
        raise UsageError(
            "model.input holds texts, and this model comes with no tokenizer. Put its tokenizer.json beside an ONNX "
            "file, or define preprocess(text) beside a module's build()."
        )


class ImageLayout(NamedTuple):
    """How an input holds an image."""

    # The width and the height.
    size: tuple[int, int]
    # As Pillow names it.
    mode: str
    channels_last: bool


def image_layout(shape: Sequence[int | None], first: tuple[int, int]) -> ImageLayout:
    """Reads the layout from an input's shape. What that leaves open comes from the size of the `first` image."""
    axis, area = next((each for each in (0, 2) if len(shape) == 3 and shape[each] in (1, 3)), None), math.prod(first)
    sides = [size for index, size in enumerate(shape) if index != axis]
    if len(sides) == 1 and sides[0] in (area, 3 * area):
        sides, channels = [None, None], 1 if sides[0] == area else 3
    elif len(sides) == 2:
        channels = 1 if axis is None else shape[axis] or 1
    else:
        raise UsageError(
            f"model.input holds images, and the model takes {list(shape)} for each example, which is no image's shape. "
            "Give arrays in an .npz file."
        )
    return ImageLayout((sides[1] or first[0], sides[0] or first[1]), "L" if channels == 1 else "RGB", axis == 2)


def _write_images(items: Items, shape: Sequence[int | None], dtype: str, folder: Path) -> None:
    """Writes images at the input's size and in its layout, with values from 0 to 1, or to 255 for integers."""
    from PIL import Image

    from harness.contract.images import open_image

    layout, writer = image_layout(shape, open_image(items.values[0]).size), RowWriter(folder, len(items.values))
    for file in items.values:
        image = open_image(file, layout.mode).resize(layout.size, Image.Resampling.BILINEAR)
        pixels = np.atleast_3d(np.asarray(image))
        pixels = pixels if layout.channels_last else np.moveaxis(pixels, 2, 0)
        pixels = pixels.reshape(-1 if len(shape) == 1 else pixels.shape[-len(shape) :])
        writer.append({"": (pixels.astype(np.float32) / 255 if dtype.startswith("float") else pixels)[None]})


def write_waveforms(items: Items, rate: int | None, folder: Path) -> None:
    """Writes sounds in one channel, padded to the longest. Without a `rate` to resample to, all must have the same."""
    # A run's id hashes these arrays, and a pack's own resampler gives other last bits.
    from scipy.signal import resample_poly

    def at_the_rate(file: str) -> Array:
        own, samples = read_sound(file)
        if own != wanted and not rate:
            raise UsageError(
                f"model.input: {file} has {own:,} samples a second, and the first {wanted:,}. Resample it."
            )
        return samples if own == wanted else resample_poly(samples, wanted, own).astype(np.float32)

    wanted = rate or read_sound(items.values[0])[0]
    lengths = [math.ceil(len(samples) * wanted / own) for own, samples in map(read_sound, items.values)]
    writer, longest = RowWriter(folder, len(lengths)), max(lengths)
    for samples in map(at_the_rate, items.values):
        writer.append({"": np.pad(samples[:longest], (0, longest - len(samples[:longest])))[None]})
    (folder / "facts.json").write_text(json.dumps({"lengths": lengths, "padding": {"": 0}}))
