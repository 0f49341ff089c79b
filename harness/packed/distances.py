"""Measures how far an array is from the right one."""

from __future__ import annotations

import math

import numpy as np

from harness.contract.tensors import Array

_MOST_VALUES = 2**16
# Beyond this a value is a mask, which would drown all the others.
_MASKS_FROM = 1e8


def thinned(array: Array) -> Array:
    """Returns a copy of an array's values, or of a large one's at evenly spread places."""
    values = np.asarray(array).ravel()
    values = values.astype(str) if values.dtype == object else values
    # Sizes are mostly multiples of 2 and 3, and a step that is too would keep to the same few channels.
    step = 1 if values.size <= _MOST_VALUES else 6 * math.ceil(values.size / _MOST_VALUES / 6) + 1
    return values[::step].copy()


def centred(logits: Array) -> Array:
    """Takes each row's mean from a language model's logits. It changes no token, and a large one would hide faults."""
    return logits - np.mean(logits, axis=-1, keepdims=True, where=np.abs(logits) < _MASKS_FROM)


def distance(found: Array | None, right: Array) -> float:
    """Returns the relative L2 error, or for what is no float the share of values that differ."""
    if found is None or found.shape != right.shape or (found.dtype.kind in "US") != (right.dtype.kind in "US"):
        return math.inf
    if right.dtype.kind not in "fc":
        return float(np.mean(found != right)) if right.size else 0.0
    found, right = (each.astype(np.result_type(each, np.float64)) for each in (found, right))
    counted = np.abs(right) < _MASKS_FROM
    if (counted != (np.abs(found) < _MASKS_FROM)).any():
        return math.inf
    error, size = np.linalg.norm(found[counted] - right[counted]), np.linalg.norm(right[counted])
    return float(error / size) if size else math.inf if error else 0.0
