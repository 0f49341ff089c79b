"""Hands texts to a model that takes them as they are."""

from __future__ import annotations

from typing import Any, Sequence

import numpy as np

INPUT_NAME = "text"
EXAMPLE_SHAPE = (1,)


def encode(examples: Sequence[str]) -> dict[str, Any]:
    """Returns the model's input for a batch of texts."""
    return {INPUT_NAME: np.array(examples, str).reshape(len(examples), *EXAMPLE_SHAPE)}
