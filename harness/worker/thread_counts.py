"""Asks the BLAS that NumPy loaded how many threads it uses."""

from __future__ import annotations

import ctypes
from pathlib import Path

import numpy as np

_QUERIES = ("openblas_get_num_threads64_", "scipy_openblas_get_num_threads64_", "openblas_get_num_threads")


def blas_threads() -> int | None:
    package = Path(np.__file__).parent
    for file in [*package.parent.glob("numpy.libs/*openblas*"), *package.glob(".dylibs/*openblas*")]:
        library = ctypes.CDLL(str(file))
        for query in _QUERIES:
            if hasattr(library, query):
                return int(getattr(library, query)())
    return None
