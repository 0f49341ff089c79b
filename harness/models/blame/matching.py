"""Finds the tensors of a file that mean the same as those of its original, and the nodes in which the two differ."""

from collections.abc import Sequence

import onnx
from onnx import NodeProto, helper, numpy_helper

from harness.models.blame.network import PRODUCTS, Network
from harness.models.onnx_facts import constants_of


def with_dequantised(file: Network, original: Network) -> Network:
    """Adds floats for the tensors that a file has only as integers, under the names of ONNX Runtime's quantiser."""
    constants = constants_of(file.proto.graph)
    for name in original.activations():
        operands = [f"{name}_quantized", f"{name}_scale", f"{name}_zero_point"]
        if file.maker_of(name) or not file.maker_of(operands[0]) or not constants.keys() >= set(operands[1:]):
            continue
        # If the quantiser dropped a ReLU, the integers hold that one's result.
        match original.readers.get(name):
            case [reader] if reader.op_type in ("Clip", "Relu") and not file.maker_of(f"{reader.output[0]}_quantized"):
                name = reader.output[0]
        if not file.maker_of(name):
            file.proto.graph.node.append(helper.make_node("DequantizeLinear", operands, [name]))
    return Network(file.proto)


def match_tensors(file: Network, original: Network) -> dict[str, str]:
    """Returns the file's tensor for each of the original's activations and outputs that has one, in their order."""
    # A quantiser may have renamed the outputs.
    theirs = original.outputs if set(file.outputs) == set(original.outputs) else file.outputs
    outputs = dict(zip(original.outputs, theirs, strict=True))
    renamed, matched = _by_wiring(file, original), {}
    for name in original.activations():
        twin = renamed.get(name, name)
        if name in outputs:
            matched[name] = outputs[name]
        elif twin in file.varying and twin not in file.outputs and file.maker_of(twin):
            matched[name] = _as_handed_on(file, twin, original.maker_of(name))
    return matched | {name: twin for name, twin in outputs.items() if original.types.get(name, True)}


def _by_wiring(file: Network, original: Network) -> dict[str, str]:
    """Pairs the tensors by their places, if the two are wired alike but share none of their inner names."""
    pairs = {name: name for name in original.inputs}
    if len(file.nodes) != len(original.nodes) or (file.varying & original.varying) - {*pairs, *original.outputs}:
        return {}
    for ours, theirs in zip(file.nodes, original.nodes, strict=True):
        read = [pairs.get(name) for name in theirs.input if name in original.varying]
        if read != [name for name in ours.input if name in file.varying]:
            return {}
        pairs.update(zip(theirs.output, ours.output, strict=False))
    return pairs


def _as_handed_on(file: Network, tensor: str, meant: NodeProto | None) -> str:
    """Returns a tensor after its rounding to integers, unless it is rounded only for the sake of a product after it.

    A runtime fuses a layer with its rounding, and a quantiser drops a ReLU whose work the rounding does.
    """
    maker, readers = file.maker_of(tensor), file.readers.get(tensor, [])
    assert maker and meant
    if not readers or any(each.op_type != "QuantizeLinear" for each in readers):
        return tensor
    later = file.readers.get(readers[0].output[0], [])
    rounded = next((each.output[0] for each in later if each.op_type == "DequantizeLinear"), tensor)
    feeds_a_product = any(each.op_type in PRODUCTS for each in file.readers.get(rounded, []))
    is_own = maker.op_type in PRODUCTS or maker.op_type != meant.op_type
    return rounded if is_own or not feeds_a_product else tensor


def differing_nodes(
    file: Network, ours: Sequence[NodeProto], original: Network, theirs: Sequence[NodeProto]
) -> list[NodeProto]:
    """Lists those of the file's nodes that the original's lack, or else those of the original that the file lacks."""
    our_work, their_work = _work_of(file, ours), _work_of(original, theirs)
    added = [node for node, work in zip(ours, our_work, strict=True) if work not in their_work]
    return added or [node for node, work in zip(theirs, their_work, strict=True) if work not in our_work]


def _work_of(network: Network, nodes: Sequence[NodeProto]) -> list[object]:
    """Returns for each node all that decides its result, but for names."""
    constants = constants_of(network.proto.graph)

    def content(tensor: onnx.TensorProto | None) -> object:
        return tensor and (list(tensor.dims), numpy_helper.to_array(tensor).tobytes())

    return [
        (
            node.op_type,
            sorted(each.SerializeToString() for each in node.attribute),
            [content(constants.get(name)) for name in node.input],
        )
        for node in nodes
    ]
