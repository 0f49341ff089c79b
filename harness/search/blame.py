"""Finds the layer that makes a run wrong or lossy, and writes a small model that shows the same fault."""

import bisect
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.contract.forms import MODULE
from harness.errors import RigbenchError
from harness.frozen import Frozen
from harness.models.blame.case import Case
from harness.models.blame.layers import Layer
from harness.models.blame.reproducer import deliver_reproducer, reproduced_error, write_reproducer
from harness.models.precision import epsilon_of
from harness.packing.code import code_of
from harness.report.text import first_few
from harness.runs.derived import DerivedRunError
from harness.search.layer_study import LayerStudy, study_layers
from harness.stages import Built
from harness.system.cache import Announce, remove
from harness.system.text import format_count

# The own error that rounding explains. In the narrow types of float it is so many times their epsilon.
_ROUNDING, _EPSILONS = {"float64": 1e-12, "float32": 1e-5, "int8": 1e-4}, 4
# How many layers are ranked: at least, and in floats at most.
_FEWEST_RANKED, _MOST_RANKED = 10, 64
# An error that is this many times smaller than the run's is not the run's fault any more.
_VANISHED = 4
# In float32 and float64, a layer with this effect is at fault, however much worse another one is.
_PLAIN_FAULT = 1e-3
# No runtime fuses more nodes than this into one.
_LARGEST_FUSION = 48


class Finding(Frozen):
    """What `blame` found."""

    # The answer in a sentence, and what else the user should know.
    summary: str
    notes: Sequence[str] = ()
    first: str | None = None
    layers: Sequence[Layer] = ()
    reproducer: Path | None = None
    # Whether the framework showed the fault on the reproducer.
    reproduced: bool | None = None
    # False if the run is wrong or unchecked, and the cause was not found.
    is_settled: bool = True

    @property
    def data(self) -> dict[str, Any]:
        """The finding as JSON holds it."""
        return {
            "first": self.first,
            "summary": self.summary,
            "notes": list(self.notes),
            "layers": [
                {"name": x.name, "type": x.type, "error": x.effect, "own_error": x.own_error, "nodes": x.nodes}
                for x in self.layers
            ],
            "reproducer": self.reproducer and str(self.reproducer),
            "reproduced": self.reproduced,
        }


def blame_run(built: Built, was_wrong: bool, to: Path, announce: Announce) -> Finding:
    """Studies a run's layers, and writes a reproducer into `to` if one of them is to blame."""
    with study_layers(built, announce) as study:
        run, model, passed = study.run, study.model, study.result.correctness.passed
        is_lossy = run.spec.dtype.is_small and not (model.dtype == "int8" and not model.original)
        if study.result.status.name == "ok" and passed and not is_lossy:
            return _healthy(built, was_wrong)
        if passed is None and not any(each.against for each in study.result.correctness.outputs.values()):
            raise RigbenchError(f"No layer can be blamed without the true outputs. {study.result.correctness.note}")
        for case in study.cases():
            if finding := _Blame(study, case, to).find():
                return finding
    how = "as the translation of its export to ONNX" if model.form == MODULE else "from the file that `blame` derives"
    summary = f"No layer can be named: the fault does not show when {run.recipe.title} gets the model {how}."
    return Finding(summary, is_settled=False)


def _healthy(built: Built, was_wrong: bool) -> Finding:
    run, notes = built.planned, []
    if was_wrong and run.spec.workload.has_backward_pass:
        notes.append("The stored run was wrong. Only the forward pass is studied, so look at its gradients or updates.")
    elif was_wrong:
        notes.append("The stored run was wrong, so its fault comes and goes, or needs more steps or another machine.")
    elif run.model and run.model.dtype == "int8":
        notes.append("To see what quantising this file lost, run it with model.reference=ORIGINAL, and name that run.")
    return Finding("No layer departs: the outputs are right.", notes, is_settled=not was_wrong)


