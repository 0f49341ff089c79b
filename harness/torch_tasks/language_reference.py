"""A language model's true logits for some texts, in one pass with no cache, and what honest rounding does to them."""

from __future__ import annotations

import contextlib
import inspect
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from torch.utils._pytree import tree_map

from harness.contract.decoder import Precision
from harness.contract.forms import ModuleOrigin
from harness.torch_tasks.dequantising import QuantisedRows, saved_matrices
from harness.torch_tasks.loading import load_module
from harness.torch_tasks.rounding import InFloat64, rounded, rounded_in_blocks
from harness.torch_tasks.streaming import StreamedWeights
from harness.torch_tasks.tokenising import load_tokenizer

# Texts go through together up to this many tokens, so that the weights are widened only once for them.
_TOKENS_AT_ONCE = 512
# Attention holds a square of the length for each head, so a longer text goes through in pieces.
_LONGEST_PIECE = 512
_CACHE_BLOCK = 32


def predict(
    origin: ModuleOrigin,
    folder: Path,
    texts: list[list[int]],
    count: int,
    dtype: str,
    quantised: list[str],
    precision: dict[str, Any] | None,
) -> None:
    """Saves the logits that lead to the last `count` tokens of each text, as truth.npy.

    `quantised` is empty, or a folder of saved matrices, or the original's GGUF file and the one that ran.
    With a `precision`, rounded.npy has the same logits as they come out with that rounding.
    """
    built = load_module(origin, getattr(torch, dtype), streamed=True)
    torch.set_default_dtype(getattr(torch, dtype))
    module, weights, tokens = built.module, built.streamed, torch.tensor(texts)[:, :-1]
    assert weights
    if quantised[1:]:
        from harness.torch_tasks.gguf_files import count_other_tokens, quantised_matrices

        (folder / "other_tokens.txt").write_text(str(count_other_tokens(*quantised)))
        matrices = list(quantised_matrices(*quantised))
    else:
        matrices = list(saved_matrices(Path(quantised[0]))) if quantised else []
    weights.quantised = QuantisedRows(matrices) if matrices else None
    with InFloat64(None) if dtype == "float64" else contextlib.nullcontext():
        _save_logits(module, tokens, count, None, folder / "truth.npy")
    if weights.quantised:
        (folder / "weights.json").write_text(json.dumps(weights.quantised.findings()))
    coarse = Precision(**precision or {})
    has_gelu = any(map(_is_gelu, module.modules()))
    if coarse.activations or coarse.cache or (coarse.gelu and has_gelu) or (coarse.product_block and matrices):
        with _rounding_as(coarse, module, weights):
            _save_logits(module, tokens, count, coarse.cache, folder / "rounded.npy")


def check_and_decode(origin: ModuleOrigin, folder: Path, decoded: list[int], **arguments: Any) -> None:
    """Saves the text that some tokens stand for, and then does what `predict` does if there are `arguments` for it."""
    if decoded:
        (folder / "text.json").write_text(json.dumps(load_tokenizer(origin).decode(decoded)))
    if arguments:
        predict(origin, folder, **arguments)


def _save_logits(module: Any, tokens: Any, count: int, cache_type: str | None, file: Path) -> None:
    saved, done = None, 0
    for some in tokens.split(max(1, _TOKENS_AT_ONCE // tokens.shape[1])):
        logits = _last_logits(module, some, count, cache_type).numpy()
        if saved is None:
            saved = np.lib.format.open_memmap(file, "w+", logits.dtype, (len(tokens), *logits.shape[1:]))
        saved[done : done + len(some)], done = logits, done + len(some)


def _last_logits(module: Any, tokens: Any, count: int, cache_type: str | None) -> Any:
    """Returns the logits at the last `count` positions."""
    length, parts = tokens.shape[1], []
    cache = _RoundingCache(module.config, cache_type) if cache_type else None
    uses_cache = bool(cache_type) or length > _LONGEST_PIECE
    can_keep_fewer = "logits_to_keep" in inspect.signature(module.forward).parameters
    for start in range(0, length, _LONGEST_PIECE):
        piece = tokens[:, start : start + _LONGEST_PIECE]
        kept = min(piece.shape[1], start + piece.shape[1] - (length - count))
        fewer = {"logits_to_keep": max(kept, 1)} if can_keep_fewer else {}
        with torch.no_grad():
            result = module(input_ids=piece, past_key_values=cache, use_cache=uses_cache, **fewer)
        cache = result.past_key_values if uses_cache else None
        parts += [result.logits[:, -kept:]] if kept > 0 else []
    return torch.cat(parts, dim=1)


class _RoundingCache(transformers.DynamicCache):  # type: ignore[misc]
    """Keeps keys and values in a narrower type."""

    def __init__(self, config: Any, narrow: str) -> None:
        super().__init__(config=config)
        self._narrow = narrow

    def update(self, keys: Any, values: Any, *arguments: Any, **named: Any) -> Any:
        if self._narrow.startswith("int"):
            keys, values = (rounded_in_blocks(each, int(self._narrow[3:]), _CACHE_BLOCK) for each in (keys, values))
        else:
            keys, values = rounded(keys, self._narrow), rounded(values, self._narrow)
        return super().update(keys, values, *arguments, **named)


def _is_gelu(layer: Any) -> bool:
    return "GELU" in type(layer).__name__


@contextlib.contextmanager
def _rounding_as(precision: Precision, module: Any, weights: StreamedWeights) -> Iterator[None]:
    """Makes the module round as a runtime of this precision does."""
    operators, narrow = InFloat64(precision.activations), precision.activations
    weights.rounding, weights.product_block = narrow, precision.product_block

    def resume(layer: Any, inputs: Any, result: Any) -> Any:
        operators.rounding = narrow
        return tree_map(torch.clone, result)

    for layer in module.modules():
        # Every runtime computes RoPE's angles in float32. Rounded, they would excuse a wrong position.
        if "Rotary" in type(layer).__name__:
            layer.register_forward_pre_hook(lambda *_: setattr(operators, "rounding", None))
            layer.register_forward_hook(resume)
        if (table := precision.gelu) and _is_gelu(layer):
            layer.register_forward_pre_hook(lambda _, inputs, table=table: rounded(inputs[0], table))
            layer.register_forward_hook(lambda _, inputs, result, table=table: rounded(result, table))
    with operators:
        yield
