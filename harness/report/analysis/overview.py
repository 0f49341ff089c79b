"""Everything that a report says, before it is given a format."""

import collections
import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from harness.report.analysis.commands import Commands
from harness.report.analysis.figures import every_figure, find_figures, interval_columns, round_counts, usual_figures
from harness.report.analysis.filters import Filters, find_key, keys_in, select
from harness.report.analysis.findings import MARKS, Outlier, find_outliers, warnings_of
from harness.report.analysis.keys import Keys, assignments, find_keys
from harness.report.analysis.points import Point, gather
from harness.report.analysis.stores import Store, open_stores
from harness.report.analysis.table import Table, lay_out, natural, order_of
from harness.units import counted


@dataclass(frozen=True)
class Layout:
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    values: Sequence[str] = ()

    @property
    def is_chosen(self) -> bool:
        return bool(self.rows or self.columns or self.values)


class Overview:
    def __init__(
        self, stores: Iterable[Store], filters: Filters, layout: Layout, problems: list[str], *, each_run: bool = False
    ) -> None:
        """What is skipped is added to `problems`, so that the caller has it even if nothing is left to report."""
        self.layout, self.problems, self.each_run = layout, problems, each_run
        gathered = gather(open_stores(stores, problems), each_run=each_run)
        self.points: list[Point] = select(gathered, filters, problems)[0]
        self.keys: Keys = find_keys([point.settings for point in self.points])
        self.commands = Commands()

    @functools.cached_property
    def table(self) -> Table:
        layout, points = self.layout, self.points
        present = keys_in(points) if layout.rows or layout.columns else set()
        rows, columns = (
            list(dict.fromkeys(find_key(name, present) for name in names)) for names in (layout.rows, layout.columns)
        )
        names = layout.values or (["median"] if columns else [])
        return lay_out(
            points, self.keys, rows, columns, find_figures(names, points) if names else usual_figures(points)
        )

    @functools.cached_property
    def outliers(self) -> list[Outlier]:
        return find_outliers(self.points, self.keys.shown, self.commands)

    @functools.cached_property
    def warnings(self) -> list[str]:
        return warnings_of(self.points)

    def facts(self) -> list[tuple[str, str]]:
        """What is said once, above the table."""
        stated, usual = self.keys.stated, self.table.usual
        facts = [
            ("Throughout", assignments(stated, stated)),
            ("Unless a row says otherwise", assignments(usual, usual)),
            ("Versions", self._versions()),
            *((f"Machine {name}", description) for name, description in self.machines.items()),
        ]
        return [(name, fact) for name, fact in facts if fact]

    @functools.cached_property
    def machines(self) -> dict[str, str]:
        return {
            name: machine.description
            for name, machine in {p.settings["machine"]: p.machine for p in self.points}.items()
        }

    def _versions(self) -> str:
        """Where the table leaves them out because they follow from the framework."""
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
        counts = collections.Counter(run.record["status"] for point in self.points for run in point.runs)
        points = "" if self.each_run else f" of {counted(len(self.points), 'point')}"
        if not self.each_run and len(rounds := round_counts(self.points)) == 1:
            points += f", timed in {counted(rounds.pop(), 'round')}"
        statuses = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
        return f"{counted(counts.total(), 'run')}{points}: {statuses}."

    def definitions(self) -> dict[str, str]:
        """Of the table's figures, and of the marks that occur."""
        used = {mark for point in self.points for mark in point.marks}
        figures = {measure.figure.title: measure.figure.definition for measure in self.table.measures}
        return figures | {mark: meaning for mark, meaning in MARKS.items() if mark in used}

    @functools.cached_property
    def tidy(self) -> dict[str, list[Any]]:
        """By column: every key and figure, with a row for each point, sorted by the keys that vary."""
        rows = list(self.keys.tuples(self.keys.shown))
        rank = order_of(rows)
        order = sorted(range(len(rows)), key=lambda place: rank(rows[place]))
        points = list(map(self.points.__getitem__, order))
        columns = {name: list(map(column.__getitem__, order)) for name, column in self.keys.columns.items()}
        columns["machine_description"] = list(map(self.machines.__getitem__, columns["machine"]))
        columns["status"] = [point.status for point in points]
        columns["marks"] = [", ".join(point.marks) or None for point in points]
        columns["reason"] = [point.reason for point in points]
        figures = every_figure(points)
        readers = [figure.of for figure in figures]
        found = [[read(point) for read in readers] for point in points]
        for figure, values in zip(figures, map(list, zip(*found, strict=True)), strict=True):
            if figure.name == "interval":
                columns |= interval_columns(values)
                columns["interval_across"] = [p.interval and ("rounds" if p.times[1:] else "steps") for p in points]
            else:
                columns[f"metrics.{figure.column}" if figure.column in columns else figure.column] = values
        if self.each_run:
            columns["sweep_id"] = [point.runs[0].record["sweep_id"] for point in points]
            columns["folder"] = [point.runs[0].place for point in points]
        columns["command"] = [self.commands.repeating(point.runs[-1]) for point in points]
        return columns
