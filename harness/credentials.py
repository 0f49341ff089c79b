"""Keeps passwords and tokens out of records, logs and messages."""

import re

from harness.hashing import hash_data

_IN_URL = re.compile(
    r"(?<=://)[^/\s]*@|(?<=/t/)[\w-]{8,}/|\?[^\s'\"#@]*(token|key|sig|passw)[^\s'\"#@]*", re.IGNORECASE
)
_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)
MASK = "sha256:"


def without_credentials(text: str) -> str:
    """What is left of a URL still names the same place. An SSH user is no secret, and is needed."""
    return _IN_URL.sub(lambda found: found[0] if found[0] == "git@" else "", text)


def is_secret(variable: str) -> bool:
    return bool(_SECRET_NAME.search(variable))


def masked(variables: dict[str, str]) -> dict[str, str]:
    """A secret may change the result, so it stays distinguishable, but not readable."""
    return {
        name: MASK + hash_data(value)[:8] if is_secret(name) or without_credentials(value) != value else value
        for name, value in variables.items()
    }
