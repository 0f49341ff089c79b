"""What `blame` studies: an ONNX file and its original, on one batch of examples whose true outputs are known."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import helper

from harness.contract.tensors import Array, Examples, handover_folders, load_tensors, save_tensors
from harness.frozen import Frozen
from harness.models.blame.departure import departure
from harness.models.blame.matching import match_tensors, with_dequantised
from harness.models.blame.network import Network
from harness.models.checks.truth import USERS, Truth, spread_over
from harness.models.model import NoReferenceError
from harness.models.onnx_facts import computing_dtype
from harness.models.sources.onnx_model import OnnxSource
from harness.models.stored import StoredModel
from harness.models.translate.export import save_onnx


class Case(Frozen):
    """The files of one study. Its folder holds the inputs, the true outputs, and which of their values count."""

    folder: Path
    # What the framework runs, and what that should compute. They are one, unless it is quantised or has a reference.
    file: Path
    original: Path
    # The file's tensor for each of the original's that can be compared, in the order of their making.
    tensors: dict[str, str]
    # The original's outputs.
    outputs: list[str]
    is_quantised: bool
    has_users_truth: bool

    @property
    def inner_tensors(self) -> list[str]:
        return [name for name in self.tensors if name not in self.outputs]

    def inputs(self) -> dict[str, Array]:
        return load_tensors(self.folder / "inputs")

    def networks(self) -> tuple[Network, Network]:
        """Reads the file and its original."""
        file = Network.read(self.file)
        return file, file if self.original == self.file else Network.read(self.original)

    def counted(self) -> dict[str, Array]:
        """Marks what is no padding, in each of the file's outputs that has some."""
        return load_tensors(self.folder / "counted")

    def error_of(self, found: Path) -> float:
        """Returns how far the outputs in this folder depart from the truth."""
        return _error(load_tensors(found), load_tensors(self.folder / "truth"), self.counted())


def rank_batches(stored: StoredModel, batches: Sequence[int], scratch: Path) -> list[tuple[float, list[int]]]:
    """Returns the error and the examples of each batch that a worker handed over, the one furthest off first."""
    ranked = []
    for batch in dict.fromkeys(batches):
        for number, order in enumerate(Examples.load(stored.examples).orders(batch, stored.seed)):
            found = load_tensors(handover_folders(scratch, batch, number)[0])
            truths, counted, _ = _true_outputs(stored, order)
            ranked.append((_error(found, truths, counted), order))
    return sorted(ranked, key=lambda each: -each[0])


def open_case(stored: StoredModel, order: list[int], given: Path | None, quantised: Path | None, folder: Path) -> Case:
    """Writes the case for these examples. `given` is the model's ONNX file, if it has been made already."""
    given = given or _users_file(stored, len(order), folder / "given")
    original_file = _users_file(stored.original, len(order), folder / "original") if stored.original else given
    file = quantised or given
    network = original = Network.read(file)
    if file != original_file:
        original, count = Network.read(original_file), len(network.nodes)
        if len((network := with_dequantised(network, original)).nodes) > count:
            file = _save(network.proto, folder / "file")
    batch = Examples.load(stored.examples).batch_of(order)
    truths, counted, has_users_truth = _true_outputs(stored, order)
    save_tensors(folder / "inputs", {name: in_type_of(network, name, batch[name]) for name in network.inputs})
    save_tensors(folder / "truth", truths)
    save_tensors(folder / "counted", counted)
    tensors = match_tensors(network, original)
    is_quantised = bool(quantised) or computing_dtype(network.proto.graph) == "int8"
    return Case(folder, file, original_file, tensors, original.outputs, is_quantised, has_users_truth)


def in_type_of(network: Network, tensor: str, value: Array) -> Array:
    """Converts a value to the type that this tensor has in the file."""
    if value.dtype.kind in "US":
        return value
    return value.astype(helper.tensor_dtype_to_np_dtype(network.type_of(tensor, value)), copy=False)


def _users_file(stored: StoredModel, batch: int, folder: Path) -> Path:
    source = stored.model.source
    assert isinstance(source, OnnxSource)
    return _save(source.edited(batch), folder) if source.needs_edits(batch) else source.cached_file()


def _save(proto: onnx.ModelProto, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    save_onnx(proto, folder)
    return folder / "model.onnx"


def _true_outputs(stored: StoredModel, order: list[int]) -> tuple[dict[str, Array], dict[str, Array], bool]:
    """Returns the outputs that the check expects, which of their values count, and whether the user gave any."""
    truth, truths, counted, sources = Truth(stored, len(order)), {}, {}, set()
    truth.orders = [order]
    for name, facts in stored.model.outputs.items():
        with contextlib.suppress(NoReferenceError):
            if facts.dtype and not facts.varies_by:
                [truths[name]], against = truth.of(name)
                sources.add(against)
                shape = truths[name].shape
                if masks := truth.masks(name, [shape]):
                    is_known = stored.model.zeros_mark_padding and len(shape) > 2
                    if (padding := 0 if is_known else truth.padding_value(name, masks)) is not None:
                        counted[name] = np.array(spread_over(masks[0] != padding, shape))
    return truths, counted, USERS in sources


def _error(found: Mapping[str, Array], truths: Mapping[str, Array], counted: Mapping[str, Array]) -> float:
    return max((departure(found.get(name), truths[name], counted.get(name, True)) for name in truths), default=0.0)
