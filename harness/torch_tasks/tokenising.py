"""Turns a language model's prompt, and the text that it is scored on, into tokens, and saves a tokenizer for a pack."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

from harness.contract.forms import ModuleOrigin
from harness.errors import UsageError

# Stands for a user's message in a chat template.
_MESSAGE = "Rigbench0Message"


def stay_offline() -> None:
    """Sets the variables that Hugging Face's libraries read at their import."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", TRANSFORMERS_VERBOSITY="error")


def load_tokenizer(origin: ModuleOrigin) -> Any:
    """Returns the model's own tokenizer."""
    stay_offline()
    import transformers

    code = {"code_revision": origin.code_commit} if origin.code_commit else {}
    home = origin.config_folder or origin.path
    return transformers.AutoTokenizer.from_pretrained(home, trust_remote_code=origin.trusts_code, **code)


def tokenise(origin: ModuleOrigin, folder: Path, prompt: str | None, text: str) -> None:
    """Writes the fields of harness.models.sources.tokens.Tokens into `folder`."""
    tokenizer = load_tokenizer(origin)
    tokens = {
        "prompt": None if prompt is None else _tokens_of(tokenizer, prompt),
        "text": _tokens_of(tokenizer, text),
        "start": _start_of(tokenizer),
    }
    (folder / "tokens.json").write_text(json.dumps(tokens))


def _start_of(tokenizer: Any) -> list[int]:
    return [tokenizer.bos_token_id] if tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id else []


def _tokens_of(tokenizer: Any, words: str) -> list[int]:
    start = _start_of(tokenizer)
    found: list[int] = tokenizer(words, add_special_tokens=False)["input_ids"]
    # A prompt that was written in a chat's template has the first token already.
    return found if found[: len(start)] == start else start + found


def save_backend(origin: ModuleOrigin, folder: Path) -> Any:
    """Writes the model's tokenizer as a tokenizer.json that `tokenizers` reads by itself, and returns it."""
    if not origin.trusts_code:
        # transformers imports PyTorch if it finds it, which would more than double this task's time.
        sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    tokenizer = load_tokenizer(origin)
    # The file has no entry for splitting special tokens.
    if not hasattr(tokenizer, "backend_tokenizer") or tokenizer.split_special_tokens:
        raise UsageError(f"The model's {type(tokenizer).__name__} can't run without transformers.")
    backend = tokenizer.backend_tokenizer
    backend.no_truncation()
    backend.no_padding()
    backend.save(str(folder / "tokenizer.json"), pretty=False)
    return tokenizer


def save_tokenizer(origin: ModuleOrigin, folder: Path, prompts: list[str]) -> None:
    """Writes a language model's tokenizer.json, and what else generating needs of its tokenizer."""
    tokenizer = save_backend(origin, folder)
    facts = {
        "start": _start_of(tokenizer),
        "end": tokenizer.eos_token_id,
        "chat": _round_a_message(tokenizer),
        "samples": {prompt: _tokens_of(tokenizer, prompt) for prompt in prompts},
    }
    (folder / "facts.json").write_text(json.dumps(facts))


def _round_a_message(tokenizer: Any) -> list[str] | None:
    """Returns what the chat template puts before and after a user's message, when it asks for an answer."""
    try:
        chat = tokenizer.apply_chat_template(
            [{"role": "user", "content": _MESSAGE}], add_generation_prompt=True, tokenize=False
        )
    except Exception:
        # It has no template, or one that raises for such a chat. Plain prompts still work.
        return None
    parts: list[str] = chat.split(_MESSAGE)
    return parts if len(parts) == 2 else None
