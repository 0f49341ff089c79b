"""A language model's prompt, and the passages that it is scored on, as tokens."""

from pathlib import Path

import msgspec

from harness.config.spec import RunSpec
from harness.contract.forms import ModuleOrigin
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.budget import PreparationError
from harness.models.data.items import TEXT, read_items, read_text
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_description import Language, hashes_of
from harness.models.sources.processors import FILES, has_processor
from harness.system.cache import Announce, fill_once
from harness.system.credentials import digest
from harness.system.hashing import hash_data
from harness.system.locations import cache_root

SHIPPED_TEXT = Path(__file__).with_name("prose.txt")
_PASSAGE, _SHORTEST_PASSAGE = 256, 16
_UNSCORED = "The loss is unknown with workload.scored_tokens=0."
# No more of a file than this goes to the tokenizer.
_MOST_CHARACTERS_A_TOKEN = 16


class _Tokenised(Frozen):
    """What the tokenizer gave."""

    prompt: list[int] | None
    text: list[int]
    # The token that it puts before every text, if it has one.
    start: list[int]


class Tokens(Frozen):
    """The prompt, if the user gave one, and the passages, which all have one length."""

    prompt: list[int] | None = None
    passages: tuple[list[int], ...] = ()
    # Why there are no passages, or which part of the text they leave out.
    note: str | None = None
    has_tokenizer: bool = True


def read_tokens(
    name: str, run: RunSpec, origin: ModuleOrigin, language: Language, environment: ModelEnvironment, announce: Announce
) -> Tokens:
    """Tokenises workload.prompt, and the text in model.input or else our own."""
    settings, home = run.workload.with_defaults(), Path(origin.config_folder or origin.path)
    prompt, most = settings["prompt"], settings["scored_tokens"]
    users = run.model.input if run.model.input and run.model.input.suffix.lower() not in (".npz", ".npy") else None
    needed_by = "workload.prompt" if prompt is not None else "model.input" if users else None
    try:
        if not has_processor(home, TEXT):
            raise PreparationError(language.no_reference or "It comes with none.")
        if prompt is None and not most:
            return Tokens(note=_UNSCORED)
        text = _text_in(run, users) if users else SHIPPED_TEXT.read_text(encoding="utf-8")
        found = _tokenise(origin, home, prompt, text[: most * _MOST_CHARACTERS_A_TOKEN], environment, announce)
        if max([*found.text, *(found.prompt or ()), 0]) >= language.vocabulary:
            raise PreparationError(f"Its own gives tokens beyond the model's {language.vocabulary:,}.")
    except PreparationError as failure:
        cause = str(failure) if str(failure)[0].isupper() else f"Its own {str(failure).rstrip('.')}."
        if needed_by:
            raise UsageError(
                f"{needed_by} needs a tokenizer for {name}. {cause} Save the right one into the model's folder, "
                "or give input_ids in an .npz file."
            ) from None
        return Tokens(note=f"The loss is unknown without a tokenizer. {cause}", has_tokenizer=False)
    if found.prompt == []:
        raise UsageError("workload.prompt holds no token. Give some text, or leave it out.")
    return _in_passages(found, most, min(_PASSAGE, language.context or _PASSAGE), users)


def _text_in(run: RunSpec, file: Path) -> str:
    """Returns a .txt file as it is, and the texts of a table as paragraphs."""
    return read_text(file) if file.suffix.lower() == ".txt" else "\n\n".join(read_items(run.model, TEXT).values)


def _tokenise(
    origin: ModuleOrigin, home: Path, prompt: str | None, text: str, environment: ModelEnvironment, announce: Announce
) -> _Tokenised:
    def fill(folder: Path) -> None:
        announce("Tokenising the text")
        environment.run_task("tokenise", origin, folder, prompt=prompt, text=text)

    tokenizer = list(hashes_of(home / name for name in FILES[TEXT]).values())
    key = hash_data([tokenizer, origin.code_commit, environment.identity, prompt and digest(prompt), text])
    folder = fill_once(cache_root() / "networks" / f"tokens-{key[:12]}", fill, announce, what="tokens of the text")
    return msgspec.json.decode((folder / "tokens.json").read_bytes(), type=_Tokenised)


def _in_passages(found: _Tokenised, most: int, longest: int, users: Path | None) -> Tokens:
    """Cuts the text into passages as llama-perplexity does. Each begins with the start token, if there is one."""
    text = found.text[:most]
    if (length := min(longest, len(text))) < _SHORTEST_PASSAGE:
        if users and len(found.text) < _SHORTEST_PASSAGE <= most:
            raise UsageError(
                f"model.input: {users} has {len(text)} tokens, and the loss takes at least {_SHORTEST_PASSAGE}. "
                "Give a longer text. To generate from a text, use workload.prompt."
            )
        note = f"The loss takes a context and workload.scored_tokens of at least {_SHORTEST_PASSAGE}."
        return Tokens(found.prompt, note=note if most else _UNSCORED)
    starts = range(0, len(text) - length + 1, length)
    passages = tuple([*found.start, *text[at + len(found.start) : at + length]] for at in starts)
    note = f"Only the text's first {most:,} tokens were read. Raise workload.scored_tokens for more."
    return Tokens(found.prompt, passages, note if len(found.text) > most else None)
