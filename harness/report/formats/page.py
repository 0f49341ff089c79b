"""The report as one HTML file. The table is plain HTML, and a script adds sorting, filters, charts and each run."""

import base64
import hashlib
import html
import json
from importlib import resources
from typing import Any

import jinja2

from harness.report.analysis.caveats import kinds_of_warning
from harness.report.analysis.default_columns import RANKINGS, TOO_CLOSE
from harness.report.analysis.overview import Overview
from harness.report.analysis.points import Point
from harness.report.analysis.table import Table
from harness.report.formats.page_data import page_data
from harness.report.formats.page_lead import MOST, lead_of, mark_of, verdicts_of
from harness.report.formats.page_profiles import has_profile
from harness.system.text import format_count, printable_lines
from harness.version import __version__

_SCRIPTS = (
    "elements",
    "address",
    "charts",
    "history",
    "warnings",
    "profiles",
    "runs",
    "where",
    "search",
    "filters",
    "ranking",
    "lead",
    "losses",
    "prompts",
    "table",
    "main",
)
# Further rows wait in a template, which a browser parses but doesn't lay out.
_ROWS_AT_FIRST = 200
_MOST_LISTED = 50


def _asset(name: str) -> str:
    return (resources.files("harness.report.formats") / "assets" / name).read_text(encoding="utf-8")


def _escape(text: str) -> str:
    return html.escape(printable_lines(text))


def _heading_rows(table: Table) -> list[list[dict[str, Any]]]:
    """Returns a row for each column key, where equal neighbours merge, and a last one with the metrics."""
    lead = [*table.row_headings, *table.status_headings]
    rows = []
    for depth, key in enumerate(table.column_keys):
        row: list[dict[str, Any]] = [{"text": key, "span": len(lead), "kind": "key"}] if lead else []
        for index, labels in enumerate(table.group_labels):
            if index and labels[: depth + 1] == table.group_labels[index - 1][: depth + 1]:
                row[-1]["span"] += len(table.measures)
            else:
                text = labels[depth] if lead else table.group_names[index][depth]
                row.append({"text": text, "span": len(table.measures), "kind": "group"})
        rows.append(row)
    figures = [
        {"text": each.metric.title, "unit": each.unit, "kind": "figure", "help": each.metric.definition}
        for each in table.measures
    ]
    return [*rows, [*({"text": name, "kind": "label"} for name in lead), *figures * len(table.groups)]]


def _tags(point: Point, names: list[str]) -> str:
    mild = ("ok", "pass", "unchecked", "unproved", "emulated", "prepared", "unsupported")
    tags = " ".join(f'<b class="tag {name if name in mild else "bad"}">{name}</b>' for name in names)
    return tags + (f'<span class="why">{_escape(point.reason)}</span>' if point.reason else "")


def _tags_before(point: Point, overview: Overview) -> str:
    """Returns the tags that stand before a point's first number, where they keep the numbers aligned."""
    kinds = [kind for kind in kinds_of_warning([point]) if kind not in point.marks]
    words = {}
    if overview.layout.has_own_metrics and point in overview.signs:
        mark = mark_of(point, overview.ranking)
        words[mark] = RANKINGS[overview.ranking.by_throughput].best if mark == "best" else TOO_CLOSE
    words["profiled"] = "profile" if has_profile(point) else ""
    words["warned"] = format_count(len(kinds), "warning") if len(kinds) > 1 else "".join(kinds).replace("_", " ")
    return "".join(f'<b class="tag {style}">{_escape(word)}</b>' for style, word in words.items() if word)


def _body_rows(overview: Overview) -> list[str]:
    """Returns each row's HTML. For ten thousand rows, a template would take longer than reading their records."""
    table, ranking = overview.table, overview.ranking
    measures, with_status = table.measures, table.has_status_column
    texts = [list(map(_escape, each.texts)) if each.is_text else each.texts for each in measures]
    figures = list(zip(*texts, strict=True))
    labels = {
        text: ('<th class="long">' if len(text) > 24 else "<th>") + _escape(text)
        for text in set().union(*table.row_labels)
    }
    rows, absent = [], "<td>" * len(measures)
    for names, (_, indices) in zip(table.row_labels, table.rows, strict=True):
        cells = ["<tr>", *map(labels.__getitem__, names)]
        for index in indices:
            if index is None:
                cells.append(absent)
                continue
            point = table.points[index]
            mark = "wrong" if point.status == "wrong" else mark_of(point, ranking)
            cell = f'<td class="{mark}">' if mark else "<td>"
            first, others = _tags_before(point, overview) + figures[index][0], figures[index][1:]
            if not point.timed:
                tags = _tags(point, table.status_of(point))
                cells.append(f'<td class="said" colspan="{len(measures) + with_status}">{tags}')
            elif with_status:
                cells += ['<td class="said">', _tags(point, table.status_of(point)), cell, cell.join((first, *others))]
            else:
                tags = f'<span class="marks">{_tags(point, point.marks)}</span>' if point.marks else ""
                cells += [cell, cell.join((first + tags, *others))]
        rows.append("".join(cells))
    return rows


def _policy_hash(source: str) -> str:
    """Returns the hash by which a content security policy allows a script or a style."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def report_page(overview: Overview, title: str) -> str:
    """Returns the report as one HTML file."""
    table = overview.table
    rows = _body_rows(overview)
    script, style = "".join(['"use strict";\n', *(_asset(f"{name}.js") for name in _SCRIPTS)]), _asset("page.css")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    environment.filters["printable"] = printable_lines
    starts = [point.runs[end].record.started_at[:10] for point in overview.points for end in (0, -1)]
    return environment.from_string(_asset("page.html")).render(
        title=title,
        version=__version__,
        dates=" to ".join(dict.fromkeys((min(starts), max(starts)))),
        overview=overview,
        lead=lead_of(overview),
        verdicts=verdicts_of(overview),
        most_verdicts=MOST["verdicts"],
        indices_with_outliers=[index for index, point in enumerate(overview.points) if point.outliers],
        headings=_heading_rows(table),
        first_rows="\n".join(rows[:_ROWS_AT_FIRST]),
        later_rows="\n".join(rows[_ROWS_AT_FIRST:]),
        row_count=len(rows),
        rows_at_first=_ROWS_AT_FIRST,
        most_listed=_MOST_LISTED,
        # Without a "<", no text can end the element that holds it.
        data=json.dumps(page_data(overview), separators=(",", ":"), check_circular=False).replace("<", "\\u003c"),
        script=script,
        style=style,
        # Even a text that escaped its quoting could then neither run nor fetch anything.
        policy=f"default-src 'none'; img-src data:; script-src {_policy_hash(script)}; style-src {_policy_hash(style)}",
    )
