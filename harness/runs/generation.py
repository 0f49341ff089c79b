"""Checks and scores a language model's run.

Correctness asks whether the runtime computes its own weights rightly, so the reference gets those, dequantised.
The loss asks what those weights give up, so it is taken against the original's.
"""

import dataclasses
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from harness.contract.decoder import LOGITS, PASSAGE_LOGITS, PRECISION, TOKENS, Precision, scored_in
from harness.contract.forms import GGUF
from harness.contract.quantised import FOLDER
from harness.contract.tensors import Examples, handover_folders, load_tensors
from harness.errors import RunStoppedError
from harness.models.budget import Budget, PreparationError, run_in_own_process
from harness.models.checks.generation import WEIGHT_ERROR, Logits, judge_logits
from harness.models.checks.summary import RunVerdict
from harness.models.model import Model, NoReferenceError
from harness.models.references.language import LanguageReference
from harness.models.sources.hub_forms import gguf_file
from harness.models.sources.module_source import module_source_of
from harness.records.record import Correctness, Quality
from harness.runs.all_answers import run_scoring_worker
from harness.runs.prepare import gguf_converter_of
from harness.runs.worker import make_job
from harness.stages import Prepared, RunResult
from harness.system.cache import Announce, scratch_folder

T = TypeVar("T")
# Comparing logits takes about a dozen times their size.
_LIGHT_BYTES = 2**23
_NO_ORIGINAL = "A GGUF file's loss is unknown until you name its original with model.reference."
_GUESSED_CONFIG = (
    "Its logits are not the reference's, but transformers guesses part of the config of such a GGUF file, so either "
    "may be wrong. Name the hub model that it was made from in model.reference."
)


def check_generation(
    prepared: Prepared, result: RunResult, scratch: Path, announce: Announce
) -> tuple[RunResult, RunVerdict]:
    """Checks the logits for each generated token. The result gets the text that was generated."""
    spec, model = prepared.planned.spec, prepared.planned.model
    assert model and prepared.forms
    orders = Examples.load(Path(prepared.forms.examples)).orders(spec.batch, spec.seed)
    folders = [handover_folders(scratch, spec.batch, number)[0] for number in range(len(orders))]
    every = np.concatenate([load_tensors(each)[TOKENS] for each in folders])
    texts, rows = np.unique(every, axis=0, return_inverse=True)
    count, tokens = spec.workload.with_defaults()["new_tokens"], module_source_of(model).tokens
    generated = every[0, -count:].tolist() if tokens and tokens.has_tokenizer else []
    try:
        reference = _reference_for(prepared, result, scratch, announce)
        prediction = reference.predict(texts.tolist(), count, "Checking the generated tokens", generated)
        logits = Logits(LOGITS, folders, prediction, rows.ravel().tolist(), [each for x in orders for each in x])
        verdict, text = _judge(prepared, logits), prediction.text
    except NoReferenceError as failure:
        verdict, text = (
            RunVerdict(Correctness(note=str(failure)), None),
            LanguageReference(model, announce).decode(generated),
        )
    return result.replace(metrics=result.metrics | ({} if text is None else {"text": text})), verdict


def score_generation(prepared: Prepared, result: RunResult, announce: Announce) -> tuple[Quality, RunVerdict | None]:
    """Has the run read the passages, and returns its loss on them. For quantised weights the first is checked too.

    Raises NoAnswersError.
    """
    from harness.models.quality.language import score_passages

    spec, model = prepared.planned.spec, prepared.planned.model
    assert model
    tokens = module_source_of(model).tokens
    assert tokens
    if not (passages := list(tokens.passages)):
        return Quality(note=tokens.note), None
    count, true, note = scored_in(len(passages[0])), None, tokens.note
    with scratch_folder() as scratch:
        np.save(file := scratch / "text.npy", np.array(passages, np.int64))
        announce(f"Scoring on {count * len(passages):,} tokens")
        job = dataclasses.replace(make_job(prepared, scratch), passages_file=str(file))
        run_scoring_worker(prepared, job, len(passages), lambda: "Scoring stopped.")
        found = scratch / PASSAGE_LOGITS
        verdict = _check_passage(prepared, result, scratch, passages[0], announce)
        try:
            if model.form == GGUF and not (model.original or model.dtype != spec.dtype.name):
                raise NoReferenceError(_NO_ORIGINAL)
            # float32 is off by a KL of less than 1e-10, and takes half as long.
            original = LanguageReference(model.original or model, announce, dtype="float32")
            true = original.predict(passages, count, "Running the original on the text").truth
        except NoReferenceError as failure:
            note = str(failure)
        try:
            quality = _compute(prepared, found, score_passages, found, true, passages, spec.limits.quality_loss)
        except NoReferenceError as failure:
            quality, note = Quality(), str(failure)
    return quality.replace(note=note), verdict


