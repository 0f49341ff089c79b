"""Reads a user's inputs and expected outputs as arrays, and holds them against what the model takes and gives."""

import json
import pickle
import shutil
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from harness.config.spec import ModelSpec
from harness.contract.media_folders import MOST_EXAMPLES
from harness.contract.rows import files_in, in_chunks, mapped, read_rows, require_room
from harness.contract.tensors import NAMES, Array, save_tensors
from harness.errors import UsageError, suggest
from harness.frozen import Frozen
from harness.models.model import CHECKED_EXAMPLES, InputFacts
from harness.system.cache import fill_once
from harness.system.users_files import UsersFiles

_LABELS = "labels"


class UsersData(Frozen, kw_only=True):
    """All examples of model.input, as arrays that stay on disk."""

    path: Path
    sha256: str
    # The .npy file for each input.
    files: dict[str, str]
    # As the user wrote them.
    labels: list[str] | None = None
    # The rest is set for texts, images and sounds: which of those they are, where each one is, and the names that the
    # model's library has for each class.
    kind: str | None = None
    places: list[str] | None = None
    classes: list[list[str]] | None = None
    # Examples to check in place of the usual ones.
    chosen: Sequence[int] = ()

    def place(self, index: int) -> str:
        """Says where the user finds an example."""
        return self.places[index] if self.places else f"the example with index {index} in {self.path}"

    def arrays(self) -> dict[str, Array]:
        """Maps the arrays, to look at their shapes."""
        return {name: mapped(file) for name, file in self.files.items()}

    def batch_axes(self, inputs: Mapping[str, InputFacts]) -> dict[str, int]:
        """Returns the axis that holds the examples, for each array that has one. A single example may lack it."""
        ranked = [name for name, each in self.arrays().items() if each.ndim == len(inputs[name].shape)]
        return {name: axis for name in ranked if (axis := inputs[name].batch_axis) is not None}

    def count(self, inputs: Mapping[str, InputFacts]) -> int:
        """Counts the examples, and refuses arrays that don't agree in that."""
        arrays, axes = self.arrays(), self.batch_axes(inputs)
        batched = [name for name in arrays if inputs[name].batch_axis is not None]
        counts = {name: arrays[name].shape[axes[name]] if name in axes else 1 for name in batched}
        if len(set(counts.values()) | ({len(self.labels)} if self.labels else set())) > 1:
            counts |= {_LABELS: len(self.labels)} if self.labels else {}
            listed = ", ".join(f"{count} for {name}" for name, count in counts.items())
            raise UsageError(
                f"model.input: {self.path} holds different numbers of examples: {listed}. Give as many of each."
            )
        if (count := max(counts.values(), default=1)) > MOST_EXAMPLES:
            raise UsageError(
                f"model.input: {self.path} holds over {MOST_EXAMPLES:,} examples, the limit. Give a sample."
            )
        return count

    def checked(self, inputs: Mapping[str, InputFacts]) -> list[int]:
        """Lists the examples that are timed and checked. Files are often sorted by class, so theirs are spread out."""
        count = self.count(inputs)
        few = min(count, CHECKED_EXAMPLES)
        usual = [index * count // few if self.kind else index for index in range(few)]
        return list(dict.fromkeys([*(index for index in self.chosen if index < count), *usual]))[:few]

    def read(
        self, order: Sequence[int], inputs: Mapping[str, InputFacts], tables: Mapping[str, int]
    ) -> dict[str, Array]:
        """Reads these examples in the model's types. `tables` has the size of each table that an input indexes."""
        axes = self.batch_axes(inputs)
        arrays = {
            name: read_rows(file, order, axes[name]) if name in axes else np.load(file)
            for name, file in self.files.items()
        }
        fitted = _fit_inputs(self.path, arrays, inputs)
        _require_indices_within(self.path, fitted, tables)
        return fitted

    def require_valid(self, inputs: Mapping[str, InputFacts], tables: Mapping[str, int]) -> None:
        """Reads all examples, and refuses the first that the model can't take."""
        count = self.count(inputs)
        for part in in_chunks(range(count), sum(each.nbytes for each in self.arrays().values()) // count):
            try:
                self.read(part, inputs, tables)
            except UsageError as error:
                while len(part) > 1:
                    half = len(part) // 2
                    try:
                        self.read(part[:half], inputs, tables)
                        part = part[half:]
                    except UsageError:
                        part = part[:half]
                raise UsageError(f"{error} It is first so in {self.place(part[0])}." if count > 1 else error) from None


def read_input_arrays(spec: ModelSpec, names: Sequence[str], files: UsersFiles) -> UsersData:
    """Reads a model.input that holds arrays, for a model with these inputs."""
    path = spec.input
    assert path
    found, labels = _unpack(path, "model.input", files), None
    if _LABELS not in names and (file := found.pop(_LABELS, None)) and spec.label_column is None:
        if (array := mapped(file)).ndim > 2 or array.size != len(np.atleast_1d(array)) or array.size > MOST_EXAMPLES:
            raise UsageError(
                f"model.input: labels in {path} has the shape {list(array.shape)}. Give one for each example."
            )
        labels = array.astype(str).ravel().tolist()
    return UsersData(
        path=path, sha256=files.sha256(path), files=_by_tensor(found, path, "model.input", names), labels=labels
    )


def read_expected(path: Path, names: Sequence[str], files: UsersFiles) -> dict[str, Array]:
    """Maps the arrays of model.expected, by output."""
    found = _by_tensor(_unpack(path, "model.expected", files), path, "model.expected", names)
    return {name: mapped(file) for name, file in found.items()}


def _by_tensor(found: dict[str, str], path: Path, key: str, names: Sequence[str]) -> dict[str, str]:
    """Returns the arrays' files by tensor name. A file of one array is the first tensor's."""
    if list(found) in ([""], ["arr_0"]) and "arr_0" not in names and names:
        found = {names[0]: next(iter(found.values()))}
    for name, file in found.items():
        if name not in names:
            raise UsageError(
                f"{key}: {path} holds '{name}', and the model has no such tensor. {suggest(name, names)} "
                "Write it as numpy.savez(FILE, NAME=array)."
            )
        if (array := mapped(file)).dtype.kind not in "fiubUS" or array.shape[:1] == (0,):
            raise UsageError(f"{key}: {name} in {path} is empty, or is no array of numbers or text. Write it again.")
    if not found:
        raise UsageError(f"{key}: {path} holds no array. Write it as numpy.savez(FILE, NAME=array).")
    return found


def _unpack(path: Path, key: str, files: UsersFiles) -> dict[str, str]:
    """Returns an .npy file in the cache for each array of a user's file, by the array's name."""
    copy = files.copy_of(path)

    def fill(folder: Path) -> None:
        if path.suffix == ".pb":
            import onnx

            save_tensors(folder, {"": onnx.numpy_helper.to_array(onnx.load_tensor(copy, "protobuf"))})
            return
        with zipfile.ZipFile(copy) as archive:
            members = archive.infolist()
            require_room(sum(each.file_size for each in members), folder)
            (folder / NAMES).write_text(json.dumps([each.filename.removesuffix(".npy") for each in members]))
            for member, file in zip(members, files_in(folder).values(), strict=True):
                with archive.open(member) as source, Path(file).open("wb") as target:
                    shutil.copyfileobj(source, target)

    try:
        is_packed = path.suffix == ".pb" or zipfile.is_zipfile(copy)
        found = files_in(fill_once(Path(f"{copy.parent}-arrays"), fill)) if is_packed else {"": str(copy)}
        for file in found.values():
            mapped(file)
    except (MemoryError, UsageError):
        raise
    except Exception as error:
        # NumPy and protobuf raise many types for a file that is not theirs.
        with copy.open("rb") as stream:
            is_pickle = stream.read(1) == pickle.PROTO
        if is_pickle or "Python objects" in str(error):
            raise UsageError(
                f"{key}: {path} holds pickled Python objects, which could run code and are never loaded. "
                "Save plain arrays: numpy.savez(FILE, NAME=array) takes several."
            ) from None
        others = " Texts go in a .txt, .csv, .tsv or .jsonl file." if key == "model.input" else ""
        raise UsageError(
            f"{key}: {path} is not one whole array, nor a set of named ones. "
            f"Write it with numpy.save or numpy.savez.{others}"
        ) from None
    return found


def _fit_inputs(path: Path, arrays: Mapping[str, Array], inputs: Mapping[str, InputFacts]) -> dict[str, Array]:
    """Gives the arrays the model's types and their batch's axis. Their sizes have been checked already."""
    fitted = {}
    for name, array in arrays.items():
        facts = inputs[name]
        if array.ndim < len(facts.shape):
            array = np.expand_dims(array, facts.batch_axis or 0)
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise UsageError(f"model.input: {name} in {path} holds NaN or infinite values. Give finite ones.")
        fitted[name] = _as_type(array, facts.dtype, f"model.input: {name} in {path}")
    return fitted


def _as_type(array: Array, dtype: str, what: str) -> Array:
    if (array.dtype.kind in "US") == (dtype == "str"):
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if dtype == "str" or (np.isfinite(converted) if converted.dtype.kind == "f" else converted == array).all():
            return converted
    raise UsageError(f"{what} holds {array.dtype} values that don't fit the model's {dtype}. Convert them first.")


def _require_indices_within(path: Path, arrays: Mapping[str, Array], table_sizes: Mapping[str, int]) -> None:
    """Refuses an input that holds an index beyond its table."""
    for name in arrays.keys() & table_sizes.keys():
        indices = arrays[name].ravel() if arrays[name].dtype.kind in "iu" else np.zeros(0)
        if len(beyond := indices[(indices < 0) | (indices >= table_sizes[name])]):
            raise UsageError(
                f"model.input: {name} in {path} holds {beyond[0]}, but indexes a table of {table_sizes[name]} rows. "
                "Use this model's own tokenizer."
            )


def examples_axis(path: Path | None, name: str, array: Array, count: int, declared: int | None) -> int:
    """Returns the axis of an expected output that holds its `count` examples."""
    fitting = [axis for axis, size in enumerate(array.shape) if size == count]
    if declared in fitting:
        return int(declared or 0)
    if fitting[:1] == [0] or len(fitting) == 1:
        return fitting[0]
    raise UsageError(
        f"model.expected: {name} in {path} has the shape {list(array.shape)}, but model.input holds {count} examples. "
        "Give one output for each."
    )
