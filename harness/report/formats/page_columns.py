"""Makes the columns of the page's data small, and quick to write."""

import base64
from collections.abc import Iterable
from typing import Any

import numpy as np


def share(values: Iterable[Any], hints: Iterable[str]) -> dict[str, list[Any]]:
    """Returns each distinct value once, and each item's index among them. Cheap hints keep the search short."""
    distinct: list[Any] = []
    by_hint: dict[str, list[int]] = {}

    def index_of(value: Any, hint: str) -> int:
        candidates = by_hint.setdefault(hint, [])
        for index in candidates[-8:]:
            if distinct[index] == value:
                return index
        candidates.append(len(distinct))
        distinct.append(value)
        return candidates[-1]

    return {"places": list(map(index_of, values, hints)), "values": distinct}


def pack(numbers: Iterable[float | None], dtype: str = "<f4") -> str:
    """Encodes floats in base64, with NaN for the unknown. Writing decimals would take longer than all the rest."""
    with np.errstate(over="ignore"):
        return base64.b64encode(np.array(numbers, dtype=dtype).tobytes()).decode()


def pack_exactly(numbers: Iterable[float | None]) -> str:
    """Packs all 64 bits, so that the script finds a number on the same side of a limit."""
    return pack(list(numbers), "<f8")
