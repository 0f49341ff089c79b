"""Reads ld.so.cache, the index of libraries that ldconfig writes."""

import os
import struct

_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER_SIZE = 48
_ENTRY = struct.Struct("=4xII4xQ")


def read_ld_cache(path: str) -> dict[str, list[str]]:
    """Library name -> paths, in the cache's order. A missing or garbled cache is empty, as it is to the loader."""
    try:
        with open(path, "rb") as file:
            content = file.read()
        # Before glibc 2.32 a table in an older format comes first. Offsets count from the newer one.
        content = content[content.index(_MAGIC) :]
        [count] = struct.unpack_from("=I", content, len(_MAGIC))
        libraries: dict[str, list[str]] = {}
        for name, place, capabilities in _ENTRY.iter_unpack(content[_HEADER_SIZE:][: count * _ENTRY.size]):
            if not capabilities:  # Builds for particular CPUs are variants of the plain one.
                libraries.setdefault(_string(content, name), []).append(_string(content, place))
    except (OSError, ValueError, struct.error):
        return {}
    return libraries


def _string(content: bytes, start: int) -> str:
    return os.fsdecode(content[start : content.index(b"\0", start)])
