"""A module's true answers: every operator in float64, also where the module itself asks for float32."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch

from harness.contract.forms import ModuleOrigin
from harness.contract.tensors import Array, load_tensors, save_tensors
from harness.torch_tasks.built import Built, as_array, loss_of
from harness.torch_tasks.loading import load_module
from harness.torch_tasks.rounding import InFloat64, is_float, rounded, widened

T = TypeVar("T")


def _as_tensors(feed: Mapping[str, Array]) -> dict[str, Any]:
    return {name: widened(torch.from_numpy(np.array(each))) for name, each in feed.items()}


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
    fast_path: bool = False,
) -> None:
    """Saves the outputs for the feeds in these folders, joined."""
    arrays, built = [load_tensors(Path(each)) for each in feeds], load_module(origin, torch.float64, streamed=True)
    torch.set_default_dtype(torch.float64)
    for each in built.module.modules() if not fast_path else ():
        if hasattr(each, "use_nested_tensor"):
            each.use_nested_tensor = False
    parts = []
    with torch.no_grad():
        if built.streamed:
            built.streamed.rounding = rounding
        held = built.module.buffers() if built.streamed else built.weights.values()
        for weight in filter(is_float, held) if rounding else ():
            weight.copy_(rounded(weight, str(rounding)))
        for inputs in map(_as_tensors, _each_from_the_first_state(built, arrays, origin.keeps_state)):
            if rounding:
                inputs = {name: rounded(x, rounding) if is_float(x) else x for name, x in inputs.items()}
            with InFloat64(rounding):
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
        with InFloat64(None):
            (share * loss_of(built.outputs_for(_as_tensors(feed)), torch.from_numpy(classes))).backward()
    save_tensors(folder, {name: as_array(each.grad) for name, each in built.trainable.items() if each.grad is not None})
