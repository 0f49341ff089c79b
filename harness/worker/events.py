"""The worker's side of its pipe to the parent: one JSON object a line."""

from __future__ import annotations

import json
import os
from typing import Any


class Events:
    def __init__(self, pipe: str) -> None:
        self._descriptor = os.open(pipe, os.O_WRONLY)

    def send(self, **facts: Any) -> None:
        """The parent merges these into what it knows, so a later value replaces an earlier one."""
        data = json.dumps(facts).encode() + b"\n"
        while data:
            data = data[os.write(self._descriptor, data) :]
