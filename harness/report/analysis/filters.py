"""Reads keys and values as users type them, and picks the points that they mean.

assets/where.js does the same for the page's search box, and a browser test holds the two to the same points. Change
the two together.
"""

import contextlib
import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.config import values as readers
from harness.config.spec import KEYS
from harness.config.spellings import usual_spelling
from harness.errors import UsageError, suggest
from harness.records.record import number
from harness.report.analysis.keys import setting_text
from harness.report.analysis.metrics import SHARE, Metric, find_metrics
from harness.report.analysis.points import Point
from harness.report.analysis.table import natural
from harness.report.text import first_few
from harness.system.text import one_line

Filters = Sequence[tuple[str, Sequence[str]]]

OTHER_KEY_NAMES = {"framework.version": "version", "platform.arch": "arch", "precision": "dtype", "host": "machine"}
_QUANTITIES = (readers.duration_or_zero, readers.byte_size, readers.fraction)
_RELATIONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt, "": operator.eq}
# By a figure's unit: how an amount of it is read, and an example.
_AMOUNTS: dict[str, tuple[Callable[[str], float], str]] = {
    "s": (readers.duration_or_zero, "10ms"),
    "bytes": (readers.byte_size, "100MiB"),
}
# So that 91.5% less 90.5% is at most 1%, and a loss of 1e-13 is none.
DECIMALS = 9


def names_in(written: str | Iterable[str] | None) -> list[str]:
    """Returns the distinct names in one comma-separated list or in several."""
    parts = [written] if isinstance(written, str) else written or ()
    return list(dict.fromkeys(name.strip() for part in parts for name in part.split(",") if name.strip()))


def read_choice(flag: str, written: str) -> tuple[str, list[str]]:
    """Reads a flag's `KEY=A,B` or `FIGURE<=A`. A backslash or a list's brackets keep a comma inside a value."""
    bound = re.fullmatch(r"([^=<>]+)([<>].*)", written, re.DOTALL)
    key, listed = bound.groups() if bound else written.partition("=")[::2]
    choices = [part.replace("\\,", ",").strip() for part in re.split(r"(?<!\\),(?![^\[]*\])", listed)]
    if not key.strip() or not all(choices):
        raise UsageError(f"{flag} takes KEY=A,B, as in `{flag} dtype=float32,int8`, and got '{one_line(written)}'.")
    return key.strip(), choices


def keys_in(points: Iterable[Point]) -> set[str]:
    """Returns every key that one of the points has."""
    return set().union(*(point.settings for point in points))


def find_key(written: str, present: Collection[str]) -> str:
    """Returns the key that a user means. Its last part will do, and a run's key is known even if no record has it."""
    name = written if written in present else written.lower().removesuffix(".name")
    name = OTHER_KEY_NAMES.get(name, name)
    if name in present or name in KEYS:
        return name
    by_last_part = sorted(each for each in present if each.rpartition(".")[2] in (name, written))
    if len(by_last_part) == 1:
        return by_last_part[0]
    hint = "Add --each-run to tell rounds apart." if name == "round" else suggest(written, by_last_part or present)
    raise UsageError(one_line(f"These records have no key '{written}'. {hint}"))


def meant_values(key: str, written: str, present: Collection[Any]) -> set[Any]:
    """Returns those of a key's values that `written` stands for."""
    if exact := {value for value in present if written in (str(value), setting_text(key, value))}:
        return exact
    if written.lower() in ("null", "none"):
        return {None} & set(present)
    words = [value for value in present if isinstance(value, str)]
    if key in ("version", "rigbench"):
        start = re.escape(written.lower().removeprefix("v"))
        return {word for word in words if re.match(rf"{start}(?!\d)", word)}
    if key in ("lock", "build") or key.endswith(("sha256", ".identity")):
        return {word for word in words if word.startswith(written) or written.startswith(word)}
    if key == "machine":
        return {word for word in words if word.startswith(f"{written} (")}
    if choice := usual_spelling(written, words):
        return {choice}
    if key == "project":
        # A record knows a project by its folder's name.
        folder, at, ref = written.partition("@")
        return {Path(folder).resolve().name + at + ref} & set(present)
    if "/" in written:
        # A record knows a file or a folder by its name alone.
        return {written.rstrip("/").rpartition("/")[2]} & set(present)
    for read in _QUANTITIES:
        with contextlib.suppress(ValueError):
            amount = read(written)
            if equal := {each for each in present if type(each) in (int, float) and f"{each:g}" == f"{amount:g}"}:
                return {amount} if amount in equal else equal
    return set()


