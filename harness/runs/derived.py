"""Has a run's own worker compute a model that is derived from the run's, with the same adapter and settings."""

import dataclasses
import re
from pathlib import Path

from harness.contract.forms import ModelForms
from harness.errors import RunStoppedError
from harness.models.budget import Budget
from harness.records.store import LOG
from harness.runs.failures import diagnose_failure
from harness.runs.worker import make_job, run_worker
from harness.stages import Prepared, Site


class DerivedRunError(RunStoppedError):
    """The framework could not run a derived model. The text says why."""


def run_derived(prepared: Prepared, forms: ModelForms, folder: Path, *, is_whole: bool) -> None:
    """Runs the model whose files are in `folder`, and leaves its outputs in the handover folders there.

    A model that `is_whole` takes the run's own inputs, so it is calibrated on the run's own examples.
    """
    run, converted = prepared.planned, None
    spec = run.spec.replace(batch=1, workload=dataclasses.replace(run.spec.workload, options={}))
    derived = prepared.replace(planned=run.replace(spec=spec), forms=forms)
    if run.recipe.converts or prepared.quantising:
        (converted := folder / "converted").mkdir()
        source, own = derived, prepared.forms
        if is_whole and prepared.quantising and own and own.onnx and forms.onnx:
            onnx = dataclasses.replace(own.onnx, files=dict.fromkeys(own.onnx.files, forms.onnx.files["1"]))
            source = prepared.replace(forms=dataclasses.replace(own, outputs=forms.outputs, onnx=onnx))
        _work(source.replace(site=Site(prepared.site.environment), converted=converted), folder, convert_only=True)
    _work(derived.replace(converted=converted), folder, convert_only=False)


def _work(prepared: Prepared, folder: Path, *, convert_only: bool) -> None:
    budget = Budget.of(prepared.planned.spec.limits)
    job = dataclasses.replace(make_job(prepared, folder), convert_only=convert_only)
    report = run_worker(prepared, job, budget.limits, None)
    if (stopped_for := report.process_exit.stopped_for) == "interrupt":
        raise KeyboardInterrupt
    if stopped_for in ("memory", "timeout"):
        raise budget.exceeded(stopped_for)
    if not report.finished:
        # No folder keeps this worker's log.
        raise DerivedRunError(re.sub(rf" See {LOG}.*", "", str(diagnose_failure(prepared, report).status.reason)))
