"""Keeps passwords and tokens out of records, logs and messages."""

import functools
import json
import os
import re
from collections.abc import Mapping
from typing import Any

from harness.hashing import hash_data

MASK = "sha256:"
_IN_URL = re.compile(
    r"(?<=://)[^/\s]*@|(?<=/t/)[\w-]{8,}/|\?[^\s'\"#@]*(token|key|sig|passw)[^\s'\"#@]*", re.IGNORECASE
)
_PASSWORD_IN_URL = re.compile(r"://[^/\s:]*:([^/\s]*)@")
_PASSWORD_NAME = re.compile(r"SECRET|PASSW|PASSPHRASE|(^|_)(PASS|PIN)$|.PWD($|_)", re.IGNORECASE)
# These words also name counts and switches, as in MAX_NEW_TOKENS, so the value decides.
_KEY_NAME = re.compile(
    r"TOKEN(?!IZ|IS)|CREDENTIAL|AUTHORI[SZ]|COOKIE|BEARER|(API|ACCESS|PRIVATE|LICEN[SC]E)KEY|(^|_)(KEYS?|PAT|AUTH|DSN)($|_)",
    re.IGNORECASE,
)
_NAMES_A_PLACE = re.compile(r"(^|_)(FILE|PATH|DIR|SOCK)$|^OLDPWD$", re.IGNORECASE)
_SWITCH = re.compile(r"|true|false|yes|no|on|off|none|null|auto|[01]", re.IGNORECASE)
_COUNT = re.compile(r"-?\d{1,7}(\.\d+)?(,\d{1,7})*")
# The forms that the usual services give their keys.
_KEY_VALUE = re.compile(
    r"\b(sk-[\w-]{16,}|gh[pousr]_\w{20,}|github_pat_\w{20,}|glpat-[\w-]{16,}|hf_[A-Za-z0-9]{20,}|xox[a-z]-[\w-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*)|^(Bearer|Basic) \S{8,}$|PRIVATE KEY-----"
)
# Shorter ones would match parts of ordinary text.
_SHORTEST_SCRUBBED = 6


def without_credentials(text: str) -> str:
    """What is left of a URL still names the same place. An SSH user is no secret, and is needed."""
    return _IN_URL.sub(lambda found: found[0] if found[0] == "git@" else "", text)


@functools.cache
def is_secret(name: str, value: str) -> bool:
    if _KEY_VALUE.search(value) or without_credentials(value) != value:
        return True
    if _SWITCH.fullmatch(value) or _NAMES_A_PLACE.search(name):
        return False
    return bool(_PASSWORD_NAME.search(name) or (_KEY_NAME.search(name) and not _COUNT.fullmatch(value)))


def mask(value: str) -> str:
    """A secret may change the result, so it stays distinguishable, but not readable."""
    return MASK + hash_data(value)[:8]


class Secrets:
    """Those that the shell or these variables hold."""

    def __init__(self, variables: Mapping[str, str] | None = None) -> None:
        every = [*os.environ.items(), *(variables or {}).items()]
        found = {value for name, value in every if is_secret(name, value)}
        # A message may quote only the telling part, or the value as Python writes it.
        found |= {part for value in found for part in (*_PASSWORD_IN_URL.findall(value), *value.split(" ")[1:][-1:])}
        found |= {written[1:-1] for value in found for written in (repr(value), json.dumps(value))}
        self.values = sorted((each for each in found if len(each) >= _SHORTEST_SCRUBBED), key=len, reverse=True)

    def scrubbed(self, data: Any) -> Any:
        """Text, or JSON-like data, with each of them masked."""
        if isinstance(data, dict):
            return {self.scrubbed(name): self.scrubbed(item) for name, item in data.items()}
        if isinstance(data, list):
            return list(map(self.scrubbed, data))
        for value in self.values if isinstance(data, str) else ():
            data = data.replace(value, mask(value))
        return data


def masked(variables: Mapping[str, str]) -> dict[str, str]:
    if not variables:
        return {}
    secrets = Secrets(variables)
    return {
        name: mask(value) if is_secret(name, value) or secrets.scrubbed(value) != value else value
        for name, value in variables.items()
    }
