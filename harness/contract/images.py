"""Opens a user's image. It needs Pillow, which the parent and a model's environment have."""

from __future__ import annotations

import warnings
from typing import Any

from PIL import Image, ImageOps

from harness.errors import UsageError


def as_shown(image: Any) -> Any:
    """Returns an image upright, on white and with eight bits for each channel, as a viewer shows it."""
    shown = ImageOps.exif_transpose(image)
    if shown.mode.startswith("I;16") or (shown.mode, image.format) == ("I", "PPM"):
        # Converting would clip 16 bits, and not scale them.
        shown = shown.convert("I").point(lambda value: value * (1 / 257)).convert("L")
    mode = "L" if shown.mode in ("1", "L", "LA") else "RGB"
    if shown.has_transparency_data:
        shown = Image.alpha_composite(Image.new("RGBA", shown.size, "white"), shown.convert("RGBA"))
    return shown.convert(mode)


def open_image(file: str, mode: str | None = None) -> Any:
    """Returns a file's image as a viewer shows it, in `mode` if that is given."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            warnings.simplefilter("error", Image.DecompressionBombWarning)
            with Image.open(file) as opened:
                if opened.mode == "F" or (opened.mode == "I" and opened.format != "PPM"):
                    raise UsageError(
                        f"model.input: {file} has 32 bits for a pixel, in no known range. Save it with 8 or 16."
                    )
                shown = as_shown(opened)
            return shown.convert(mode) if mode else shown
    except (Image.DecompressionBombWarning, Image.DecompressionBombError):
        raise UsageError(f"model.input: {file} has over {Image.MAX_IMAGE_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise UsageError(
            f"model.input: {file} is damaged, or is no image that Pillow reads. Save it as PNG or JPEG, or remove it."
        ) from None
