"""Checks all that a worker handed over for one batch."""

import dataclasses
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.optimizer import Optimizer
from harness.contract.tensors import Array, handover_folders, load_tensors
from harness.errors import UnsupportedError
from harness.models.checks import measures, outputs
from harness.models.checks.gradients import check_gradients
from harness.models.checks.measures import Pair
from harness.models.checks.outputs import Judged, Limit, finite, unchecked
from harness.models.checks.truth import USERS, Truth
from harness.models.checks.updates import check_updates
from harness.models.model import NoReferenceError
from harness.models.references.answers import OURS, Answers
from harness.models.references.float64 import Rounding
from harness.models.references.of_a_module import MODULES
from harness.models.stored import StoredModel
from harness.results.record import Correctness, OutputCheck

# plaidbench's precision. Its three figures are kept as it defines them, but don't decide.
_PRECISION = 5e-4
# What users and ONNX's evaluator give was most likely computed in float32.
FLOAT32_TOLERANCE = 2e-4
# Used where no reference can be computed with the dtype's rounding.
_GROSS_TOLERANCES = {"float16": 0.1, "tf32": 0.1, "bfloat16": 0.3}
# A near tie may fall the other way.
MISMATCHES = {"float64": 0.0, "float32": 1e-4} | dict.fromkeys(("float16", "bfloat16", "tf32", "int8"), 0.2)
# ONNX Runtime's sigmoid is this exact, however small its result is.
_SIGMOIDS_ERROR = 2 * float(np.finfo(np.float32).eps)
_GIVE_THE_TRUTH = "Give model.input and model.expected, or model.reference, to check it."


@dataclass(frozen=True)
class Standard:
    """What a run's answers are held to."""

    dtype: DtypeSpec
    narrow_sums: bool
    backward: bool
    optimizer: Optimizer | None = None


@dataclass(frozen=True)
class Checked:
    correctness: Correctness
    # Why it is wrong.
    reason: str | None


def compute_references(stored: StoredModel, batch: int, standard: Standard) -> None:
    """Fills the cache with all that `check_batch` will ask for, by checking the truth against itself."""
    checker = _Checker(stored, batch, standard)
    truths = {}
    for name in stored.model.outputs:
        try:
            truths[name] = checker.truth.of(name)[0]
        except NoReferenceError:
            continue
    checker.check(truths, None)


def check_batch(stored: StoredModel, batch: int, standard: Standard, scratch: Path) -> Checked:
    found, gradients = map(load_tensors, handover_folders(scratch, batch))
    checked = _Checker(stored, batch, standard).check(found, gradients)
    if checked.reason and (module := stored.model.module) and module.description.has_fast_path and not gradients:
        # The fast path and the ordinary one are both right, and PyTorch chooses between them by itself.
        other = stored.of(dataclasses.replace(stored.model, module=dataclasses.replace(module, fast_path=True)))
        on_the_fast_path = _Checker(other, batch, standard).check(found, gradients)
        checked = checked if on_the_fast_path.reason else on_the_fast_path
    if not standard.optimizer:
        return checked
    updates, fault, doubt = check_updates(standard.optimizer, standard.dtype, scratch, has_gradients=list(gradients))
    reason, note = checked.reason or fault, checked.correctness.note or doubt
    return Checked(dataclasses.replace(checked.correctness, updates=updates, **_verdict(reason, note)), reason)


def _verdict(reason: str | None, note: str | None) -> dict[str, Any]:
    return {"passed": False if reason else None if note else True, "note": None if reason else note}


