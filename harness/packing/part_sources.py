"""Gives the source of a part that encodes examples."""

import re

from harness.packing.code import quote_function
from harness.system.locations import PACKAGE

PARTS = PACKAGE / "packed" / "parts"
# The functions that several parts share: each one's file, and the import that it needs.
_SHARED = {
    "resample": (PARTS / "resampling.py", "import math"),
    "as_shown": (PACKAGE / "contract" / "images.py", "from PIL import Image, ImageOps"),
}


def part_source(name: str, *, on_images: bool = False) -> str:
    """Returns a part's source, with the code of the shared functions that it calls. Its examples may be images."""
    source = (PARTS / f"{name}.py").read_text(encoding="utf-8")
    source = source.replace("preprocess(example)", "preprocess(as_shown(example))") if on_images else source
    source = re.sub(r"(?m)^from harness\..*\n", "", source)
    for function, (file, needed) in _SHARED.items():
        if f"{function}(" in source:
            source = source.replace("import annotations\n", f"import annotations\n{needed}\n")
            source = source.replace("\ndef encode(", f"\n{quote_function(file, function)}\n\n\ndef encode(")
    return source
