"""What a sweep ends with: the answer, a row for each point, profiles and totals, or its experiment's `ends_with`."""

import collections
import importlib
import os
import statistics
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness.cli import run_subcommand
from harness.cli.tables import terminal_width
from harness.config.experiments import Closing
from harness.environments.recipe import shipped_recipes
from harness.errors import UsageError
from harness.executors.finished import FinishedRun, SweepResult
from harness.records.axes import flat_request, format_setting, varying_keys
from harness.records.profiles import Amounts, by_type, operator_shares, why_no_profile
from harness.records.reading import StoredRun
from harness.records.record import Record, RunWarning
from harness.report.analysis.default_columns import default_columns
from harness.report.analysis.generation import generated_text
from harness.report.analysis.metrics import Metric
from harness.report.analysis.overview import Layout, Overview
from harness.report.analysis.points import ROUNDS_FOR_A_MARGIN, gather_points
from harness.report.formats.grid import Grid, sign_notes, text_grid
from harness.report.formats.terminal import draw, headline_text, paragraph, section, too_few_rounds
from harness.report.text import first_few
from harness.system.credentials import mask_name
from harness.system.text import format_count, format_seconds, one_line

_MOST_ROWS, _TYPES_SHOWN, _FILES_NAMED = 200, 8, 3
_MOST_GENERATED = 2000
_CHECK = Metric("check", "check", "text", "", lambda point: (point.check or "-").replace("PASS", "pass"))


def check_closings(closings: Iterable[Closing]) -> None:
    """Checks the flags under `ends_with` before the runs, so that a mistyped one doesn't cost their table."""
    for command, *arguments in {command for closing in closings for command in closing}:
        if command in ("report", "compare"):
            try:
                importlib.import_module(f"harness.cli.{command}").build_parser().parse_intermixed_args(arguments)
            except UsageError as error:
                raise UsageError(f"In the experiment's ends_with: {error}") from None


def conclude(result: SweepResult) -> int:
    """Prints what a sweep ends with, and returns the call's exit status."""
    _print_closing(result)
    if result.interrupted:
        done = f"{len(result.runs)} of {result.planned} runs"
        print(f"Interrupted after {done}. Add resume=true to go on.", file=sys.stderr)
    return result.exit_status


def _print_closing(result: SweepResult) -> None:
    if not result.runs:
        return
    by_closing: dict[Closing, list[FinishedRun]] = collections.defaultdict(list)
    for run in result.runs:
        for closing in run.closings:
            by_closing[() if result.interrupted else closing].append(run)
    for closing, runs in by_closing.items():
        for command, *arguments in closing or [("summary",)]:
            _show(command, arguments, runs)
    if any(run.record.pair for run in result.runs):
        from harness.api.searches import comparisons_among
        from harness.report.formats.comparison import as_text

        print(as_text(comparisons_among(result.runs), None, terminal_width()))
    _print_totals(result.runs)


def _show(command: str, arguments: list[str], runs: list[FinishedRun]) -> None:
    if command == "summary":
        _print_points(runs)
    elif command == "repairs":
        for record in {each.record.environment.path: each.record for each in runs}.values():
            if record.verification:
                request = record.request
                print(f"{request.framework} {request.version} for {request.platform}-{request.arch}\n")
                print(_repairs_text(record), end="\n\n")
    else:
        sweep = str(runs[-1].folder.parent)
        stores = [str(run.folder) for run in runs]
        try:
            run_subcommand(command, [*stores, *(each.replace("{sweep}", sweep) for each in arguments)])
        except UsageError as error:
            # An override can remove the axis that this table shows. The runs are still valid.
            print(f"This experiment's `{command}` is left out: {error}", file=sys.stderr)
        print()


