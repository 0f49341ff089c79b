"""Stores as pandas DataFrames."""

import warnings
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from harness.records.reading import collector_paused
from harness.report.analysis.filters import names_in
from harness.report.analysis.metrics import all_metrics
from harness.report.analysis.overview import Layout, Overview
from harness.report.analysis.stores import Store
from harness.report.formats.exports import table_columns

if TYPE_CHECKING:
    import pandas as pd

Names = str | Iterable[str] | None


def _overview(stores: Iterable[Store], where: Mapping[str, Any] | None, layout: Layout, each_run: bool) -> Overview:
    filters = [
        (key, [str(each) for each in (wanted if isinstance(wanted, list | tuple | set | range) else [wanted])])
        for key, wanted in (where or {}).items()
    ]
    problems: list[str] = []
    try:
        return Overview.of_stores(stores, filters, layout, problems, each_run=each_run)
    finally:
        for problem in problems:
            warnings.warn(problem, stacklevel=3)


def load(*stores: Store, where: Mapping[str, Any] | None = None, each_run: bool = False) -> "pd.DataFrame":
    """Returns a row for each point, or for each run, and a column for each key and figure.

    `where` maps keys to a value or to a list of them, and figures to a bound such as "<=1%". A file that can't be
    read gives a warning. A bad argument or an empty store raises UsageError.
    """
    # Importing pandas takes longer than most reports, so the commands do without it.
    import pandas as pd

    with collector_paused():
        overview = _overview(stores, where, Layout(), each_run)
        frame = pd.DataFrame(overview.tidy)
    metrics = [metric for metric in all_metrics(overview.points) if metric.unit != "text"]
    numeric = ["examples_needed", *(name for metric in metrics for name in metric.as_columns([]))]
    # A metric that no run has would otherwise be a column of objects.
    unknown = [name for name in numeric if name in frame and frame[name].isna().all()]
    return frame.astype(dict.fromkeys(unknown, float))


def load_table(
    *stores: Store,
    rows: Names = None,
    columns: Names = None,
    values: Names = None,
    where: Mapping[str, Any] | None = None,
    each_run: bool = False,
) -> "pd.DataFrame":
    """Returns the table that `report` shows, in seconds and bytes. The row keys are its index.

    Its columns have a level for each column key, and a last one for the figure. Failures and marks stand in a
    `status` column beside their figures.
    """
    import pandas as pd

    with collector_paused():
        layout = Layout(names_in(rows), names_in(columns), names_in(values))
        table = _overview(stores, where, layout, each_run).data_table
        cells = table_columns(table)
    labels = [(*table.groups[group], name) for group, name in cells]
    frame = pd.DataFrame(dict(enumerate(cells.values())))
    if table.row_keys:
        frame.index = _index([names for names, _ in table.rows], table.row_keys)
    frame.columns = _index(labels, [*table.column_keys, "figure"])
    return frame


def _index(labels: list[tuple[Any, ...]], names: list[str]) -> "pd.Index[Any]":
    import pandas as pd

    index = pd.MultiIndex.from_tuples(labels, names=names)
    return index.get_level_values(0) if len(names) == 1 else index
