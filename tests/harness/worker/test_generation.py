"""The figures of workload=generate, on a clock that only the decoder moves."""

import contextlib
from types import SimpleNamespace

import numpy as np
import pytest

from harness.contract.decoder import TOKENS, Precision
from harness.workloads.generate import steps

BATCH, PROMPT_TOKENS = 3, 7
RESET_S, PROMPT_S, TOKEN_S = 0.5, 2.0, 0.25
# How many times as long each generation takes: one to compile, three to warm up, three timed ones and the check.
SLOWNESS = [100, 50, 50, 50, 1, 9, 2, 100]


class ClockedDecoder:
    precision = Precision()

    def __init__(self):
        self.now, self._slownesses = 0.0, iter(SLOWNESS)

    def start(self):
        self._slowness = next(self._slownesses)
        self.now += RESET_S * self._slowness

    def advance(self, tokens, position):
        self.now += (TOKEN_S if position else PROMPT_S) * self._slowness
        return np.zeros((len(tokens), 4), np.float32)


@pytest.mark.parametrize(("new_tokens", "tokens_per_s"), [(6, BATCH / (2 * TOKEN_S)), (1, None)])
def test_they_are_the_medians_of_the_timed_steps(tmp_path, monkeypatch, new_tokens, tokens_per_s):
    decoder, sent = ClockedDecoder(), {}
    monkeypatch.setattr(steps, "time", SimpleNamespace(perf_counter=lambda: decoder.now))
    monkeypatch.setattr(steps, "send_what_ran", lambda session: None)
    prompt = {TOKENS: np.zeros((BATCH, PROMPT_TOKENS), np.int64)}
    examples = SimpleNamespace(orders=lambda batch, seed: [range(batch)], batch_of=lambda order: prompt)
    session = SimpleNamespace(
        job=SimpleNamespace(
            batch=BATCH,
            seed=0,
            passages_file=None,
            scratch_folder=tmp_path,
            workload_options={"new_tokens": new_tokens},
        ),
        events=SimpleNamespace(phase=contextlib.nullcontext, send=sent.update),
        adapter=SimpleNamespace(load=lambda model: None, decoder=lambda batch, length: decoder),
        model=lambda: SimpleNamespace(examples=examples),
        measure=lambda cycle: [cycle[0]() for _ in range(6)][3:],
    )
    steps.run(session)
    assert sent["metrics"] == {
        "first_token_s": 2 * (RESET_S + PROMPT_S),
        "tokens_per_s": tokens_per_s,
        "prompt_tokens": PROMPT_TOKENS,
    }