def _repairs_text(record: Record) -> str:
    """Says what was broken in a run's environment, what was changed, and what was proved."""
    verification, changes = record.verification or {}, collections.defaultdict(list)
    for fix in record.environment.fixes:
        changes[fix["change"]].append(fix["file"].rpartition("site-packages/")[2])
    proved = f"`{verification['command']}`: {verification['passed']} passed, {verification['failed']} failed."
    if record.status == "prepared":
        # An environment for another platform is refused if anything is left unmended.
        proved = f"`{verification['command']}` finds every library that the loader would look for. Nothing was run."
    sections = {
        "What was broken": verification.get("broken"),
        "What was changed": [
            f"{change}, in {format_count(len(files), 'file')}: {first_few(files, _FILES_NAMED)}."
            for change, files in changes.items()
        ],
        "What was proved": [proved, *(f"Failed: {name}" for name in verification["failing"])],
    }
    return "\n\n".join(
        section(title, (paragraph(line, "  ", "  ") for line in lines or ["Nothing."]))
        for title, lines in sections.items()
    )


def _print_points(runs: list[FinishedRun]) -> None:
    """Prints the answer and the table of a sweep's points, and their profiles."""
    by_run = {StoredRun(finished.folder, finished.record): finished for finished in runs}
    [points] = gather_points(list(by_run))
    overview = Overview(points, Layout())
    prepared = {each.record.environment.path: each.record for each in runs if each.status == "prepared"}
    # Where nothing else happened, there is no answer and no table to show.
    is_all_prepared = all(each.status == "prepared" and not each.expect for each in runs)
    if not is_all_prepared:
        print(headline_text(overview), end="\n\n")
    for record in prepared.values():
        print(_prepared_text(record), end="\n\n")
    if is_all_prepared:
        return
    if len(points) > _MOST_ROWS:
        print(f"{len(points):,} points are too many to show here. `rigbench report` filters them.")
        return
    print(draw(_grid(overview, by_run), terminal_width()), end="\n\n")
    if len(points) == 1 and "workload.prompt" in points[0].settings and (text := generated_text(points[0])):
        print(_generated_section(text), end="\n\n")
    for line in filter(None, [*sign_notes(overview.signs), overview.setup, too_few_rounds(points)]):
        print(paragraph(line))
    if overview.ranking.contests and all(len(point.runs) == 1 for point in points):
        print(f"Each point ran once, and processes differ. rounds={ROUNDS_FOR_A_MARGIN} shows by how much.")
    if any(finished.record.profile for finished in runs):
        print_profiles([[run.record for run in point.runs] for point in points])


def _generated_section(text: str) -> str:
    """Sets generated text off by a margin, so that none of its lines can pass for ours."""
    shown = text if len(text) <= _MOST_GENERATED else f"{text[:_MOST_GENERATED]}..."
    lines = (paragraph(line, "  | ", "").rstrip() for line in shown.split("\n"))
    return section("Generated:", lines)


def _print_totals(runs: list[FinishedRun]) -> None:
    """Prints the count of each status, where the records lie, and the warnings."""
    counts = collections.Counter(finished.status for finished in runs)
    print(", ".join(f"{count:,} {status}" for status, count in counts.items()), end=". ")
    folders = [finished.folder for finished in runs]
    sweeps = {folder.parent for folder in folders}
    paths = folders if len(folders) == 1 else sweeps if len(sweeps) == 1 else {sweep.parent for sweep in sweeps}
    print(f"Record{'s' * (len(folders) > 1)}: {', '.join(sorted(map(_near, paths)))}", flush=True)
    _print_warnings(runs)


def _grid(overview: Overview, by_run: dict[StoredRun, FinishedRun]) -> Grid:
    """Returns the table of points. The reasons were shown as the runs ended, so a status stands alone."""
    points = overview.points
    if overview.table.is_compact and not any(finished.expect for finished in by_run.values()):
        return text_grid(overview.table, lambda _: "", overview.signs)
    metrics = [each for each in default_columns(points, overview.ranking) if each.name != "rounds"]
    table = overview.lay_out([*metrics, _CHECK] if any(point.timed for point in points) else [])
    rows = [
        [*labels, _status([by_run[run] for run in points[index].runs]), *(each.texts[index] for each in table.measures)]
        for labels, (_, [index]) in zip(table.row_labels, table.rows, strict=True)
        if index is not None
    ]
    labels = [*table.row_headings, "status"]
    return Grid(
        [*([label] for label in labels), *(each.heading for each in table.measures)],
        rows,
        [*[False] * len(labels), *(not each.is_text for each in table.measures)],
        len(labels),
    )


