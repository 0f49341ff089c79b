"""Checks all that a worker handed over for one batch size."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.forms import MODULE
from harness.contract.job import Optimizer
from harness.contract.tensors import Array, handover_folders, load_tensors
from harness.errors import UnsupportedError
from harness.frozen import Frozen
from harness.models.checks import measures, outputs
from harness.models.checks.allowance import Limit
from harness.models.checks.gradients import check_gradients, check_updates
from harness.models.checks.outputs import Advice, OutputVerdict, unchecked
from harness.models.checks.pairs import Pair, join_answers, join_batches
from harness.models.checks.summary import RunVerdict, require_power, summarise_outputs
from harness.models.checks.truth import USERS, Truth, spread_over
from harness.models.model import Model, NoReferenceError
from harness.models.references.answers import MODULES, Answers
from harness.models.references.float64 import Rounding
from harness.models.references.graph_reference import OURS
from harness.models.stored import StoredModel
from harness.records.record import IF_WRONG

# Used where no reference can be computed with the dtype's rounding.
_GROSS_TOLERANCES = {"float16": 0.1, "tf32": 0.1, "bfloat16": 0.3}
# ONNX Runtime's sigmoid is this exact, however small its result is.
_SIGMOIDS_ERROR = 2 * float(np.finfo(np.float32).eps)


class CheckSettings(Frozen):
    """What a run's answers are held to."""

    dtype: DtypeSpec
    narrow_sums: bool
    backward: bool
    optimizer: Optimizer | None = None
    # The outputs in which the loss over many examples judges those that int8 changes.
    scored: tuple[str, ...] = ()
    limits_the_loss: bool = False


def compute_references(stored: StoredModel, batch: int, settings: CheckSettings) -> None:
    """Fills the cache with all that `check_batch` will ask for, by checking the truth against itself."""
    checker = _Checker(stored, batch, settings)
    truths: list[dict[str, Array]] = [{} for _ in checker.truth.orders]
    for name in stored.model.outputs:
        try:
            for answer, truth in zip(truths, checker.truth.of(name)[0], strict=True):
                answer[name] = truth
        except NoReferenceError:
            continue
    checker.check(truths, None)


def check_batch(stored: StoredModel, batch: int, settings: CheckSettings, scratch: Path) -> RunVerdict:
    """Checks the outputs, gradients and updates that a worker left in `scratch` for this batch size."""
    checker = _Checker(stored, batch, settings)
    found = [load_tensors(handover_folders(scratch, batch, number)[0]) for number in range(len(checker.truth.orders))]
    gradients = load_tensors(handover_folders(scratch, batch)[1])
    checked = checker.check(found, gradients)
    if checked.reason and stored.model.has_fast_path and not gradients:
        # The fast path and the ordinary one are both right, and PyTorch chooses between them by itself.
        on_the_fast_path = _Checker(stored, batch, settings, fast_path=True).check(found, gradients)
        checked = checked if on_the_fast_path.reason else on_the_fast_path
    if not settings.optimizer:
        return checked
    updates, fault, doubt = check_updates(settings.optimizer, settings.dtype, scratch, has_gradients=list(gradients))
    return checked.amended(fault, doubt, updates=updates)


def advice_for(model: Model, name: str, against: str, dtype: str) -> Advice:
    """Returns the remedies for an output's faults. None asks for what the user has given already."""
    if against == USERS:
        not_finite = f"model.expected holds NaN or infinity for the output {name}. Give finite values."
    else:
        not_finite = f"The model itself gives NaN or infinity in the output {name}. {_give_examples(model, 'suit it')}"
    if dtype != "int8":
        return Advice(not_finite, IF_WRONG)
    if model.dtype == "int8":
        return Advice(not_finite, "Quantise the file in another way, or use its original.")
    real = "Give real examples with model.input, keep" if model.synthetic_inputs else "Keep"
    return Advice(not_finite, f"{real} layers in floats with dtype.keep, or try another dtype.method or dtype.")


