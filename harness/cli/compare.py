"""`python -m harness compare`: whether one store or setting is faster than another."""

import argparse
from pathlib import Path

from harness.cli.parser import Parser, number_in, percent
from harness.cli.report import add_filter_flag, print_problems
from harness.cli.tables import terminal_width
from harness.cli.versus import show_verdicts
from harness.errors import UsageError
from harness.report.analysis.filters import names_in, read_choice
from harness.report.compare.comparison import Comparison, Sides, two_stores, two_values
from harness.report.compare.output import comparison_json, comparison_text
from harness.report.compare.verdicts import MIN_EFFECT
from harness.results.matchups import stored_matchups
from harness.results.pairs import ALPHA
from harness.results.reading import collector_paused, read_stores


def _alpha(written: str) -> float:
    if not 1e-6 <= (alpha := number_in(written)) <= 0.5:
        raise argparse.ArgumentTypeError(f"{written!r} won't do. Give a chance from 0.000001 to 0.5, such as {ALPHA}")
    return alpha


def build_parser() -> Parser:
    parser = Parser(
        prog="rigbench compare",
        usage="%(prog)s BASE NEW [flags]\n       %(prog)s [STORE ...] [--by KEY=A,B] [flags]",
        description="Say for each point whether it became faster or slower. That needs about six rounds a side. "
        "Given one store and no --by, it repeats the verdicts of `versus`.",
    )
    add = parser.add_argument
    add("stores", nargs="*", metavar="STORE", help="any folder with records under it")
    add("--by", action="append", default=[], metavar="KEY=A,B", help="compare two values of a key; A is the base")
    add_filter_flag(parser)
    add("--ignore", action="append", metavar="KEYS", help="let partners differ in these keys too")
    add(
        "--fail-slower",
        type=percent,
        metavar="PERCENT",
        help="exit 1 on a larger slowdown or a new failure",
    )
    add(
        "--min-effect",
        type=percent,
        metavar="PERCENT",
        help=f"the least difference for a verdict; default: {MIN_EFFECT * 100:g}, or 0 if interleaved",
    )
    add("--alpha", type=_alpha, help=f"the chance of any false verdict; default: {ALPHA}")
    add("--explain", action="store_true", help="add the method, defaults, outliers and warnings")
    add("--json", action="store_true", help="print the comparison as JSON")
    return parser


def _sides(flags: argparse.Namespace, problems: list[str]) -> Sides:
    filters = [read_choice("--where", each) for each in flags.where]
    if len(flags.by) > 1:
        raise UsageError("One key is compared at a time. Give --by once, and fix other keys with --where.")
    if flags.by:
        return two_values(flags.stores, read_choice("--by", flags.by[0]), filters, problems)
    if len(flags.stores) != 2:
        raise UsageError(
            "Give two stores, as in `compare BASE NEW`, or one with --by, as in `--by dtype=float32,int8`."
        )
    return two_stores(flags.stores[0], flags.stores[1], filters, problems)


def main(arguments: list[str]) -> int:
    flags = build_parser().parse_intermixed_args(arguments)
    problems: list[str] = []
    if len(flags.stores) < 2 and not (flags.by or flags.where):
        contents = read_stores(map(Path, flags.stores or ["outputs"]))
        if matchups := stored_matchups(contents.runs):
            print_problems(contents.problems)
            return show_verdicts(matchups, (flags.fail_slower, None), flags.json) or 0
    with collector_paused():
        try:
            sides = _sides(flags, problems)
        finally:
            print_problems(problems)
        min_effect = None if flags.min_effect is None else flags.min_effect / 100
        comparison = Comparison(sides, names_in(flags.ignore), flags.alpha, min_effect)
        gate = None if flags.fail_slower is None else comparison.gate(flags.fail_slower)
        if flags.json:
            print(comparison_json(comparison, gate, problems), end="", flush=True)
        else:
            print(comparison_text(comparison, gate, terminal_width(), explains=flags.explain), end="", flush=True)
    if not comparison.matches:
        raise UsageError(f"No point has a partner. {comparison.how_to_pair()}")
    return gate.exit_status if gate else 0
