"""Turns a language model's prompt, and the text that it is scored on, into tokens."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

from harness.contract.forms import ModuleOrigin


def load_tokenizer(origin: ModuleOrigin) -> Any:
    """Returns the model's own tokenizer."""
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1", TRANSFORMERS_VERBOSITY="error")
    import transformers

    code = {"code_revision": origin.code_commit} if origin.code_commit else {}
    home = origin.config_folder or origin.path
    return transformers.AutoTokenizer.from_pretrained(home, trust_remote_code=origin.trusts_code, **code)


def tokenise(origin: ModuleOrigin, folder: Path, prompt: str | None, text: str) -> None:
    """Writes the fields of harness.models.sources.tokens.Tokens into `folder`."""
    tokenizer = load_tokenizer(origin)
    start = [tokenizer.bos_token_id] if tokenizer("a")["input_ids"][0] == tokenizer.bos_token_id else []

    def tokens_of(words: str) -> list[int]:
        found: list[int] = tokenizer(words, add_special_tokens=False)["input_ids"]
        # A prompt that was written in a chat's template has the first token already.
        return found if found[: len(start)] == start else start + found

    tokens = {"prompt": None if prompt is None else tokens_of(prompt), "text": tokens_of(text), "start": start}
    (folder / "tokens.json").write_text(json.dumps(tokens))
