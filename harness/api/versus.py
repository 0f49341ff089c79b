"""Compares two values of one key, in pairs of workers that take turns."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api.arguments import Amount, Folder, python_call, read_limits
from harness.api.sweep import run_sweep
from harness.compare.gate import Gate
from harness.compare.result import AS_MEASURED, Criteria
from harness.compare.verdicts import WITHIN
from harness.config.arguments import Call
from harness.errors import UsageError
from harness.executors.finished import FinishedRun, SweepResult
from harness.executors.progress import Listener, Progress
from harness.plan.expand import expand, first_choices
from harness.records.reading import StoredRun
from harness.report.compare.comparisons import Comparisons, comparisons_of_versus
from harness.report.compare.data import versus_rows
from harness.stages import Versus

if TYPE_CHECKING:
    import pandas as pd


def versus(
    *overrides: str,
    within: Amount = None,
    budget: Amount = None,
    config_dir: Folder = None,
    progress: bool = False,
    **keys: Any,
) -> "pd.DataFrame":
    """Compares two values of the first key, as `rigbench versus` does, and returns a row for each comparison.

    The arguments are those of `run`. `within` is in percent, and `budget` in seconds or as "2m". The columns are the
    fields of `versus --json`, such as `verdict`, `ratio`, `interval`, `pairs` and `b.median_s`.
    """
    import pandas as pd

    with python_call(["--multirun", *overrides], config_dir, keys) as call:
        asked = read_versus(call, within, budget, Gate())
        result = run_versus(call, asked, Progress() if progress else Listener())
    if result.interrupted:
        raise KeyboardInterrupt
    return pd.json_normalize([row.pop("point") | row for row in versus_rows(comparisons_among(result.runs))])


def read_versus(call: Call, within: Amount, budget: Amount, gate: Gate) -> Versus:
    """Reads what is to be compared. The call's first key is the one that differs."""
    share, budget_s = read_limits(within, budget)
    if not call.axes:
        raise UsageError("Name the key to compare and its two values, as in `versus framework.version=1.16,1.32`.")
    share = min(share or WITHIN, gate.limit or 1)
    return Versus(next(iter(call.axes)), share, budget_s, gate.slower, gate.memory)


def run_versus(call: Call, asked: Versus, listener: Listener, reports: tuple[Path, ...] = ()) -> SweepResult:
    """Measures each of the call's comparisons. `reports` are the files that the caller will write."""
    points = [replace(point, reports=reports) for point in expand(call.composer, call.axes, asked)]
    return run_sweep(call.composer, first_choices(call.composer, call.axes), points, listener)


def comparisons_among(runs: Sequence[FinishedRun], criteria: Criteria = AS_MEASURED) -> Comparisons:
    """Judges the comparisons that these runs were pairs of."""
    return comparisons_of_versus((StoredRun(each.folder, each.record) for each in runs), criteria)