class _Checker:
    def __init__(self, stored: StoredModel, batch: int, standard: Standard) -> None:
        self._stored, self._batch, self._standard = stored, batch, standard
        self.truth = Truth(stored, batch)
        self._pairs: list[Pair] = []

    def check(self, found: Mapping[str, Array], gradients: Mapping[str, Array] | None) -> Checked:
        judged = {name: self._judge(name, found.get(name)) for name in self._stored.model.outputs}
        reason = next((each.reason for each in judged.values() if each.reason), None)
        note = next((each.check.note for each in judged.values() if each.check.note), None)
        if not (reason or note or self.truth.depends_on_the_input()):
            note = "Its answer doesn't depend on the input, so a check proves nothing. Give model.input that moves it."
        gradient_check, tolerance = None, self._standard.dtype.gradient_tolerance
        if self._standard.backward and tolerance and (reason or not note):
            answers = Answers(self._stored, self._stored.examples)
            nodes = [] if self._stored.model.module else self._stored.graph(self._batch).nodes
            pools = any(node.op == "MaxPool" for node in nodes)
            try:
                given = answers.gradients(self.truth.order) if gradients is None else gradients
                gradient_check, fault = check_gradients(
                    answers, self.truth.order, given, tolerance, has_max_pooling=pools
                )
                reason = reason or fault
            except NoReferenceError as lack:
                note = str(lack)
        correctness = summary_of(judged, self._pairs, found, reason, note)
        return Checked(dataclasses.replace(correctness, gradients=gradient_check), reason)

    def _judge(self, name: str, found: Array | None) -> Judged:
        facts = self._stored.model.outputs[name]
        if facts.dtype is None:
            return unchecked(f"The output {name} is no plain tensor, so it is computed but not compared.")
        if facts.is_random:
            return unchecked(
                f"The output {name} depends on random numbers that the model draws, so no two answers agree."
            )
        try:
            truth, against = self.truth.of(name)
        except NoReferenceError as lack:
            self._require_the_whole_batch(name, found)
            return unchecked(str(lack) if self._stored.model.module else f"{lack} {_GIVE_THE_TRUTH}")
        if found is not None and against == USERS and found.size == truth.size:
            truth = truth.reshape(found.shape)
        if unfit := outputs.misfit(name, found, truth, against):
            return unfit
        assert found is not None
        if not truth.size:
            return unchecked(f"The output {name} is empty for these examples. Give ones that suit it with model.input.")
        found, counted = (
            np.asarray(found).reshape(truth.shape),
            self.truth.unmasked(name, truth.shape, self.truth.order),
        )
        examples = self._batch if truth.shape[:1] == (self._batch,) else 1
        if np.dtype(facts.dtype).kind != "f":
            tolerance = MISMATCHES.get(self._standard.dtype.name, 0.0)
            return outputs.judge_exactly(name, Pair(found, truth, counted, examples), against, tolerance)
        return self._judge_floats(
            name, Pair(found.astype(np.float64), truth.astype(np.float64), counted, examples), against
        )

    def _judge_floats(self, name: str, pair: Pair, against: str) -> Judged:
        # Minus infinity in the same place is agreement: masked logits hold it.
        odd = pair.counted & ~np.isfinite(pair.truth) & (pair.found != pair.truth)
        pair = dataclasses.replace(pair, counted=pair.counted & np.isfinite(pair.truth))
        note = (
            f"model.expected holds NaN or infinity for the output {name}. Give finite values."
            if against == USERS
            else f"The model itself gives NaN or infinity in the output {name}. "
            "Give examples that suit it with model.input."
        )
        if not pair.counted.any():
            return unchecked(note)
        self._pairs.append(pair)
        judged = outputs.judge(name, pair, against, self._limit(name, pair, against), self._standard.dtype.name)
        if odd.any():
            # Near a pole even the finite values are ill-conditioned, so the run gets no verdict.
            return Judged(dataclasses.replace(judged.check, passed=None, note=note))
        return judged

    def _limit(self, name: str, pair: Pair, against: str) -> Limit:
        dtype = self._standard.dtype
        if dtype.logit_tolerance:
            least = 0 if against in (OURS, MODULES) else FLOAT32_TOLERANCE
            if self._stored.model.outputs[name].is_sigmoid and dtype.name == "float32":
                least = max(least, _SIGMOIDS_ERROR / measures.scale_of(pair.values()[1]))
            return Limit("logit_error", max(dtype.logit_tolerance, least))
        if dtype.name == "int8":
            return outputs.BY_COSINE
        try:
            error = self.truth.rounding_error(name, Rounding(dtype.name, self._standard.narrow_sums))
        except NoReferenceError:
            return Limit("logit_error", _GROSS_TOLERANCES[dtype.name])
        return Limit("relative_l2", measures.following_tolerance(error, pair.values()[1], dtype.name))

    def _require_the_whole_batch(self, name: str, found: Array | None) -> None:
        """With no reference, this alone shows a constant that pins the batch, and so drops most of a larger one."""
        own_batch = self._stored.model.own_batch
        if (
            own_batch not in (None, self._batch)
            and found is not None
            and all(size % self._batch for size in found.shape)
        ):
            raise fixed_batch(self._stored)


def summary_of(
    judged: dict[str, Judged], pairs: list[Pair], outputs: Mapping[str, Array], reason: str | None, note: str | None
) -> Correctness:
    """The figures of the output that comes nearest to its tolerance, and plaidbench's over all of them."""

    def nearness(check: OutputCheck) -> tuple[bool, bool, float]:
        return check.passed is False, check.logit_error is not None, (check.error or 0) / (check.tolerance or 1)

    checks = {name: each.check for name, each in judged.items()}
    worst = max(checks.values(), key=nearness)
    summary = Correctness(
        **_verdict(reason, note),
        against=worst.against,
        logit_error=worst.logit_error,
        outputs=checks,
        output_sha256=_content(outputs),
    )
    if not pairs:
        return summary
    found, truth = (np.concatenate(side) for side in zip(*(pair.values() for pair in pairs), strict=True))
    with np.errstate(all="ignore"):
        absolute = np.abs(truth - found)
        relative = absolute / (np.abs(found) + 1e-6 / _PRECISION)
    return dataclasses.replace(
        summary,
        tolerance=_as_logit_error(worst),
        cosine=min((each.cosine for each in checks.values() if each.cosine is not None), default=None),
        max_error=finite(relative.max()),
        max_abs_error=finite(absolute.max()),
        fail_ratio=float(np.mean(~(relative <= _PRECISION))),
    )


def _as_logit_error(check: OutputCheck) -> float | None:
    """The tolerance in that unit: for a relative L2 error, the logit error at which such errors would fail."""
    if check.measure == "relative_l2" and check.tolerance and check.error and check.logit_error:
        return check.logit_error * check.tolerance / check.error
    return check.tolerance if check.measure == "logit_error" else None


def _content(found: Mapping[str, Array]) -> str:
    content = hashlib.sha256()
    for each in found.values():
        content.update((each if each.dtype.kind == "U" else each.astype(np.float64)).tobytes())
    return content.hexdigest()


def fixed_batch(stored: StoredModel) -> UnsupportedError:
    own = stored.model.own_batch
    return UnsupportedError(
        f"The file's batch is fixed inside its graph. Use batch={own}, or export it with a free one."
    )


def require_free_batch(stored: StoredModel) -> None:
    """For a file whose batch we freed without a graph to hold it against: its answers must stay each example's own."""
    try:
        is_free = Answers(stored, stored.examples).batch_axes
    except NoReferenceError:
        return
    if not is_free:
        raise fixed_batch(stored)
