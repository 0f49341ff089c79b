"""What a model should answer to a batch. Each evaluation is cached, and a few serve every batch where they can."""

import collections
import functools
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from harness.contract.forms import MODULE
from harness.contract.magnitudes import are_alike
from harness.contract.tensors import Array, Examples, load_tensors, save_tensors
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError
from harness.models.model import Model, NoReferenceError
from harness.models.references.float64 import Rounding
from harness.models.references.graph_reference import GraphReference
from harness.models.sources.module_source import module_source_of
from harness.models.stored import CONTRAST, StoredModel

MODULES = "module"
# A model whose examples bear on each other is evaluated at the run's own batch, up to this size.
_LARGEST_WHOLE_BATCH = 64
# Raise this when the same model would now get another answer, or another reason for having none.
_REVISION = 2
_AGAINST, _FAILURE = "against.txt", "failure.txt"
Outputs = dict[str, Array]


class ModuleReference:
    """A module in float64, in PyTorch's own Python. With `fast_path`, it may take the fast path of its layers."""

    failures_may_pass = True

    def __init__(self, model: Model, fast_path: bool = False) -> None:
        self._source, self._fast_path = module_source_of(model), fast_path
        self.keeps_examples_apart = self._source.description.keeps_examples_apart

    def evaluate(self, task: str, feeds: Sequence[Mapping[str, Array]], folder: Path, **arguments: Any) -> None:
        """Carries out one of harness.torch_tasks on these feeds, into `folder`. Raises NoReferenceError."""
        try:
            with tempfile.TemporaryDirectory(prefix="rigbench-") as local:
                paths = [str(Path(local, str(number))) for number in range(len(feeds))]
                for path, feed in zip(paths, feeds, strict=True):
                    save_tensors(Path(path), feed)
                self._source.environment.run_task(task, self._source.origin, folder, feeds=paths, **arguments)
        except ModuleFailedError as failure:
            raise NoReferenceError(f"In float64 the module {failure}.") from None

    def write_answer(self, feeds: list[dict[str, Array]], batch: int, rounding: Rounding | None, folder: Path) -> str:
        self.evaluate("answer", feeds, folder, rounding=rounding and rounding.dtype, fast_path=self._fast_path)
        return MODULES

    def write_gradients(
        self, examples: Examples, parts: list[tuple[list[int], float]], feeding_every_tie: bool, folder: Path
    ) -> None:
        feeds = [examples.batch_of(part) for part, _ in parts]
        labels, shares = [examples.labels[part].tolist() for part, _ in parts], [share for _, share in parts]
        self.evaluate("differentiate", feeds, folder, labels=labels, shares=shares)


class Answer(Frozen):
    """The true outputs for one batch."""

    outputs: Outputs
    # Which one computed them.
    against: str


def rows_of(array: Array, axis: int, count: int, order: Sequence[int]) -> Array:
    """Picks the examples in `order` from an output for `count` examples. An example may have several rows."""
    before, after = array.shape[:axis], array.shape[axis + 1 :]
    picked = np.take(np.asarray(array).reshape(*before, count, -1, *after), order, axis)
    return picked.reshape(*before, -1, *after)


