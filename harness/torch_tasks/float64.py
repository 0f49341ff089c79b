"""A module's true answers: every operator in float64, also where the module itself asks for float32."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map

from harness.contract.forms import ModuleOrigin
from harness.contract.tensors import Array, load_tensors, save_tensors
from harness.torch_tasks.built import Built, OperatorHook, as_array, loss_of
from harness.torch_tasks.loading import load_module

T = TypeVar("T")
_TF32_DIGITS = 11


def _is_float(value: Any) -> bool:
    return bool(torch.is_tensor(value) and value.is_floating_point())


def _widened(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if value is torch.complex64:
        return torch.complex128
    if torch.is_tensor(value) and value.is_complex():
        return value.to(torch.complex128)
    return value.double() if _is_float(value) else value


def _rounded(value: Any, dtype: str) -> Any:
    if dtype == "tf32":
        fraction, exponent = torch.frexp(value)
        return torch.ldexp((fraction * 2**_TF32_DIGITS).round() / 2**_TF32_DIGITS, exponent.double())
    # Masks are made with their type's lowest number, which must stay finite.
    is_mask = value.isfinite() & (value.abs() > 1e38)
    narrow = getattr(torch, dtype)
    return torch.where(is_mask, value.sign() * torch.finfo(narrow).max, value).to(narrow).double()


class _InFloat64(OperatorHook):
    """Runs every operator in float64. With a `rounding`, each result keeps only the digits of that dtype."""

    def __init__(self, rounding: str | None) -> None:
        super().__init__()
        self._rounding = rounding

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        if operator.is_view:
            return operator(*arguments, **(named or {}))
        # What it changes in place must stay the same tensor.
        kept = int(operator._schema.is_mutable)
        result = operator(*arguments[:kept], *tree_map(_widened, arguments[kept:]), **tree_map(_widened, named or {}))
        if self._rounding:
            for each in filter(_is_float, tree_leaves(result)):
                each.copy_(_rounded(each, self._rounding))
        return result


def _as_tensors(feed: Mapping[str, Array]) -> dict[str, Any]:
    return {name: _widened(torch.from_numpy(np.array(each))) for name, each in feed.items()}


def _each_from_the_first_state(built: Built, parts: Sequence[T], keeps_state: bool) -> Iterator[T]:
    first = built.snapshot() if keeps_state else None
    for part in parts:
        yield part
        if first:
            first.restore()


def answer(
    origin: ModuleOrigin,
    folder: Path,
    feeds: list[str],
    rounding: str | None,
    last_positions: int | None = None,
    fast_path: bool = False,
) -> None:
    """Saves the outputs for the feeds in these folders, joined. A language model may give only `last_positions`."""
    arrays, built = [load_tensors(Path(each)) for each in feeds], load_module(origin, torch.float64)
    torch.set_default_dtype(torch.float64)
    for each in built.module.modules() if not fast_path else ():
        if hasattr(each, "use_nested_tensor"):
            each.use_nested_tensor = False
    parts = []
    with torch.no_grad():
        for weight in filter(_is_float, built.weights.values()) if rounding else ():
            weight.copy_(_rounded(weight, str(rounding)))
        for inputs in map(_as_tensors, _each_from_the_first_state(built, arrays, origin.keeps_state)):
            if rounding:
                inputs = {name: _rounded(x, rounding) if _is_float(x) else x for name, x in inputs.items()}
            with _InFloat64(rounding):
                if last_positions:
                    outputs = {"logits": built.module(**inputs, use_cache=False).logits[:, -last_positions:].clone()}
                else:
                    outputs = built.outputs_for(inputs)
            parts.append({name: as_array(each) for name, each in outputs.items()})
    joined = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts[1:] else parts[0]
    save_tensors(folder, joined)


def differentiate(
    origin: ModuleOrigin, folder: Path, feeds: list[str], labels: list[list[int]], shares: list[float]
) -> None:
    """Saves the gradients for the feeds in these folders. Each feed has its labels and its share of the loss."""
    built = load_module(origin, torch.float64)
    parts = list(zip((load_tensors(Path(each)) for each in feeds), map(np.array, labels), shares))
    torch.set_default_dtype(torch.float64)
    for feed, classes, share in _each_from_the_first_state(built, parts, origin.keeps_state):
        with _InFloat64(None):
            (share * loss_of(built.outputs_for(_as_tensors(feed)), torch.from_numpy(classes))).backward()
    save_tensors(folder, {name: as_array(each.grad) for name, each in built.trainable.items() if each.grad is not None})
