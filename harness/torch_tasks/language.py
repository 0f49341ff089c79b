"""One pass of a causal language model over new tokens, with its cache of keys and values."""

from __future__ import annotations

import inspect
from typing import Any

import torch

from harness.contract.decoder import LOGITS, PAST, POSITIONS, PRESENT, TOKENS


class FlatCache(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives the cache as plain tensors, in the layout of harness.contract.decoder."""

    def __init__(self, module: Any) -> None:
        super().__init__()
        self.module = module
        # Without `logits_to_keep`, the prompt's pass would compute all logits.
        takes_it = "logits_to_keep" in inspect.signature(module.forward).parameters
        self._fixed = {"use_cache": True, **({"logits_to_keep": 1} if takes_it else {})}

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        from transformers import DynamicCache

        tokens, positions, *past = tensors
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(past[::2], past[1::2])):
            cache.update(keys, values, layer)
        result = self.module(input_ids=tokens, position_ids=positions, past_key_values=cache, **self._fixed)
        present = [each for layer in cache.layers for each in (layer.keys, layer.values)]
        return (result.logits[:, -1].float(), *present)

    def signature(self) -> tuple[dict[str, Any], dict[str, dict[int, str]], list[str]]:
        """Returns example inputs, their free axes, and the outputs' names."""
        # All three sizes differ, or the export would take them for one.
        batch, new, old = 2, 3, 5

        def tokens(start: int, count: int) -> tuple[Any, Any]:
            return torch.ones(batch, count, dtype=torch.int64), torch.arange(start, start + count).repeat(batch, 1)

        with torch.no_grad():
            past = {f"{PAST}{index}": each for index, each in enumerate(self(*tokens(0, old))[1:])}
        examples = {**dict(zip((TOKENS, POSITIONS), tokens(old, new))), **past}
        axes = {name: {0: "batch", 2: "past"} if name in past else {0: "batch", 1: "new"} for name in examples}
        return examples, axes, [LOGITS, *(f"{PRESENT}{index}" for index in range(len(past)))]
