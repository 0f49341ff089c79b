"""Quantises an ONNX file with ONNX Runtime's own quantisers."""

from __future__ import annotations

import collections
import tempfile
from pathlib import Path
from typing import Any, Iterator

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.onnx_model import ONNXModel

from harness.contract.decoder import LOGITS
from harness.contract.job import Quantising
from harness.contract.tensors import Array
from harness.converters.ort_graphs import BASIC, has_external_data, has_fused_attention, optimise, save
from harness.converters.ort_weights import quantise_weights

_PRODUCTS = ["Gemm", "MatMul"]
_WEIGHTED = [*_PRODUCTS, "Conv", "ConvTranspose"]


def quantise(source: Path, target: Path, how: Quantising, feeds: Iterator[dict[str, Array]]) -> None:
    """Writes the int8 form of `source` to `target`. Only the static method reads `feeds`."""
    external_data = has_external_data(source)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, kept = _fold(source, how, folder)
        _name_nodes(model.graph)
        excluded = _float_nodes(model.graph, how, kept)
        if how.method == "weights":
            quantise_weights(model, folder, _with_matmul_names(excluded), 8, None)
            save(model, target, external_data=external_data)
            return
        if how.method == "static":
            _unshare_weights(model.graph)
            _prevent_fusions(model.graph, kept, set(excluded))
        # The axis that a scale for each channel needs came to QDQ with opset 13.
        opset = next(each.version for each in model.opset_import if each.domain in ("", "ai.onnx"))
        prepared = save(model, folder / "prepared.onnx", external_data=external_data)
        del model
        if how.method == "dynamic":
            quantization.quantize_dynamic(
                prepared,
                target,
                ["MatMul"],
                per_channel=True,
                nodes_to_exclude=_with_matmul_names(excluded),
                use_external_data_format=external_data,
            )
            return
        quantization.quantize_static(
            str(prepared),
            str(target),
            _Calibration(feeds),
            quant_format=quantization.QuantFormat.QDQ,
            # Calibration reads every tensor of these types, even those of excluded nodes.
            op_types_to_quantize=_WEIGHTED if how.has_attention else None,
            nodes_to_exclude=excluded,
            per_channel=opset >= 13,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            use_external_data_format=external_data,
            # A product's integer kernel can give floats, so logits need not be rounded.
            extra_options={"OpTypesToExcludeOutputQuantization": _PRODUCTS},
        )


def quantise_language_model(source: Path, target: Path, how: Quantising, bits: int, *, in_float16: bool) -> None:
    """Writes a language model with quantised weights to `target`, and saves those beside it for the check.

    With `in_float16`, a graph with fused attention computes in that type, since CUDA's attention has no float32.
    """
    if has_fused_attention(source):
        # It has nothing to fold, so its floats can stay on disk.
        model = onnx.load(str(source), load_external_data=False)
        quantise_weights(model, source.parent, list(how.float_layers), bits, target.parent)
        if in_float16:
            from onnxruntime.transformers.float16 import convert_float_to_float16

            model = convert_float_to_float16(model, keep_io_types=[LOGITS], disable_shape_infer=True)
            ONNXModel(model).topological_sort()
    else:
        with tempfile.TemporaryDirectory() as folder:
            model, kept = _fold(source, how, Path(folder))
        _name_nodes(model.graph)
        excluded = _with_matmul_names(_float_nodes(model.graph, how, kept))
        quantise_weights(model, source.parent, excluded, bits, target.parent)
    save(model, target, external_data=True)


class _Calibration(quantization.CalibrationDataReader):  # type: ignore[misc]
    def __init__(self, feeds: Iterator[dict[str, Array]]) -> None:
        self._feeds = feeds

    def get_next(self) -> Any:
        return next(self._feeds, None)


