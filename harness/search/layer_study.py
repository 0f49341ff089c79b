"""Repeats a run with its tensors exposed, and measures its layers. `blame` and `tune` both draw on this."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from harness.config.spec import DtypeSpec, WorkloadSpec
from harness.contract.forms import GRAPH, ONNX, ModelForms
from harness.contract.tensors import handover_folders
from harness.errors import RigbenchError
from harness.models.blame.case import Case, open_case, rank_batches
from harness.models.blame.departure import BOUNDLESS
from harness.models.blame.derived import write_exposed
from harness.models.blame.effects import read_effects, write_injected
from harness.models.blame.layers import Layer, judge_layers
from harness.models.budget import Budget, PreparationError, run_in_own_process
from harness.models.conversions import FormRequest, find_route, follow_route
from harness.models.model import UnsupportedOpsError
from harness.runs.check import check_run
from harness.runs.derived import DerivedRunError, run_derived
from harness.runs.prepare import prepare_model, run_model_task
from harness.runs.worker import limits_of, make_job, run_worker
from harness.stages import Built, RunResult
from harness.system.cache import Announce, scratch_folder
from harness.system.text import format_count

T = TypeVar("T")
# One example ranks the layers by chance, and every tensor of a large batch would not fit in memory.
_EXAMPLES = 4
# Starting a process would take longer than work of this size.
_SMALL_TASK_BYTES = 2**27
# For derived models, whose answers no check judges.
_FLOAT32 = DtypeSpec(name="float32", logit_tolerance=1e-4)


@contextlib.contextmanager
def study_layers(built: Built, announce: Announce) -> "Iterator[LayerStudy]":
    """Repeats a run's forward pass, and gives the study of its layers. Nothing is left of it afterwards."""
    run, spec = built.planned, built.planned.spec
    if not run.model or spec.workload.check == "generation" or spec.workload.is_search:
        raise RigbenchError(
            f"Layers are studied in a model's forward pass, and this run has workload={spec.workload.name}. "
            "Run a model with workload=forward, and name that run."
        )
    forward = WorkloadSpec("forward", {"batches": list(spec.batches)} if spec.batches != (spec.batch,) else {})
    spec = spec.replace(workload=forward, measure=spec.measure.replace(steps=1, warmup=0, percentile=None))
    with scratch_folder() as scratch:
        try:
            yield LayerStudy(built.replace(planned=run.replace(spec=spec, folder=scratch)), scratch, announce)
        except PreparationError as failure:
            raise RigbenchError(f"Studying the layers {failure}") from None
        except DerivedRunError as failure:
            raise RigbenchError(f"{run.recipe.title} can't run the model with its tensors exposed. {failure}") from None
        except UnsupportedOpsError as unsupported:
            raise RigbenchError(
                f"{run.recipe.title} gets the layers by way of ONNX, and Rigbench can't translate {unsupported}. "
                "Try the model with framework=onnxruntime."
            ) from None


