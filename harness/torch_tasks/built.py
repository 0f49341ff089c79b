"""A PyTorch module, with the way in which it is called."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from harness.worker.snapshot import Snapshot


class OperatorHook(TorchDispatchMode):  # type: ignore[misc]
    """Sees every operator of a call. Unlike its base class, it doesn't spend a second on importing the compiler."""

    _should_skip_dynamo = staticmethod(lambda: "torch._dynamo" in sys.modules)


@dataclass(frozen=True)
class Size:
    """A named dimension of a hub model's inputs."""

    usual: int
    most: int | None = None
    # Whether one export serves every size.
    is_free: bool = True


@dataclass(frozen=True)
class Built:
    """A module that has been built, with example arguments for it."""

    module: Any
    # An example of each, in the order of the call. Those that are no tensors are the same in every call.
    arguments: dict[str, Any]
    by_position: bool = False
    # The name of an output that comes alone.
    only_output: str = "output"
    sizes: dict[str, Size] = field(default_factory=dict)
    # By input: the axes that have one of those sizes, and the rows of the table that it indexes.
    named_axes: dict[str, dict[int, str]] = field(default_factory=dict)
    table_sizes: dict[str, int] = field(default_factory=dict)
    # The weights that come from no file. None stands for all.
    drawn: list[str] | None = None
    # Which part of the model this is, where it is not the whole.
    part: str | None = None
    # Whether its file defines preprocess().
    preprocesses: bool = False
    # The StreamedWeights of a module whose parameters are only stand-ins.
    streamed: Any = None

    @property
    def inputs(self) -> dict[str, Any]:
        return {name: each for name, each in self.arguments.items() if torch.is_tensor(each)}

    @property
    def weights(self) -> dict[str, Any]:
        return {**dict(self.module.named_parameters()), **dict(self.module.named_buffers())}

    @property
    def trainable(self) -> dict[str, Any]:
        return {name: each for name, each in self.module.named_parameters() if each.requires_grad}

    @property
    def generates(self) -> bool:
        """Tells whether it is one of transformers' causal language models."""
        module = self.module
        return hasattr(module, "can_generate") and module.can_generate() and not module.config.is_encoder_decoder

    def snapshot(self) -> Snapshot:
        """Saves what the module may change from one call to the next: all that it holds, but for its parameters."""
        return Snapshot(self.module, skipped=self.module.parameters())

    def call_with(self, inputs: Mapping[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Returns the arguments for these inputs: those by position, and those by name."""
        arguments = {**self.arguments, **inputs}
        return (list(arguments.values()), {}) if self.by_position else ([], arguments)

    def result_for(self, inputs: Mapping[str, Any]) -> Any:
        by_position, by_name = self.call_with(inputs)
        return self.module(*by_position, **by_name)

    def outputs_for(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        return self.named(self.result_for(inputs))

    def named(self, result: Any) -> dict[str, Any]:
        """Names every tensor in what the module returned. In ONNX an output can't have an input's name."""
        found = _tensors_in(result, "" if parts_by_name(result) else self.only_output)
        return {f"{name}_out" if name in self.arguments else name: tensor for name, tensor in found}


def parts_by_name(result: Any) -> Mapping[Any, Any]:
    """Returns the parts of a dict, a dataclass or a named tuple. Anything else has none."""
    if isinstance(result, Mapping):
        return result
    if dataclasses.is_dataclass(result):
        return vars(result)
    return result._asdict() if hasattr(result, "_asdict") else {}


def _tensors_in(result: Any, name: str) -> Iterator[tuple[str, Any]]:
    if torch.is_tensor(result):
        yield name, result
        return
    parts = parts_by_name(result) or (dict(enumerate(result)) if isinstance(result, (tuple, list)) else {})
    for part, each in parts.items():
        yield from _tensors_in(each, f"{name}_{part}" if name else str(part))


def loss_of(outputs: Mapping[str, Any], labels: Any) -> Any:
    """Returns a module's own loss if it gives one, and else the sum of each output's mean softmax cross-entropy."""
    learning = [each for each in outputs.values() if each.requires_grad]
    if own := [each for each in learning if each.ndim == 0]:
        return sum(own)
    total = 0
    for output in learning:
        rows = output.reshape(1 if output.numel() % len(labels) else len(labels), -1)
        if rows.shape[1] == 1:
            # The softmax of one value is constant.
            total = total + rows.square().mean()
        else:
            total = total + torch.nn.functional.cross_entropy(rows, labels[: len(rows)] % rows.shape[1])
    return total


def as_array(tensor: Any) -> Any:
    """Brings a tensor to the host as a NumPy array."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).detach().cpu().resolve_conj().numpy()
