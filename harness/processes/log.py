"""A log that a flood can't grow without end, and that holds no known secret."""

import os
import re
from pathlib import Path

from harness.credentials import Secrets, mask

_KEPT_BYTES = 2**20


class BoundedLog:
    """Writes the first MiB as it comes, and the last MiB at the end."""

    def __init__(self, file: Path | None, secrets: Secrets) -> None:
        self._masks = {os.fsencode(each): mask(each).encode() for each in secrets.values}
        self._secret = re.compile(b"|".join(map(re.escape, self._masks)))
        self._held_back = b""
        self._stream = file.open("ab", buffering=0) if file else None
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def write(self, data: bytes) -> None:
        if self._masks:
            data = self._held_back + data
            # A secret may arrive in two pieces, so an end that could be its start waits for what follows.
            whole = max((found.end() for found in self._secret.finditer(data)), default=0)
            starts = range(max(whole, len(data) - max(map(len, self._masks))), len(data))
            cut = next((at for at in starts if any(each.startswith(data[at:]) for each in self._masks)), len(data))
            data, self._held_back = self._secret.sub(lambda found: self._masks[found[0]], data[:cut]), data[cut:]
        self._keep(data)

    def _keep(self, data: bytes) -> None:
        room = _KEPT_BYTES - len(self._head)
        self._head += data[:room]
        if self._stream and room:
            self._stream.write(data[:room])
        self._tail += data[room:]
        if (excess := len(self._tail) - _KEPT_BYTES) > 0:
            del self._tail[:excess]
            self._dropped += excess

    def close(self) -> str:
        """Finish the file, and return all that was kept."""
        self._keep(self._held_back)
        gap = f"\n[{self._dropped:,} bytes of output left out]\n".encode() if self._dropped else b""
        ending = gap + self._tail
        if self._head and not (ending or self._head).endswith(b"\n"):
            ending += b"\n"
        if self._stream:
            with self._stream:
                self._stream.write(ending)
        return (self._head + ending).decode(errors="replace")
