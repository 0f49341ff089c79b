"""Writes all of a pack that is the same for every platform: the model, inference.py, the examples and pack.json."""

import shutil
from pathlib import Path

import numpy as np

from harness.contract.decoder import TOKENS
from harness.contract.items import TEXT, read_examples
from harness.contract.tensors import load_tensors
from harness.environments.lock import Lock
from harness.environments.targets import Target, hosts_version
from harness.frozen import Frozen
from harness.models.data.items import text_column_of
from harness.models.sources.module_source import module_source_of
from harness.packed.machine import cpu_identity, cpu_instructions
from harness.packed.manifest import EXAMPLES, INFERENCE, MODEL, Manifest
from harness.packing import examples
from harness.packing.answers import answering_parts
from harness.packing.encoders import LightEncoder, light_encoder
from harness.packing.inference_file import Part, assemble, shipped_part
from harness.packing.instructions import docstring_for
from harness.packing.proof import Encoding, tolerances_of, users_encoding
from harness.packing.repeating import Repeat
from harness.packing.tokenizer import LanguageTokenizer, language_tokenizer
from harness.records.record import Record
from harness.system.cache import Announce
from harness.system.hashing import hash_file

# Of the user's examples, so many are encoded by the pack too, and held against the run's arrays.
_COMPARED_TEXTS, _COMPARED_FILES = 500, 16


class Contents(Frozen):
    """The way from an example to its answer, around the runtime's own code."""

    parts: list[Part]
    # text, image or sound. With None it takes only arrays.
    kind: str | None
    # The name of the file or folder that holds the examples.
    examples: str
    requirements: list[str]
    # What the proof must find the encoder to give.
    encodings: list[Encoding]
    remarks: tuple[str, ...] = ()
    has_chat_template: bool = False


def write_contents(repeat: Repeat, pack: Path, announce: Announce, *, takes_users: bool) -> Contents:
    """Writes the examples, and what reads texts, images or sounds, as far as light libraries can."""
    forms, run = repeat.prepared.forms, repeat.run
    assert forms
    (pack / EXAMPLES).mkdir()
    if repeat.model.generates:
        if isinstance(tokenizer := language_tokenizer(run, announce), str):
            return write_for_arrays(repeat, pack, tokenizer, takes_users=takes_users)
        return _write_generation(repeat, tokenizer, pack, takes_users=takes_users)
    has_free_length = bool(forms.original_onnx or forms.module) and not (repeat.packed or {}).get("one_shape")
    if isinstance(encoder := light_encoder(run, has_free_length, announce), str):
        return write_for_arrays(repeat, pack, encoder, takes_users=takes_users)
    return _write_forward(repeat, encoder, pack, takes_users=takes_users)


def write_for_arrays(repeat: Repeat, pack: Path, why: str, *, takes_users: bool) -> Contents:
    """Writes the examples of a pack that takes only arrays, in place of any others."""
    shutil.rmtree(pack / EXAMPLES)
    (pack / EXAMPLES).mkdir()
    write = _write_generation if repeat.model.generates else _write_forward
    return write(repeat, None, pack, takes_users=takes_users).replace(remarks=(f"It takes only arrays. {why}",))


def _write_forward(repeat: Repeat, encoder: LightEncoder | None, pack: Path, *, takes_users: bool) -> Contents:
    """Writes the examples and the encoder's files for a model that answers in one pass."""
    answering = answering_parts(repeat, encoder.classes if encoder else None, pack / MODEL)
    if not encoder:
        name = examples.write_array_examples(repeat, pack / EXAMPLES, takes_users=takes_users)
        return Contents(answering, None, name, [], [])
    for file in encoder.files:
        shutil.copyfile(file, pack / MODEL / file.name)
    name = examples.write_raw_examples(repeat, encoder, pack / EXAMPLES, takes_users=takes_users)
    encodings = [Encoding(read_examples(encoder.samples, encoder.kind).values, load_tensors(encoder.sample_arrays))]
    most = _COMPARED_TEXTS if encoder.kind == TEXT else _COMPARED_FILES
    if theirs := examples.users_examples(repeat, encoder.kind, most):
        encodings.append(users_encoding(repeat, theirs))
    predicting = shipped_part("predicting", BATCH=repeat.run.spec.batch)
    parts = [Part(encoder.source, encoder.constants), *answering, predicting]
    return Contents(parts, encoder.kind, name, encoder.requirements, encodings)


