"""What each output of a batch is held against: the user's own outputs, the original's answers, or the model's own."""

import contextlib
import json
from collections.abc import Sequence

import numpy as np

from harness.contract.tensors import Array, load_tensors
from harness.models.checks.measures import root_mean_square
from harness.models.model import NoReferenceError
from harness.models.references.answers import Answers, are_alike, rows_of
from harness.models.references.float64 import Rounding
from harness.models.stored import EXPECTED, EXPECTED_AXES, StoredModel

USERS = "model.expected"


class Truth:
    def __init__(self, stored: StoredModel, batch: int) -> None:
        self._model, source = stored.model, stored.original or stored
        self._answers = Answers(source, stored.examples)
        self._examples = self._answers.examples
        self.order = self._examples.order(batch, stored.seed)
        self._expected = load_tensors(stored.examples / EXPECTED)
        self._axes: dict[str, int] = json.loads((stored.examples / EXPECTED_AXES).read_text())
        # A quantiser may have renamed the outputs.
        ours, theirs = list(self._model.outputs), list(source.model.outputs)
        self._names = dict(zip(ours, ours if set(ours) == set(theirs) else theirs, strict=True))
        self._prefix = "model.reference" if stored.original else None

    def of(self, name: str) -> tuple[Array, str]:
        """The output's truth, and where that comes from. Raises NoReferenceError."""
        if name in self._expected:
            return self._users(name, self.order), USERS
        reference = self._answers.to_batch(self.order)
        if self._names[name] not in reference.outputs:
            raise NoReferenceError(f"The reference gives no tensor for the output {name}.")
        return np.asarray(reference.outputs[self._names[name]]), self._prefix or reference.against

    def _users(self, name: str, order: Sequence[int]) -> Array:
        expected = np.asarray(self._expected[name])
        return (
            rows_of(expected, self._axes[name], len(self._examples.labels), order) if name in self._axes else expected
        )

    def unmasked(self, name: str, shape: tuple[int, ...], order: Sequence[int]) -> Array:
        """True at each place of an output that is not padding."""
        if (mask := self._model.outputs[name].mask) is not None:
            tokens = self._examples.batch_of(order)[mask]
            if shape[:2] == tokens.shape and np.isin(tokens, (0, 1)).all() and tokens.any():
                return np.broadcast_to(tokens.reshape(*tokens.shape, *[1] * (len(shape) - 2)) != 0, shape)
        return np.ones(shape, bool)

    def rounding_error(self, name: str, rounding: Rounding) -> float:
        """The root mean square by which rounding alone makes the reference miss. Raises NoReferenceError.

        A small batch may be lucky, so all the examples are asked too.
        """

        def missed(order: Sequence[int]) -> float:
            rounded, exact = (
                self._answers.to_batch(order, each).outputs[self._names[name]] for each in (rounding, None)
            )
            counted = self.unmasked(name, exact.shape, order) & np.isfinite(exact)
            return root_mean_square(
                np.nan_to_num(rounded[counted] - exact[counted], nan=np.inf, posinf=np.inf, neginf=np.inf)
            )

        errors = [missed(self.order)]
        with contextlib.suppress(NoReferenceError):
            errors.append(missed(self._answers.every))
        return max(errors)

    def depends_on_the_input(self) -> bool:
        count = len(self._examples.labels)
        pairs = ((name, other) for name in self._expected for other in range(1, count))
        if any(not are_alike(self._users(name, [0]), self._users(name, [other])) for name, other in pairs):
            return True
        try:
            return self._answers.depend_on_the_input()
        except NoReferenceError:
            # There are only the user's own outputs to go by.
            return any(each.size == 1 or (each != each.flat[0]).any() for each in self._expected.values())
