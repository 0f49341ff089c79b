"""Stores an ONNX file's weights in blocks of 8 or 4 bits, with ONNX Runtime's MatMulNBitsQuantizer."""

from __future__ import annotations

import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper, numpy_helper
from onnxruntime.quantization.onnx_model import ONNXModel

from harness.contract.quantised import PRODUCT, TABLE, save_quantised
from harness.contract.tensors import Array
from harness.errors import UnsupportedError

_BLOCK = 32


def quantise_weights(model: onnx.ModelProto, home: Path, excluded: list[str], bits: int, saved_in: Path | None) -> None:
    """Quantises the products' weights in place. Those that aren't loaded are read from `home`, one at a time.

    A language model has a folder that its matrices are `saved_in` for the check. Its embedding is quantised too.
    """
    tools = _import_quantiser()
    if not hasattr(tools, "ir"):
        # Before it used onnx_ir, it could read no weights from disk.
        onnx.load_external_data_for_model(model, str(home))
    ONNXModel(model).replace_gemm_with_matmul()
    graph = model.graph
    floats = {each.name: each for each in graph.initializer}
    factors = {node.output[0]: node.input[1] for node in graph.node if node.op_type == "MatMul"}
    # Level 4 multiplies in integers. Without it, each step would first widen all weights to floats.
    config = tools.DefaultWeightOnlyQuantConfig(bits=bits, block_size=_BLOCK, is_symmetric=True, accuracy_level=4)
    quantiser = tools.MatMulNBitsQuantizer(model, nodes_to_exclude=excluded, algo_config=config)
    # It looks for weights in the working folder.
    before = Path.cwd()
    os.chdir(home)
    try:
        quantiser.process()
    finally:
        os.chdir(before)
    _drop_duplicates(graph)
    if saved_in:
        products = [node for node in graph.node if node.op_type == "MatMulNBits" and node.output[0] in factors]
        originals = {tuple(node.input[1:3]): floats[factors[node.output[0]]] for node in products}
        _Matrices(graph, home, bits, saved_in).save(originals, excluded, tools.DefaultWeightOnlyQuantizer(config))
        quantiser.model.clean_initializers()
    quantiser.model.topological_sort()
    onnx.load_external_data_for_model(model, str(home))


def _drop_duplicates(graph: onnx.GraphProto) -> None:
    """Keeps one copy of a weight that was quantised once for each layer that shares it."""
    first = {each.name: index for index, each in reversed(list(enumerate(graph.initializer)))}
    for index in sorted(set(range(len(graph.initializer))) - set(first.values()), reverse=True):
        del graph.initializer[index]