def _give_examples(model: Model, that: str) -> str:
    """Returns the remedy of giving other examples, which are to do `that`."""
    if not model.synthetic_inputs:
        return f"Try other examples that {that}."
    if len(model.synthetic_inputs) < len(model.inputs):
        return f"Add values of {' and '.join(model.synthetic_inputs)} that {that} to your examples."
    return f"Give examples that {that} with model.input."


def _give_the_truth(model: Model) -> str:
    """Returns the remedy for an output that no reference can compute."""
    if model.form == MODULE:
        return ""
    keys = "model.input and model.expected" if model.synthetic_inputs else "its values in model.expected"
    return f" Give {keys}{'' if model.original else ', or model.reference,'} to check it."


class _Checker:
    """Holds the answers for one batch size against their truth."""

    def __init__(self, stored: StoredModel, batch: int, settings: CheckSettings, *, fast_path: bool = False) -> None:
        self._stored, self._model, self._batch, self._settings = stored, stored.model, batch, settings
        self.truth = Truth(stored, batch, fast_path=fast_path)

    def check(self, found: Sequence[Mapping[str, Array]], gradients: Mapping[str, Array] | None) -> RunVerdict:
        """Checks the outputs `found` for each of the truth's batches, and the gradients of the first."""
        judged = {name: self._judge(name, [each.get(name) for each in found]) for name in self._model.outputs}
        judged = outputs.excuse_zero_outputs(judged, self._settings.dtype.name)
        checked = summarise_outputs(judged, found[0], self.truth.count)
        if checked.correctness.passed and not self.truth.depends_on_the_input():
            note = "Here its answer doesn't depend on the input, so a constant would pass too."
            checked = checked.amended(note=f"{note} {_give_examples(self._model, 'move it')}")
        checked, tolerance = require_power(checked, judged), self._settings.dtype.gradient_tolerance
        if not (self._settings.backward and tolerance) or checked.correctness.note:
            return checked
        answers, order = Answers(self._stored, self._stored.examples), self.truth.orders[0]
        nodes = [] if self._model.form == MODULE else self._stored.graph(self._batch).nodes
        pools = any(node.op == "MaxPool" for node in nodes)
        try:
            given = answers.gradients(order) if gradients is None else gradients
            check, fault = check_gradients(answers, order, given, tolerance, has_max_pooling=pools)
        except NoReferenceError as failure:
            return checked.amended(note=str(failure))
        return checked.amended(fault, gradients=check)

    def _judge(self, name: str, found: Sequence[Array | None]) -> OutputVerdict:
        facts = self._model.outputs[name]
        if facts.dtype is None:
            return unchecked(f"The output {name} is no plain tensor, so it is computed but not compared.")
        if facts.varies_by:
            return unchecked(f"The output {name} depends on {facts.varies_by}, so no two answers agree.")
        try:
            truths, against = self.truth.of(name)
        except NoReferenceError as failure:
            self._require_the_whole_batch(found[0])
            return unchecked(f"{failure}{_give_the_truth(self._model)}")
        arrays = []
        for index, (each, truth) in enumerate(zip(found, truths, strict=True)):
            if each is not None and against == USERS and each.size == truth.size:
                truth = truths[index] = truth.reshape(each.shape)
            if unfit := outputs.check_shape(name, each, truth, against):
                return unfit
            arrays.append(np.asarray(each).reshape(truth.shape))
        if not any(truth.size for truth in truths):
            return unchecked(f"The output {name} is empty for these examples. {_give_examples(self._model, 'suit it')}")
        shapes = [truth.shape for truth in truths]
        pair = join_answers(arrays, truths, self.truth.orders)
        del arrays, truths
        # The graph computes integers in floats, and a user may give floats as integers.
        if (kind := np.dtype(facts.dtype).kind) in "iub" and pair.truth.dtype.kind == "f":
            pair = pair.replace(truth=np.round(pair.truth).astype(np.int64))
        elif kind == "f" and pair.truth.dtype.kind != "f":
            pair = pair.replace(truth=pair.truth.astype(np.float64))
        return self._judge_beside_padding(name, pair, against, shapes)

    def _judge_beside_padding(
        self, name: str, pair: Pair, against: str, shapes: list[tuple[int, ...]]
    ) -> OutputVerdict:
        """Judges an output at every position, and if that fails, without those that are shown to be padding."""
        limit = self._limit(name, pair, against, shapes)
        advice = advice_for(self._model, name, against, self._settings.dtype.name)
        masks, judged = self.truth.masks(name, shapes), None
        if not (masks and self._model.zeros_mark_padding and len(shapes[0]) > 2):
            judged = outputs.judge(name, pair, against, limit, advice)
            if judged.check.passed or not masks:
                return judged

        def beside(value: int) -> OutputVerdict:
            kept = [spread_over(mask != value, shape) for mask, shape in zip(masks, shapes, strict=True)]
            unpadded = pair.replace(counted=join_batches(kept, pair.is_stacked))
            result = outputs.judge(name, unpadded, against, limit, advice)
            check = result.check.replace(padding=self._model.outputs[name].mask)
            return result.replace(check=check)

        if judged is None:
            return beside(0)
        try:
            value = self.truth.padding_value(name, masks)
        except NoReferenceError:
            if not any(beside(value).check.passed for value in (0, 1)):
                return judged
            return unchecked(
                f"The output {name} differs from its truth on one side of {self._model.outputs[name].mask} only, and "
                "without a reference nothing shows whether that side is padding. Give examples without padding."
            )
        return judged if value is None else beside(value)

    def _limit(self, name: str, pair: Pair, against: str, shapes: list[tuple[int, ...]]) -> Limit:
        """Returns the dtype's limit, as it suits this output and what its reference can compute."""
        dtype = self._settings.dtype

        @functools.cache
        def noise() -> Array | None:
            try:
                errors = self.truth.rounding_errors(name, Rounding(dtype.name, self._settings.narrow_sums))
            except NoReferenceError:
                return None
            return join_batches(
                [each.reshape(shape) for each, shape in zip(errors, shapes, strict=True)], pair.is_stacked
            )

        limit = outputs.limit_for(dtype, noise, is_exact=against in (OURS, MODULES))
        limit = limit.replace(is_scored=name in self._settings.scored)
        if limit.is_scored and self._settings.limits_the_loss and limit.measure == "cosine_distance":
            limit = limit.replace(tolerance=outputs.GROSS_COSINE_DISTANCE)
        if pair.truth.dtype.kind not in "fc":
            return limit.replace(measure="mismatch", tolerance=None)
        if limit.tolerance and self._model.outputs[name].is_sigmoid and dtype.name == "float32":
            scale = measures.scale_of(np.nanstd(pair.truth), np.nanmax(pair.truth))
            return limit.replace(tolerance=max(limit.tolerance, _SIGMOIDS_ERROR / (float(scale) or 1.0)))
        if limit.tolerance is None and noise() is None:
            return limit.replace(measure="logit_error", tolerance=_GROSS_TOLERANCES[dtype.name])
        return limit

    def _require_the_whole_batch(self, found: Array | None) -> None:
        """Refuses an output that lacks the batch. With no reference, only this shows a constant that pins it."""
        is_freed = self._model.fixed_batch not in (None, self._batch)
        if is_freed and found is not None and all(size % self._batch for size in found.shape):
            raise fixed_batch_error(self._stored)


def fixed_batch_error(stored: StoredModel) -> UnsupportedError:
    """Returns the refusal for a file that takes only its own batch."""
    remedy = f"Use batch={stored.model.fixed_batch}, or export it with a free one."
    return UnsupportedError(f"The file's batch is fixed inside its graph. {remedy}")


def require_free_batch(stored: StoredModel) -> None:
    """Refuses a file without a graph if, with its batch freed, its answers are no longer each example's own."""
    try:
        is_free = Answers(stored, stored.examples).batch_axes
    except NoReferenceError:
        return
    if not is_free:
        raise fixed_batch_error(stored)
