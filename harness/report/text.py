"""Writes numbers, lists, shell words and paths as a report shows them."""

import functools
import os
import re
import shlex
from collections.abc import Iterable, Sequence

from harness.system.text import UNPRINTABLE, format_share

# The pieces of a command that are quoted differently.
_PIECE = re.compile(r"""\$?'[^']*'|"[^"]*"|[^'"$]+|.""", re.DOTALL)
# What the command line reads as a sweep over quoted values.
_QUOTED_VALUES = re.compile(r"""(?:'[^']*'|"[^"]*")(?:\s*,\s*(?:'[^']*'|"[^"]*"))*""")


def shell_word(text: str) -> str:
    """Quotes text as one argument of a shell, on one line."""
    if not UNPRINTABLE.search(text):
        return shlex.quote(text)
    raw = text.encode(errors="replace" if re.search("[\ud800-\udc7f\udd00-\udfff]", text) else "surrogateescape")
    quoted = (chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}" for byte in raw)
    return "$'" + "".join(quoted) + "'"


def quote_prose(text: str) -> str | None:
    """Writes text such that `key=TEXT` is read as that very text. None if no argument can hold it.

    Commas and `${...}` stand for themselves. Only outer spaces, outer quotes and `null` need quotes round them.
    """
    if "\0" in text:
        return None
    if text and text == text.strip() and text != "null" and not _QUOTED_VALUES.fullmatch(text):
        return text
    return next((f"{quote}{text}{quote}" for quote in "'\"" if quote not in text), None)


def format_number(value: float) -> str:
    """Writes three significant digits, or all that come before the point."""
    if value >= 999.5:
        return f"{value:,.0f}" if value < 1e15 else f"{value:.2e}"
    return f"{value:#.3g}".rstrip(".") if value else "0"


def format_share_interval(ends: Sequence[float]) -> str:
    """Writes the interval of a share, or only one number if both ends read alike."""
    low, high = map(format_share, ends)
    return high if low == high else f"{low.removesuffix('%')} to {high}"


def first_few(items: Iterable[str], most: int = 6) -> str:
    """Lists the first items, and counts the rest."""
    listed = list(items)
    return ", ".join(listed[:most]) + (f" and {len(listed) - most:,} more" if len(listed) > most else "")


def format_ratio(value: float) -> str:
    """Writes a ratio, with three decimals where it is near 1."""
    return f"{value:.3f}" if 0.0995 <= value < 9.9995 else format_number(value)


@functools.cache
def _homes(own: str) -> re.Pattern[str]:
    """Returns a pattern for this user's home and for the usual ones, since a record may come from another machine."""
    patterns = [re.escape(each) for each in dict.fromkeys([own, os.path.realpath(own)]) if each.startswith("/")]
    patterns += [r"/(?:home|Users)/[\w-]+(?:[.@][\w-]+)*", "/root"]
    return re.compile(rf"(?<![\w.~-])(?:{'|'.join(each for each in patterns if each != '/')})(?![\w-]|\.\w)")


def _any_home() -> re.Pattern[str]:
    return _homes(os.path.expanduser("~"))  # noqa: PTH111 - Path.home raises for an unknown user


def without_home(text: str) -> str:
    """Returns the text with ~ in place of each home folder."""
    return _any_home().sub("~", text) if "/" in text else text


def command_without_home(command: str) -> str:
    """Returns the command with "$HOME" for each home folder, since a shell leaves a ~ inside a word as it is."""

    def piece(found: re.Match[str]) -> str:
        opening = next((quote for quote in ("$'", "'", '"') if found[0].startswith(quote)), "")
        return _any_home().sub(f'{opening[-1:]}"$HOME"{opening}', found[0])

    return _PIECE.sub(piece, command)
