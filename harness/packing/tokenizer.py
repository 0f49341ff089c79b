"""Gives a language model's tokenizer as a pack needs it: one file for `tokenizers`, and a few facts."""

from pathlib import Path

import msgspec

from harness.contract.items import TEXT
from harness.errors import RigbenchError, UsageError
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.sources.hub_files import CONFIG, read_json
from harness.models.sources.hub_forms import BESIDE_THE_WEIGHTS
from harness.models.sources.module_description import hashes_of
from harness.models.sources.module_source import module_source_of
from harness.models.sources.processors import has_processor
from harness.models.sources.tokens import SHIPPED_TEXT
from harness.stages import Planned
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data
from harness.system.locations import cache_root

# Raise this when the same tokenizer would now be saved differently.
_REVISION = 1
_PROMPTS = ("The best way to learn a new language is", "In 1987, Zoë's CAFÉ in 东京 sold 42 cakes 🙂 and")


class LanguageTokenizer(Frozen):
    """A language model's tokenizer, for a pack."""

    # Its tokenizer.json, in the cache.
    file: Path
    requirement: str
    # The token that goes before every prompt, if there is one, and those that end a text.
    start: list[int]
    stops: list[int]
    # What the chat template puts before and after a user's message.
    chat: list[str] | None
    # The tokens that the model's own library gives for some prompts of ours.
    samples: dict[str, list[int]]


class _Facts(Frozen):
    """What the task read from the tokenizer."""

    start: list[int]
    end: int | None
    chat: list[str] | None
    samples: dict[str, list[int]]


def language_tokenizer(run: Planned, announce: Announce) -> LanguageTokenizer | str:
    """Returns the tokenizer that the run used, or one sentence on why a pack can't have it."""
    assert run.model
    source = module_source_of(run.model.original or run.model)
    origin, environment, language = source.origin, source.environment, source.description.language
    assert language
    home = Path(origin.config_folder or origin.path)
    if not has_processor(home, TEXT):
        return "The model comes with no tokenizer that transformers reads."
    # A long text reaches the tokens of most common words.
    prompts = [*_PROMPTS, SHIPPED_TEXT.read_text(encoding="utf-8")]

    def fill(folder: Path) -> None:
        announce("Reading the model's tokenizer")
        environment.run_task("save_tokenizer", origin, folder, prompts=prompts)

    read = list(hashes_of(home / name for name in BESIDE_THE_WEIGHTS).values())
    key = hash_data([_REVISION, prompts, read, origin.code_commit, environment.identity])
    try:
        folder = fill_once(cache_root() / "networks" / f"tokenizer-{key[:12]}", fill, announce, what="tokenizer")
    except UsageError as refusal:
        return str(refusal)
    except ModuleFailedError as failure:
        return f"The model's tokenizer {failure}."
    except PreparationError as failure:
        raise RigbenchError(f"Reading the model's tokenizer {failure}") from None
    facts = msgspec.json.decode((folder / "facts.json").read_bytes(), type=_Facts)
    if any(token >= language.vocabulary for tokens in facts.samples.values() for token in tokens):
        return f"The model's tokenizer gives tokens beyond the model's {language.vocabulary:,}."
    configs = [read_json(home / name) for name in (CONFIG, "generation_config.json") if (home / name).is_file()]
    ends = [facts.end, *(each.get("eos_token_id") for each in (*configs, origin.params))]
    stops = {token for each in ends for token in (each if isinstance(each, list) else [each]) if isinstance(token, int)}
    return LanguageTokenizer(
        file=folder / "tokenizer.json",
        requirement=f"tokenizers=={environment.install.packages['tokenizers']}",
        start=facts.start,
        stops=sorted(stops),
        chat=facts.chat,
        samples=facts.samples,
    )
