"""Everything that a report says, before it is given a format."""

import collections
import functools
from collections.abc import Iterable, Sequence
from typing import Any

from harness.frozen import Frozen
from harness.report.analysis.caveats import MARKS, Outlier, describe_outlier, warnings_of
from harness.report.analysis.commands import Commands
from harness.report.analysis.default_columns import default_columns
from harness.report.analysis.filters import Filters, find_key, keys_in, select
from harness.report.analysis.generation import all_generate
from harness.report.analysis.headline import most_contests
from harness.report.analysis.keys import DEFAULTS, Keys, assignments, setting_text
from harness.report.analysis.metrics import (
    Columns,
    Metric,
    all_metrics,
    find_metrics,
    round_counts,
    usual_metrics,
)
from harness.report.analysis.points import Point, gather_points
from harness.report.analysis.ranking import Ranking
from harness.report.analysis.stores import Store, open_stores
from harness.report.analysis.table import Table, lay_out, natural, order_of
from harness.system.text import format_count

WINNER, CLOSE = "*", "~"
# What data has of a record's `quality` beside the figures, and the field that it comes from.
_QUALITY_COLUMNS = {
    "loss_measure": "measure",
    "loss_note": "note",
    "limit_proved": "proved",
    "examples_needed": "examples_needed",
}


class Layout(Frozen):
    """The keys and metrics that a user chose for the table."""

    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    values: Sequence[str] = ()

    @property
    def is_chosen(self) -> bool:
        return bool(self.rows or self.columns or self.values)

    @property
    def has_own_metrics(self) -> bool:
        return bool(self.columns or self.values)


