"""Numbers as people read them, and users' text made harmless without hiding any of it."""

import re
import shlex
from collections.abc import Iterable

# What would move a terminal's cursor, break a line, reorder text or fail to encode.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def one_line(text: str) -> str:
    """Control characters are spelled out, as in Python."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_escape, text)


def lines_kept(text: str) -> str:
    return text if text.isprintable() else "\n".join(map(one_line, text.split("\n")))


def shell_word(text: str) -> str:
    """One argument, on one line."""
    if not _UNPRINTABLE.search(text):
        return shlex.quote(text)
    raw = text.encode(errors="replace" if re.search("[\ud800-\udc7f\udd00-\udfff]", text) else "surrogateescape")
    return (
        "$'" + "".join(chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}" for byte in raw) + "'"
    )


def format_number(value: float) -> str:
    """Three significant digits, or all that come before the point."""
    if value >= 999.5:
        return f"{value:,.0f}" if value < 1e15 else f"{value:.2e}"
    return f"{value:#.3g}".rstrip(".") if value else "0"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def first_few(items: Iterable[str], most: int = 6) -> str:
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")