class _Matrices:
    """A language model's quantised matrices, each known by the names of its codes and its scales."""

    def __init__(self, graph: onnx.GraphProto, home: Path, bits: int, folder: Path) -> None:
        self._graph, self._home, self._bits, self._folder = graph, home, bits, folder
        self._stored = {each.name: each for each in graph.initializer}

    def save(self, originals: dict[Any, onnx.TensorProto], excluded: list[str], quantiser: Any) -> None:
        """Quantises the embedding, and saves it and the products' matrices for the check."""
        tied = set()
        for node in [each for each in self._graph.node if each.op_type == "Gather" and each.name not in excluded]:
            if (table := self._table_of(node)) is None or table.shape[1] % _BLOCK:
                continue
            alike = (names for names, each in originals.items() if _equal(self._rows_of(each), table))
            if names := next(alike, None):
                tied.add(names)
            elif node.input[0] in self._stored:
                names = f"{node.input[0]}_Q{self._bits}", f"{node.input[0]}_scales"
                for name, values in zip(names, quantiser.qbits_block_quant(np.ascontiguousarray(table.T))):
                    self._store(name, values)
                self._save_one(names, table, [TABLE])
            else:
                # It is the matrix of a head that is kept, and a second form of it would only add to the size.
                continue
            self._look_up_in(names, node, len(table))
        for names, original in originals.items():
            self._save_one(names, self._rows_of(original), [PRODUCT, TABLE] if names in tied else [PRODUCT])

    def _values(self, tensor: onnx.TensorProto) -> Array:
        if tensor.data_location != tensor.EXTERNAL:
            return numpy_helper.to_array(tensor)
        place = onnx.external_data_helper.ExternalDataInfo(tensor)
        return np.memmap(self._home / place.location, np.float32, "r", place.offset or 0, tuple(tensor.dims))

    def _rows_of(self, factor: onnx.TensorProto) -> Array:
        return self._values(factor).reshape(factor.dims[-2:]).T

    def _table_of(self, gather: onnx.NodeProto) -> Array | None:
        """Returns the matrix whose rows a node looks up. A tied embedding may be the head's matrix, transposed."""
        turned = {node.output[0]: node.input[0] for node in self._graph.node if node.op_type == "Transpose"}
        tensor = self._stored.get(turned.get(gather.input[0], gather.input[0]))
        if tensor is None or len(tensor.dims) != 2 or any(each.name == "axis" and each.i for each in gather.attribute):
            return None
        return self._rows_of(tensor) if gather.input[0] in turned else self._values(tensor)

    def _store(self, name: str, values: Array) -> str:
        self._graph.initializer.append(numpy_helper.from_array(values, name))
        self._stored[name] = self._graph.initializer[-1]
        return name

    def _look_up_in(self, names: tuple[str, str], gather: onnx.NodeProto, count: int) -> None:
        """Makes a Gather read the blocks that MatMulNBits reads, as onnxruntime-genai does for a tied embedding."""
        nodes, shape = self._graph.node, self._store(f"{gather.name}/rows", np.array([count, -1], np.int64))
        codes, scales = (f"{gather.name}/{part}" for part in ("codes", "scales"))
        settings: dict[str, Any] = {"bits": self._bits, "block_size": _BLOCK, "gather_axis": 0, "quantize_axis": 1}
        inputs, table = [codes, gather.input[1], scales], gather.input[0]
        gather.CopyFrom(
            helper.make_node(
                "GatherBlockQuantized", inputs, gather.output, gather.name, None, "com.microsoft", **settings
            )
        )
        nodes.extend(helper.make_node("Reshape", [old, shape], [new], new) for old, new in zip(names, (codes, scales)))
        if not any(table in node.input for node in nodes):
            for node in [each for each in nodes if table in each.output]:
                nodes.remove(node)

    def _save_one(self, names: tuple[str, str], original: Array, uses: list[str]) -> None:
        codes, scales = (self._values(self._stored[name]).reshape(len(original), -1) for name in names)
        if self._bits == 4:
            codes = np.stack([codes & 15, codes >> 4], axis=-1).reshape(len(original), -1)
        save_quantised(self._folder, original, codes, scales, -scales * 2 ** (self._bits - 1), _BLOCK, uses)


def _equal(first: Array, second: Array) -> bool:
    """Compares two matrices in pieces, so that those that differ are hardly read."""
    pieces = (slice(start, start + 1024) for start in range(0, len(first), 1024))
    return first.shape == second.shape and all(np.array_equal(first[each], second[each]) for each in pieces)


def _import_quantiser() -> Any:
    too_old = UnsupportedError(f"Release {ort.__version__} has no 8-bit MatMulNBits. Use dtype.method=dynamic.")
    try:
        import onnxruntime.quantization.matmul_nbits_quantizer as tools
    except ImportError as error:
        if (error.name or "").startswith("onnxruntime"):
            raise too_old from None
        raise UnsupportedError(
            f"dtype.method=weights needs the package {error.name}. Install it there with pip, or drop framework.python."
        ) from None
    if "bits" not in inspect.signature(tools.DefaultWeightOnlyQuantConfig).parameters:
        raise too_old
    return tools
