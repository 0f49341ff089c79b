"""Runs a model of transformers whose weights stay in their file, and are widened a few rows at a time."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from harness.contract.quantised import PRODUCT, TABLE
from harness.torch_tasks.rounding import rounded, rounded_in_blocks

if TYPE_CHECKING:
    from harness.torch_tasks.dequantising import QuantisedRows

_VALUES_AT_ONCE = 2**22
# Gives a parameter's values as they are stored.
Read = Callable[[], Any]


def build_without_weights(build: Callable[[], Any]) -> Any:
    """Builds a module with its buffers. Each parameter is one NaN in its shape, so that a use of it would show."""

    def on_no_device(module: Any, name: str, parameter: Any) -> Any:
        return parameter if parameter.is_meta else torch.nn.Parameter(parameter.to("meta"), requires_grad=False)

    with torch.nn.modules.module.register_module_parameter_registration_hook(on_no_device):
        module = build()
    if hasattr(module, "set_experts_implementation"):
        # The others multiply with all experts at once, and not in float64.
        module.set_experts_implementation("eager")
    stand_ins = {
        each: torch.nn.Parameter(torch.full((), torch.nan, dtype=each.dtype).expand(each.shape))
        for each in module.parameters()
    }
    for layer in module.modules():
        layer._parameters.update(
            {name: stand_ins[each] for name, each in layer._parameters.items() if each is not None}
        )
    return module


def _is_one_index(index: Any) -> bool:
    return isinstance(index, int) or (torch.is_tensor(index) and not index.ndim)


class StreamedWeights(TorchFunctionMode):  # type: ignore[misc]
    """Puts the real values in place of each parameter that a function is called with."""

    def __init__(self, module: Any, readers: Mapping[str, Read]) -> None:
        """Takes a module from `build_without_weights`, and makes each of its calls run under this mode."""
        super().__init__()
        self._readers = {id(each): readers[name] for name, each in module.named_parameters()}
        # They are kept so that no other tensor gets their ids.
        self._experts: list[Any] = []
        # The rows that take the place of the original's.
        self.quantised: QuantisedRows | None = None
        # The type that weights and products are rounded to, and the block in which quantised products round inputs.
        self.rounding: str | None = None
        self.product_block: int | None = None
        forward = module.forward

        @functools.wraps(forward)
        def streamed(*arguments: Any, **named: Any) -> Any:
            with self:
                return forward(*arguments, **named)

        module.forward = streamed

    def read(self, parameter: Any) -> Any:
        """Returns a parameter's values as they are stored."""
        return self._readers[id(parameter)]()

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        named = named or {}
        is_property = function.__name__ == "__get__" and function.__self__.__name__ not in ("T", "mT", "data")
        if is_property or not any(id(each) in self._readers for each in tree_leaves((arguments, named))):
            return function(*arguments, **named)
        with _disable_current_modes():
            if function is torch.nn.functional.embedding and id(arguments[1]) in self._readers:
                indices, table = arguments[:2]
                rows = self.read(table)[indices.flatten()]
                return self._widen(rows, table.dtype, TABLE)[0].unflatten(0, indices.shape)
            if function is torch.nn.functional.linear and id(arguments[1]) in self._readers:
                inputs, weight = arguments[:2]
                return self._product(inputs, self.read(weight), weight.dtype, *arguments[2:], **named)
            if function is torch.Tensor.__getitem__ and arguments[0].ndim == 3 and _is_one_index(arguments[1]):
                return self._one_expert(*arguments)
            # GPT-2's layers hold their weights transposed.
            if function is torch.addmm and id(arguments[2]) in self._readers and not named:
                bias, inputs, weight = arguments
                return self._product(inputs, self.read(weight).T, weight.dtype, bias)
            arguments, named = tree_map(self._whole, (arguments, named))
        return function(*arguments, **named)

    def _one_expert(self, experts: Any, index: Any) -> Any:
        """Returns a stand-in for one of several matrices that share a parameter."""
        self._experts.append(stand_in := experts.as_strided(experts.shape[1:], (0, 0)))
        self._readers[id(stand_in)] = lambda: self.read(experts)[index]
        return stand_in

    def _whole(self, value: Any) -> Any:
        if id(value) not in self._readers:
            return value
        stored = self.read(value)
        return self._widen(stored.reshape(-1, *stored.shape[-1:]), value.dtype, PRODUCT)[0].reshape(value.shape)

    def _widen(self, stored: Any, dtype: Any, use: str) -> tuple[Any, int | None]:
        """Returns some rows as they are computed with, and the block in which their product rounds its input."""
        rows, block = stored.float(), None
        if self.quantised and rows.ndim == 2:
            values, block = self.quantised.replace(rows.numpy(), use, self.product_block)
            rows = torch.from_numpy(values)
        return rounded(rows, self.rounding) if self.rounding else rows.to(dtype), block

    def _product(self, inputs: Any, stored: Any, dtype: Any, bias: Any = None) -> Any:
        by_block: dict[int | None, Any] = {None: inputs.to(dtype)}
        parts = []
        for some in stored.split(max(1, _VALUES_AT_ONCE // stored.shape[1])):
            rows, block = self._widen(some, dtype, PRODUCT)
            if block not in by_block:
                assert block
                by_block[block] = rounded_in_blocks(by_block[None], 8, block)
            parts.append(by_block[block] @ rows.T)
        result = torch.cat(parts, dim=-1) if parts[1:] else parts[0]
        result = result if bias is None else result + self._whole(bias)
        return rounded(result, self.rounding) if self.rounding else result
