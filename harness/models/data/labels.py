"""Matches the user's labels to a classifier's outputs, by name or by number."""

import collections
import re
from collections.abc import Mapping, Sequence
from typing import Any

from harness.errors import UsageError
from harness.models.data.arrays import UsersData
from harness.models.data.items import TEXT
from harness.system.text import one_line

_MOST_LISTED = 8


def class_names(config: Mapping[str, Any]) -> list[list[str]] | None:
    """Returns each class's names from a config of transformers or timm. ImageNet's list their synonyms with commas."""
    by_number = config.get("id2label") or dict(enumerate(config.get("label_names") or []))
    names = [by_number.get(str(index), by_number.get(index)) for index in range(len(by_number))]
    if not names or None in names or all(re.fullmatch(r"LABEL_\d+", str(each)) for each in names):
        return None
    return [[str(each), *str(each).split(",")] for each in names]


def match_labels(data: UsersData, names: Sequence[Sequence[str]] | None, count: int | None) -> list[int]:
    """Returns each example's class, for a model with these `names` for its classes and `count` of them, if known."""
    labels = data.labels or []
    by_name, distinct = _classes_by_name(names or []), sorted(set(labels))
    ways = [
        {each: by_name.get(_plain(each)) for each in distinct},
        {each: _number(each, count) for each in distinct},
    ]
    has_numbers = any(_number(each, None) is not None for each in distinct)
    if data.kind not in (None, TEXT) and not (names or has_numbers) and len(distinct) == count:
        # As torchvision's ImageFolder numbers them, which is how such a model was most likely trained.
        ways.append({each: number for number, each in enumerate(distinct)})
    # One way must serve all, since a name may be a number, as "1" is for the first of five stars.
    best = min(ways, key=lambda way: sum(way[each] is None for each in labels))
    classes = [best[each] for each in labels]
    if None not in classes:
        return [each for each in classes if each is not None]
    index = classes.index(None)
    known = [f"'{each[0]}'" for each in names or []]
    listed = ", ".join(known[:_MOST_LISTED]) + (", ..." if len(known) > _MOST_LISTED else "")
    numbers = f"a number from 0 to {count - 1}" if count else "a number from 0"
    raise UsageError(
        one_line(
            f"model.input: {data.place(index)} has the label '{labels[index][:60]}', which is unknown to the model. "
            + (f"Give each example a name ({listed}), or each {numbers}. " if names else f"Give {numbers}. ")
            + "To go without labels, add model.label_column=none."
        )
    )


def _plain(name: str) -> str:
    return " ".join(name.replace("_", " ").casefold().split())


def _classes_by_name(names: Sequence[Sequence[str]]) -> dict[str, int]:
    """Returns the class for each name that only one class has."""
    owners = collections.defaultdict(set)
    for number, synonyms in enumerate(names):
        for name in synonyms:
            owners[_plain(name)].add(number)
    return {name: min(numbers) for name, numbers in owners.items() if len(numbers) == 1}


def _number(label: str, count: int | None) -> int | None:
    """Reads a class's number, also as a spreadsheet, JSON or transformers writes it."""
    written = {"false": "0", "true": "1"}.get(label.lower(), label) if count == 2 else label
    found = re.fullmatch(r"(?:label_)?(\d{1,9})(?:[.,]0+)?", written.strip(), re.IGNORECASE | re.ASCII)
    return int(found[1]) if found and int(found[1]) < (count or 10**9) else None
