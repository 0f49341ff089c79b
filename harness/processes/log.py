"""A log that a flood can't grow without end."""

from pathlib import Path

_KEPT_BYTES = 2**20


class BoundedLog:
    """Writes the first MiB as it comes, and the last MiB at the end."""

    def __init__(self, file: Path | None) -> None:
        self._stream = file.open("ab", buffering=0) if file else None
        self._head = bytearray()
        self._tail = bytearray()
        self._dropped = 0

    def write(self, data: bytes) -> None:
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
        gap = f"\n[{self._dropped:,} bytes of output left out]\n".encode() if self._dropped else b""
        ending = gap + self._tail
        if self._head and not (ending or self._head).endswith(b"\n"):
            ending += b"\n"
        if self._stream:
            with self._stream:
                self._stream.write(ending)
        return (self._head + ending).decode(errors="replace")
