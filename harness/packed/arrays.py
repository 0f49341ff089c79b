"""Reads and writes a pack's files of arrays, and cuts examples into batches."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import IO, Any, Iterator, Mapping

import numpy as np

from harness.contract.tensors import Array
from harness.errors import UsageError
from harness.packed.manifest import Manifest


def read_arrays(path: Path, manifest: Manifest) -> dict[str, Array]:
    """Returns a .npy or .npz file's arrays by input, in the model's types, and with an axis for the examples."""
    names = list(manifest.inputs)
    try:
        stored = np.load(path)
        given = dict(stored) if isinstance(stored, np.lib.npyio.NpzFile) else {"": stored}
    except (ValueError, EOFError, zipfile.BadZipFile):
        kinds = f"{manifest.kind}s, or " if manifest.kind else ""
        raise UsageError(f"{path} holds no plain arrays. Give {kinds}a file from numpy.save or numpy.savez.") from None
    unlabelled = [each for name, each in given.items() if name != "labels"]
    if len(names) == len(unlabelled) == 1:
        given = {names[0]: unlabelled[0]}
    if absent := [name for name in names if name not in given]:
        raise UsageError(f"{path} has no array {absent[0]}. Give an .npz file with {', '.join(names)}.")
    return {name: _fit(given[name], f"{name} in {path}", **manifest.inputs[name]) for name in names}


def _fit(array: Array, what: str, dtype: str, shape: list[int], batch_axis: int | None) -> Array:
    if batch_axis is not None and array.ndim == len(shape) - 1:
        array = np.expand_dims(array, batch_axis)
    if array.ndim != len(shape):
        raise UsageError(f"{what} has the shape {list(array.shape)}, and the model takes one like {shape}. Give that.")
    if array.dtype.kind not in ("US" if dtype == "str" else "biuf" + np.dtype(dtype).kind):
        raise UsageError(f"{what} holds {array.dtype} values, and the model takes {dtype}. Give those.")
    with np.errstate(all="ignore"):
        fitted = array.astype(dtype)
    is_rounded = fitted.dtype.kind in "iub" and (fitted != array).any()
    if is_rounded or (fitted.dtype.kind == "f" and (np.isfinite(fitted) != np.isfinite(array)).any()):
        raise UsageError(f"{what} holds values that {dtype} can't hold. Give the model's own type.")
    return fitted


def write_arrays(file: Path | IO[bytes], arrays: Mapping[str, Array]) -> None:
    """Writes an .npz file that has the same bytes at any time, and whose arrays may have any name."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def count_examples(arrays: Mapping[str, Array], manifest: Manifest) -> int:
    """Counts the examples, and refuses arrays that don't agree in that."""
    counts = {arrays[name].shape[axis] for name, axis in _batch_axes(manifest).items()} or {1}
    if len(counts) > 1 or 0 in counts:
        raise UsageError("The arrays hold no examples, or different numbers of them. Give as many of each.")
    return int(counts.pop())


def batches_of(arrays: Mapping[str, Array], manifest: Manifest) -> Iterator[tuple[dict[str, Array], int]]:
    """Yields batches of the run's size, each with the count of its examples. The last one is filled with repeats."""
    axes, count = _batch_axes(manifest), count_examples(arrays, manifest)
    for start in range(0, count, manifest.batch):
        rows = np.minimum(np.arange(start, start + manifest.batch), count - 1)
        batch = {name: np.take(each, rows, axes[name]) if name in axes else each for name, each in arrays.items()}
        yield batch, min(manifest.batch, count - start)


def _batch_axes(manifest: Manifest) -> dict[str, Any]:
    return {name: each["batch_axis"] for name, each in manifest.inputs.items() if each["batch_axis"] is not None}
