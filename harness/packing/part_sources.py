"""Gives the source of a part that encodes examples."""

import re

from harness.system.locations import PACKAGE

PARTS = PACKAGE / "packed" / "parts"
_RESAMPLER = "\nfrom harness.packed.parts.resampling import resample\n"


def part_source(name: str) -> str:
    """Returns a part's source. One that resamples gets that function's code in place of its import."""
    source = (PARTS / f"{name}.py").read_text(encoding="utf-8")
    if _RESAMPLER not in source:
        return source
    resampling = (PARTS / "resampling.py").read_text(encoding="utf-8")
    function = resampling[resampling.index("def resample(") :]
    source = source.replace(_RESAMPLER, "").replace("import annotations\n\n", "import annotations\n\nimport math\n")
    return re.sub("(?m)^(?=def encode)", lambda _: f"{function}\n\n", source)
