"""An output beside its truth, for every example that was checked."""

from collections.abc import Iterator, Sequence

import numpy as np

from harness.contract.tensors import Array
from harness.frozen import Frozen

# Rows are widened and compared in blocks of about this many values, so that memory stays near the output's own size.
_BLOCK = 2**20


class Pair(Frozen):
    """An output and its truth. All three arrays have the same shape, with at least one axis."""

    found: Array
    truth: Array
    # Where they count: not padding, and not where the model itself gives NaN.
    counted: Array
    # The example that each row answers, where that is known.
    examples: Sequence[int] | None = None
    # How often each example's answer stands in them.
    repeats: float = 1
    # Whether the first axis was added to the output's own, to hold its answers to several batches.
    is_stacked: bool = False

    def blocks(self) -> Iterator[tuple[slice, Array, Array]]:
        """Yields some rows at a time: which they are, and their found and true values in double precision."""
        step = max(1, _BLOCK * len(self.truth) // max(self.truth.size, 1))
        wide = np.result_type(self.found.dtype, self.truth.dtype, np.float64)
        for start in range(0, len(self.truth), step):
            rows = slice(start, start + step)
            yield rows, self.found[rows].astype(wide, copy=False), self.truth[rows].astype(wide, copy=False)


def join_answers(found: Sequence[Array], truth: Sequence[Array], orders: Sequence[Sequence[int]]) -> Pair:
    """Joins an output's answers to the batches that hold the examples in `orders`."""
    every = [example for order in orders for example in order]
    is_stacked = any(each.shape[:1] != (len(order),) for each, order in zip(truth, orders, strict=True))
    return Pair(
        join_batches(found, is_stacked),
        join_batches(truth, is_stacked),
        join_batches([np.ones(each.shape, bool) for each in truth], is_stacked),
        every if not is_stacked or len(every) == len(orders) else None,
        len(every) / len(set(every)),
        is_stacked,
    )


def join_batches(arrays: Sequence[Array], is_stacked: bool) -> Array:
    """Joins arrays along the first axis, or a new one. Where the inputs decide a size, shorter ones get zeros."""
    arrays = [np.asarray(each)[None] if is_stacked else np.asarray(each) for each in arrays]
    if len(arrays) == 1:
        return arrays[0]
    if len({each.ndim for each in arrays}) > 1:
        arrays = [each.reshape(len(each), -1) for each in arrays]
    largest = np.max([each.shape for each in arrays], axis=0)
    whole = np.zeros((sum(map(len, arrays)), *largest[1:]), np.result_type(*arrays))
    for each, rows in zip(arrays, np.split(whole, len(arrays)), strict=True):
        rows[tuple(map(slice, each.shape))] = each
    return whole
