"""Turns images into pixels, for a model that has no processor."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from PIL import Image

from harness.contract.images import as_shown

INPUT_NAME = "x"
DTYPE = "float32"
EXAMPLE_SHAPE = (3, 32, 32)
COLOUR_MODE = "RGB"
# A width and a height.
RESIZE_TO = (32, 32)
CHANNELS_LAST = False


def encode(examples: Sequence[Image.Image]) -> dict[str, Any]:
    """Returns the model's input for a batch of Pillow's images, with values from 0 to 1, or to 255 for integers."""
    images = [as_shown(each).convert(COLOUR_MODE).resize(RESIZE_TO, Image.Resampling.BILINEAR) for each in examples]
    pixels = np.stack([np.atleast_3d(np.asarray(each, np.float32)) for each in images])
    pixels = (pixels if CHANNELS_LAST else pixels.transpose(0, 3, 1, 2)).reshape(len(examples), *EXAMPLE_SHAPE)
    return {INPUT_NAME: np.ascontiguousarray(pixels / 255 if DTYPE.startswith("float") else pixels, DTYPE)}
