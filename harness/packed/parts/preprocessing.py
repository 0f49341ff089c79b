"""Turns examples into inputs by the `preprocess` of a module's file, whose code replaces the placeholder here."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np

MODEL = Path(__file__).parent / "model"
DTYPES = {"x": "float32"}

preprocess: Callable[[Any], Any] = np.asarray


def encode(examples: Sequence[Any]) -> dict[str, Any]:
    """Returns the model's inputs for a batch of examples. A result that is no dict is the only input."""
    results = [preprocess(example) for example in examples]
    return {
        name: np.stack([np.asarray(each[name] if isinstance(each, Mapping) else each, dtype) for each in results])
        for name, dtype in DTYPES.items()
    }
