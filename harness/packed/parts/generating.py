"""Generates tokens with the runtime's `make_decoder`."""

from __future__ import annotations

import functools
import threading
from typing import TYPE_CHECKING, Any, Iterator, Sequence

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.adapter import make_decoder

VOCABULARY = 0
# The most tokens that a text may have, and those that end one.
CONTEXT: int | None = None
STOPS: list[int] = []

# There is one cache of keys and values, so threads take turns.
turn = threading.Lock()


@functools.lru_cache(maxsize=1)
def decoder_for(batch: int, length: int) -> Any:
    """Returns `start` and `advance`. The cache of keys and values is made again only for another batch or length."""
    # The last one is freed first, and is not used again if this one fails.
    decoder_for.cache_clear()
    return make_decoder(batch, length)


def generate(prompts: Any, count: int) -> Iterator[Any]:
    """Yields the likeliest next token of each prompt, `count` times. The prompts are tokens, as [batch, length]."""
    batch, length = prompts.shape
    if not prompts.size or prompts.min() < 0 or prompts.max() >= VOCABULARY:
        raise ValueError(f"The prompt is empty, or holds a token that the model lacks. Give 0 to {VOCABULARY - 1:,}.")
    if CONTEXT and length + count > CONTEXT:
        raise ValueError(f"The prompt and its {count:,} new tokens exceed the context of {CONTEXT:,}. Shorten either.")
    start, advance = decoder_for(batch, length + count)
    start()
    tokens, position = prompts, 0
    for _ in range(count):
        tokens, position = advance(tokens, position).argmax(axis=-1).reshape(-1, 1), position + tokens.shape[1]
        yield tokens[:, 0]


def complete(prompt: Sequence[int], count: int) -> list[int]:
    """Returns the tokens that follow a prompt's, up to the end of the text, and `count` at most."""
    tokens = []
    with turn:
        for (token,) in generate(np.array([prompt], np.int64), count):
            if token in STOPS:
                break
            tokens.append(int(token))
    return tokens