def _check_passage(
    prepared: Prepared, result: RunResult, scratch: Path, passage: list[int], announce: Announce
) -> RunVerdict | None:
    """Checks a quantised run on real text. Its rounding hides a mild fault at the few positions of a short prompt."""
    if not (prepared.planned.spec.dtype.is_quantised and result.correctness.passed):
        return None
    try:
        if not (reference := _reference_for(prepared, result, scratch, announce)).quantised:
            return None
        prediction = reference.predict([passage], scored_in(len(passage)), "Checking the first passage")
        return _judge(prepared, Logits("logits_on_text", [scratch / PASSAGE_LOGITS], prediction, [0], [0]))
    except NoReferenceError as failure:
        return RunVerdict(Correctness(note=str(failure)), None)


def _judge(prepared: Prepared, logits: Logits) -> RunVerdict:
    """Returns the verdict on some logits. Raises NoReferenceError where the reference may be what is wrong."""
    run = prepared.planned
    assert run.model
    verdict = _compute(prepared, logits.prediction.truth, judge_logits, logits, run.spec.dtype)
    language = module_source_of(run.model.original or run.model).description.language
    is_about_weights = verdict.correctness.outputs[logits.name].measure == WEIGHT_ERROR
    if verdict.reason and language and language.has_guessed_config and not is_about_weights:
        raise NoReferenceError(_GUESSED_CONFIG)
    return verdict


def _reference_for(prepared: Prepared, result: RunResult, scratch: Path, announce: Announce) -> LanguageReference:
    """Returns the reference with the run's own weights, which also rounds as its worker said that it does."""
    dtype, model = prepared.planned.spec.dtype, prepared.planned.model
    assert model
    if cause := model.outputs[LOGITS].varies_by:
        raise NoReferenceError(f"The logits depend on {cause}.{' Drop model.training.' * model.is_training}")
    precision = Precision(**json.loads((scratch / PRECISION).read_bytes()))
    if dtype.is_small and not dtype.is_quantised:
        precision = dataclasses.replace(precision, activations=precision.activations or dtype.name)
    quantised = _quantised_weights(prepared, model, result, announce) if dtype.is_quantised or model.original else []
    return LanguageReference(model, announce, quantised, precision)


def _quantised_weights(prepared: Prepared, model: Model, result: RunResult, announce: Announce) -> list[str]:
    """Returns where the run's quantised weights lie: in the matrices that its adapter saved, or in its GGUF file."""
    assert prepared.forms
    if not (given := prepared.forms.gguf_file):
        saved = prepared.converted and prepared.converted / FOLDER
        return [str(saved)] if saved and saved.is_dir() else []
    original, ran = given, str(result.metrics.get("model_file", given))
    if model.original and model.original.form == GGUF:
        original = module_source_of(model.original).origin.path
    elif model.original:
        try:
            original = str(gguf_file(model.original, gguf_converter_of(prepared), announce))
        except RunStoppedError as failure:
            raise NoReferenceError(f"Its tensors can't be matched with those of model.reference. {failure}") from None
    return [original, ran]


def _compute(prepared: Prepared, file: Path, task: Callable[..., T], *arguments: Any) -> T:
    """Calls a task that works on logits as large as `file`, under the run's budget unless they are small."""
    if file.stat().st_size < _LIGHT_BYTES:
        return task(*arguments)
    try:
        return run_in_own_process(Budget.of(prepared.planned.spec.limits), task, *arguments)
    except PreparationError as failure:
        raise NoReferenceError(f"Comparing its logits {failure}") from None
