"""Judges generated logits. The run's own tokens go through the float64 module once, with no cache.

The text is no test: honest rounding changes it after a few tokens, and a wrong position often doesn't.
"""

import functools
from pathlib import Path

import numpy as np

from harness.contract.decoder import LOGITS, TOKENS
from harness.contract.magnitudes import magnitudes_of
from harness.contract.tensors import Array, Examples, handover_folders, load_tensors
from harness.models.checks import outputs
from harness.models.checks.batch import CheckSettings, advice_for
from harness.models.checks.outputs import OutputVerdict, unchecked
from harness.models.checks.pairs import Pair
from harness.models.checks.summary import RunVerdict, require_power, summarise_outputs
from harness.models.model import NoReferenceError
from harness.models.references.answers import MODULES, ModuleReference
from harness.models.stored import StoredModel


def check_generation(stored: StoredModel, batch: int, settings: CheckSettings, scratch: Path) -> RunVerdict:
    """Checks the logits that a worker left in `scratch` for each generated token."""
    examples = Examples.load(stored.examples)
    orders = examples.orders(batch, stored.seed)
    found = [load_tensors(handover_folders(scratch, batch, number)[0]) for number in range(len(orders))]
    every = [example for order in orders for example in order]
    try:
        judged = _judge(stored, np.concatenate([each[LOGITS] for each in found]), examples, every, settings)
    except NoReferenceError as failure:
        judged = unchecked(str(failure))
    return require_power(summarise_outputs({LOGITS: judged}, found[0], len(examples.labels)), {LOGITS: judged})


def _judge(
    stored: StoredModel, found: Array, examples: Examples, order: list[int], settings: CheckSettings
) -> OutputVerdict:
    if cause := stored.model.outputs[LOGITS].varies_by:
        remedy = " Drop model.training." if stored.model.is_training else ""
        return unchecked(f"The logits depend on {cause}.{remedy}")
    count, prompts = found.shape[1], examples.batch_of(order)[TOKENS]
    texts, rows = np.unique(np.hstack([prompts, found.argmax(axis=-1)[:, :-1]]), axis=0, return_inverse=True)

    def reference(rounding: str | None) -> Array:
        def fill(folder: Path) -> None:
            feeds = [{TOKENS: text[None]} for text in texts]
            ModuleReference(stored.model).evaluate("answer", feeds, folder, rounding=rounding, last_positions=count)

        return load_tensors(stored.entry("answers", [texts.tolist(), count, rounding], fill))[LOGITS][rows.ravel()]

    dtype, truth = settings.dtype, reference(None)
    if unfit := outputs.check_shape(LOGITS, found, truth, MODULES):
        return unfit
    centred = functools.partial(_centred, unmasked=np.abs(truth) < magnitudes_of(truth).masks_from)
    truth = centred(truth)

    def noise() -> Array:
        with np.errstate(invalid="ignore"):
            return np.nan_to_num(np.abs(centred(reference(dtype.name)) - truth), nan=np.inf, posinf=np.inf)

    limit = outputs.limit_for(dtype, noise)
    pair = Pair(centred(found), truth, np.ones(truth.shape, bool), order, len(order) / len(texts))
    return outputs.judge(LOGITS, pair, MODULES, limit, advice_for(stored.model, LOGITS, MODULES, dtype.name))


def _centred(logits: Array, unmasked: Array) -> Array:
    """Takes each row's mean from it. The mean changes no token, and a large one would hide the errors that do."""
    with np.errstate(invalid="ignore"):
        return logits - np.mean(logits, axis=-1, keepdims=True, where=unmasked & np.isfinite(logits), dtype=np.float64)
