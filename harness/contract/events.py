"""The worker's side of its pipe to the parent: one JSON object a line."""

from __future__ import annotations

import contextlib
import json
import os
import time
from typing import Any, Iterator


class Events:
    def __init__(self, pipe: str) -> None:
        self._descriptor = os.open(pipe, os.O_WRONLY)

    def send(self, **facts: Any) -> None:
        """The parent merges these into what it knows, so a later value replaces an earlier one."""
        data = json.dumps(facts).encode() + b"\n"
        while data:
            data = data[os.write(self._descriptor, data) :]

    @contextlib.contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Tell the parent where we are, in case we die there, and afterwards how long it took."""
        self.send(phase=name)
        start = time.perf_counter()
        yield
        self.send(**{f"{name}_s": time.perf_counter() - start})