class Overview:
    """The points of a report, and all that the formats say of them."""

    def __init__(
        self, points: list[Point], layout: Layout, problems: Sequence[str] = (), *, each_run: bool = False
    ) -> None:
        self.points, self.layout, self.problems, self.each_run = points, layout, list(problems), each_run
        self.keys = Keys(points)
        self.commands = Commands()

    @classmethod
    def of_stores(
        cls, stores: Iterable[Store], filters: Filters, layout: Layout, problems: list[str], *, each_run: bool = False
    ) -> "Overview":
        """Reads and filters stores. What is skipped goes into `problems`, which the caller has even after an error."""
        [points] = select(gather_points(open_stores(stores, problems), each_run=each_run), filters, problems)
        return cls(points, layout, problems, each_run=each_run)

    @functools.cached_property
    def ranking(self) -> Ranking:
        return Ranking(self.points, self.keys)

    @functools.cached_property
    def table(self) -> Table:
        """The table for readers."""
        if self.layout.has_own_metrics:
            return self.data_table
        return self.lay_out(default_columns(self.points, self.ranking), is_compact=all_generate(self.points))

    @functools.cached_property
    def data_table(self) -> Table:
        if self.layout.has_own_metrics:
            usual = "tokens_per_s" if all_generate(self.points) else "median"
            return self.lay_out(find_metrics(self.layout.values or [usual], self.points))
        return self.lay_out(usual_metrics(self.points))

    def lay_out(self, metrics: Sequence[Metric], *, is_compact: bool = False) -> Table:
        """Returns the table of these metrics, with the rows and columns that were chosen."""
        layout = self.layout
        present = keys_in(self.points) if layout.rows or layout.columns else set()
        rows, columns = (
            list(dict.fromkeys(find_key(name, present) for name in names)) for names in (layout.rows, layout.columns)
        )
        return lay_out(self.points, self.keys, rows, columns, metrics, is_compact=is_compact)

    @functools.cached_property
    def signs(self) -> dict[Point, str]:
        """Marks the winners and the points that are too close to call, where neither ratios nor the headline do."""
        has_unnamed = self.table.is_compact and len(self.ranking.contests) > most_contests(self.ranking)
        if not (self.layout.has_own_metrics or has_unnamed):
            return {}
        return dict.fromkeys(self.ranking.winners, WINNER) | dict.fromkeys(self.ranking.too_close, CLOSE)

    @functools.cached_property
    def outliers(self) -> list[Outlier]:
        return [describe_outlier(point, self.keys.shown, self.commands) for point in self.points if point.outliers]

    @functools.cached_property
    def warnings(self) -> list[str]:
        return warnings_of(self.points, self.keys.shown)

    def facts(self) -> list[tuple[str, str]]:
        """Returns what holds for the whole table, as titles and texts."""
        stated, usual = self.keys.stated, self.table.usual
        facts = [
            ("Throughout", assignments(stated, stated)),
            ("Unless a row says otherwise", assignments(usual, usual)),
            ("Versions", self._versions()),
            *((f"Machine {setting_text('machine', name)}", each) for name, each in self.machines.items()),
        ]
        return [(name, fact) for name, fact in facts if fact]

    @property
    def setup(self) -> str:
        """The facts in brief, without defaults and machines."""
        unseen = {key: value for key, value in self.keys.of_one_choice.items() if key not in self.table.folded}
        chosen = self.keys.not_default | unseen
        usual = {key: value for key, value in self.table.usual.items() if value != DEFAULTS.get(key)}
        mostly = assignments(usual, usual)
        return "; ".join(filter(None, [assignments(chosen, chosen), mostly and f"mostly {mostly}", self._versions()]))

    @functools.cached_property
    def machines(self) -> dict[str, str]:
        machines = {point.settings["machine"]: point.machine for point in self.points}
        return {name: machine.description for name, machine in machines.items()}

    def _versions(self) -> str:
        """Lists the frameworks' versions, where the table leaves them out because they follow from the framework."""
        if "version" not in self.keys.varying or "version" in self.table.row_keys + self.table.column_keys:
            return ""
        found = {each for each in self.keys.tuples(["framework", "version", "platform", "arch"]) if each[1]}
        several = collections.Counter(name for name, _ in {each[:2] for each in found})
        labels = {
            f"{name} {version}" + (f" on {platform}-{arch}" if several[name] > 1 else "")
            for name, version, platform, arch in found
        }
        return ", ".join(sorted(labels, key=natural))

    @functools.cached_property
    def tally(self) -> str:
        counts = collections.Counter(run.record.status for point in self.points for run in point.runs)
        points = "" if self.each_run else f" of {format_count(len(self.points), 'point')}"
        if not self.each_run and len(rounds := round_counts(self.points)) == 1:
            points += f", timed in {format_count(rounds.pop(), 'round')}"
        statuses = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        return f"{format_count(counts.total(), 'run')}{points}: {statuses}."

    def definitions(self) -> dict[str, str]:
        """Returns the definitions of the table's metrics, and of the marks that occur."""
        used = {mark for point in self.points for mark in point.marks}
        metrics = {measure.metric.title: measure.metric.definition for measure in self.table.measures}
        return metrics | {mark: meaning for mark, meaning in MARKS.items() if mark in used}

    @functools.cached_property
    def tidy(self) -> dict[str, list[Any]]:
        """Every key and metric as a column, with a row for each point, sorted by the keys that vary."""
        rows = list(self.keys.tuples(self.keys.shown))
        rank = order_of(rows)
        order = sorted(range(len(rows)), key=lambda index: rank(rows[index]))
        points = list(map(self.points.__getitem__, order))
        columns = {name: list(map(column.__getitem__, order)) for name, column in self.keys.columns.items()}
        columns["machine"] = list(map(str, columns["machine"]))
        columns["machine_description"] = list(map(self.machines.__getitem__, columns["machine"]))
        columns["status"] = [point.status for point in points]
        columns["marks"] = [", ".join(point.marks) or None for point in points]
        columns["reason"] = [point.reason for point in points]
        for name, field in _QUALITY_COLUMNS.items():
            columns[name] = [point.quality and getattr(point.quality, field) for point in points]
        figures = Columns(points)
        for metric in all_metrics(points):
            for name, column in metric.as_columns(figures.of(metric)).items():
                columns[f"metrics.{name}" if name in columns else name] = column
            if metric.name == "interval":
                columns["interval_across"] = [p.interval and ("rounds" if p.times[1:] else "steps") for p in points]
        if self.each_run:
            columns["sweep_id"] = [point.runs[0].record.sweep_id for point in points]
            columns["folder"] = [point.runs[0].path for point in points]
        columns["command"] = [self.commands.to_repeat(point.runs[-1]) for point in points]
        return columns
