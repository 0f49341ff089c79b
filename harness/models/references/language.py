"""What a language model should predict: with its original weights, or with the quantised ones that a run has."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from harness.contract.decoder import Precision
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.model import Model, NoReferenceError
from harness.models.sources.module_source import module_source_of
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data

# Raise this when the same texts would now get other logits.
_REVISION = 3
# By folder, so that a sweep waits only once for a reference that fails.
_FAILURES: dict[tuple[Path, object], str] = {}


class WeightFindings(Frozen):
    """How the quantised matrices compare with the original's."""

    # How many have no row that the original has too.
    unplaced: int
    # The one that comes nearest to its limit: its name if that is known, its relative L2 error, and that limit.
    worst: str | None
    # None if it holds NaN or infinity.
    error: float | None
    most_error: float


class Prediction(Frozen):
    """A cached entry with the logits for some texts."""

    folder: Path

    @property
    def truth(self) -> Path:
        return self.folder / "truth.npy"

    @property
    def rounded(self) -> Path | None:
        """The same with honest rounding, if the run has any beyond float32's."""
        return file if (file := self.folder / "rounded.npy").exists() else None

    @property
    def weights(self) -> WeightFindings | None:
        """It is None unless the weights were dequantised ones."""
        file = self.folder / "weights.json"
        return msgspec.json.decode(file.read_bytes(), type=WeightFindings) if file.exists() else None

    @property
    def other_tokens(self) -> int:
        """How many tokens a GGUF file spells otherwise than its original."""
        return int(file.read_text()) if (file := self.folder / "other_tokens.txt").exists() else 0

    @property
    def text(self) -> str | None:
        file = self.folder / "text.json"
        return msgspec.json.decode(file.read_bytes(), type=str) if file.exists() else None


class LanguageReference(Frozen):
    """A language model in PyTorch's Python, which streams its weights."""

    # Its folder caches the logits. The module is built from its original, if it has one.
    model: Model
    announce: Announce
    # Where the quantised matrices lie, as harness.torch_tasks.language_reference.predict takes it.
    quantised: Sequence[str] = ()
    precision: Precision | None = None
    dtype: str = "float64"

    def predict(self, texts: list[list[int]], count: int, doing: str, decoded: Sequence[int] = ()) -> Prediction:
        """Returns the logits that lead to each text's last `count` tokens. Raises NoReferenceError."""
        language = module_source_of(self.model.original or self.model).description.language
        if language and language.no_reference:
            raise NoReferenceError(f"{language.no_reference} Name the model that it was made from in model.reference.")
        precision = self.precision and vars(self.precision)
        arguments = {"texts": texts, "count": count, "quantised": list(self.quantised), "precision": precision}
        return self._run(doing, decoded, dtype=self.dtype, **arguments)

    def decode(self, tokens: Sequence[int]) -> str | None:
        """Returns the text that these tokens stand for, where there is no reference to give it on the way."""
        try:
            return self._run("Decoding the generated text", tokens).text if tokens else None
        except NoReferenceError:
            return None

    def _run(self, doing: str, decoded: Sequence[int], **arguments: Any) -> Prediction:
        source = module_source_of(self.model.original or self.model)

        def fill(folder: Path) -> None:
            self.announce(doing)
            source.environment.run_task("check_and_decode", source.origin, folder, decoded=list(decoded), **arguments)

        folder = self.model.folder / f"logits-{hash_data([_REVISION, source.identity, decoded, arguments])[:12]}"
        if (attempt := (folder, source.environment.budget)) not in _FAILURES:
            try:
                return Prediction(fill_once(folder, fill, self.announce, what=f"reference of {self.model.name}"))
            except ModuleFailedError as failure:
                _FAILURES[attempt] = f"In {self.dtype} the module {failure}."
            except PreparationError as failure:
                _FAILURES[attempt] = f"Its reference {failure}"
        raise NoReferenceError(_FAILURES[attempt])
