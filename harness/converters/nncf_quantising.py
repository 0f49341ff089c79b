"""Quantises an OpenVINO model with NNCF."""

from __future__ import annotations

import os
from typing import Any, Iterable, Sequence

from harness.contract.job import Quantising
from harness.contract.tensors import Array
from harness.converters.ov_attention import ANGLES
from harness.errors import UnsupportedError

# NNCF's default comes first.
_GROUPS = (128, 64, 32, 16)


def quantise(
    network: Any, how: Quantising, feeds: Iterable[dict[str, Array]], four_bit_widths: Sequence[int] = ()
) -> Any:
    """Returns the int8 form of a network that was read from an ONNX file. Only the static method reads `feeds`.

    Given the widths of its matrices, it gives them four bits instead, but for the embedding and the head.
    """
    # This keeps it from reporting to its makers.
    os.environ["NNCF_CI"] = "1"
    try:
        import nncf
    except ImportError as error:
        raise UnsupportedError(
            f"OpenVINO quantises through NNCF, and this install lacks {error.name}. "
            "Install nncf there with pip, or drop framework.python."
        ) from None
    # It would take RoPE's tables for embeddings.
    ignored = nncf.IgnoredScope(names=_float_operations(network, how), patterns=[f"{ANGLES}.*"], validate=False)
    if four_bit_widths:
        # A group must divide every row. With -1, a whole row is one group.
        group = next((size for size in _GROUPS if not any(width % size for width in four_bit_widths)), -1)
        mode = nncf.CompressWeightsMode.INT4_ASYM
        return nncf.compress_weights(network, mode=mode, group_size=group, ignored_scope=ignored)
    if how.method != "static":
        # The CPU plugin's dynamic quantisation takes unsigned weights on every CPU that has it.
        return nncf.compress_weights(network, mode=nncf.CompressWeightsMode.INT8_ASYM, ignored_scope=ignored)
    examples = list(feeds)
    return nncf.quantize(
        network,
        nncf.Dataset(examples),
        subset_size=len(examples),
        model_type=nncf.ModelType.TRANSFORMER if how.has_attention else None,
        ignored_scope=ignored,
    )


def _float_operations(network: Any, how: Quantising) -> list[str]:
    """Names the operations that stay in floats.

    The reader renames a layer, or splits it into several operations. Only the last of those has the layer's tensor.
    """
    floats = {tensor for outputs in how.float_layers.values() for tensor in outputs}
    kept = {tensor for layer in how.kept for tensor in how.float_layers[layer]}
    found: dict[str, bool] = {}
    for operation in reversed(network.get_ordered_ops()):
        # Where the reader drops a layer, one tensor has the names of both.
        if tensors := {name for output in operation.outputs() for name in output.get_names()}:
            is_float = tensors <= floats or not kept.isdisjoint(tensors)
        else:
            readers = [each.get_node() for output in operation.outputs() for each in output.get_target_inputs()]
            is_float = any(found.get(each.get_friendly_name()) for each in readers)
        found[operation.get_friendly_name()] = is_float and operation.get_type_name() not in ("Constant", "Parameter")
    return [name for name, is_float in found.items() if is_float]