def _write_generation(
    repeat: Repeat, tokenizer: LanguageTokenizer | None, pack: Path, *, takes_users: bool
) -> Contents:
    """Writes the prompts and the tokenizer for a language model."""
    language = module_source_of(repeat.model).description.language
    assert language
    name = examples.write_prompts(repeat, tokenizer, pack / EXAMPLES, takes_users=takes_users)
    stops = tokenizer.stops if tokenizer else []
    generating = shipped_part("generating", VOCABULARY=language.vocabulary, CONTEXT=language.context, STOPS=stops)
    if not tokenizer:
        return Contents([generating], None, name, [], [])
    shutil.copyfile(tokenizer.file, pack / MODEL / "tokenizer.json")
    chat = list(tokenizer.chat) if tokenizer.chat else None
    prompts = shipped_part("prompts", NEW_TOKENS=_new_tokens(repeat), START=tokenizer.start, CHAT=chat)
    known = [*tokenizer.samples.items(), examples.users_prompt(repeat)]
    encodings = [Encoding([text], {TOKENS: np.array([tokens])}) for text, tokens in known if text]
    return Contents([generating, prompts], TEXT, name, [tokenizer.requirement], encodings, has_chat_template=bool(chat))


def _new_tokens(repeat: Repeat) -> int | None:
    return repeat.run.spec.workload.with_defaults()["new_tokens"] if repeat.model.generates else None


def write_inference(
    repeat: Repeat, lock: Lock, runtime: tuple[list[str], list[Part]], contents: Contents, pack: Path
) -> None:
    """Writes inference.py, from the `runtime`'s lines and parts and those around them."""
    docstring = docstring_for(_title_of(repeat, lock), contents.kind, generates=repeat.model.generates)
    (pack / INFERENCE).write_text(assemble(docstring, runtime[0], [*runtime[1], *contents.parts]), encoding="utf-8")


def _title_of(repeat: Repeat, lock: Lock) -> str:
    """Names the model and its setup."""
    return f"{repeat.model.name} on {repeat.run.recipe.title} {lock.version}, in {repeat.run.request.dtype}"


def describe_pack(repeat: Repeat, earlier: Record, lock: Lock, contents: Contents, pack: Path) -> Manifest:
    """Returns the manifest of a pack whose model is in place, for the environment of this lock."""
    run, target, files = repeat.run, Target.named(lock.target), sorted((pack / MODEL).rglob("*"))
    is_for_this_cpu = bool(lock.source and run.recipe.build.compilers) or bool(
        (repeat.packed or {}).get("for_this_cpu")
    )
    is_built_here = lock.source or is_for_this_cpu or repeat.prepared.site.environment.project
    return Manifest(
        title=_title_of(repeat, lock),
        target=lock.target,
        system_version=(is_built_here and hosts_version(target)) or lock.system_version,
        instructions=cpu_instructions() if is_for_this_cpu else [],
        kind=contents.kind,
        text_column=text_column_of(run.spec.model),
        inputs={
            name: {"dtype": each.dtype, "shape": each.shape_at(run.spec.batch), "batch_axis": each.batch_axis}
            for name, each in repeat.model.inputs.items()
        },
        batch=run.spec.batch,
        new_tokens=_new_tokens(repeat),
        has_chat_template=contents.has_chat_template,
        examples=contents.examples,
        tolerances=tolerances_of(repeat),
        cpu=cpu_identity() if target == run.target and run.spec.device.is_cpu else None,
        run_median_s=earlier.timings.median_s if earlier.timings else None,
        sha256={str(each.relative_to(pack)): hash_file(each) for each in files if each.is_file()},
    )
