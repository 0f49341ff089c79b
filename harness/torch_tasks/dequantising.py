"""Finds the quantised form of each row of the original's weights, by the row's fingerprint."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.contract.quantised import PRODUCT, TABLE, fingerprints, sampled_columns
from harness.contract.tensors import Array, load_tensors

# Rounding leaves 0.29 of a step, and scales in bfloat16 a little more.
_MOST_OF_A_STEP, _ERROR_OF_SCALES = 0.75, 0.01
# One-bit types come near this, and another matrix in a matrix's place leaves at least 1.
_MOST_OF_ANY = 0.75
_SAMPLED_ROWS = 1024


class QuantisedMatrix(NamedTuple):
    """One matrix as a runtime has it."""

    # For messages. It is None if only its place in the original is known.
    name: str | None
    fingerprints: Array
    uses: Sequence[str]
    # Gives the rows at some indices, in float32.
    read: Callable[[Array], Array]
    # The largest relative L2 error that quantising it so can leave.
    most_error: float
    # A product with it rounds its input in blocks of at least this length.
    input_block: int = 1


def saved_matrices(folder: Path) -> Iterator[QuantisedMatrix]:
    """Yields the matrices that an adapter saved with `save_quantised`."""
    for each in sorted(folder.iterdir(), key=lambda each: int(each.name)):
        saved = load_tensors(each)

        def read(rows: Array, matrix: Path = each) -> Array:
            # Loaded anew, since the small ones aren't mapped, and together would fill the memory.
            tensors = load_tensors(matrix)
            codes, block = tensors["codes"][rows], int(tensors["block"])
            scales, offsets = (np.repeat(tensors[name][rows], block, 1) for name in ("scales", "offsets"))
            return codes * scales[:, : codes.shape[1]] + offsets[:, : codes.shape[1]]

        some = np.arange(0, count := len(saved["codes"]), count // _SAMPLED_ROWS + 1)
        step, size = (float(np.sqrt(np.mean(np.square(x)))) for x in (saved["scales"], read(some)))
        most_error = _MOST_OF_A_STEP * step / (size or 1) + _ERROR_OF_SCALES
        yield QuantisedMatrix(None, np.array(saved["fingerprints"]), saved["uses"].tolist(), read, most_error)


class QuantisedRows:
    """Replaces rows of the original's weights, and notes how far from them their replacements lie."""

    def __init__(self, matrices: Sequence[QuantisedMatrix]) -> None:
        self._matrices = matrices
        # For each matrix: the squares of its errors and of the original's values, summed.
        self._squares = np.zeros((len(matrices), 2))
        self._is_placed = np.zeros(len(matrices), bool)
        self._index = {use: self._sorted_rows(use) for use in (PRODUCT, TABLE)}

    def _sorted_rows(self, use: str) -> Array:
        """Returns the fingerprint, the matrix and the index of each row that has this use, ordered by the first."""
        parts = [
            np.array([found, np.full(len(found), number, np.uint64), np.arange(len(found), dtype=np.uint64)])
            for number, (_, found, uses, *_) in enumerate(self._matrices)
            if use in uses
        ]
        rows = np.concatenate([np.zeros((3, 0), np.uint64), *parts], axis=1)
        return rows[:, np.argsort(rows[0], kind="stable")]

    def replace(self, rows: Array, use: str, usual_block: int | None) -> tuple[Array, int | None]:
        """Returns the rows as the runtime has them, and the block in which their product rounds its input."""
        known, matrices, indices = self._index[use]
        wanted = fingerprints(rows[:, sampled_columns(rows.shape[1])], rows.shape[1])
        places: Array = np.searchsorted(known, wanted)
        found = np.flatnonzero(places < len(known))
        found = found[known[places[found]] == wanted[found]]
        result, blocks = rows.copy() if len(found) else rows, []
        for number in np.unique(matrices[places[found]]).tolist():
            chosen = found[matrices[places[found]] == number]
            original, stored = rows[chosen], self._matrices[number].read(indices[places[chosen]].astype(np.int64))
            result[chosen] = stored
            self._squares[number] += [np.linalg.norm(stored - original) ** 2, np.linalg.norm(original) ** 2]
            self._is_placed[number] = True
            blocks.append(usual_block and max(usual_block, self._matrices[number].input_block))
        return result, max(filter(None, blocks), default=None)

    def findings(self) -> dict[str, object]:
        """Returns the fields of harness.models.references.language.WeightFindings."""
        with np.errstate(all="ignore"):
            errors = np.sqrt(self._squares[:, 0] / np.maximum(self._squares[:, 1], 1e-30))
        limits = np.fmin([each.most_error for each in self._matrices], _MOST_OF_ANY)
        worst = int(np.argmax(errors / limits))
        return {
            "unplaced": int(np.sum(~self._is_placed)),
            "worst": self._matrices[worst].name,
            "error": float(errors[worst]) if np.isfinite(errors[worst]) else None,
            "most_error": float(limits[worst]),
        }