class LayerStudy:
    """The steps that find the layer to blame. Each runs under the budget for preparing a model."""

    def __init__(self, built: Built, scratch: Path, announce: Announce) -> None:
        """Runs the model as it is, and checks its answers."""
        assert built.planned.model
        self.run, self.model, self.announce = built.planned, built.planned.model, announce
        # What the user should know of how the layers were measured.
        self.notes: list[str] = []
        self._folders = (scratch / f"model{number}" for number in itertools.count())
        announce(f"Repeating the run on {self.run.recipe.title}")
        prepared, self._answers = prepare_model(built, announce), next(self._folders)
        if isinstance(prepared, RunResult):
            raise _unfinished(prepared)
        self._answers.mkdir()
        report = run_worker(prepared, make_job(prepared, self._answers), limits_of(self.run.spec), None)
        if report.process_exit.stopped_for == "interrupt":
            raise KeyboardInterrupt
        self._prepared, self.result = prepared, check_run(prepared, report, self._answers, announce)
        if self.result.status.name not in ("ok", "wrong"):
            raise _unfinished(self.result)
        self._quantised = self._quantised_file()
        if self._quantised:
            self._prepared = prepared.replace(quantising=None)
        working_bytes = (self.model.original or self.model).working_bytes(max(_EXAMPLES, *self.run.spec.batches))
        self._is_small = working_bytes is not None and working_bytes < _SMALL_TASK_BYTES

    def _quantised_file(self) -> Path | None:
        """Returns the ONNX file that the adapter quantised, if that is what ran. Exposing it changes no scale."""
        file, converted = Path(self.result.metrics.get("model_file") or ""), self._prepared.converted
        is_made = self._prepared.quantising and converted and file.is_relative_to(converted)
        return file if is_made and file.suffix == ".onnx" and len(set(self.run.spec.batches)) == 1 else None

    def supervised(self, task: Callable[..., T], *arguments: Any) -> T:
        """Calls a task under the budget, or in this process if the model is small."""
        if self._is_small:
            return task(*arguments)
        return run_in_own_process(Budget.of(self.run.spec.limits), task, *arguments)

    def _with_model(self, task: Callable[..., T], *arguments: Any) -> T:
        return run_model_task(self.run, self.announce, task, *arguments, is_light=self._is_small)

    def new_folder(self) -> Path:
        return next(self._folders)

    @functools.cached_property
    def _batches(self) -> list[tuple[float, list[int]]]:
        return self._with_model(rank_batches, self.run.spec.batches, self._answers)

    @property
    def error(self) -> float:
        """How far the run's outputs depart from their truth, in its worst batch."""
        return self._batches[0][0]

    def cases(self) -> Iterator[Case]:
        """Yields the examples on which the run is furthest off: a few if its batch is free, and then its own batch."""
        ranked = [order for _, order in self._batches]
        own, few = ranked[0], list(dict.fromkeys(itertools.chain(*ranked)))[:_EXAMPLES]
        file, is_free = self._onnx_file(len(own))
        wants_few = len(own) > _EXAMPLES or (self.run.spec.dtype.is_small and len(own) < len(few))
        for order in [few, own] if is_free and wants_few else [own]:
            yield self._with_model(open_case, order, file, self._quantised, self.new_folder())

    def _onnx_file(self, batch: int) -> tuple[Path | None, bool]:
        """Returns the model as an ONNX file, unless that is the user's to edit, and whether it takes any batch."""
        forms, dtype = self._prepared.forms, self.run.spec.dtype
        assert forms
        if not forms.onnx and self.model.form == ONNX:
            return None, forms.keeps_examples_apart and not self.model.fixed_batch
        if not forms.onnx:
            # The framework narrows the weights itself, and an export is translated from float32.
            wide = dtype if dtype.name == "float64" and self.model.form == GRAPH else _FLOAT32
            supervised = functools.partial(run_model_task, self.run, self.announce)
            wanted = FormRequest(self.model, ONNX, [batch], wide, supervised, self.announce)
            forms = follow_route(find_route(self.model.form, [ONNX]), wanted)
        assert forms.onnx
        is_free = forms.keeps_examples_apart and self.model.has_batch and batch not in forms.onnx.fixed_batches
        return Path(forms.onnx.files[str(batch)]), is_free

    def compute(self, forms: ModelForms, folder: Path, *, is_whole: bool) -> Path:
        """Runs a derived model as the run ran its own, and returns the folder of its outputs."""
        run_derived(self._prepared, forms, folder, is_whole=is_whole)
        return handover_folders(folder, 1)[0]

    def expose(self, case: Case, tensors: Sequence[str]) -> Path:
        """Runs the model with these tensors as further outputs, and returns the folder of them all."""
        among = format_count(len(case.inner_tensors), "inner tensor")
        self.announce(f"Running it with {len(tensors):,} of its {among} exposed")
        folder = self.new_folder()
        forms = self.supervised(write_exposed, case, tensors, self.run.recipe.takes, folder)
        return self.compute(forms, folder, is_whole=True)

    def judge(self, case: Case, found: Path) -> list[Layer]:
        """Returns the layers between the exposed tensors, each with its own error."""
        self.announce("Holding each layer against the reference, on the inputs that it got")
        return self.supervised(judge_layers, case, found)

    def with_effects(self, case: Case, layers: Sequence[Layer]) -> list[Layer]:
        """Measures how far each layer's error alone moves the outputs. If that fails, its own error stands for that."""
        # An error that is not finite can't be added, and an output's own is its effect, but for any padding.
        at_the_end = () if case.counted() else case.outputs
        injected = [each for each in layers if each.own_error != BOUNDLESS and each.tensors[0] not in at_the_end]
        effects: dict[Path, float] = {}
        try:
            effects.update(zip([each.folder for each in injected], self._effects(case, injected), strict=True))
        except (DerivedRunError, UnsupportedOpsError) as failure:
            self.notes.append(f"No effect could be measured, so layers are ranked by their own errors. ({failure})")
        return [each.replace(effect=effects.get(each.folder, each.own_error or 0.0)) for each in layers]

    def _effects(self, case: Case, layers: Sequence[Layer]) -> list[float]:
        if not layers:
            return []
        self.announce(f"Measuring what the errors of {format_count(len(layers), 'layer')} do to the outputs")
        run, dtype, folder = self.run, self.run.spec.dtype, self.new_folder()
        # If the framework makes a fault in floats too, it shows best when it is taken away.
        ways = ["Add"] if dtype.name == "int8" or self.result.status.name == "ok" else ["Add", "Sub"]
        wide = run.replace(spec=run.spec.replace(dtype=_FLOAT32 if dtype.is_small else dtype))
        forms = self.supervised(write_injected, case, layers, ways, run.recipe.takes, folder)
        run_derived(self._prepared.replace(planned=wide, quantising=None), forms, folder, is_whole=False)
        return self.supervised(read_effects, case, len(layers), ways, folder)


def _unfinished(result: RunResult) -> RigbenchError:
    return RigbenchError(f"The run ends {result.status.name}, so it has no answers to study. {result.status.reason}")
