"""What a reader must be told beside the metrics: marks, outliers and warnings."""

import collections
from collections.abc import Iterable, Sequence

from harness.frozen import Frozen
from harness.records.reading import StoredRun
from harness.records.record import RunWarning
from harness.report.analysis.commands import Commands
from harness.report.analysis.keys import assignments
from harness.report.analysis.points import Point
from harness.report.text import first_few
from harness.system.credentials import mask_name
from harness.system.text import format_count, format_seconds

_MOST_NAMED = 4
MARKS = {
    "wrong": "It failed the correctness check or lost more than limits.quality_loss, so it can't win.",
    "unchecked": "Its answers could not be checked. The record's correctness.note says why.",
    "unproved": "Its loss is within limits.quality_loss, but the loss's interval reaches beyond it.",
    "emulated": "It ran under Rosetta or QEMU, so its times are not the machine's own.",
    "outlier": "A round lies far from the others. It is kept, and moves the median little.",
}


class Outlier(Frozen):
    """The outlying rounds of one point."""

    point: str
    rounds: list[int]
    folders: list[str]
    message: str
    command: str


def describe_outlier(point: Point, keys: Sequence[str], commands: Commands, side: str = "") -> Outlier:
    """Describes the outlying rounds of a point that has some. The `side` and the `keys` name the point."""
    runs = point.outliers
    name = ", ".join(filter(None, [side, assignments(point.settings, keys or ("model", "framework"))]))
    turns = [run.record.request.round for run in runs]
    times = sorted(run.record.timings.median_s for run in runs if run.record.timings)
    ours = " to ".join(dict.fromkeys(map(format_seconds, (times[0], times[-1]))))
    theirs = format_seconds(point.median_s or 0)
    which = f"Round{'s' * (len(turns) > 1)} {first_few(point.round_names[run] for run in runs)}"
    message = f"{which} took {ours} a step, where the median of {len(point.times)} rounds is {theirs}."
    return Outlier(name, turns, [mask_name(run.path) for run in runs], message, commands.to_add_a_round(runs[-1]))


def warnings_of(points: Iterable[Point], naming_keys: Sequence[str] = ()) -> list[str]:
    """Returns a line for each kind of warning that the runs left. Given keys, it says which runs they are."""
    by_kind: dict[str, list[tuple[Point, StoredRun, RunWarning]]] = collections.defaultdict(list)
    for point in points:
        for run, warning in point.warnings:
            by_kind[warning.kind].append((point, run, warning))
    lines = []
    for kind, found in by_kind.items():
        # The newest run supplies the message, so it is named first.
        names = [_name_of_run(point, run, naming_keys) for point, run, _ in found[::-1][:_MOST_NAMED]]
        more = "; ..." if len(found) > _MOST_NAMED else ""
        which = f" ({'; '.join(names)}{more})" if naming_keys and all(names) else ""
        example = ", for example" if len(found) > 1 else ""
        newest = found[-1][2]
        lines.append(f"{kind}, in {format_count(len(found), 'run')}{which}{example}: {newest.message} {newest.remedy}")
    return lines


def _name_of_run(point: Point, run: StoredRun, keys: Sequence[str]) -> str:
    turn = f" round {point.round_names[run]}" if len(point.runs) > 1 else ""
    return (assignments(point.settings, keys) + turn).strip()


def kinds_of_warning(points: Iterable[Point]) -> list[str]:
    """Returns the distinct kinds of warning that the runs left."""
    return list(dict.fromkeys(warning.kind for point in points for _, warning in point.warnings))