def _value_of(point: Point, key: str) -> Any:
    return point.status if key == "status" else point.settings.get(key)


def no_such_value(key: str, written: str, present: Iterable[Any]) -> UsageError:
    """Returns the error for a value that no record has."""
    found = first_few(sorted(setting_text(key, value) for value in present), 12)
    if re.match(r"[<>]=?\s*[\d.]", written):
        return UsageError(one_line(f"{key} is a key, and only a figure takes a bound. List values from: {found}."))
    return UsageError(one_line(f"No record has {key}={written}. They have: {found}."))


def _figure_meant(written: str, choices: Sequence[str], points: Sequence[Point]) -> Metric | None:
    """Returns the figure that a filter is about, or None for a key. A name of both is the key's, but in a bound."""
    present, is_bound = keys_in(points) | {"status"}, choices and choices[0].startswith(("<", ">"))
    if written in present:
        return None
    if not is_bound:
        with contextlib.suppress(UsageError):
            find_key(written, present)
            return None
    try:
        return find_metrics([written], points)[-1]
    except UsageError:
        if is_bound and written not in KEYS:
            raise
        return None


def _amount(metric: Metric, written: str) -> float:
    """Reads a value of a figure, with or without a unit."""
    read, example = _AMOUNTS.get(metric.unit, (float, "1%" if metric.unit == SHARE else "0.5"))
    with contextlib.suppress(ValueError):
        is_percentage = written.endswith("%") and metric.unit not in _AMOUNTS
        if (amount := number(float(written[:-1]) / 100 if is_percentage else read(written))) is not None:
            if metric.unit == SHARE and not is_percentage and (amount >= 1 if metric.name == "loss" else amount > 1):
                raise UsageError(one_line(f"{metric.name} is a share, so {written} is too much. Write {written}%."))
            return amount
    raise UsageError(one_line(f"'{written}' is no value of {metric.name}. Write it as in '{metric.name}<={example}'."))


def _test_of(metric: Metric, choice: str) -> Callable[[Any], bool]:
    """Returns the test of a figure's value against a choice such as `<=1%`."""
    if metric.ends:
        raise UsageError(f"{metric.name} is two numbers, so it can't filter. Use loss or median.")
    if choice.lower() in ("null", "none"):
        return lambda value: value is None
    if metric.unit == "text":
        return lambda value: str(value).lower() == choice.lower()
    sign = next(each for each in _RELATIONS if choice.startswith(each))
    amount = round(_amount(metric, choice.removeprefix(sign).strip()), DECIMALS)
    return lambda value: value is not None and _RELATIONS[sign](round(value, DECIMALS), amount)


def _passing(metric: Metric, choices: Sequence[str], points: Sequence[Point]) -> set[Point]:
    """Returns the points whose figure passes one of the choices. Raises UsageError if there is none."""
    tests = [_test_of(metric, choice) for choice in choices]
    values = {point: metric.of(point) for point in points}
    if passing := {point for point, value in values.items() if any(test(value) for test in tests)}:
        return passing
    known = sorted({value for value in values.values() if value is not None}, key=natural)
    write = str if metric.unit == "text" else metric.write or "{:g}".format
    span = " to ".join(dict.fromkeys(map(write, known[:1] + known[-1:])))
    found = f"They have {span}." if known else "None of them has that figure."
    raise UsageError(one_line(f"No record has {metric.column} {','.join(choices)}. {found}"))


def select(groups: Sequence[list[Point]], filters: Filters, notes: list[str]) -> list[list[Point]]:
    """Keeps the points that pass every filter. A value that matches nothing is an error if alone, and else a note."""
    chosen = list(groups)
    everything = [point for group in groups for point in group]
    for written_key, choices in filters:
        if metric := _figure_meant(written_key, choices, everything):
            passing = _passing(metric, choices, everything)
            chosen = [[point for point in group if point in passing] for group in chosen]
            continue
        key = find_key(written_key, keys_in(everything) | {"status"})
        present = {_value_of(point, key) for point in everything}
        meant = {choice: meant_values(key, choice, present) for choice in choices}
        if not (wanted := set().union(*meant.values())):
            raise no_such_value(key, ",".join(choices), present)
        notes += [str(no_such_value(key, choice, present)) for choice, found in meant.items() if not found]
        chosen = [[point for point in group if _value_of(point, key) in wanted] for group in chosen]
    if not any(chosen):
        raise UsageError("No record passes all of these filters together. Leave one out.")
    return chosen
