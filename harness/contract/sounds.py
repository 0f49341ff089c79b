"""Reads a user's WAV file. Python's own `wave` takes no floats, and before 3.12 no extensible format."""

from __future__ import annotations

import struct
from pathlib import Path

import numpy as np

from harness.contract.tensors import Array
from harness.errors import UsageError

_LONGEST_S, _LARGEST_BYTES = 600, 2**29
_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"RIFX": ">"}


def read_sound(file: str) -> tuple[int, Array]:
    """Returns a WAV file's rate, and its samples in one channel, from -1 to 1."""
    too_long = UsageError(f"model.input: {file} is too long. Cut it to less than {_LONGEST_S // 60} minutes.")
    try:
        if Path(file).stat().st_size > _LARGEST_BYTES:
            raise too_long
        rate, frames = _decode(Path(file).read_bytes())
        if not (rate >= 1000 and frames.size and np.isfinite(frames).all()):
            raise ValueError
    except (OSError, ValueError, KeyError, ZeroDivisionError, struct.error):
        raise UsageError(
            f"model.input: {file} is damaged, empty, or no plain WAV file. Save it as 16-bit WAV, or remove it."
        ) from None
    if len(frames) > _LONGEST_S * rate:
        raise too_long
    return rate, frames.mean(axis=1)


def _decode(content: bytes) -> tuple[int, Array]:
    """Returns the rate, and a row of float32 for each frame."""
    order = _BYTE_ORDERS[content[:4]]
    chunks = _chunks_of(content, order)
    encoding, channels, rate, _, frame_bytes = struct.unpack_from(f"{order}HHIIH", chunks[b"fmt "])
    if encoding == _EXTENSIBLE:
        (encoding,) = struct.unpack_from(f"{order}I", chunks[b"fmt "], 24)
    width, data = frame_bytes // channels, chunks[b"data"]
    data = data[: len(data) - len(data) % frame_bytes]
    samples: Array
    if encoding == _FLOATS and width in (4, 8):
        samples = np.frombuffer(data, f"{order}f{width}").astype(np.float32)
    elif encoding == _INTEGERS and width == 1:
        samples = (np.frombuffer(data, np.uint8).astype(np.float32) - 128) / 128
    elif encoding == _INTEGERS and 1 < width <= 8:
        # NumPy has no integers of three bytes, so each sample fills the top of the next wider type.
        wider, stored = 1 << (width - 1).bit_length(), np.frombuffer(data, np.uint8).reshape(-1, width)
        padded = np.pad(stored, ((0, 0), (wider - width, 0) if order == "<" else (0, wider - width)))
        samples = padded.view(f"{order}i{wider}").astype(np.float32) / np.float32(2.0 ** (8 * wider - 1))
    else:
        raise ValueError
    return rate, samples.reshape(-1, channels)


def _chunks_of(content: bytes, order: str) -> dict[bytes, memoryview]:
    """Returns a file's chunks by name, up to the one with its samples."""
    whole, form = struct.unpack_from(f"{order}I4s", content, 4)
    chunks: dict[bytes, memoryview] = {}
    start = 12
    while b"data" not in chunks:
        name, size = struct.unpack_from(f"{order}4sI", content, start)
        if name == b"data" and b"ds64" in chunks:
            whole, size = struct.unpack_from("<QQ", chunks[b"ds64"])
        chunks[name] = memoryview(content)[start + 8 : start + 8 + size]
        start += 8 + size + size % 2
    if form != b"WAVE" or len(content) < min(start - size % 2, whole + 8):
        raise ValueError
    return chunks
