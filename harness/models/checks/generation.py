"""Judges a language model's logits, which it gave token by token, against one pass of the reference with no cache.

The text is no test: honest rounding changes it after a few tokens, and a wrong position often doesn't.
"""

import functools
import math
from pathlib import Path

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.decoder import LOGITS
from harness.contract.magnitudes import magnitudes_of
from harness.contract.tensors import Array, load_tensors
from harness.frozen import Frozen
from harness.models.checks import outputs
from harness.models.checks.allowance import Limit
from harness.models.checks.outputs import Advice, OutputVerdict
from harness.models.checks.pairs import Pair
from harness.models.checks.summary import RunVerdict, require_power, summarise_outputs
from harness.models.references.answers import MODULES
from harness.models.references.language import Prediction, WeightFindings
from harness.records.record import IF_WRONG

DEQUANTISED, WEIGHT_ERROR = "dequantised weights", "weight_error"
_CONVERT_AGAIN = "Convert the model again, or name its true original."
# As a share of the logits' spread. It stands for float32's own rounding, which the rounded reference leaves out.
_LEAST_NOISE = 5e-5
# The typical position's error may be this many times the rounded reference's, and more if there are few positions.
_TYPICAL_MARGIN, _MARGIN_FOR_ONE = 1.3, 3.0
_TOO_COARSE = "Honest rounding alone spoils the logits, so no check could fail. Use a wider dtype or type of cache."
_NOT_FINITE = "The model itself gives NaN or infinity in its logits. Try another prompt."


class Logits(Frozen):
    """A run's logits as they lie on disk, and their truth."""

    # The output's name in the record.
    name: str
    # Folders from `save_tensors` whose logits are joined, or one .npy file, of which the first rows count.
    found: list[Path]
    prediction: Prediction
    # For each row: its text among the prediction's, and the example that it began with.
    rows: list[int]
    examples: list[int]


def judge_logits(logits: Logits, dtype: DtypeSpec) -> RunVerdict:
    """Returns the verdict on a run's logits."""
    first = logits.found[0]
    parts = [np.load(first, "r")] if first.is_file() else [load_tensors(each)[LOGITS] for each in logits.found]
    judged = {logits.name: _judge(np.concatenate([each[: len(logits.rows)] for each in parts]), logits, dtype)}
    timed = {} if first.is_file() else {LOGITS: parts[0]}
    verdict = require_power(summarise_outputs(judged, timed, len(set(logits.examples))), judged)
    if count := logits.prediction.other_tokens:
        return verdict.amended(f"The file spells {count:,} of its tokens otherwise than its original. {_CONVERT_AGAIN}")
    return verdict


def _judge(found: Array, logits: Logits, dtype: DtypeSpec) -> OutputVerdict:
    prediction, weights = logits.prediction, logits.prediction.weights
    truth, against = np.load(prediction.truth)[logits.rows], DEQUANTISED if weights else MODULES
    if unfit := outputs.check_shape(logits.name, found, truth, MODULES):
        return unfit
    centred = functools.partial(_centred, unmasked=np.abs(truth) < magnitudes_of(truth).masks_from)
    truth, found, noise = centred(truth), centred(found), None
    if weights or prediction.rounded:
        with np.errstate(invalid="ignore"):
            error = centred(np.load(prediction.rounded)[logits.rows]) - truth if prediction.rounded else 0 * truth
            noise = np.nan_to_num(np.hypot(error, _LEAST_NOISE * np.nanstd(truth)), nan=np.inf, posinf=np.inf)
    # The user's own tolerance stands, but float32's makes way for a cache of float16.
    follows_noise = noise is not None and not (dtype.logit_tolerance and dtype.is_small)
    limit = Limit("relative_l2", None, dtype.name, lambda: noise) if follows_noise else outputs.limit_for(dtype)
    if dtype.is_quantised and not weights and not dtype.logit_tolerance:
        if dtype.name == "int4":
            return outputs.unchecked("Its adapter saved no quantised weights to check against. Call save_quantised.")
        limit = outputs.limit_for(dtype)
    pair = Pair(found, truth, np.ones(truth.shape, bool), logits.examples, len(logits.rows) / len(set(logits.rows)))
    judged = outputs.judge(LOGITS, pair, against, limit, Advice(_NOT_FINITE, IF_WRONG))
    if judged.check.note and judged.check.note.startswith("Rounding to"):
        judged = judged.replace(check=judged.check.replace(note=_TOO_COARSE))
    if not weights:
        return judged
    if follows_noise and judged.check.passed:
        judged = _judge_typical(judged, pair, noise, dtype.name)
    return _judge_weights(judged, weights)


def _judge_typical(judged: OutputVerdict, pair: Pair, noise: Array, dtype: str) -> OutputVerdict:
    """Holds the typical position to a narrow margin. A few positions have most of the error, and hide a mild fault."""
    counted = np.isfinite(pair.truth) & np.isfinite(noise)
    errors, noises = (np.linalg.norm(np.where(counted, each, 0), axis=-1) for each in (pair.found - pair.truth, noise))
    ratio = float(np.median(errors) / np.median(noises))
    most = _TYPICAL_MARGIN + _MARGIN_FOR_ONE / math.sqrt(errors.size / pair.repeats)
    if ratio / most > (judged.check.error or 0) / (judged.check.tolerance or 1):
        judged = judged.replace(check=judged.check.replace(measure="typical_error", error=ratio, tolerance=most))
    if ratio <= most:
        return judged
    fault = (
        f"At the typical position, the logits are {ratio:.2g} times as far from those of the {DEQUANTISED} as "
        f"rounding in {dtype} explains, and {most:.2g} is allowed."
    )
    return judged.replace(check=judged.check.replace(passed=False), reason=f"{fault} {IF_WRONG}")


def _judge_weights(judged: OutputVerdict, weights: WeightFindings) -> OutputVerdict:
    """Fails weights that are no rounding of the original's. The reference has them too, so the logits would agree."""
    if weights.error is None or weights.error > weights.most_error:
        which = f"The tensor {weights.worst}" if weights.worst else "One of the quantised matrices"
        fault = "holds NaN or infinity"
        if weights.error:
            fault = f"differs from the original's by {weights.error:.0%}, and its bits explain {weights.most_error:.0%}"
        check = judged.check.replace(
            passed=False, measure=WEIGHT_ERROR, error=weights.error, tolerance=weights.most_error
        )
        return judged.replace(check=check, reason=f"{which} {fault}. {_CONVERT_AGAIN}")
    if judged.reason and weights.unplaced:
        return outputs.unchecked(
            f"The reference found no place for {weights.unplaced:,} of the quantised matrices, so it can't tell "
            "what they lose from a fault. Check this runtime in float32."
        )
    return judged


def _centred(logits: Array, unmasked: Array) -> Array:
    """Takes each row's mean from it. The mean changes no token, and a large one would hide the errors that do."""
    with np.errstate(invalid="ignore"):
        return logits - np.mean(logits, axis=-1, keepdims=True, where=unmasked & np.isfinite(logits), dtype=np.float64)
