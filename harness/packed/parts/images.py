"""Turns images into pixels, as the processor of transformers or timm does."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np
from PIL import Image

from harness.contract.images import as_shown

INPUT_NAME = "pixel_values"
DTYPE = "float32"
COLOUR_MODE = "RGB"
# Sizes are a width and a height. An image that keeps its proportions is scaled until its shorter side has this size.
RESIZE_TO = (256, 256)
KEEPS_PROPORTIONS = True
FILTER = "BICUBIC"
CROP_TO = (224, 224)
# If an odd number of pixels is cropped away, timm rounds the corner's position, and transformers rounds it down.
ROUNDS_CROP = False
SCALE = 1 / 255
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)
CHANNELS_LAST = False


def resize_and_crop(image: Image.Image) -> Image.Image:
    """Returns the middle of an image, at the model's size."""
    width, height = RESIZE_TO
    if KEEPS_PROPORTIONS:
        width, height = (RESIZE_TO[0] * side // min(image.size) for side in image.size)
    if width * height > 10**8:
        raise ValueError(f"An image of {image.width:,} by {image.height:,} pixels is too narrow to scale. Crop it.")
    image = image.convert(COLOUR_MODE).resize((width, height), Image.Resampling[FILTER])
    left, top = (round(rest / 2) if ROUNDS_CROP else rest // 2 for rest in (width - CROP_TO[0], height - CROP_TO[1]))
    return image.crop((left, top, left + CROP_TO[0], top + CROP_TO[1]))


def encode(examples: Sequence[Image.Image]) -> dict[str, Any]:
    """Returns the model's input for a batch of Pillow's images."""
    pixels = np.stack([np.atleast_3d(np.asarray(resize_and_crop(as_shown(each)), np.float32)) for each in examples])
    pixels = (pixels * SCALE - np.array(MEAN, np.float32)) / np.array(STD, np.float32)
    return {INPUT_NAME: np.ascontiguousarray(pixels if CHANNELS_LAST else pixels.transpose(0, 3, 1, 2), DTYPE)}
