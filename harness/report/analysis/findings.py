"""What a reader must be told beside the figures."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from harness.report.analysis.commands import Commands
from harness.report.analysis.figures import FIGURES
from harness.report.analysis.keys import assignments
from harness.report.analysis.points import Point
from harness.report.text import first_few, format_number
from harness.results.fields import mapping, number, sequence
from harness.units import counted, format_seconds

MARKS = {
    "wrong": "It failed the correctness check, so its times are not those of the right computation.",
    "unchecked": "Its answers could not be checked. The record's correctness.note says why.",
    "emulated": "It ran under Rosetta or QEMU, so its times are not the machine's own.",
    "outlier": "A round lies far from the others. It is kept, and moves the median little.",
}


@dataclass(frozen=True)
class Outlier:
    """The outlying rounds of one point."""

    point: str
    rounds: list[int]
    folders: list[str]
    message: str
    command: str


def _span(values: Iterable[float], write: Callable[[float], str]) -> str:
    ordered = sorted(values)
    return " to ".join(dict.fromkeys((write(ordered[0]), write(ordered[-1]))))


def _described(point: Point, turns: list[int]) -> str:
    timings = [run.record["timings"] for run in point.outliers]
    ours, theirs = _span((each["median_s"] for each in timings), format_seconds), format_seconds(point.median_s or 0)
    rates = [rate for each in timings if (rate := number(each.get("batch_fps")))]
    if rates and (usual := FIGURES["batch_fps"].of(point)):
        ours += f" (Batch FPS {_span(rates, format_number)})"
        theirs += f" ({format_number(usual)})"
    which = f"Round{'s' * (len(turns) > 1)} {first_few(map(str, turns))}"
    return f"{which} took {ours} a step, where the median of {len(point.times)} rounds is {theirs}."


def find_outliers(points: Iterable[Point], keys: Sequence[str], commands: Commands, prefix: str = "") -> list[Outlier]:
    found = []
    for point in points:
        if runs := point.outliers:
            name = ", ".join(filter(None, [prefix, assignments(point.settings, keys or ("model", "framework"))]))
            turns = [run.record["request"]["round"] for run in runs]
            folders = [run.place for run in runs]
            found.append(Outlier(name, turns, folders, _described(point, turns), commands.adding_a_round(runs[-1])))
    return found


def warnings_of(points: Iterable[Point]) -> list[str]:
    """One line for each kind of warning that the runs themselves left."""
    counts: dict[str, int] = {}
    examples = {}
    for run in (run for point in points for run in point.runs if run.record.get("warnings")):
        for warning in map(mapping, sequence(run.record["warnings"])):
            kind = str(warning.get("kind"))
            counts[kind] = counts.get(kind, 0) + 1
            examples[kind] = warning
    return [
        f"{kind}, in {counted(count, 'run')}{', for example' * (count > 1)}: {warning_text(examples[kind])}"
        for kind, count in counts.items()
    ]


def warning_text(warning: object) -> str:
    return " ".join(str(part) for name in ("message", "remedy") if (part := mapping(warning).get(name)))
