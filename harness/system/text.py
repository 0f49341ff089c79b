"""Formats text for people: sizes, times and counts, and users' words made harmless for a terminal."""

import re

# What would move a terminal's cursor, break a line, reorder text or fail to encode.
UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

# A smaller share is the rounding of floats, and is written as 0%.
SHARE_DECIMALS = 6


def format_bytes(count: float) -> str:
    """Returns a size with its unit, such as 512 MiB."""
    if count >= 10 * 2**30:
        return f"{count / 2**30:,.1f} GiB"
    if count >= 2**20:
        return f"{count / 2**20:,.0f} MiB"
    return f"{count / 2**10:,.0f} KiB" if count >= 2**10 else f"{count:,.0f} bytes"


def format_seconds(seconds: float) -> str:
    """Returns a time in s or ms, to three digits."""
    if seconds >= 100:
        return f"{seconds:,.0f} s"
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def format_count(count: int, noun: str) -> str:
    """Returns a count with its noun, such as "1 run" or "2 runs"."""
    return f"{count:,} {noun}{'s' * (count != 1)}"


def last_line(output: str, otherwise: str = "nothing") -> str:
    """Returns the last line of a program's output."""
    return (output.strip().splitlines() or [otherwise])[-1]


def first_line(error: BaseException) -> str:
    """Returns the first line of an exception's message, or else the name of its type."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0]


def one_line(text: str) -> str:
    """Returns text with its control characters spelled out, as in Python."""
    return text if text.isprintable() else UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten(text: str, most: int) -> str:
    """Returns text on one line, cut to so many characters with "..." at its end."""
    if len(line := one_line(text[: most + 1])) <= most:
        return line
    starts = (one_line(text[:end]) for end in range(most - 3, -1, -1))
    return next(each for each in starts if len(each) <= most - 3) + "..."


def printable_lines(text: str) -> str:
    """Returns text with its control characters spelled out, except for its line breaks."""
    return text if text.isprintable() else "\n".join(map(one_line, text.split("\n")))


def format_share(share: float) -> str:
    """Writes a loss or an accuracy as a percentage, with two digits of a small one."""
    percent = round(share, SHARE_DECIMALS) * 100
    if abs(percent) < 0.0995:
        return f"{percent:.2g}%" if percent else "0%"
    return f"{percent:.2f}%" if abs(percent) < 9.995 else f"{percent:,.1f}%"