def _fold(source: Path, how: Quantising, folder: Path) -> tuple[onnx.ModelProto, set[str]]:
    """Returns the model with constants and normalisations folded, and the tensors that the kept layers give.

    Folding replaces and renames nodes, but leaves the graph's outputs. So those tensors are outputs meanwhile.
    """
    kept = {tensor for layer in how.kept for tensor in how.float_layers[layer]}
    exposed: set[str] = set()
    if kept:
        model = onnx.load(str(source))
        weighted = {node.output[0] for node in model.graph.node if node.op_type in _WEIGHTED}
        kept &= weighted
        exposed = kept - {each.name for each in model.graph.output}
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in sorted(exposed))
        source = save(model, folder / "exposed.onnx", external_data=has_external_data(source))
        del model
    model = onnx.load(str(optimise(source, folder / "folded.onnx", BASIC)))
    for each in [each for each in model.graph.output if each.name in exposed]:
        model.graph.output.remove(each)
    return model, kept


def _name_nodes(graph: onnx.GraphProto) -> None:
    """Names the unnamed nodes, since the quantisers tell nodes apart by name."""
    taken = {node.name for node in graph.node}
    for node in graph.node:
        if not node.name:
            node.name = node.output[0] + "/node" * (node.output[0] in taken)


def _float_nodes(graph: onnx.GraphProto, how: Quantising, kept: set[str]) -> list[str]:
    """Names the folded graph's nodes that stay in floats. A fused node has a new name, and a moved one a new tensor."""
    weights = {each.name for each in graph.initializer}
    floats = {tensor for outputs in how.float_layers.values() for tensor in outputs}

    def stays(node: onnx.NodeProto) -> bool:
        # A weighted layer may have taken over a float layer's tensor, by folding that layer in.
        if node.op_type in _WEIGHTED and weights.intersection(node.input[:2]):
            return node.output[0] in kept
        return node.name in how.float_layers or not floats.isdisjoint(node.output)

    return [node.name for node in graph.node if stays(node)]


def _with_matmul_names(names: list[str]) -> list[str]:
    """Adds the names that nodes get when the quantiser replaces a Gemm with a MatMul."""
    return [*names, *(f"{name}_MatMul" for name in names)]


def _unshare_weights(graph: onnx.GraphProto) -> None:
    """Gives each layer its own copy of a shared weight or bias.

    The static quantiser would round a kept layer's too, and the kernels of precise_int8 crash on a shared one.
    """
    weights = {each.name: each for each in graph.initializer}
    uses = collections.Counter(name for node in graph.node for name in node.input)
    for node in graph.node:
        for index, name in enumerate(node.input if node.op_type in _WEIGHTED else ()):
            if name in weights and uses[name] > 1:
                uses[name] -= 1
                copy = graph.initializer.add()
                copy.CopyFrom(weights[name])
                copy.name = node.input[index] = f"{name}/copy{uses[name]}"


def _prevent_fusions(graph: onnx.GraphProto, kept: set[str], excluded: set[str]) -> None:
    """Puts a Sum of one input, which changes no value, before each node that a session would wrongly group.

    It quantises even a kept layer if that lies right between two quantised ones. And it takes a Relu for part of the
    product before it, which then gets an integer kernel only if a quantised layer follows at once.
    """
    weights = {each.name for each in graph.initializer}
    quantised = [node for node in graph.node if node.op_type in _WEIGHTED and node.name not in excluded]
    products = {node.output[0] for node in quantised if node.op_type in _PRODUCTS}
    rounded = {node.input[0] for node in quantised}
    for position, node in reversed(list(enumerate(graph.node))):
        is_float_relu = node.op_type in ("Relu", "Clip") and node.input[0] in products and node.output[0] not in rounded
        if is_float_relu or (kept.intersection(node.output) and node.input[0] not in weights):
            name = f"{node.output[0]}/in_floats"
            graph.node.insert(position, onnx.helper.make_node("Sum", node.input[:1], [name], name))
            node.input[0] = name
