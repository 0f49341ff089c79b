"""Writes the examples on which a pack checks itself. They are made up, unless the user asks for their own."""

import json
import shutil
from pathlib import Path

import numpy as np

from harness.contract.decoder import TOKENS
from harness.contract.items import TEXT, read_examples
from harness.contract.tensors import Array, Examples
from harness.models.data.items import text_column_of
from harness.models.sources.module_source import module_source_of
from harness.models.sources.synthetic_inputs import SyntheticInputs
from harness.packed.arrays import write_arrays
from harness.packed.manifest import ARRAYS, PROMPTS
from harness.packed.proving import CONTINUED_TOKENS
from harness.packing.encoders import LightEncoder
from harness.packing.repeating import Repeat
from harness.packing.tokenizer import LanguageTokenizer

_MOST = 8
_DRAWN_TOKENS, _LONGEST_PROMPT = 12, 64


def users_examples(repeat: Repeat, kind: str, most: int) -> dict[int, str]:
    """Returns some of the user's texts or files by their indices, spread over all. They may have given none."""
    spec, data = repeat.run.spec.model, repeat.users_data
    if not (spec.input and data and data.kind == kind):
        return {}
    values = read_examples(spec.input, kind, text_column_of(spec)).values
    few = min(most, len(values))
    return {(index := number * len(values) // few): values[index] for number in range(few)}


def write_raw_examples(repeat: Repeat, encoder: LightEncoder, folder: Path, *, takes_users: bool) -> str:
    """Writes texts, images or sounds, and returns the name of their file or folder."""
    values = list(users_examples(repeat, encoder.kind, _MOST).values()) if takes_users else []
    values = values or read_examples(encoder.samples, encoder.kind).values
    if encoder.kind == TEXT:
        lines = "".join(json.dumps({"text": each}, ensure_ascii=False) + "\n" for each in values)
        (folder / "texts.jsonl").write_text(lines, encoding="utf-8")
        return "texts.jsonl"
    (files := folder / f"{encoder.kind}s").mkdir()
    for number, file in enumerate(values, start=1):
        shutil.copyfile(file, files / f"{number}{Path(file).suffix.lower()}")
    return files.name


def write_array_examples(repeat: Repeat, folder: Path, *, takes_users: bool) -> str:
    """Writes the run's examples, with others in place of those that the user gave, and returns the file's name."""
    assert repeat.prepared.forms
    examples, model = Examples.load(Path(repeat.prepared.forms.examples)), repeat.model
    count = min(len(examples.labels), _MOST)
    arrays = examples.batch_of(range(count))
    # The examples that a module's file gives may be real ones too.
    given = [name for name in arrays if name not in model.synthetic_inputs or model.source_format == "module"]
    # A mask that all examples share, such as a causal one, is none of theirs.
    given = [name for name in given if name in examples.batch_axes or "mask" not in name.lower()]
    generator, drawn = np.random.default_rng(0), SyntheticInputs(model.inputs, {}, 0).batch(count)
    for name in () if takes_users else given:
        arrays[name] = drawn[name] if arrays[name].dtype.kind == "U" else _like(name, arrays[name], generator)
    write_arrays(folder / ARRAYS, arrays)
    return ARRAYS


def _like(name: str, array: Array, generator: np.random.Generator) -> Array:
    """Draws values within an array's range, which the model is known to take."""
    if len(values := np.unique(array)) < 3:
        # A padding mask tells only lengths.
        is_padding = "mask" in name.lower() and array.ndim == 2 and ((array[:, 1:] != array[:, :-1]).sum(1) < 2).all()
        return array if is_padding or not array.size else generator.choice(values, array.shape)
    if array.dtype.kind != "f":
        return generator.integers(int(array.min()), int(array.max()), array.shape, endpoint=True).astype(array.dtype)
    finite = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    drawn = generator.normal(finite.mean(), finite.std(), array.shape).clip(finite.min(), finite.max())
    return np.asarray(drawn).astype(array.dtype)


def users_prompt(repeat: Repeat) -> tuple[str | None, list[int]]:
    """Returns workload.prompt, if there is one, and the tokens of the run's first prompt."""
    length = repeat.model.inputs[TOKENS].shape[1]
    return repeat.run.spec.workload.with_defaults()["prompt"], repeat.batches[0][0][TOKENS][0, :length].tolist()


def write_prompts(repeat: Repeat, tokenizer: LanguageTokenizer | None, folder: Path, *, takes_users: bool) -> str:
    """Writes a language model's prompts, and returns the file's name. The model reads only the start of a long one."""
    language = module_source_of(repeat.model).description.language
    assert language
    drawn = np.random.default_rng(0).integers(language.vocabulary, size=(2, _DRAWN_TOKENS)).tolist()
    prompts: list[tuple[str | None, list[int]]] = (
        [*tokenizer.samples.items()] if tokenizer else [(None, x) for x in drawn]
    )
    if takes_users and not repeat.model.synthetic_inputs:
        text, tokens = users_prompt(repeat)
        prompts.append((text if tokenizer else None, tokens))
    most = min(_LONGEST_PROMPT, (language.context or 2**20) - CONTINUED_TOKENS)
    written = [{"text": text, "tokens": tokens[:most]} for text, tokens in prompts]
    (folder / PROMPTS).write_text(json.dumps(written), encoding="utf-8")
    return PROMPTS
