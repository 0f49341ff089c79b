"""Finds the images or sounds in a user's folder."""

from __future__ import annotations

import os
from pathlib import Path

from harness.errors import UsageError

MOST_EXAMPLES = 1_000_000
# Some of these can't be read. They are listed so that they get a message, and aren't passed over.
IMAGES = (".avif", ".bmp", ".gif", ".heic", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
SOUNDS = (".wav", ".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus")


def media_files(folder: Path) -> list[Path]:
    """Lists the images and sounds under a folder, in the order of their paths. Hidden ones are left out."""

    def refuse(error: OSError) -> None:
        raise UsageError(f"model.input: {error.filename} can't be read ({error.strerror}). Correct its permissions.")

    found: list[Path] = []
    seen = 0
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        above = {each.resolve() for each in (Path(parent), *Path(parent).parents)} if folders else set()
        # A link to a folder above would never end.
        folders[:] = [
            name
            for name in folders
            if not name.startswith((".", "__MACOSX")) and Path(parent, name).resolve() not in above
        ]
        found += (Path(parent, name) for name in names if name[0] != "." and name.lower().endswith(IMAGES + SOUNDS))
        if (seen := seen + len(names)) > MOST_EXAMPLES:
            raise UsageError(f"model.input: {folder} holds over {MOST_EXAMPLES:,} files, the limit. Give a sample.")
    return sorted(found)
