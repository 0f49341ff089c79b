"""Repeats a stored run for a pack, to have its model's files and fresh answers that are known to be right."""

import dataclasses
import json
from pathlib import Path
from typing import Any

from harness.contract.decoder import LOGITS, TOKENS
from harness.contract.job import PACKED_SETTINGS, Job
from harness.contract.tensors import Array, Examples, handover_folders, load_tensors
from harness.errors import RigbenchError
from harness.frozen import Frozen
from harness.models.data.arrays import UsersData
from harness.models.model import Model
from harness.packed.distances import centred
from harness.records.record import Record
from harness.records.store import LOG
from harness.runs.check import check_run
from harness.runs.prepare import prepare_model
from harness.runs.record import Start, make_record
from harness.runs.score import add_quality
from harness.runs.worker import limits_of, make_job, run_worker
from harness.stages import Built, Planned, Prepared, RunResult
from harness.system.cache import Announce


class Repeat(Frozen):
    """A run that has just passed its check on this machine."""

    prepared: Prepared
    job: Job
    record: Record
    # The inputs of each batch that was checked, with its outputs.
    batches: list[tuple[dict[str, Array], dict[str, Array]]]
    # What the adapter said of the files that it wrote for the pack, if it wrote any.
    packed: dict[str, Any] | None

    @property
    def run(self) -> Planned:
        return self.prepared.planned

    @property
    def model(self) -> Model:
        assert self.run.model
        return self.run.model

    @property
    def users_data(self) -> UsersData | None:
        """All of model.input. A built-in network has none."""
        return getattr(self.model.source, "users_data", None)


def repeat_run(built: Built, earlier: Record, model_folder: Path, scratch: Path, announce: Announce) -> Repeat:
    """Takes one step and checks the answers. The adapter may write the pack's files into `model_folder`."""
    if isinstance(prepared := prepare_model(built, announce), RunResult):
        raise _refusal(prepared)
    run, kernels = prepared.planned, earlier.kernels.choices if earlier.kernels else None
    scratch.mkdir()
    job = make_job(prepared, scratch)
    # Those files are for the recipe's code, which a run with the user's own adapter doesn't get.
    own_files = None if run.spec.framework.adapter else str(model_folder)
    job = dataclasses.replace(
        job, measure=job.measure | {"warmup": 0, "steps": 1}, chosen_kernels=kernels, pack_folder=own_files
    )
    run.folder.mkdir(parents=True, exist_ok=True)
    # Writing the pack's files is no part of what the run's limits were set for.
    limits = limits_of(run.spec).replace(memory_bytes=None)
    result = check_run(prepared, run_worker(prepared, job, limits, run.folder / LOG), scratch, announce)
    if earlier.status != "ok" or _file_key(result.metrics) != _file_key(earlier.metrics):
        # The earlier loss is that of another file.
        result = add_quality(prepared, result, announce)
    if result.status.name != "ok" or not result.correctness.passed:
        raise _refusal(result)
    said = scratch / PACKED_SETTINGS
    record = make_record(run, prepared.site, result, Start())
    packed = json.loads(said.read_bytes()) if said.exists() else None
    return Repeat(prepared, job, record, _checked_batches(prepared, scratch), packed)


def _file_key(metrics: dict[str, Any]) -> tuple[str, ...]:
    """Returns the end of the path of the file that ran. In the cache, that is named after all that made it."""
    return Path(metrics.get("model_file", "")).parts[-2:]


def _refusal(result: RunResult) -> BaseException:
    if result.status.name == "interrupted":
        return KeyboardInterrupt()
    if result.status.name == "ok":
        return RigbenchError(f"Nothing was packed, since the answers can't be checked. {result.correctness.note}")
    return RigbenchError(f"Nothing was packed, since the run now ends {result.status.name}. {result.status.reason}")


def _checked_batches(prepared: Prepared, scratch: Path) -> list[tuple[dict[str, Array], dict[str, Array]]]:
    spec, forms = prepared.planned.spec, prepared.forms
    assert forms
    examples, batches = Examples.load(Path(forms.examples)), []
    for number, order in enumerate(examples.orders(spec.batch, spec.seed)):
        outputs = load_tensors(handover_folders(scratch, spec.batch, number)[0])
        if spec.workload.check == "generation":
            # A language model hands over the whole text that it has generated.
            batches.append(({TOKENS: outputs[TOKENS]}, {LOGITS: centred(outputs[LOGITS])}))
        else:
            batches.append((examples.batch_of(order), outputs))
    return batches
