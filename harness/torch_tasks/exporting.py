"""Writes a module as an ONNX file that takes any batch, and any length where the module does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir
import torch

from harness.contract.forms import ModuleOrigin
from harness.torch_tasks.built import Built
from harness.torch_tasks.language import FlatCache
from harness.torch_tasks.loading import load_module
from harness.torch_tasks.node_names import name_nodes
from harness.torch_tasks.rewrites import rewrite_for_runtimes

# The lowest that the exporter writes. ONNX Runtime loads it from 1.14 on.
_OPSET, _IR_VERSION = 18, 8
_LARGEST_INLINE_BYTES = 2**30


class _ByPosition(torch.nn.Module):  # type: ignore[misc]
    """Wraps a module to take inputs by position. Floats go in as float32, and float16 comes out as float32."""

    def __init__(self, built: Built, dtype: Any) -> None:
        super().__init__()
        self.module, self._built, self._dtype = built.module, built, dtype

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        outputs = self._built.outputs_for(dict(zip(self._built.inputs, _cast_floats(self._dtype, tensors))))
        return _cast_floats(torch.float32 if self._dtype == torch.float16 else self._dtype, list(outputs.values()))


def _cast_floats(dtype: Any, tensors: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each.to(dtype) if each.is_floating_point() else each for each in tensors)


def export(origin: ModuleOrigin, folder: Path, dtype: str, **signature: Any) -> None:
    """Exports the module. Without a `signature` it is a language model, with one graph for prompt and tokens."""
    built = load_module(origin, getattr(torch, dtype), for_export=True)
    if signature:
        _export_forward(built, getattr(torch, dtype), folder, **signature)
    else:
        decoder = FlatCache(built.module)
        _export(decoder, *decoder.signature(), folder)


def _export_forward(
    built: Built, dtype: Any, folder: Path, shapes: Mapping[str, Any], free_axes: Mapping[str, Any], outputs: list[str]
) -> None:
    """Exports one forward pass. `free_axes` has for each input a list of axes with their names."""
    examples = {}
    for name, tensor in built.inputs.items():
        tensor = tensor.detach().cpu()
        # Its values are repeated or cut to the shape.
        for axis, size in enumerate(shapes[name]):
            tensor = tensor.index_select(axis, torch.arange(size) % tensor.shape[axis])
        examples[name] = tensor.float() if tensor.is_floating_point() else tensor
    _export(_ByPosition(built, dtype), examples, {name: dict(free_axes[name]) for name in examples}, outputs, folder)


def _export(
    module: Any, examples: dict[str, Any], free_axes: dict[str, dict[int, str]], outputs: list[str], folder: Path
) -> None:
    # Not through eval(), which would reach the module inside.
    module.training = False
    with torch.no_grad():
        model = torch.onnx.export(
            module,
            tuple(examples.values()),
            input_names=list(examples),
            output_names=outputs,
            dynamic_shapes=(tuple(free_axes.values()),) if any(free_axes.values()) else None,
            opset_version=_OPSET,
            dynamo=True,
            verbose=False,
        ).model
    rewrite_for_runtimes(model.graph)
    name_nodes(model.graph)
    model.ir_version = _IR_VERSION
    size = sum(each.const_value.nbytes for each in model.graph.initializers.values())
    onnx_ir.save(model, folder / "model.onnx", external_data="model.data" if size > _LARGEST_INLINE_BYTES else None)
