"""Pools a model's tokens into one vector for each text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from harness.packed.parts.adapter import run

OUTPUT = "last_hidden_state"
POOLING = "mean"
NORMALISES = True


def predict_batch(inputs: dict[str, Any]) -> list[dict[str, Any]]:
    """Returns each text's embedding, which is pooled from its tokens as the model's own config says."""
    answers = []
    for states, mask in zip(np.asarray(run(inputs)[OUTPUT], np.float32), inputs["attention_mask"]):
        tokens = states[mask != 0]
        vector = {"mean": tokens.mean(0), "max": tokens.max(0), "first": tokens[0], "last": tokens[-1]}[POOLING]
        answers.append({"embedding": vector / np.linalg.norm(vector) if NORMALISES else vector})
    return answers
