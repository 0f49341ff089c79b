"""Sums up the outputs' checks as a run's correctness."""

import hashlib
from collections.abc import Mapping

import numpy as np

from harness.contract.tensors import Array
from harness.frozen import Frozen
from harness.models.checks.outputs import OutputVerdict, finite_or_none
from harness.records.record import Correctness, OutputCheck

_POWERLESS = "Its true outputs are all zero, so an answer of zeros would pass too."
_SKETCH_LENGTH, _MOST_SKETCHED = 8, 4096


class RunVerdict(Frozen):
    """The verdict on all of a run's answers."""

    correctness: Correctness
    # Why it is wrong.
    reason: str | None

    def amended(self, reason: str | None = None, note: str | None = None, **fields: object) -> "RunVerdict":
        """Returns the verdict with a further check's result added. The first reason and the first note stand."""
        reason, note = self.reason or reason, self.correctness.note or note
        verdict = {"passed": False if reason else None if note else True, "note": None if reason else note}
        return RunVerdict(self.correctness.replace(**verdict, **fields), reason)


def summarise_outputs(
    judged: Mapping[str, OutputVerdict], timed: Mapping[str, Array], examples: int | None
) -> RunVerdict:
    """Sums up the verdicts as the figures of the output nearest to its tolerance, and plaidbench's over all.

    `timed` holds the outputs for the inputs that were timed.
    """

    def nearness(check: OutputCheck) -> tuple[bool, bool, float]:
        return check.passed is False, check.logit_error is not None, (check.error or 0) / (check.tolerance or 1)

    checks = {name: each.check for name, each in judged.items()}
    worst = max(checks.values(), key=nearness)
    summary = Correctness(
        examples=examples if any(each.passed is not None for each in checks.values()) else None,
        against=worst.against,
        logit_error=worst.logit_error,
        outputs=checks,
        output_sha256=_hash_outputs(timed),
        output_sketch=_sketch(timed),
    )
    if errors := [each.plaidbench for each in judged.values() if each.plaidbench]:
        largest = [each.check.max_abs_error for each in judged.values() if each.plaidbench]
        summary = summary.replace(
            tolerance=_as_logit_error(worst),
            cosine=min((each.cosine for each in checks.values() if each.cosine is not None), default=None),
            max_error=finite_or_none(np.max([each.largest for each in errors])),
            max_abs_error=finite_or_none(np.max(np.array(largest, float))),
            fail_ratio=sum(each.failing for each in errors) / sum(each.count for each in errors),
        )
    reason = next((each.reason for each in judged.values() if each.reason), None)
    return RunVerdict(summary, None).amended(reason, next((each.note for each in checks.values() if each.note), None))


def require_power(checked: RunVerdict, judged: Mapping[str, OutputVerdict]) -> RunVerdict:
    """Withholds a pass unless some output has ruled out a plainly wrong answer. One dead output does no harm."""
    return checked if any(each.has_power for each in judged.values()) else checked.amended(note=_POWERLESS)


def _as_logit_error(check: OutputCheck) -> float | None:
    """Returns the tolerance as a logit error. For a relative L2 error, it is where such errors would fail."""
    if check.measure == "relative_l2" and check.tolerance and check.error and check.logit_error:
        return check.logit_error * check.tolerance / check.error
    return check.tolerance if check.measure == "logit_error" else None


def _hash_outputs(found: Mapping[str, Array]) -> str:
    content = hashlib.sha256()
    for each in found.values():
        content.update((each if each.dtype.kind in "USc" else each.astype(np.float64)).tobytes())
    return content.hexdigest()


def _sketch(found: Mapping[str, Array]) -> list[float]:
    """Returns the count of the values and a few signed sums of them. Outputs that are alike have sketches that are."""
    numeric = [each for each in found.values() if each.dtype.kind in "biufc"]
    sampled = [each.flat[:: each.size // _MOST_SKETCHED + 1].real.astype(np.float64) for each in numeric]
    values = np.concatenate([[0.0], *sampled])
    # Masked logits would hide all the rest.
    values = np.where(np.abs(values) < 1e9, values, 0)
    signs = np.sign(np.sin(np.outer(np.arange(1, _SKETCH_LENGTH + 1), np.arange(len(values)) ** 2)))
    return [sum(each.size for each in found.values()), *(float(f"{each:.4g}") for each in (signs * values).sum(axis=1))]
