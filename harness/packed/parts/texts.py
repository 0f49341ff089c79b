"""Turns texts into tokens, with the model's own tokenizer."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any, Sequence

import numpy as np
from tokenizers import Tokenizer

MODEL = Path(__file__).parent / "model"
# Texts are padded to the length that was timed, and may have so many tokens at most.
LENGTH = 128
MOST_TOKENS = 512
PAD_TOKEN = 0
DTYPES = {"input_ids": "int64", "attention_mask": "int64"}

tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json"))
tokenizer.no_truncation()
tokenizer.no_padding()


def encode(examples: Sequence[str]) -> dict[str, Any]:
    """Returns the model's inputs for a batch of texts. None is ever cut, since that would change its answer."""
    encodings = [tokenizer.encode(text) for text in examples]
    longest = max(len(each.ids) for each in encodings)
    if longest > MOST_TOKENS:
        raise ValueError(f"A text has {longest:,} tokens, and the model takes {MOST_TOKENS:,} at most. Shorten it.")
    length = LENGTH if longest <= LENGTH else min(32 * math.ceil(longest / 32), MOST_TOKENS)
    for each in encodings:
        each.pad(length, pad_id=PAD_TOKEN)
    rows = {
        "input_ids": [each.ids for each in encodings],
        "attention_mask": [each.attention_mask for each in encodings],
        "token_type_ids": [each.type_ids for each in encodings],
    }
    return {name: np.array(rows[name], dtype) for name, dtype in DTYPES.items()}
