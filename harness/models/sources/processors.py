"""Encodes texts, images and sounds with a model's own tokenizer or processor, which runs in PyTorch's Python."""

from pathlib import Path
from typing import Any

from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.data.encoded import Encoder
from harness.models.data.items import IMAGE, SOUND, TEXT, Items
from harness.models.data.plain import write_waveforms
from harness.models.sources.hub_files import CONFIG, POOLING, read_json
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_description import hashes_of
from harness.system.cache import scratch_folder

# One of these must be there, or transformers would quietly make a tokenizer that knows no word.
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "sentencepiece.bpe.model",
    "tokenizer.model",
)
_BESIDE_A_VOCABULARY = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", "merges.txt")
_PROCESSORS = ("preprocessor_config.json", "processor_config.json")
# All that each kind may read.
FILES = {
    TEXT: (CONFIG, POOLING, *_VOCABULARIES, *_BESIDE_A_VOCABULARY),
    IMAGE: (CONFIG, *_PROCESSORS),
    SOUND: (CONFIG, *_PROCESSORS),
}
# What a model takes, by the name that transformers gives its first input.
KINDS = {"input_ids": TEXT, "pixel_values": IMAGE, "input_values": SOUND, "input_features": SOUND}
_USUAL_RATE, _EXAMPLES_IN_ONE_BUDGET = 16_000, 1000


def has_processor(home: Path, kind: str) -> bool:
    """Tells whether a model's folder holds a tokenizer, or a processor, for this kind of example."""
    return any((home / name).is_file() for name in (_VOCABULARIES if kind == TEXT else _PROCESSORS))


class Processor(Frozen):
    """The tokenizer or processor in a model's folder, or the `preprocess` in a module's file, as a run uses it."""

    origin: ModuleOrigin
    kind: str
    environment: ModelEnvironment
    # The size that the user or the model asks of images.
    side: int | None
    channels_last: bool = False

    @property
    def tool(self) -> str:
        """What messages call it."""
        if self.origin.library == FROM_A_FILE:
            return "preprocess()"
        return "tokenizer" if self.kind == TEXT else "processor"

    @property
    def identity(self) -> list[object]:
        """All that decides its result."""
        origin, home = self.origin, Path(self.origin.path)
        # The folder of a file's drawn weights changes with all that the file reads.
        file = origin.drawn_weights if origin.library == FROM_A_FILE else None
        read = [] if origin.library == FROM_A_FILE else hashes_of(home / name for name in FILES[self.kind]).values()
        return [file, list(read), origin.code_commit, self.environment.identity, self.side, self.channels_last]

    @property
    def rate(self) -> int | None:
        """The rate that sounds are resampled to. A `preprocess` gets them as they are."""
        return None if self.origin.library == FROM_A_FILE else _rate_in(Path(self.origin.path))

    def encoder(self) -> Encoder:
        """Returns it as the encoder of model.input."""
        return Encoder(self.identity, f"with the model's {self.tool}", self._encode)

    def run_task(self, task: str, items: Items, folder: Path, **arguments: Any) -> None:
        """Runs a task that encodes these items, which are listed in `folder`. Raises PreparationError."""
        budget = self.environment.budget
        patient = budget.replace(seconds=budget.seconds * max(1, len(items.values) / _EXAMPLES_IN_ONE_BUDGET))
        with scratch_folder() as waveforms:
            if self.kind == SOUND:
                write_waveforms(items, self.rate, waveforms)
            arguments |= {"side": self.side, "channels_last": self.channels_last, "waveforms": str(waveforms)}
            self.environment.replace(budget=patient).run_task(task, self.origin, folder, **arguments)

    def _encode(self, items: Items, folder: Path) -> None:
        try:
            self.run_task("encode", items, folder)
        except ModuleFailedError as failure:
            raise UsageError(
                f"model.input: the model's {self.tool} {failure}. Check that this model takes {self.kind}s, and name "
                "any package that it lacks in framework.packages."
            ) from None
        except PreparationError as failure:
            raise UsageError(f"Reading model.input {failure}") from None


def _rate_in(home: Path) -> int:
    configs = [read_json(home / name) for name in _PROCESSORS if (home / name).is_file()]
    parts = [*configs, *(each for config in configs for each in config.values() if isinstance(each, dict))]
    return next((int(each["sampling_rate"]) for each in parts if each.get("sampling_rate")), _USUAL_RATE)
