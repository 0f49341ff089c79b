"""Users' text made harmless for a terminal, without hiding any of it."""

import re

# What would move a terminal's cursor, break a line, reorder text or fail to encode.
UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def one_line(text: str) -> str:
    """Control characters are spelled out, as in Python."""
    return text if text.isprintable() else UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def lines_kept(text: str) -> str:
    return text if text.isprintable() else "\n".join(map(one_line, text.split("\n")))
