"""Has inference.py answer a pack's examples, and keeps what it computes on the way."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple, Sequence

import numpy as np

from harness.contract.decoder import LOGITS, TOKENS
from harness.contract.tensors import Array
from harness.packed.distances import centred, thinned
from harness.packed.manifest import EXAMPLES, Manifest
from harness.packed.predict import answer_file

# The stages of the way from an example to its answer.
INPUT, OUTPUT, ANSWER = "input", "output", "answer"


class Observed(NamedTuple):
    """What the examples gave."""

    # By stage and name, as in "output logits". Each is flat, and may be thinned out.
    values: dict[str, Array]
    examples: int
    # Takes one step like the run's.
    step: Callable[[], Any]


def observe(inference: Any, manifest: Manifest, pack: Path) -> Observed:
    """Answers the pack's examples."""
    examples = pack / EXAMPLES / manifest.examples
    if manifest.new_tokens:
        return _observe_generation(inference, manifest, json.loads(examples.read_bytes()))
    run, batches, parts = inference.run, [], _Parts()

    def watched(inputs: Mapping[str, Array]) -> Any:
        batches.append({name: np.array(each) for name, each in inputs.items()})
        parts.add(INPUT, inputs)
        parts.add(OUTPUT, outputs := run(inputs))
        return outputs

    # The examples take the very way that a user's take.
    inference.run = watched
    try:
        answers = list(answer_file(inference, manifest, examples))
    finally:
        inference.run = run
    for answer in answers:
        parts.add(ANSWER, {name: each for name, each in answer.items() if name not in ("input", *manifest.tolerances)})
    return Observed(parts.joined(), len(answers), lambda: run(batches[0]))


def _observe_generation(inference: Any, manifest: Manifest, prompts: Sequence[Mapping[str, Any]]) -> Observed:
    """Feeds each stored text token by token. What a model generates by itself changes with the rounding."""
    parts = _Parts()
    for prompt in prompts:
        if prompt["text"] is not None:
            parts.add(INPUT, {TOKENS: inference.encode(prompt["text"])})
            parts.add(INPUT, {"text": list(inference.decode([], prompt["tokens"] + prompt["continued"]))})
        logits = logits_along(inference, np.array([prompt["tokens"] + prompt["continued"]]), len(prompt["continued"]))
        parts.add(OUTPUT, {LOGITS: logits})
        parts.add(ANSWER, {"tokens": np.array(inference.complete(prompt["tokens"], len(prompt["continued"])), str)})
    timed = np.resize(prompts[0]["tokens"], manifest.inputs[TOKENS]["shape"])
    return Observed(parts.joined(), len(prompts), lambda: list(inference.generate(timed, manifest.new_tokens)))


def logits_along(inference: Any, texts: Array, count: int) -> Array:
    """Returns the centred logits for each of the texts' last `count` tokens, as [batch, count, vocabulary]."""
    first = texts.shape[1] - count
    start, advance = inference.decoder_for(*texts.shape)
    start()
    pieces = [(0, first), *((position, position + 1) for position in range(first, texts.shape[1] - 1))]
    return np.stack([centred(advance(texts[:, begin:end].copy(), begin)) for begin, end in pieces], axis=1)


class _Parts:
    def __init__(self) -> None:
        self._parts: dict[str, list[Array]] = {}

    def add(self, stage: str, arrays: Mapping[str, Any]) -> None:
        for name, each in arrays.items():
            self._parts.setdefault(f"{stage} {name}", []).append(thinned(each))

    def joined(self) -> dict[str, Array]:
        return {name: np.concatenate(each) for name, each in self._parts.items()}
