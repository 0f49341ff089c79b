"""Runs PyTorch's operators in float64, and rounds values as a narrower type would."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

from harness.torch_tasks.built import OperatorHook

_TF32_DIGITS = 11


def is_float(value: Any) -> bool:
    """Tells whether a value is a tensor of floats."""
    return bool(torch.is_tensor(value) and value.is_floating_point())


def widened(value: Any) -> Any:
    """Returns a tensor or a dtype in double precision. Anything else stays as it is."""
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if value is torch.complex64:
        return torch.complex128
    if torch.is_tensor(value) and value.is_complex():
        return value.to(torch.complex128)
    return value.double() if is_float(value) else value


def rounded(value: Any, dtype: str) -> Any:
    """Rounds to the nearest number of a type of float, and returns that as float64."""
    if dtype == "tf32":
        fraction, exponent = torch.frexp(value)
        return torch.ldexp((fraction * 2**_TF32_DIGITS).round() / 2**_TF32_DIGITS, exponent.double())
    # Masks are made with their type's lowest number, which must stay finite.
    is_mask = value.isfinite() & (value.abs() > 1e38)
    narrow = getattr(torch, dtype)
    # InFloat64 would turn the narrow type into float64.
    with _disable_current_modes():
        return torch.where(is_mask, value.sign() * torch.finfo(narrow).max, value).to(narrow).double()


def rounded_in_blocks(value: Any, bits: int, block: int) -> Any:
    """Rounds to signed integers with a scale for each block of the last axis, and returns what those stand for."""
    width, most = value.shape[-1], 2 ** (bits - 1) - 1
    blocks = torch.nn.functional.pad(value, (0, -width % block)).unflatten(-1, (-1, block))
    scales = blocks.abs().amax(-1, keepdim=True).clamp(min=1e-30) / most
    return ((blocks / scales).round() * scales).flatten(-2)[..., :width]


class InFloat64(OperatorHook):
    """Runs every operator in float64. With a `rounding`, each result keeps only the digits of that dtype."""

    def __init__(self, rounding: str | None) -> None:
        super().__init__()
        self.rounding = rounding

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if operator.is_view:
            return operator(*arguments, **(named or {}))
        # What it changes in place must stay the same tensor.
        kept = int(operator._schema.is_mutable)
        result = operator(*arguments[:kept], *tree_map(widened, arguments[kept:]), **tree_map(widened, named or {}))
        if self.rounding:
            for each in filter(is_float, tree_leaves(result)):
                each.copy_(rounded(each, self.rounding))
        return result
