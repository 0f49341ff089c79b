"""Judges generated logits. The run's own tokens go through the float64 module once, with no cache.

The text is no test: honest rounding changes it after a few tokens, and a wrong position often doesn't.
"""

from pathlib import Path

import numpy as np

from harness.contract.decoder import LOGITS, TOKENS
from harness.contract.tensors import Array, Examples, handover_folders, load_tensors
from harness.models.checks import measures, outputs
from harness.models.checks.batch import Checked, Standard, summary_of
from harness.models.checks.measures import Pair
from harness.models.checks.outputs import Judged, Limit, unchecked
from harness.models.model import NoReferenceError
from harness.models.references.of_a_module import MODULES, evaluate_module
from harness.models.stored import StoredModel


def check_generation(stored: StoredModel, batch: int, standard: Standard, scratch: Path) -> Checked:
    found = load_tensors(handover_folders(scratch, batch)[0])
    pairs: list[Pair] = []
    try:
        judged = _judge(stored, np.asarray(found[LOGITS], np.float64), standard, pairs)
    except NoReferenceError as lack:
        judged = unchecked(str(lack))
    return Checked(summary_of({LOGITS: judged}, pairs, found, judged.reason, judged.check.note), judged.reason)


def _judge(stored: StoredModel, found: Array, standard: Standard, pairs: list[Pair]) -> Judged:
    if stored.model.outputs[LOGITS].is_random:
        return unchecked("The logits depend on random numbers that the model draws. Drop model.training.")
    examples, (batch, count, _) = Examples.load(stored.examples), found.shape
    prompts = examples.batch_of(examples.order(batch, stored.seed))[TOKENS]
    texts, rows = np.unique(np.hstack([prompts, found.argmax(axis=-1)[:, :-1]]), axis=0, return_inverse=True)

    def reference(rounding: str | None) -> Array:
        def fill(folder: Path) -> None:
            feeds = [{TOKENS: text[None]} for text in texts]
            evaluate_module(stored, "answer", feeds, folder, rounding=rounding, last_positions=count)

        return _centred(load_tensors(stored.entry("answers", [texts.tolist(), count, rounding], fill))[LOGITS])

    dtype, truth = standard.dtype, reference(None)
    if dtype.logit_tolerance:
        limit = Limit("logit_error", dtype.logit_tolerance)
    elif dtype.name == "int8":
        limit = outputs.BY_COSINE
    else:
        error = measures.root_mean_square(np.nan_to_num(reference(dtype.name) - truth, nan=np.inf))
        limit = Limit("relative_l2", measures.following_tolerance(error, truth.ravel(), dtype.name))
    truth = truth[rows.ravel()]
    if unfit := outputs.misfit(LOGITS, found, truth, MODULES):
        return unfit
    pairs.append(Pair(_centred(found), truth, np.isfinite(truth), batch))
    return outputs.judge(LOGITS, pairs[0], MODULES, limit, dtype.name)


def _centred(logits: Array) -> Array:
    """A row's mean changes no token, and where it is large, it would hide the errors that do."""
    with np.errstate(invalid="ignore"):
        return logits - np.mean(logits, axis=-1, keepdims=True, where=np.isfinite(logits))
