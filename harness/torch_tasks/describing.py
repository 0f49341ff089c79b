"""Finds out what a module takes and gives, by running it."""

from __future__ import annotations

import contextlib
import json
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from harness.contract.forms import FROM_A_FILE, GGUF, HIDDEN_STATE, RANDOM_NUMBERS, ModuleOrigin
from harness.contract.magnitudes import are_alike
from harness.contract.tensors import save_tensors
from harness.errors import UsageError
from harness.torch_tasks.built import Built, OperatorHook, as_array
from harness.torch_tasks.call_source import arguments_source, outputs_source
from harness.torch_tasks.dependencies import Dependencies
from harness.torch_tasks.hub import build_outline, context_of, count_stored, stored_dtype
from harness.torch_tasks.loading import keep_hub_quiet, load_module

# Work that differs by less than this factor from one example to the next changes no ranking.
_NOTABLE_WORK = 1.1
# A longer argument may be a secret, and the description is kept.
_LONGEST_TEXT = 15


class _Caller:
    """Calls a module so that no call leaves a trace for the next, and notes what the calls changed."""

    def __init__(self, built: Built) -> None:
        self._built = built
        self._first = built.snapshot()
        self.changed_inputs: set[str] = set()
        self.keeps_state = False
        self.outputs_source = ""

    def __call__(self, inputs: Mapping[str, Any], seed: int = 0, restores: bool = True) -> dict[str, Any]:
        for set_seed in (random.seed, np.random.seed, torch.manual_seed):
            set_seed(seed)
        copies = {name: each.clone() for name, each in inputs.items()}
        try:
            result = self._built.result_for(copies)
            self.outputs_source = self.outputs_source or outputs_source(self._built, result)
            # An output may be the very tensor that holds the state.
            return {name: each.clone() for name, each in self._built.named(result).items()}
        finally:
            self.changed_inputs.update(name for name, each in copies.items() if each._version)
            self.keeps_state |= self._first.has_changed()
            if restores:
                self._first.restore()


class _WorkCounter(OperatorHook):
    """Notes which operators run, and counts the values that they compute."""

    def __init__(self) -> None:
        super().__init__()
        self.values = 0
        self.operators: list[str] = []

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), named: Any = None) -> Any:
        result = operator(*arguments, **(named or {}))
        self.operators.append(operator.__name__.partition(".")[0])
        self.values += sum(each.numel() for each in tree_leaves(result) if torch.is_tensor(each))
        return result


def describe(origin: ModuleOrigin, folder: Path, generates: bool) -> None:
    """Writes the module's description, its random weights and its own examples into `folder`."""
    dependencies = Dependencies(origin)
    keep_hub_quiet(origin)
    description = _outline(origin, folder) if generates else None
    description = description or _observe(load_module(origin, streamed=True), origin, folder)
    text = json.dumps({**description, "reads": dependencies.found()})
    (folder / "description.json").write_text(text, encoding="utf-8")


def _outline(origin: ModuleOrigin, folder: Path) -> dict[str, Any] | None:
    """Describes a language model from its config and its files' headers. It returns None if it must be run for that."""
    if origin.library == GGUF:
        from harness.torch_tasks.gguf_files import outline_gguf

        count, language = outline_gguf(origin, folder)
    elif origin.library == "transformers" and not origin.training and (module := build_outline(origin)):
        count, language = sum(each.numel() for each in module.parameters()), _language_of(module, origin)
        # A few missing weights, such as a new head's, are drawn at random. A file without most of them won't load.
        if count / 2 < count_stored(origin) < count:
            return None
    else:
        return None
    save_tensors(folder / "drawn", {})
    return {"parameter_count": count, "language": language}


def _language_of(module: Any, origin: ModuleOrigin) -> dict[str, Any]:
    stored = stored_dtype(origin) if origin.library == "transformers" else "float32"
    return {"vocabulary": module.config.vocab_size, "context": context_of(module), "stored_as": stored}


