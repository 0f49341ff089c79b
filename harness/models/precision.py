"""The range and the digits of each type of float, also of those that NumPy lacks."""

import numpy as np

from harness.contract.job import QUANTISED
from harness.contract.tensors import Array

# The bits of the significand, with the hidden one. Both have the range of float32.
_NARROWED = {"bfloat16": 8, "tf32": 11}


def epsilon_of(dtype: str) -> float:
    """Returns the gap between 1 and the next number of this type."""
    return 2.0 ** (1 - _NARROWED[dtype]) if dtype in _NARROWED else float(np.finfo(stored_as(dtype)).eps)


def smallest_of(dtype: str) -> float:
    """Returns the size below which a value may be flushed to zero, or in float16 has hardly a digit left."""
    return 1e-7 if dtype == "float16" else float(np.finfo(stored_as(dtype)).tiny)


def stored_as(dtype: str) -> str:
    """Returns the narrowest of NumPy's types that holds this one. Quantised products give float32."""
    return "float32" if dtype in (*_NARROWED, *QUANTISED) else dtype


def rounded(value: Array, dtype: str) -> Array:
    """Rounds to the nearest number of this type, and returns that as float64."""
    with np.errstate(over="ignore"):
        value = value.astype(stored_as(dtype)).astype(np.float64)
    if dtype not in _NARROWED:
        return value
    fraction, exponent = np.frexp(value)
    return np.ldexp(np.round(np.ldexp(fraction, _NARROWED[dtype])), exponent - _NARROWED[dtype])
