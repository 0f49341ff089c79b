"""How precisely a language model's decoder computes, and the names in its export to ONNX.

One graph does the prompt and each further token. It takes the new tokens and their positions, and the cache as numbered
tensors of [batch, heads, past, width]. It gives the last position's logits, and the grown cache under the same numbers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Callable, Tuple

from harness.contract.tensors import Array

TOKENS, POSITIONS, PAST = "input_ids", "position_ids", "past_"
LOGITS, PRESENT = "logits", "present_"
# An entry in the metadata of a graph whose attention is GroupQueryAttention, which can grow its cache in place.
FUSED_ATTENTION = "fused_attention"
# In a model of OpenVINO that keeps its cache as state: the row of the cache that each text continues.
BEAMS = "beam_idx"
# The files in which a worker leaves its decoder's Precision, and its logits for the passages that are scored.
PRECISION, PASSAGE_LOGITS = "precision.json", "passages.npy"
# A decoder's `start` and `advance`.
Decoding = Tuple[Callable[[], None], Callable[[Array, int], Array]]


@dataclass(frozen=True)
class Precision:
    """Where a decoder rounds more coarsely than float32. The check allows for that much rounding, and no more."""

    # The type of every operator's result. A run in float16, bfloat16 or tf32 has that type unless this names another.
    activations: str | None = None
    # The type of the cached keys and values: float16, bfloat16, or int8, int5 or int4 in blocks of 32.
    cache: str | None = None
    # The input of a product with quantised weights is rounded to int8, in blocks of this many values.
    product_block: int | None = None
    # The type in which GELU is looked up.
    gelu: str | None = None


def scored_in(length: int) -> int:
    """Returns how many of a passage's last tokens are scored. As in llama-perplexity, the first half is context."""
    return length - 1 - length // 2