class Answers:
    """A model's true answers to batches of its examples."""

    def __init__(self, stored: StoredModel, examples_folder: Path, *, fast_path: bool = False) -> None:
        """Takes the examples from `examples_folder`. They may be those of a model that was made from this one."""
        self._stored, self._folder, self._fast_path = stored, examples_folder, fast_path
        self._reference: ModuleReference | GraphReference = (
            ModuleReference(stored.model, fast_path) if stored.model.form == MODULE else GraphReference(stored)
        )
        self._failures: dict[str, NoReferenceError] = {}
        self.examples = Examples.load(examples_folder)
        count, self._smallest = len(self.examples.labels), stored.model.smallest_batch
        if stored.model.is_training and self.examples.batch_axes:
            # Batch statistics need two examples.
            self._smallest = 2
        # Whether each example's answer is its own, and lies along the first axis.
        self._are_apart = self._reference.keeps_examples_apart
        # Every example, in a batch of another size than the smallest, so that the two show each output's batch axis.
        size = count if self._are_apart else next(n for n in (count, count + 1, 3) if n != self._smallest)
        self.every = [index % count for index in range(size)] if self.examples.batch_axes else [0]

    def to_batch(self, order: Sequence[int], rounding: Rounding | None = None, only: str | None = None) -> Answer:
        """Returns the answer to a batch of these examples. With `only`, the other outputs may be left out."""
        is_own = len(order) == self._smallest and not self._are_apart
        if is_own or list(order) == self.every:
            return self._evaluate(order, rounding)
        if self.batch_axes is None:
            if len(order) > _LARGEST_WHOLE_BATCH:
                raise NoReferenceError(
                    f"Its examples bear on each other, and such a model is checked up to batch {_LARGEST_WHOLE_BATCH}."
                )
            return self._evaluate(order, rounding)
        every = self._evaluate(self.every, rounding)
        wanted = {name: each for name, each in every.outputs.items() if only in (None, name)}
        return Answer(self._pick_rows(wanted, self.batch_axes, order), every.against)

    def to_inputs(self, name: object, batch: int, inputs: Outputs) -> Answer:
        """Returns the answer to inputs that are no examples. It is cached under `name`."""
        return self._cached(name, None, batch, lambda: [inputs])

    def _pick_rows(self, every: Outputs, axes: Mapping[str, int], order: Sequence[int]) -> Outputs:
        return {
            name: rows_of(each, axes[name], len(self.every), order) if name in axes else each
            for name, each in every.items()
        }

    @functools.cached_property
    def batch_axes(self) -> dict[str, int] | None:
        """The axis of each output that grows with the batch. It is None unless each example's answer is its own."""
        if self._are_apart:
            return dict.fromkeys(self._stored.model.outputs, 0)
        order = self.examples.order(self._smallest, self._stored.seed)
        few = self._evaluate(order, None).outputs
        try:
            every = self._evaluate(self.every, None).outputs
        except NoReferenceError:
            return None
        axes = {
            name: axis
            for name, each in few.items()
            for axis, (small, large) in enumerate(zip(each.shape, every[name].shape, strict=False))
            if small * len(self.every) == large * len(order) and large % len(self.every) == 0 and small != large
        }
        picked, outputs = self._pick_rows(every, axes, order), self._stored.model.outputs
        return axes if all(outputs[name].varies_by or are_alike(few[name], picked[name]) for name in few) else None

    def depend_on_the_input(self) -> bool:
        """Tells whether other inputs give other answers."""

        def differ(one: Answer, other: Answer) -> bool:
            return not all(are_alike(one.outputs[name], other.outputs[name]) for name in one.outputs)

        first, count = self.to_batch([0] * self._smallest), len(self.examples.labels)
        if any(differ(first, self.to_batch([number] * self._smallest)) for number in range(1, count)):
            return True
        # In a model that compares examples with each other, a batch of equal examples always gives the same output.
        if count > 1 and self.batch_axes is None and differ(self.to_batch(self.every), self.to_batch(self.every[::-1])):
            return True
        # Distinct examples with one answer would let a constant pass, whatever other inputs might give.
        feeds = [self.examples.batch_of([number]) for number in range(count)]
        are_distinct = any(not np.array_equal(feed[name], feeds[0][name]) for feed in feeds[1:] for name in feed)
        if are_distinct or not (contrast := load_tensors(self._folder / CONTRAST)):
            return False
        try:
            return differ(first, self.to_inputs("contrast", self._smallest, contrast))
        except NoReferenceError:
            # Synthetic inputs need not suit a model that came with its own.
            return True

    def _evaluate(self, order: Sequence[int], rounding: Rounding | None) -> Answer:
        # One example at a time where that is the same, since it takes less memory.
        parts = [[each] for each in order] if self._are_apart else [order]
        return self._cached(list(order), rounding, len(parts[0]), lambda: list(map(self.examples.batch_of, parts)))

    def _cached(
        self, which: object, rounding: Rounding | None, batch: int, feeds: Callable[[], list[Outputs]]
    ) -> Answer:
        """Returns the answer, or raises the failure, that is cached under `which`. It evaluates `feeds` if need be."""

        def fill(folder: Path) -> None:
            try:
                (folder / _AGAINST).write_text(self._reference.write_answer(feeds(), batch, rounding, folder))
            except NoReferenceError as failure:
                if self._reference.failures_may_pass:
                    self._failures[repr(key)] = failure
                    raise
                (folder / _FAILURE).write_text(str(failure), encoding="utf-8")

        key = [_REVISION, self._folder.name, which, rounding, *(["fast path"] if self._fast_path else [])]
        if repr(key) in self._failures:
            raise self._failures[repr(key)]
        folder = self._stored.entry("answers", key, fill)
        if (folder / _FAILURE).exists():
            raise NoReferenceError((folder / _FAILURE).read_text(encoding="utf-8"))
        return Answer(load_tensors(folder), (folder / _AGAINST).read_text())

    def gradients(self, order: Sequence[int], *, feeding_every_tie: bool = False) -> Outputs:
        """Returns each trainable parameter's gradient for a batch of these examples."""
        if self._are_apart:
            counts = sorted(collections.Counter(order).items())
            parts = [([example], count / len(order)) for example, count in counts]
        elif len(order) <= _LARGEST_WHOLE_BATCH:
            parts = [(list(order), 1.0)]
        else:
            raise NoReferenceError(f"This model's gradients are checked up to batch {_LARGEST_WHOLE_BATCH}.")
        fill = functools.partial(self._reference.write_gradients, self.examples, parts, feeding_every_tie)
        return load_tensors(self._stored.entry("gradients", [self._folder.name, parts, feeding_every_tie], fill))
