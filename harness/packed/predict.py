"""`run predict`: has inference.py answer a user's examples."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Iterator, Mapping, Sequence

from harness.contract.items import kind_of, load_example, read_examples
from harness.errors import UsageError
from harness.packed.arrays import batches_of, count_examples, read_arrays
from harness.packed.manifest import Manifest

Answer = Mapping[str, Any]


def answer_file(
    inference: Any, manifest: Manifest, path: Path, text_column: str | None = None, **options: Any
) -> Iterator[Answer]:
    """Yields the answer to each example in a file or a folder. `options` go to a language model's `predict`."""
    if not path.exists():
        hint = " To give one text, use --text." if manifest.kind == "text" else ""
        raise UsageError(f"There is no file or folder {path}. Check its name.{hint}")
    if not (kind := kind_of(path)):
        yield from _answer_arrays(inference, manifest, path, options)
        return
    if kind != manifest.kind:
        takes = f"{manifest.kind}s, or arrays" if manifest.kind else "only arrays"
        raise UsageError(f"{path} holds {kind}s, and this pack takes {takes} in an .npz file. Give those.")
    try:
        items = read_examples(path, kind, text_column or manifest.text_column)
    except UsageError:
        if text_column or not manifest.text_column:
            raise
        # The run's column is only a first guess.
        items = read_examples(path, kind)
    yield from answer_examples(inference, manifest, items.values, items.places, **options)


def answer_examples(
    inference: Any, manifest: Manifest, values: Sequence[str], places: Sequence[str], **options: Any
) -> Iterator[Answer]:
    """Yields each text, or each file's path, with its answer."""
    assert manifest.kind
    size = 1 if manifest.new_tokens else manifest.batch
    for start in range(0, len(values), size):
        some = values[start : start + size]
        examples = [load_example(manifest.kind, each) for each in some]
        reset_state(inference)
        try:
            answers = inference.predict(examples, **options)
        except ValueError as error:
            where = places[start] + (f", or one of the {len(some) - 1} after it" if some[1:] else "")
            raise UsageError(f"{where}: {error}") from None
        yield from ({"input": value, **answer} for value, answer in zip(some, answers))


def _answer_arrays(inference: Any, manifest: Manifest, path: Path, options: Mapping[str, Any]) -> Iterator[Answer]:
    arrays = read_arrays(path, manifest)
    if manifest.new_tokens:
        if options.get("chat"):
            raise UsageError(f"--chat puts texts into a template, and {path} holds tokens. Give texts, or drop --chat.")
        count_examples(arrays, manifest)
        for row, prompt in enumerate(next(iter(arrays.values())), start=1):
            try:
                tokens = inference.complete(prompt, options.get("new_tokens", manifest.new_tokens))
            except ValueError as error:
                raise UsageError(f"{path}, row {row}: {error}") from None
            yield {"tokens": tokens}
        return
    for number, (batch, count) in enumerate(batches_of(arrays, manifest)):
        reset_state(inference)
        try:
            answers = inference.predict_batch(batch)
        except ValueError as error:
            raise UsageError(f"{path}, from row {number * manifest.batch + 1} on: {error}") from None
        yield from answers[:count]


def reset_state(inference: Any) -> None:
    """Has a model that keeps state forget the earlier batches, as it did when the run's answers were checked."""
    getattr(inference, "reset_state", lambda: None)()