def _status(rounds: list[FinishedRun]) -> str:
    counts = collections.Counter(finished.status for finished in rounds)
    text = ", ".join(status if len(rounds) == 1 else f"{count} {status}" for status, count in counts.items())
    if expect := rounds[0].expect:
        is_met = all(each.succeeds for each in rounds)
        text += " (expected)" if is_met else f" (expected {' or '.join(expect.statuses)})"
    return text


def _print_warnings(runs: list[FinishedRun]) -> None:
    by_kind: dict[str, list[tuple[str, RunWarning]]] = collections.defaultdict(list)
    for finished in runs:
        for warning in finished.record.warnings:
            by_kind[warning.kind].append((finished.folder.name, warning))
    for (run, first), *others in by_kind.values():
        more = f", and {len(others):,} more like it" if others else ""
        where = f" ({run}{more})" if len(runs) > 1 else ""
        print(paragraph(f"warning{where}: {first.message} {first.remedy}"), file=sys.stderr)


def _near(folder: Path) -> str:
    return one_line(mask_name(os.path.relpath(folder) if folder.is_relative_to(Path.cwd()) else str(folder)))


def print_profiles(points: Sequence[Sequence[Record]]) -> None:
    """Prints the top operators of each point, which is given as its rounds."""
    requests = [flat_request(rounds[0].request) | {"round": None} for rounds in points]
    keys = varying_keys(requests)
    for request, rounds in zip(requests, points, strict=True):
        if shares := operator_shares(rounds):
            step_s = statistics.median(each.timings.median_s for each in rounds if each.timings)
            print()
            if keys:
                print(one_line(" ".join(f"{key}={format_setting(key, request.get(key))}" for key in keys)))
            print(draw(_top_operators(shares, step_s), terminal_width()))
            print(f"The profile accounts for {sum(shares.values()):.0%} of the step.")
    for note in why_no_profile(record for rounds in points for record in rounds):
        print(f"\n{paragraph(note, hanging='')}")
    print()


def _top_operators(shares: Amounts, step_s: float) -> Grid:
    rows = [
        [each.type, f"{each.count:,}", f"{each.share:.1%}", format_seconds(each.share * step_s), each.largest]
        for each in by_type(shares)[:_TYPES_SHOWN]
    ]
    headings = [["operator"], ["count"], ["share"], ["a step"], ["largest"]]
    return Grid(headings, rows, [False, True, True, True, False], 1)


def _prepared_text(record: Record) -> str:
    """Says what was built and mended for another platform, where it lies, and what to do on the other machine."""
    request, environment = record.request, record.environment
    title = next((each.title for each in shipped_recipes() if each.name == request.framework), request.framework)
    target = f"{request.platform}-{request.arch}"
    lead = f"{title} {request.version} is built for {target}. This host can't run it, so nothing was timed."
    blocks = [
        paragraph(lead, hanging=""),
        _repairs_text(record),
        f"It lies in:\n  {one_line(str(environment.path))}",
        "\n".join(_next_steps(record)),
    ]
    return "\n\n".join(blocks)


def _next_steps(record: Record) -> Iterator[str]:
    request = record.request
    is_mac = request.platform == "mac"
    steps = (
        f"On {'the Mac' if is_mac else 'the other machine'}, install Rigbench and run the same command. It builds and "
        "mends the same packages there, and times them."
    )
    if is_mac and request.arch == "x86_64":
        steps += " Apple silicon needs Rosetta for this build: `softwareupdate --install-rosetta`."
    yield paragraph(steps, hanging="")
    if any("site-packages/" in fix["file"] for fix in record.environment.fixes):
        yield paragraph(
            "To use the mended packages there without Rigbench, give the same keys to `rigbench env export --to DIR`.",
            hanging="",
        )
