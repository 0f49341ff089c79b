"""Answers texts, images or sounds, with the `encode` and the `predict_batch` of the other parts."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Sequence

if TYPE_CHECKING:
    from harness.packed.parts.classes import predict_batch
    from harness.packed.parts.texts import encode

BATCH = 1


def predict(examples: Sequence[Any]) -> list[dict[str, Any]]:
    """Returns the answer to each example. They go in batches of the size that was timed, filled up with repeats."""
    if isinstance(examples, str):
        raise TypeError("Give a list of texts, even for one.")
    answers = []
    for start in range(0, len(examples), BATCH):
        some = list(examples[start : start + BATCH])
        answers += predict_batch(encode(some + some[-1:] * (BATCH - len(some))))[: len(some)]
    return answers