class _Blame:
    """Looks for the layer to blame on one batch of examples."""

    def __init__(self, study: LayerStudy, case: Case, to: Path) -> None:
        self._study, self._case, self._to, self._notes = study, case, to, study.notes
        self._title, self._dtype = study.run.recipe.title, study.run.spec.dtype
        self._is_wrong = study.result.correctness.passed is False
        self._rounding = _ROUNDING.get(self._dtype.name) or _EPSILONS * epsilon_of(self._dtype.name)

    def find(self) -> Finding | None:
        """Returns the finding, or None if the run's fault doesn't show on these examples."""
        study, case = self._study, self._case
        found = study.expose(case, case.inner_tensors)
        error, is_fused = study.supervised(case.error_of, found), False
        if self._is_wrong and error < study.error / _VANISHED:
            unexposed = study.supervised(case.error_of, study.expose(case, []))
            if unexposed < min(study.error / _VANISHED, error * _VANISHED) or unexposed <= self._rounding / _EPSILONS:
                return None
            if is_fused := error < unexposed / _VANISHED:
                found = self._hide_the_fusion(max(math.sqrt(error * unexposed), unexposed / 100))
                error = study.supervised(case.error_of, found)
        layers = study.judge(case, found)
        if unjudged := [each.name for each in layers if each.own_error is None]:
            self._notes.append(f"No reference can compute {first_few(unjudged)}, so those went unjudged.")
        measured = self._measure(layers)
        ranked = sorted(measured, key=lambda each: -each.effect)
        if not (first := self._first_at_fault(measured, error)):
            return self._nobody(ranked, is_complete=not unjudged)
        # A fault that needs the whole model to be hidden has not been narrowed down at all.
        is_narrowed = is_fused and len(layers) > 1
        if len(first.nodes) > _LARGEST_FUSION or (first.weighted_nodes > 1 and not is_narrowed):
            return self._too_many(first, is_fused)
        return self._with_reproducer(first, ranked, found, is_fused and len(first.nodes) > 1)

    def _hide_the_fusion(self, least_error: float) -> Path:
        """Bisects for the fewest tensors in a row that must stay hidden for the fault to show, and exposes the rest."""
        study, case, tensors = self._study, self._case, self._case.inner_tensors
        study.announce("The fault vanishes when every tensor is exposed, so it lies in a fusion. Bisecting")

        def shows(start: int, end: int) -> bool:
            found = study.expose(case, tensors[:start] + tensors[end:])
            error = study.supervised(case.error_of, found)
            remove(found.parent)
            return error > least_error

        end = bisect.bisect_left(range(len(tensors)), True, lo=1, key=functools.partial(shows, 0))
        count = bisect.bisect_left(range(end), True, lo=1, key=lambda count: shows(end - count, end))
        return study.expose(case, tensors[: end - count] + tensors[end:])

    def _departs(self, layer: Layer) -> bool:
        return (layer.own_error or 0) > max(self._rounding, 0 if layer.is_truth_exact else _ROUNDING["float32"])

    def _measure(self, layers: list[Layer]) -> list[Layer]:
        """Returns the layers with the largest own errors, each with its effect on the outputs, in their order."""
        by_error = sorted((each for each in layers if each.own_error), key=lambda each: -(each.own_error or 0))
        count = max(sum(map(self._departs, layers)), _FEWEST_RANKED)
        if self._dtype.name != "int8":
            count = _MOST_RANKED if self._dtype.is_small else min(count, _MOST_RANKED)
        return self._study.with_effects(self._case, [each for each in layers if each in by_error[:count]])

    def _first_at_fault(self, layers: list[Layer], error: float) -> Layer | None:
        """Returns the first layer that departs by more than rounding, and whose error matters at the outputs."""
        departing = list(filter(self._departs, layers))
        if self._dtype.is_small:
            # Every layer loses a little. Together, those that depart must explain a fair part of the run's error.
            if math.hypot(*(each.effect for each in departing)) < error / 10:
                return None
            least = max((each.effect for each in layers), default=0) / 2
        else:
            least = max(min(error / 10, _PLAIN_FAULT), self._rounding) if self._is_wrong else _PLAIN_FAULT
        return next((each for each in departing if each.effect >= least), None)

    def _nobody(self, ranked: list[Layer], *, is_complete: bool) -> Finding:
        """Says what it means that no layer departs."""
        model, is_settled = self._study.model, is_complete
        summary = f"No layer departs by more than rounding to {self._dtype.name} explains."
        if not is_complete:
            summary = "No layer departs among those that could be judged."
        elif self._is_wrong and self._case.has_users_truth:
            summary = (
                f"No layer departs: {self._title} computes the file rightly, and the file differs from model.expected. "
                "Check that those are this model's outputs for model.input, or give its original as model.reference."
            )
        elif self._is_wrong and model.form == MODULE and not self._dtype.is_small:
            summary = f"No layer departs: {self._title} computes the export rightly, so that differs from the module."
        elif self._is_wrong:
            summary, is_settled = f"{summary} The run's error comes from no single layer.", False
        return Finding(summary, self._notes, layers=ranked, is_settled=is_settled)

    def _too_many(self, first: Layer, is_fused: bool) -> Finding:
        why = "It vanishes when any of their tensors is exposed."
        if not is_fused:
            why = "The file and its original share no tensor's name there. Give files that keep their names."
        among = f"{format_count(len(first.nodes), 'node')}, from {first.nodes[0]} to {first.nodes[-1]}"
        return Finding(f"No layer can be named: the fault lies among {among}. {why}", self._notes, is_settled=False)

    def _with_reproducer(self, first: Layer, ranked: list[Layer], found: Path, is_fused: bool) -> Finding:
        study, run, notes = self._study, self._study.run, self._notes
        summary = f"{first.name} ({first.type}) is the first layer that departs."
        if is_fused:
            summary = f"The fusion round {first.name} ({first.type}) departs. Its nodes are {', '.join(first.nodes)}."
            notes.append("The fault vanishes when the tensors between those nodes are exposed.")
        elif self._dtype.is_small:
            share = first.effect**2 / (sum(each.effect**2 for each in ranked) or 1)
            summary = f"{first.name} ({first.type}) is the first layer that loses much: {share:.0%} of the whole loss."
            if share < 0.5:
                notes.append("The loss is spread over several layers, so keeping this one exact would not end it.")
        if not first.is_truth_exact:
            notes.append("Its truth is from ONNX's own evaluator, which can be wrong too. Try another framework on it.")
        if study.model.form == MODULE and run.recipe.supports.modules:
            notes.append(f"These are the layers of the module's export, which {self._title} ran as a translation.")
        study.announce(f"Cutting out {first.name}, and running it alone")
        folder = study.new_folder()
        forms, is_the_files = study.supervised(write_reproducer, self._case, first, found, run.recipe.takes, folder)
        if is_the_files:
            notes.append(f"The file itself differs from its original there, so {self._title} is not at fault.")
        try:
            error = study.supervised(reproduced_error, folder, study.compute(forms, folder, is_whole=False))
            reproduced = error >= (first.own_error or 0) / _VANISHED
            shown = f"it is off by {error:.2g}" if reproduced else "it is right, so the fault needs more of the model"
        except DerivedRunError as failure:
            reproduced, shown = False, f"it fails: {str(failure).rstrip('.')}"
        session = code_of(run) if run.recipe.name == "onnxruntime" else []
        file = deliver_reproducer(folder, session, self._to)
        notes.append(f"{file} is that layer alone. Run on {self._title} as the model was, {shown}.")
        notes.append(
            "Its inputs and true outputs lie beside it, and reproduce.py runs it in plain ONNX Runtime"
            f"{'' if session else ' for a second opinion'}. These files hold some of your weights and values."
        )
        return Finding(summary, notes, first.name, ranked, file, reproduced)
