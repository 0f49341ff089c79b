"""`rigbench versus`, `bisect` and `tune`: the commands that choose their next run from the results so far."""

import argparse
import os
import sys
from pathlib import Path

from harness.api.pack import place_for_pack
from harness.api.searches import (
    comparisons_among,
    pack_winner,
    read_versus,
    refuse_unordered,
    run_bisect,
    run_tune,
    run_versus,
)
from harness.cli.compare import add_gate_flags, gate_of, show_comparisons
from harness.cli.pack import add_examples_flag
from harness.cli.tables import terminal_width
from harness.compare.result import Criteria
from harness.compare.verdicts import WITHIN
from harness.config.arguments import Call, read_call
from harness.config.flags import Parser, duration, percent
from harness.errors import UsageError
from harness.executors.progress import Messages, Progress, say
from harness.report.formats.exports import as_json
from harness.search.bisect import USUAL_WITHIN


def _search_parser(command: str, first_key: str, description: str, *, within: str, budget: str) -> Parser:
    """Returns a parser with the shared flags. `within` and `budget` say what those flags mean here."""
    usage = f"%(prog)s {first_key} [key=value ...] [flags]"
    parser = Parser(prog=f"rigbench {command}", usage=usage, description=description)
    add = parser.add_argument
    add("overrides", nargs="*", help=argparse.SUPPRESS)
    add("--within", type=percent, metavar="PERCENT", help=within)
    add("--budget", type=duration, metavar="TIME", help=budget)
    add("--json", action="store_true", help="print the answer as JSON")
    add("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="a folder with your own configs")
    add("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)
    return parser


def read_search(flags: argparse.Namespace) -> Call:
    """Reads a search's keys as those of a sweep."""
    return read_call(["--multirun", *flags.overrides, *(f"--config-dir={each}" for each in flags.config_dir)])


def versus_parser() -> Parser:
    """Returns the parser of the flags of `versus`."""
    parser = _search_parser(
        "versus",
        "KEY=A,B",
        "Whether B is faster or slower than A. The two take turns, in fresh pairs of processes, until that is known. "
        "The other keys are a run's, and each value that they sweep over gets a verdict of its own.",
        within=f"the sides are the same within this; default: {WITHIN * 100:g}",
        budget="for each comparison; default: 2m, or 5m with a gate, and more for slow steps",
    )
    add_gate_flags(parser)
    return parser


def versus(arguments: list[str]) -> int:
    """Says whether B is slower than A, and returns the exit status."""
    flags = versus_parser().parse_intermixed_args(arguments)
    gate, call = gate_of(flags), read_search(flags)
    versus = read_versus(call, flags.within, flags.budget, gate)
    reports = (Path(os.path.expanduser(flags.markdown)),) if flags.markdown not in (None, "-") else ()  # noqa: PTH111
    result = run_versus(call, versus, Progress(), reports)
    if result.runs:
        say(f"Records: {result.runs[-1].folder.parent}")
    comparisons = comparisons_among(result.runs, Criteria(min_effect=versus.within, limit=gate.limit))
    status = show_comparisons(comparisons, flags) if comparisons.matches else None
    if result.interrupted:
        print("Interrupted. Add resume=true to go on from the pairs so far.", file=sys.stderr)
    elif lost := [each for each in result.runs if not each.record.pair]:
        raise UsageError(f"A comparison was not finished. {lost[0].record.reason}")
    return result.exit_status if result.interrupted or status is None else status


def bisect_parser() -> Parser:
    """Returns the parser of the flags of `bisect`."""
    parser = _search_parser(
        "bisect",
        "KEY=OLD..NEW",
        "Between which two releases or commits the time, the answer or the status changed. The range is "
        "framework.version=1.24..1.32, framework.source=URL@OLD..NEW or project=DIR@OLD..NEW. "
        "The other keys are a run's.",
        within=f"a smaller change of time is none; default: {USUAL_WITHIN * 100:g}",
        budget="for each comparison; default: 2m, and more for slow steps",
    )
    parser.add_argument("--all", action="store_true", help="measure every release or commit, and list each change")
    return parser


def bisect(arguments: list[str]) -> int:
    """Says since which release or commit it is slower, wrong or broken, and returns the exit status."""
    flags = bisect_parser().parse_intermixed_args(arguments)
    refuse_unordered(flags.overrides)
    report = run_bisect(read_search(flags), flags.within, flags.budget, Messages(), measures_all=flags.all)
    print(as_json(report.data) if flags.json else report.text, end="")
    return report.exit_status


def tune_parser() -> Parser:
    """Returns the parser of the flags of `tune`."""
    parser = _search_parser(
        "tune",
        "[key=a,b ...]",
        "The fastest setup that still gives right answers, confirmed against the defaults. It chooses among the values "
        "that are swept, or else among the options that the framework's recipe marks as worth trying.",
        within=f"a smaller gain is none; default: {WITHIN * 100:g}",
        budget="for the whole search; default: as long as it needs",
    )
    parser.add_argument("--pack", metavar="DIR", help="pack the winner into this new folder")
    add_examples_flag(parser)
    return parser


def tune(arguments: list[str]) -> int:
    """Finds the fastest setup that is still right, and returns the exit status."""
    flags = tune_parser().parse_intermixed_args(arguments)
    if flags.with_examples and flags.pack is None:
        raise UsageError("--with-examples puts your examples into a pack. Add --pack DIR, or leave it out.")
    folder, call, listener = None if flags.pack is None else place_for_pack(flags.pack), read_search(flags), Messages()
    report = run_tune(call, flags.within, flags.budget, listener, packs=bool(folder))
    data = report.data
    print("" if flags.json else report.text(terminal_width()), end="", flush=True)
    try:
        if folder and report.is_whole:
            packed = pack_winner(report, folder, call.composer, listener, flags.with_examples)
            data["pack"] = packed.data
            print("" if flags.json else f"\n{packed.text}", end="")
    finally:
        # The search's result is not lost with a pack that fails.
        print(as_json(data) if flags.json else "", end="")
    return report.exit_status