def _observe(built: Built, origin: ModuleOrigin, folder: Path) -> dict[str, Any]:
    """Runs the module and returns what that shows. Its random weights and its own examples go into `folder`."""
    inputs = {name: each.float() if each.is_floating_point() else each for name, each in built.inputs.items()}
    inputs = {name: each.detach().cpu() for name, each in inputs.items()}
    with torch.no_grad():
        call, varied = _Caller(built), {name: _randomise_constant(name, each) for name, each in inputs.items()}
        outputs = call(varied)
        if not outputs:
            raise UsageError("The module returns no tensor, so nothing could be checked. Return what it computes.")
        # After other inputs, so that an answer which depends on the last call's shows.
        values_decide_work = origin.library == FROM_A_FILE and _values_decide_work(call, varied)
        repeated, reseeded = call(varied), call(varied, seed=1)
        with _WorkCounter() as counter:
            call(varied)
        call(varied, restores=False)
        continued = call(varied)
        axis = origin.batch_axis
        batched, are_apart = ({}, False) if axis is None else _batching(call, varied, outputs, axis)

    def varies_by(name: str) -> str | None:
        causes = {HIDDEN_STATE: repeated, RANDOM_NUMBERS: reseeded}
        return next((cause for cause, other in causes.items() if not _are_alike(outputs[name], other[name])), None)

    module, weights = built.module, built.weights
    weights = {**weights, **{name: built.streamed.read(weights[name]) for name in built.drawn or () if built.streamed}}
    language = _language_of(module, origin) if built.generates else None
    drawn = weights if built.drawn is None else built.drawn
    save_tensors(folder / "drawn", {name: as_array(weights[name]) for name in drawn})
    save_tensors(folder / "examples", {name: as_array(each) for name, each in inputs.items()})
    return {
        "inputs": {
            name: {
                "dtype": str(as_array(each).dtype),
                "shape": [built.named_axes.get(name, {}).get(axis, size) for axis, size in enumerate(each.shape)],
                "batch_axis": batched.get(name),
            }
            for name, each in inputs.items()
        },
        "outputs": {
            name: {"dtype": str(as_array(each).dtype), "shape": list(each.shape), "varies_by": varies_by(name)}
            for name, each in outputs.items()
        },
        "call": {"arguments": arguments_source(built, _LONGEST_TEXT), "outputs": call.outputs_source},
        "changed_inputs": sorted(call.changed_inputs),
        "keeps_state": call.keeps_state,
        "answers_from_state": not all(_are_alike(each, continued[name]) for name, each in outputs.items()),
        "values_decide_work": values_decide_work,
        "part": built.part,
        "preprocesses": built.preprocesses,
        "sizes": {name: vars(each) for name, each in built.sizes.items()},
        "table_sizes": built.table_sizes,
        "keeps_examples_apart": are_apart,
        "parameter_count": sum(each.numel() for each in module.parameters()),
        "operators": counter.operators,
        "has_fast_path": any(getattr(each, "use_nested_tensor", False) for each in module.modules()),
        "learns": bool(built.trainable) and any(each.is_floating_point() for each in outputs.values()),
        "language": language,
    }


def _randomise_constant(name: str, tensor: Any) -> Any:
    """Replaces a constant example by a random one. Zeros would hide dropout and the mixing of examples."""
    is_constant = tensor.is_floating_point() and tensor.ndim and bool((tensor == tensor.flatten()[:1]).all())
    return torch.randn_like(tensor) if is_constant and "mask" not in name.lower() else tensor


def _values_decide_work(call: _Caller, inputs: Mapping[str, Any]) -> bool:
    """Tells whether the module does another amount of work on other values of the same shapes."""

    def work_for(changed: Mapping[str, Any]) -> int:
        with _WorkCounter() as counter:
            call({**inputs, **changed})
        return int(counter.values)

    amounts = [work_for({})]
    for factor in (0.5, 2):
        # Other values may not suit it. Integers index tables, so they only get smaller.
        with contextlib.suppress(Exception):
            floats = {name: x.flip(-1) * factor for name, x in inputs.items() if x.is_floating_point() and x.ndim}
            integers = {name: (x + 1) // 2 for name, x in inputs.items() if x.dtype in (torch.int32, torch.int64)}
            amounts.append(work_for({**floats, **integers}))
    return max(amounts) > _NOTABLE_WORK * min(amounts)


def _are_alike(one: Any, other: Any) -> bool:
    return are_alike(as_array(one), as_array(other), 1e-4)


def _batching(
    call: _Caller, inputs: Mapping[str, Any], outputs: Mapping[str, Any], axis: int
) -> tuple[dict[str, int], bool]:
    """Returns the batch's axis in each input that has one, and whether each example's answer is its own row.

    The batch is that axis of the first input, and of the others that are as long there, if one more example works.
    """
    count = next((each.shape[axis] for each in inputs.values() if each.ndim > axis), 0)
    # Beside a sequence that comes first, a padding mask still begins with the batch.
    as_long = [
        (name, fitting[0])
        for name, each in inputs.items()
        if (fitting := [index for index in (axis, 0) if each.shape[index : index + 1] == (count,)])
    ]
    # An input's first axis may equal the batch size by chance, as that of a shared mask can.
    for batched in (dict(as_long[:size]) for size in range(len(as_long), 0, -1)):
        try:
            grown = call({**inputs, **{name: _with_one_more(inputs[name], batched[name]) for name in batched}})
        except (RuntimeError, ValueError, IndexError, AssertionError):
            continue
        pairs = [(each, grown[name]) for name, each in outputs.items()]
        grow = all(few.shape[:1] == (count,) and more.shape[:1] == (count + 1,) for few, more in pairs)
        return batched, grow and not axis and all(_are_alike(few, more[:count]) for few, more in pairs)
    return {}, False


def _with_one_more(tensor: Any, axis: int) -> Any:
    """Adds an example. It differs from the others, or a module that mixes them could give the same answers."""
    new = tensor.narrow(axis, 0, 1)
    return torch.cat([tensor, new.flip(-1) / 2 + 0.25 if tensor.is_floating_point() else new.flip(-1)], axis)
