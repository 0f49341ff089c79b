"""The report as data for other programs: CSV, dl-benchmark's CSV and JSON."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

from harness.report.analysis.caveats import warnings_of
from harness.report.analysis.keys import assignments
from harness.report.analysis.losses import loss_with_interval
from harness.report.analysis.metrics import METRICS, all_metrics
from harness.report.analysis.overview import Overview
from harness.report.analysis.points import Point
from harness.report.analysis.table import Table
from harness.system.text import printable_lines

JSON_VERSION = 1
_DL_BENCHMARK_COLUMNS = (
    *("Status", "Task type", "Topology name", "Dataset", "Framework", "Inference Framework", "Input blob sizes"),
    *("Precision", "Batch size", "Mode", "Parameters", "Infrastructure", "Average time of single pass (s)"),
    *("Latency", "FPS", "BATCH FPS", "Error type"),
)
_PRECISIONS = {"float32": "FP32", "float64": "FP64", "float16": "FP16", "int8": "INT8", "int4": "INT4"}
_IN_PARAMETERS = ("workload", "device", "threads", "runtime")
_IN_OWN_COLUMN = ("model", "framework", "version", "dtype", "batch", "machine")


def _as_text(text: str) -> str:
    """Guards text with an apostrophe if a spreadsheet would take it for a formula, quoted or not."""
    text = printable_lines(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _csv(columns: Iterable[tuple[str, Sequence[Any]]], delimiter: str = ",", *, quote_all: bool = False) -> str:
    """Writes columns as CSV. Text is always quoted, so that no separator in it splits a field.

    The csv module can't do that and leave the unknown empty before Python 3.12.
    """

    def field(value: Any) -> str:
        if isinstance(value, str):
            return '"' + _as_text(value).replace('"', '""') + '"'
        text = "" if value is None else str(value)
        return f'"{text}"' if quote_all else text

    def fields(heading: str, values: Sequence[Any]) -> list[str]:
        written = {value: field(value) for value in set(values)}
        return [field(heading), *map(written.__getitem__, values)]

    return "".join(delimiter.join(row) + "\n" for row in zip(*itertools.starmap(fields, columns), strict=True))


def table_columns(table: Table) -> dict[tuple[int, str], list[Any]]:
    """Returns the columns by group and name, in the record's units. A group with failures or marks gets a status."""
    columns: dict[tuple[int, str], list[Any]] = {}
    for group in range(len(table.groups)):
        indices = [cells[group] for _, cells in table.rows]
        for measure in table.measures:
            values = [None if index is None else measure.values[index] for index in indices]
            columns |= {(group, name): each for name, each in measure.metric.as_columns(values).items()}
        statuses = [None if index is None else table.points[index].explained for index in indices]
        if set(statuses) - {None, "ok"}:
            columns[group, "status"] = statuses
    return columns


def report_csv(overview: Overview) -> str:
    """Returns the CSV of the chosen layout, or without one, of every key and metric."""
    if not overview.layout.is_chosen:
        return _csv(overview.tidy.items())
    table = overview.data_table
    titles = [f"{title}: " if title else "" for title in table.group_titles()]
    labels = zip(table.row_keys, zip(*(names for names, _ in table.rows), strict=True), strict=True)
    return _csv([*labels, *((titles[group] + name, values) for (group, name), values in table_columns(table).items())])


def dl_benchmark_csv(overview: Overview) -> str:
    """Returns the points as CSV with dl-benchmark's columns."""
    further = [key for key in overview.keys.shown if key not in _IN_OWN_COLUMN + _IN_PARAMETERS]
    table = overview.data_table
    points = (table.points[index] for _, cells in table.rows for index in cells if index is not None)
    columns = zip(*(_dl_benchmark_row(point, further) for point in points), strict=True)
    return _csv(zip(_DL_BENCHMARK_COLUMNS, columns, strict=True), ";", quote_all=True)


def _dl_benchmark_row(point: Point, further: list[str]) -> list[Any]:
    settings, model = point.settings, point.records[-1].model
    parameters = assignments(settings, [*_IN_PARAMETERS, *further])
    if METRICS["loss"].of(point) is not None:
        parameters += f" loss={loss_with_interval(point.quality)}"
    container = f"; container: {settings['container']}" if settings["container"] else ""
    return [
        "Success" if point.status == "ok" else "Failed",
        "N/A",
        settings.get("model.path") or settings["model"] or settings.get("workload.path") or settings["workload"],
        settings.get("model.input") or "N/A",
        model.source_format or "N/A",
        " ".join(str(part) for part in (settings["framework"], settings["version"]) if part),
        "x".join(map(str, model.input_shape or ())) or "N/A",
        _PRECISIONS.get(settings["dtype"], settings["dtype"]),
        settings["found_batch"] or settings["batch"],
        "Sync",
        parameters + (f" ({', '.join(point.marks)})" if point.marks else ""),
        f"{settings['machine']}: {point.machine.description}{container}",
        *(METRICS[name].of(point) for name in ("mean", "median", "fps", "batch_fps")),
        point.explained if point.reason else "",
    ]


def as_json(document: dict[str, Any]) -> str:
    """Writes JSON with a line for each item of a list. Indenting all of it would leave the fast encoder unused."""
    encode = json.JSONEncoder().encode

    def member(value: Any) -> str:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return "[\n  " + ",\n  ".join(map(encode, value)) + "\n ]"
        return encode(value)

    members = {"schema_version": JSON_VERSION} | document
    return "{\n" + ",\n".join(f" {encode(name)}: {member(value)}" for name, value in members.items()) + "\n}\n"


def report_json(overview: Overview) -> str:
    """Returns every key and metric as JSON, with the machines, outliers and warnings."""
    tidy = overview.tidy
    return as_json(
        {
            "constant": overview.keys.constant,
            "varying": overview.keys.shown,
            "machines": overview.machines,
            "points": [dict(zip(tidy, row, strict=True)) for row in zip(*tidy.values(), strict=True)],
            "outliers": [each.as_dict() for each in overview.outliers],
            "warnings": warnings_of(overview.points),
            "skipped": overview.problems,
            "figures": [
                {"name": metric.column, "unit": metric.unit or "count", "definition": metric.definition}
                for metric in all_metrics(overview.points)
            ],
        }
    )
