"""Opens a user's image. It needs Pillow, which the parent and a model's environment have."""

from __future__ import annotations

import warnings
from typing import Any

from PIL import Image, ImageOps

from harness.errors import UsageError


def open_image(file: str, mode: str | None = None) -> Any:
    """Returns an image upright and on white, as a viewer shows it, with eight bits for each channel of `mode`."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(file) as opened:
                image: Any = ImageOps.exif_transpose(opened)
            if image.mode.startswith("I;16") or (image.mode, opened.format) == ("I", "PPM"):
                # Converting would clip 16 bits, and not scale them.
                image = image.convert("I").point(lambda value: value * (1 / 257)).convert("L")
            if image.mode in ("I", "F"):
                raise UsageError(
                    f"model.input: {file} has 32 bits for a pixel, in no known range. Save it with 8 or 16."
                )
            mode = mode or ("L" if image.mode in ("1", "L", "LA") else "RGB")
            if image.has_transparency_data:
                image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
            return image.convert(mode)
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise UsageError(f"model.input: {file} has over {Image.MAX_IMAGE_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise UsageError(
            f"model.input: {file} is damaged, or is no image that Pillow reads. Save it as PNG or JPEG, or remove it."
        ) from None
