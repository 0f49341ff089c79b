"""Builds a module from its origin, with the same weights in every process."""

from __future__ import annotations

import dataclasses
import inspect
import os
import random
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from harness.contract.forms import FROM_A_FILE, GGUF, ModuleOrigin
from harness.contract.tensors import load_tensors
from harness.errors import UsageError
from harness.torch_tasks.built import Built
from harness.torch_tasks.hub import build_outline, count_stored, from_timm, from_transformers, stored_dtype
from harness.torch_tasks.streaming import StreamedWeights, build_without_weights
from harness.worker.importing import import_users_file, without_collections

_RETURN = "Return a torch.nn.Module and its example inputs, as in `return model, (x,)`."


def load_module(
    origin: ModuleOrigin, dtype: Any = torch.float32, *, for_export: bool = False, streamed: bool = False
) -> Built:
    """Builds a module on the CPU, in this dtype. A language model that is `streamed` leaves its weights on disk."""
    keep_hub_quiet(origin)
    if origin.library == GGUF:
        from harness.torch_tasks.gguf_files import build_from_gguf

        module, readers = build_from_gguf(origin, dtype)
        return Built(module.eval(), {}, streamed=StreamedWeights(module, readers))
    if streamed and origin.library == "transformers" and (outline := build_outline(origin)):
        return _streamed(origin, outline, dtype)
    for seed in (random.seed, np.random.seed, torch.manual_seed):
        seed(origin.seed)
    if origin.library == FROM_A_FILE:
        built = _from_a_file(origin)
    else:
        with without_collections():
            built = from_timm(origin) if origin.library == "timm" else from_transformers(origin, dtype, for_export)
    if any(map(torch.nn.parameter.is_lazy, built.weights.values())):
        # The first call makes the weights of lazy layers.
        with torch.no_grad():
            built.module.eval()
            built.outputs_for({name: each.clone() for name, each in built.inputs.items()})
    if origin.library != "transformers":
        built.module.to("cpu", dtype)
    if origin.drawn_weights:
        # Another release of PyTorch may draw other numbers from the same seed.
        weights = built.weights
        with torch.no_grad():
            for name, value in load_tensors(Path(origin.drawn_weights)).items():
                weights[name].copy_(torch.from_numpy(np.array(value)))
    built.module.train(origin.training)
    return built


def keep_hub_quiet(origin: ModuleOrigin) -> None:
    """Sets Hugging Face's variables, which it reads at its import. A hub model's files are all there."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    if origin.library != FROM_A_FILE:
        os.environ["HF_HUB_OFFLINE"] = os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"


def _streamed(origin: ModuleOrigin, outline: Any, dtype: Any) -> Built:
    """Builds a language model in this dtype, over its weights as they are stored. Those are mapped, and not read."""
    # Weights that are drawn at random have all the digits of float32.
    is_stored_whole = count_stored(origin) >= sum(each.numel() for each in outline.parameters())
    built = load_module(origin, getattr(torch, stored_dtype(origin)) if is_stored_whole else torch.float32)
    mapped = built.module
    # Built again, since buffers such as RoPE's frequencies are computed in the type that it is built in.
    module = build_without_weights(lambda: type(mapped)._from_config(mapped.config, dtype=dtype))
    saved = mapped.state_dict()
    for name, buffer in module.named_buffers():
        buffer.copy_(saved.get(name, buffer))
    readers = {name: each.detach for name, each in mapped.named_parameters(remove_duplicate=False)}
    return dataclasses.replace(built, module=module.train(origin.training), streamed=StreamedWeights(module, readers))


def _from_a_file(origin: ModuleOrigin) -> Built:
    file = import_users_file(origin.path, origin.copy)
    build = getattr(file, "build", None)
    if not callable(build):
        raise UsageError(f"{origin.path} defines no function build(). Write one. {_RETURN}")
    try:
        inspect.signature(build).bind(**origin.params)
    except TypeError as error:
        raise UsageError(
            f"{origin.path}: build{inspect.signature(build)} can't be called: {error}. "
            "Give its arguments as model.params.NAME=value."
        ) from None
    result = build(**origin.params)
    if not (isinstance(result, (tuple, list)) and len(result) > 1 and isinstance(result[0], torch.nn.Module)):
        raise UsageError(f"{origin.path}: build() returned a {type(result).__name__}. {_RETURN}")
    module, examples = result[0], result[1] if len(result) == 2 else result[1:]
    arguments = dict(examples) if isinstance(examples, Mapping) else _by_position(module, examples)
    for name, each in arguments.items():
        if not (each is None or torch.is_tensor(each) or isinstance(each, (int, float, str))):
            raise UsageError(
                f"{origin.path}: the example for {name} is a {type(each).__name__}. Give a tensor for each input."
            )
    if not any(map(torch.is_tensor, arguments.values())):
        raise UsageError(f"{origin.path}: build() returned no example tensor. {_RETURN}")
    return Built(
        module,
        arguments,
        by_position=not isinstance(examples, Mapping),
        preprocesses=callable(getattr(file, "preprocess", None)),
    )


def _by_position(module: Any, examples: Any) -> dict[str, Any]:
    examples = examples if isinstance(examples, (tuple, list)) else [examples]
    parameters = inspect.signature(module.forward).parameters.values()
    names = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    return {names[index] if index < len(names) else f"input_{index}": each for index, each in enumerate(examples)}
