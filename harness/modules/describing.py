"""Finds out what a module takes and gives, by running it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Mapping

import torch

from harness.contract.tensors import save_tensors
from harness.errors import UsageError
from harness.modules.built import Built, as_array

DRAWN, EXAMPLES = "drawn", "examples"


def describe(built: Built, batch_axis: int | None, folder: Path) -> dict[str, Any]:
    """The weights that it drew and its own examples go into `folder`."""
    inputs = {name: each.float() if each.is_floating_point() else each for name, each in built.inputs.items()}
    inputs = {name: each.detach().cpu() for name, each in inputs.items()}
    with torch.no_grad():
        # The first call makes the weights of lazy layers.
        _outputs(built, inputs)
        varied = {name: _varied(name, each) for name, each in inputs.items()}
        outputs, again = _outputs(built, varied), _outputs(built, varied)
        if not outputs:
            raise UsageError("The module returns no tensor, so nothing could be checked. Return what it computes.")
        batched, are_apart = ({}, False) if batch_axis is None else _batching(built, varied, outputs, batch_axis)
    weights = built.weights
    drawn = weights if built.drawn is None else built.drawn
    save_tensors(folder / DRAWN, {name: as_array(weights[name]) for name in drawn})
    save_tensors(folder / EXAMPLES, {name: as_array(each) for name, each in inputs.items()})
    return {
        "inputs": {
            name: {
                "dtype": _dtype_name(each),
                "shape": [built.named_axes.get(name, {}).get(axis, size) for axis, size in enumerate(each.shape)],
                "batch_axis": batched.get(name),
            }
            for name, each in inputs.items()
        },
        "outputs": {
            name: {"dtype": _dtype_name(each), "is_random": not _are_alike(each, again[name])}
            for name, each in outputs.items()
        },
        "sizes": {name: vars(each) for name, each in built.sizes.items()},
        "table_sizes": built.table_sizes,
        "keeps_examples_apart": are_apart,
        "parameter_count": sum(each.numel() for each in built.module.parameters()),
        "has_fast_path": any(getattr(each, "use_nested_tensor", False) for each in built.module.modules()),
        "learns": bool(built.trainable) and any(each.is_floating_point() for each in outputs.values()),
        "language": _language(built.module) if built.generates else None,
    }


def _varied(name: str, tensor: Any) -> Any:
    """An example of zeros gives only the shape, and would hide dropout and the mixing of examples."""
    is_constant = tensor.is_floating_point() and tensor.ndim and bool((tensor == tensor.flatten()[:1]).all())
    return torch.randn_like(tensor) if is_constant and "mask" not in name.lower() else tensor


def _outputs(built: Built, inputs: Mapping[str, Any]) -> dict[str, Any]:
    """Of copies, since a module may change its inputs in place."""
    return built.outputs_for({name: each.clone() for name, each in inputs.items()})


def _language(module: Any) -> dict[str, Any]:
    from harness.modules.hub import context_of

    return {"vocabulary": module.config.vocab_size, "context": context_of(module)}


def _dtype_name(tensor: Any) -> str:
    return str(as_array(tensor).dtype)


def _are_alike(one: Any, other: Any) -> bool:
    if one.shape != other.shape or not one.is_floating_point() or not one.numel():
        return bool(torch.equal(one, other))
    largest = float(one.nan_to_num(0, 0, 0).abs().max())
    return bool(torch.allclose(one, other, rtol=0, atol=1e-4 * largest, equal_nan=True))


def _batching(
    built: Built, inputs: Mapping[str, Any], outputs: Mapping[str, Any], axis: int
) -> tuple[dict[str, int], bool]:
    """The batch's axis in each input that has one, and whether each example's answer is its own row of the outputs.

    The batch is that axis of the first input, and of the others that are as long there, if one more example works.
    """
    count = next((each.shape[axis] for each in inputs.values() if each.ndim > axis), 0)
    # Beside a sequence that comes first, a padding mask still begins with the batch.
    as_long = [
        (name, fitting[0])
        for name, each in inputs.items()
        if (fitting := [place for place in (axis, 0) if each.shape[place : place + 1] == (count,)])
    ]
    # An input's first axis may equal the batch size by chance, as that of a shared mask can.
    for batched in (dict(as_long[:size]) for size in range(len(as_long), 0, -1)):
        try:
            grown = _outputs(
                built, {**inputs, **{name: _with_one_more(inputs[name], batched[name]) for name in batched}}
            )
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue
        pairs = [(each, grown[name]) for name, each in outputs.items()]
        grow = all(few.shape[:1] == (count,) and more.shape[:1] == (count + 1,) for few, more in pairs)
        return batched, grow and not axis and all(_are_alike(few, more[:count]) for few, more in pairs)
    return {}, False


def _with_one_more(tensor: Any, axis: int) -> Any:
    """The new example must differ from the others, or a module that mixes them could give the same answers."""
    new = tensor.narrow(axis, 0, 1)
    return torch.cat([tensor, new.flip(-1) / 2 + 0.25 if tensor.is_floating_point() else new.flip(-1)], axis)
