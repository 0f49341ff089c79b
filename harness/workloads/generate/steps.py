"""A step reads a prompt, and then generates a fixed count of tokens, each time the likeliest one."""

from __future__ import annotations

import json
import time
from pathlib import Path

import numpy as np

from harness.contract.adapter import Array, Decoder
from harness.contract.decoder import LOGITS, PASSAGE_LOGITS, PRECISION, TOKENS, scored_in
from harness.contract.medians import median
from harness.contract.tensors import handover_folders, save_tensors
from harness.worker.model_steps import send_what_ran
from harness.worker.session import Session


class Generation:
    """Generates tokens after one prompt, and times the first apart from the others."""

    def __init__(self, decoder: Decoder, prompt: Array, count: int) -> None:
        self._decoder, self._prompt, self._count = decoder, prompt, count
        self.first_token_s: list[float] = []
        self.further_tokens_s: list[float] = []

    def run(self, kept: list[Array] | None = None) -> None:
        """Generates the tokens once. Each token's logits are added to `kept`."""
        start = time.perf_counter()
        self._decoder.start()
        tokens = self._next(self._prompt, 0, kept)
        first = time.perf_counter()
        length = self._prompt.shape[1]
        for position in range(length, length + self._count - 1):
            tokens = self._next(tokens, position, kept)
        self.further_tokens_s.append(time.perf_counter() - first)
        self.first_token_s.append(first - start)

    def _next(self, tokens: Array, position: int, kept: list[Array] | None) -> Array:
        logits = self._decoder.advance(tokens, position)
        if kept is not None:
            kept.append(np.array(logits))
        return logits.argmax(axis=-1).reshape(-1, 1)


def run(session: Session) -> None:
    """Times the generation, and hands over each prompt's logits."""
    job, events, model = session.job, session.events, session.model()
    count, scratch = job.workload_options["new_tokens"], Path(job.scratch_folder)
    with events.phase("load"):
        session.adapter.load(model)
    if job.passages_file:
        with events.phase("scoring"):
            return _read_passages(session, np.load(job.passages_file), scratch)
    with events.phase("compile"):
        prompts = [model.examples.batch_of(order)[TOKENS] for order in model.examples.orders(job.batch, job.seed)]
        decoder = session.adapter.decoder(job.batch, prompts[0].shape[1] + count)
        generation = Generation(decoder, prompts[0], count)
        generation.run()
    timed = len(session.measure([generation.run]))
    with events.phase("check"):
        further_s = median(generation.further_tokens_s[-timed:])
        tokens_per_s = job.batch * (count - 1) / further_s if count > 1 else None
        first_s, length = median(generation.first_token_s[-timed:]), prompts[0].shape[1]
        events.send(metrics={"first_token_s": first_s, "tokens_per_s": tokens_per_s, "prompt_tokens": length})
        for number, prompt in enumerate(prompts):
            kept: list[Array] = []
            Generation(decoder, prompt, count).run(kept)
            logits = np.stack(kept, axis=1)
            texts = np.hstack([prompt, logits.argmax(axis=-1)])
            save_tensors(handover_folders(scratch, job.batch, number)[0], {LOGITS: logits, TOKENS: texts})
        _save_precision(decoder, scratch)
        return send_what_ran(session)


def _save_precision(decoder: Decoder, scratch: Path) -> None:
    (scratch / PRECISION).write_text(json.dumps(vars(decoder.precision)))


def _read_passages(session: Session, passages: Array, scratch: Path) -> None:
    """Feeds each passage's first half as a prompt and the rest token by token, and saves the logits for that rest."""
    batch, length = session.job.batch, passages.shape[1]
    decoder, first, saved = session.adapter.decoder(batch, length), length - scored_in(length), None
    for start in range(0, len(passages), batch):
        tokens, count = passages[np.arange(start, start + batch) % len(passages)], min(batch, len(passages) - start)
        decoder.start()
        for end in range(first, length):
            position = 0 if end == first else end - 1
            logits = decoder.advance(np.ascontiguousarray(tokens[:, position:end]), position)
            if saved is None:
                shape = len(passages), length - first, logits.shape[-1]
                saved = np.lib.format.open_memmap(scratch / PASSAGE_LOGITS, "w+", np.float32, shape)
            saved[start : start + count, end - first] = logits[:count]
    _save_precision(decoder, scratch)
