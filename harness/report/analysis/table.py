"""Lays points out in rows and columns. A cell holds one point, so nothing is averaged to make it fit."""

import collections
import functools
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from harness.errors import UsageError
from harness.frozen import Frozen
from harness.report.analysis.generation import quantising_keys
from harness.report.analysis.keys import Keys, in_order, self_explaining, setting_text
from harness.report.analysis.metrics import SHARE, Metric
from harness.report.analysis.points import Point
from harness.report.text import format_number
from harness.system.text import shorten

Values = tuple[Any, ...]

_MOST_CELLS = 2_000_000
_MOST_COLUMNS = 2_000
_MOST_ROW_KEYS = 6
_LONGEST_GENERATED = 48
_COMPACT_HEADINGS = {
    f"workload.{name}": name.replace("_", " ") for name in ("prompt", "prompt_tokens", "new_tokens", "scored_tokens")
}
OTHER_SETTINGS = "other settings"


class Measure:
    """A metric's values, in the unit that suits this table."""

    def __init__(self, metric: Metric, points: Sequence[Point]) -> None:
        self.metric, self._points = metric, points
        # For each point, in the record's unit.
        self.values: list[Any] = [metric.of(point) if point.timed else None for point in points]
        self.unit = "" if self.is_text or metric.unit == SHARE else metric.unit
        self.factor: float = 1
        if metric.unit == "bytes":
            self.unit, self.factor = "MiB", 2**-20
        elif metric.unit == "s":
            # The interval must have the median's unit.
            is_median = metric.name in ("median", "interval")
            times = [point.times[0] for point in points if point.times] if is_median else self.values
            if min(filter(None, times), default=0) < 0.1:
                self.unit, self.factor = "ms", 1000

    @property
    def heading(self) -> list[str]:
        """The lines of its column's heading."""
        return [self.metric.title, f"({self.unit})"] if self.unit else [self.metric.title]

    @property
    def is_text(self) -> bool:
        return self.metric.unit == "text"

    @functools.cached_property
    def texts(self) -> list[str]:
        factor = self.factor
        if self.is_text:
            cells = zip(self._points, self.values, strict=True)
            return ["-" if value is None else _cell_text(point, self.metric, str(value)) for point, value in cells]
        if self.metric.name == "interval":
            return [_interval_text(point, factor) for point in self._points]
        if write := self.metric.write:
            words, cells = self.metric.words or {}, zip(self._points, self.values, strict=True)
            return [words.get(point) or ("-" if value is None else write(value)) for point, value in cells]
        if self.unit in ("", "examples") and all(value is None or value % 1 == 0 for value in self.values):
            return ["-" if value is None else f"{value:,.0f}" for value in self.values]
        return ["-" if value is None else format_number(value * factor) for value in self.values]


def _cell_text(point: Point, metric: Metric, text: str) -> str:
    return shorten(text, _LONGEST_GENERATED) if point.generates and metric.name == "text" else text


def _interval_text(point: Point, factor: float) -> str:
    if point.has_too_few_rounds:
        return "too few rounds"
    return " to ".join(format_number(end * factor) for end in point.interval or ()) or "-"


class Table(Frozen, dict=True):
    """Points in rows and columns, with the labels of both."""

    points: list[Point]
    row_keys: list[str]
    column_keys: list[str]
    # The values of the column keys. Each of these has a column for every measure.
    groups: list[Values]
    measures: list[Measure]
    # The values of the row keys, and for each group the index of its point, or None.
    rows: list[tuple[Values, list[int | None]]]
    # The last few row keys, with the value that most rows have. For readers they share one column of exceptions.
    usual: dict[str, Any]
    # Whether it is the readers' table of workload=generate, which is kept narrow and gives every row's check.
    is_compact: bool
    # The row keys whose values stand in the dtype's column.
    folded: list[str]

    @property
    def row_headings(self) -> list[str]:
        keys = [key for key in self.row_keys if key not in self.folded]
        if self.is_compact:
            keys = [_COMPACT_HEADINGS.get(key, key) for key in keys]
        return [*keys[: -len(self.usual)], OTHER_SETTINGS] if self.usual else keys

    @property
    def status_headings(self) -> list[str]:
        """The heading of the column of statuses, if there is one."""
        return ["check" if self.is_compact else "status"] * self.has_status_column

    def status_of(self, point: Point) -> list[str]:
        """Returns the words for a point's status and marks. A compact table says `pass` where a check was passed."""
        if self.is_compact and point.is_over_limit and point.check != "FAIL":
            return ["too lossy", *["unchecked"] * (point.check == "unchecked"), *point.marks[1:]]
        if point.status == "wrong" or (self.is_compact and point.check == "unchecked"):
            return point.marks
        return ["pass" if self.is_compact and point.check == "PASS" else point.status, *point.marks]

    @functools.cached_property
    def key_labels(self) -> list[tuple[str, ...]]:
        """Each row's label for each row key."""
        return _labels(self.row_keys, [values for values, _ in self.rows])

    @functools.cached_property
    def row_labels(self) -> list[tuple[str, ...]]:
        """Each row's label for each row heading."""
        labels = self.key_labels
        if self.folded:
            labels = [self._fold(values, names) for (values, _), names in zip(self.rows, labels, strict=True)]
        if not (count := len(self.usual)):
            return labels

        @functools.cache
        def exceptions(values: Values, names: tuple[str, ...]) -> str:
            cells = zip(self.usual.items(), values, names, strict=True)
            return " ".join(f"{key}={label}" for (key, usual), value, label in cells if value != usual)

        rows = zip(self.rows, labels, strict=True)
        return [(*names[:-count], exceptions(values[-count:], names[-count:])) for (values, _), names in rows]

    def _fold(self, values: Values, labels: tuple[str, ...]) -> tuple[str, ...]:
        cells = dict(zip(self.row_keys, labels, strict=True))
        for key in self.folded:
            label = cells.pop(key)
            cells["dtype"] += "" if values[self.row_keys.index(key)] is None else f" {label}"
        return tuple(cells.values())

    @functools.cached_property
    def group_labels(self) -> list[tuple[str, ...]]:
        return _labels(self.column_keys, self.groups)

    @functools.cached_property
    def has_status_column(self) -> bool:
        """Whether statuses get a column. Where a row holds several points, each carries its own marks instead."""
        is_needed = self.is_compact or any(point.status != "ok" or point.marks for point in self.points)
        return is_needed and not self.column_keys

    @functools.cached_property
    def group_names(self) -> list[list[str]]:
        return [
            list(map(self_explaining, self.column_keys, values, labels))
            for values, labels in zip(self.groups, self.group_labels, strict=True)
        ]

    def group_titles(self) -> list[str]:
        """Returns the title of each group of columns."""
        return [" ".join(names) for names in self.group_names]


