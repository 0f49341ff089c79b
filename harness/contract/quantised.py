"""A language model's quantised weights, as an adapter saves them for the check.

Converters rename, join, split and reorder matrices. So each row is known by a fingerprint of the values that it had
before it was quantised, and the reference finds its place in the original model by that.
"""

from __future__ import annotations

from pathlib import Path
from typing import Sequence

import numpy as np

from harness.contract.tensors import Array, save_tensors

FOLDER = "quantised"
# A matrix is multiplied with, or its rows are looked up, as an embedding's are.
PRODUCT, TABLE = "product", "table"
_SAMPLED = 64


def sampled_columns(width: int) -> Array:
    """Returns the columns that a row's fingerprint is made of."""
    return np.unique(np.arange(_SAMPLED) * width // _SAMPLED)


def fingerprints(samples: Array, width: int) -> Array:
    """Returns a number for each row of a matrix, from its `sampled_columns`."""
    found = np.full(len(samples), width, np.uint64)
    for column in np.ascontiguousarray(samples.T, np.float32).view(np.uint32):
        found = (found ^ (found >> np.uint64(29)) ^ column) * np.uint64(0x9E3779B97F4A7C15)
    return found


def save_quantised(
    folder: Path, original: Array, codes: Array, scales: Array, offsets: Array, block: int, uses: Sequence[str]
) -> None:
    """Saves one matrix that an adapter's `convert` has quantised, into the `folder` that it was given.

    `original` and the integer `codes` have a row for each output or token. A weight is its code times its scale plus
    its offset, and `scales` and `offsets` have a column for each `block` of a row. `uses` holds PRODUCT, TABLE or both.
    """
    width = original.shape[1]
    (matrices := folder / FOLDER).mkdir(exist_ok=True)
    tensors = {
        "fingerprints": fingerprints(original[:, sampled_columns(width)], width),
        "codes": codes[:, :width],
        "scales": np.asarray(scales, np.float32),
        "offsets": np.asarray(offsets, np.float32),
        "block": block,
        "uses": list(uses),
    }
    save_tensors(matrices / str(len(list(matrices.iterdir()))), tensors)
