"""Turns examples into inputs by the `preprocess` of a module's file, whose code replaces the placeholder here."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Callable, Mapping, Sequence

import numpy as np

MODEL = Path(__file__).parent / "model"
DTYPES = {"x": "float32"}

preprocess: Callable[[Any], Any] = np.asarray


def encode(examples: Sequence[Any]) -> dict[str, Any]:
    """Returns the model's inputs for a batch of examples."""
    results = [preprocess(example) for example in examples]
    named = [each if isinstance(each, Mapping) else {"": each} for each in results]
    arrays = {key: np.stack([np.asarray(each[key]) for each in named]) for key in named[0]}
    # A single result is the only input, whatever its name.
    return {name: arrays[name if len(arrays) > 1 else min(arrays)].astype(dtype) for name, dtype in DTYPES.items()}