def labels_for(key: str, values: Iterable[Any]) -> dict[Any, str]:
    """Returns a label for each of a key's values. They are rounded, unless that would make two look alike."""
    labels = {value: setting_text(key, value) for value in values}
    if len(set(labels.values())) < len(labels):
        return {value: "-" if value is None else str(value) for value in labels}
    return labels


def _labels(keys: Sequence[str], rows: Sequence[Values]) -> list[tuple[str, ...]]:
    if not keys:
        return [()] * len(rows)
    columns = list(zip(*rows, strict=True))
    found = (map(labels_for(key, set(column)).get, column) for key, column in zip(keys, columns, strict=True))
    return list(zip(*found, strict=True))


def natural(value: Any) -> tuple[Any, ...]:
    """Orders numbers by size, 1.9 before 1.16, and the unknown first."""
    if not isinstance(value, str):
        return (0,) if value is None else (1, value)
    return 2, [(len(part), part) if index % 2 else (0, part) for index, part in enumerate(re.split(r"(\d+)", value))]


def order_of(rows: Sequence[Values]) -> Callable[[Values], list[int]]:
    """Returns a sort key that orders these rows naturally, column by column."""
    ranks = [
        {value: rank for rank, value in enumerate(sorted(set(column), key=natural))}
        for column in zip(*rows, strict=True)
    ]
    return lambda values: list(map(dict.__getitem__, ranks, values))


def _axes(keys: Keys, rows: Sequence[str], columns: Sequence[str]) -> tuple[list[str], list[str]]:
    """Returns the row and the column keys. A key that was not placed joins the columns if it follows from them."""
    if both := [key for key in rows if key in columns]:
        raise UsageError(f"{both[0]} is in both the rows and the columns. Take it out of one.")
    down, across = list(rows), list(columns)
    for key in keys.shown:
        if key not in down and key not in across:
            (across if columns and keys.follows(key, columns) else down).append(key)
    return down, across


def _usual(keys: Keys, down: Sequence[str], chosen: Sequence[str]) -> dict[str, Any]:
    """Returns the keys that matter in only a few rows, as in a store of several studies, with their usual values."""
    if len(down) <= _MOST_ROW_KEYS:
        return {}
    minor = [key for key in down if key not in chosen and ("." in key or key in ("platform", "arch", "seed", "lock"))]
    commonest = {key: collections.Counter(keys.columns[key]).most_common(1)[0] for key in minor}
    usual = {key: value for key, (value, count) in commonest.items() if count > len(keys.columns[key]) / 2}
    return usual if len(usual) > 1 else {}


def lay_out(
    points: list[Point],
    keys: Keys,
    rows: Sequence[str],
    columns: Sequence[str],
    metrics: Sequence[Metric],
    *,
    is_compact: bool = False,
) -> Table:
    """Arranges points in a table. Raises UsageError if it would be too large."""
    down, across = _axes(keys, rows, columns)
    folded = [key for key in quantising_keys(keys) if key not in rows] if is_compact else []
    if folded:
        down = [*rows, *in_order({*down, "dtype", *folded} - set(rows))]
    usual = _usual(keys, [key for key in down if key not in folded], rows)
    down = [*(key for key in down if key not in usual), *usual]
    row_values, group_values = list(keys.tuples(down)), list(keys.tuples(across))
    groups = list(set(group_values))
    groups.sort(key=order_of(groups))
    width = len(groups) * len(metrics)
    if width > _MOST_COLUMNS or width * len(set(row_values)) > _MOST_CELLS:
        raise UsageError(f"That table would have {width:,} columns. Move a key to the rows, or filter with --where.")
    group_indices = {values: index for index, values in enumerate(groups)}
    lines: list[tuple[Values, list[int | None]]] = []
    open_lines: dict[Values, list[int | None]] = {}
    for index, (row, group) in enumerate(zip(row_values, group_values, strict=True)):
        cells = open_lines.get(row)
        if cells is None or cells[group_indices[group]] is not None:
            cells = open_lines[row] = [None] * len(groups)
            lines.append((row, cells))
        cells[group_indices[group]] = index
    order = order_of(row_values)
    lines.sort(key=lambda line: order(line[0]))
    measures = [Measure(metric, points) for metric in metrics]
    return Table(points, down, across, groups, measures, lines, usual, is_compact, folded)
