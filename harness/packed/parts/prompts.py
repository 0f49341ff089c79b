"""Continues texts, with a language model's tokenizer."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Sequence

from tokenizers import Tokenizer

if TYPE_CHECKING:
    from harness.packed.parts.generating import complete

MODEL = Path(__file__).parent / "model"
NEW_TOKENS = 32
# The token that goes before every text, if there is one.
START: list[int] = []
# What the model's chat template puts before and after a user's message.
CHAT: list[str] | None = None

tokenizer = Tokenizer.from_file(str(MODEL / "tokenizer.json"))


def encode(text: str) -> list[int]:
    """Returns a prompt's tokens."""
    tokens: list[int] = tokenizer.encode(text, add_special_tokens=False).ids
    if not tokens:
        raise ValueError("The prompt holds no token. Give some text.")
    return tokens if tokens[: len(START)] == START else START + tokens


def decode(prompt: list[int], tokens: list[int]) -> str:
    """Returns the text of the tokens that follow a prompt's."""
    # Decoded alone, they could lose the space before the first.
    before: str = tokenizer.decode(prompt, skip_special_tokens=False)
    whole: str = tokenizer.decode(prompt + tokens, skip_special_tokens=False)
    return whole[len(before) :] if whole.startswith(before) else tokenizer.decode(tokens, skip_special_tokens=False)


def predict(prompts: Sequence[str], new_tokens: int = NEW_TOKENS, chat: bool = False) -> list[dict[str, Any]]:
    """Returns the text that follows each prompt. With `chat`, each is a user's message, and gets its reply."""
    if isinstance(prompts, str):
        raise TypeError("Give a list of prompts, even for one.")
    if chat and not CHAT:
        raise ValueError("This model has no chat template. Give it plain prompts.")
    answers = []
    for prompt in prompts:
        given = encode(prompt.join(CHAT) if chat and CHAT else prompt)
        tokens = complete(given, new_tokens)
        answers.append({"text": decode(given, tokens), "tokens": len(tokens)})
    return answers
