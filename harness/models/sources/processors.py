"""Encodes texts, images and sounds with a model's own tokenizer or processor, which runs in PyTorch's Python."""

from pathlib import Path

from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.errors import UsageError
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
_USUAL_RATE, _EXAMPLES_IN_ONE_BUDGET = 16_000, 1000


def has_processor(home: Path, kind: str) -> bool:
    """Tells whether a model's folder holds a tokenizer, or a processor, for this kind of example."""
    return any((home / name).is_file() for name in (_VOCABULARIES if kind == TEXT else _PROCESSORS))


def own_encoder(
    origin: ModuleOrigin,
    kind: str,
    environment: ModelEnvironment,
    side: int | None,
    identity: object = None,
    *,
    channels_last: bool = False,
) -> Encoder:
    """Returns the encoder of a hub model's folder, or of the `preprocess` in a module's file.

    `side` is the size that the user wants for images, and `identity` stands for all that the module's file reads.
    """
    home = Path(origin.path)
    tool = "preprocess()" if origin.library == FROM_A_FILE else "tokenizer" if kind == TEXT else "processor"

    def encode(items: Items, folder: Path) -> None:
        budget = environment.budget
        patient = budget.replace(seconds=budget.seconds * max(1, len(items.values) / _EXAMPLES_IN_ONE_BUDGET))
        with scratch_folder() as waveforms:
            if kind == SOUND:
                write_waveforms(items, None if origin.library == FROM_A_FILE else _rate_in(home), waveforms)
            try:
                environment.replace(budget=patient).run_task(
                    "encode", origin, folder, side=side, channels_last=channels_last, waveforms=str(waveforms)
                )
            except ModuleFailedError as failure:
                raise UsageError(
                    f"model.input: the model's {tool} {failure}. Check that this model takes {kind}s, and name any "
                    "package that it lacks in framework.packages."
                ) from None
            except PreparationError as failure:
                raise UsageError(f"Reading model.input {failure}") from None

    read = [] if origin.library == FROM_A_FILE else list(hashes_of(home / name for name in FILES[kind]).values())
    return Encoder(
        [identity, read, origin.code_commit, environment.identity, side, channels_last],
        f"with the model's {tool}",
        encode,
    )


def _rate_in(home: Path) -> int:
    configs = [read_json(home / name) for name in _PROCESSORS if (home / name).is_file()]
    parts = [*configs, *(each for config in configs for each in config.values() if isinstance(each, dict))]
    return next((int(each["sampling_rate"]) for each in parts if each.get("sampling_rate")), _USUAL_RATE)
