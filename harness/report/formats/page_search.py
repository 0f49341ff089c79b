"""What the page's search box needs to read an expression as `--where` does: all keys, values, figures and units."""

from collections.abc import Sequence
from typing import Any

from harness.config.spec import KEYS
from harness.config.spellings import shipped_aliases
from harness.config.values import BYTES_IN, SECONDS_IN
from harness.report.analysis.filters import DECIMALS, OTHER_KEY_NAMES, keys_in
from harness.report.analysis.keys import setting_text
from harness.report.analysis.metrics import Columns, Metric, metrics_by_name
from harness.report.analysis.overview import Overview
from harness.report.analysis.table import natural
from harness.report.formats.page_columns import pack_exactly


def _values(name: str, column: Sequence[Any]) -> list[tuple[Any, str, str]]:
    """Returns a key's values in the order of the page's keys, each as it is, as in data and as in a table."""
    return [(value, str(value), setting_text(name, value)) for value in sorted(set(column), key=natural)]


def _figure(metric: Metric, figures: Columns) -> dict[str, Any]:
    """Describes a metric. It has a value for each point, or a single one that all share. An interval has none."""
    values = [None] if metric.ends else figures.of(metric)
    if values.count(values[0]) == len(values):
        del values[1:]
    return {
        "column": metric.column,
        "unit": metric.unit,
        "is_interval": bool(metric.ends),
        "values": [each if each is None else str(each) for each in values]
        if metric.unit == "text"
        else pack_exactly(values),
    }


def search_data(overview: Overview) -> dict[str, Any]:
    """Returns what assets/where.js reads."""
    points, columns = overview.points, overview.keys.columns
    named, figures = metrics_by_name(points), Columns(points)
    metrics = {metric.name: metric for metric in named.values()}
    return {
        "keys": {name: _values(name, columns.get(name, [None])) for name in sorted(keys_in(points))},
        "keys_of_a_run": list(KEYS),
        "other_key_names": OTHER_KEY_NAMES,
        "aliases": shipped_aliases(),
        "figure_names": {name: metric.name for name, metric in named.items()},
        "figures": {name: _figure(metric, figures) for name, metric in metrics.items()},
        "units": {"s": SECONDS_IN, "bytes": BYTES_IN},
        "decimals": DECIMALS,
    }
