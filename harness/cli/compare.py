"""`python -m harness compare`: whether one store or setting is faster. `versus` shares its gate and its output."""

import argparse
from typing import Any

from harness.cli.report import add_filter_flag, print_problems
from harness.cli.tables import terminal_width
from harness.compare.gate import TOO_LITTLE_TO_JUDGE, Gate
from harness.compare.result import Criteria
from harness.compare.verdicts import ALPHA
from harness.config.flags import Parser, parse_number, percent
from harness.errors import UsageError
from harness.executors.progress import say
from harness.records.reading import collector_paused
from harness.report.analysis.filters import names_in, read_choice
from harness.report.analysis.stores import open_stores
from harness.report.compare.comparisons import Comparisons, compare_sides, comparisons_of_versus, how_to_pair
from harness.report.compare.data import comparisons_data
from harness.report.compare.pairing import two_stores, two_values
from harness.report.formats.comparison import as_markdown, as_text, closing_lines, explanation, lead
from harness.report.formats.exports import as_json
from harness.report.formats.files import STDOUT, check_targets, file_name, save


def _alpha(written: str) -> float:
    if not 1e-6 <= (alpha := parse_number(written)) <= 0.5:
        raise argparse.ArgumentTypeError(f"{written!r} won't do. Give a chance from 0.000001 to 0.5, such as {ALPHA}")
    return alpha


def build_parser() -> Parser:
    """Returns the parser of the command's flags."""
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
    add_gate_flags(parser)
    add("--min-effect", type=percent, metavar="PERCENT", help="the least difference for a verdict")
    add("--alpha", type=_alpha, help=f"the chance of any false verdict; default: {ALPHA}")
    add("--explain", action="store_true", help="add the method, defaults, machines and outliers")
    add("--json", action="store_true", help="print the comparison as JSON")
    return parser


def _compare(flags: argparse.Namespace, criteria: Criteria, problems: list[str]) -> Comparisons:
    """Compares the sides that the flags name, or else finds the comparisons that `versus` made."""
    filters = [read_choice("--where", each) for each in flags.where]
    if len(flags.by) > 1:
        raise UsageError("One key is compared at a time. Give --by once, and fix other keys with --where.")
    if flags.by:
        sides = two_values(flags.stores, read_choice("--by", flags.by[0]), filters, problems)
    elif len(flags.stores) == 2:
        sides = two_stores(flags.stores[0], flags.stores[1], filters, problems)
    else:
        runs = open_stores(flags.stores, problems) if len(flags.stores) < 2 else []
        if not any(run.record.pair for run in runs):
            raise UsageError(
                "Give two stores, as in `compare BASE NEW`, or one with --by, as in `--by dtype=float32,int8`."
            )
        if flags.ignore:
            raise UsageError("--ignore finds partners, and those of `versus` are known. Leave it out, or add --by.")
        if not (found := comparisons_of_versus(runs, criteria, filters, problems)).matches:
            raise UsageError("No comparison has both its sides here. Leave a filter out, or name the whole store.")
        return found
    return compare_sides(sides, criteria, names_in(flags.ignore))


@collector_paused()
def main(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status."""
    flags = build_parser().parse_intermixed_args(arguments)
    min_effect = None if flags.min_effect is None else flags.min_effect / 100
    criteria = Criteria(flags.alpha, min_effect, gate_of(flags).limit)
    problems: list[str] = []
    try:
        comparisons = _compare(flags, criteria, problems)
    finally:
        print_problems(problems)
    closing = (explanation if flags.explain else closing_lines)(comparisons)
    status = show_comparisons(comparisons, flags, closing, skipped=problems)
    if comparisons.sides and not comparisons.matches:
        raise UsageError(f"No point has a partner. {how_to_pair(comparisons.sides)}")
    return status or 0


def add_gate_flags(parser: Parser) -> None:
    """Adds --fail-slower, --fail-memory and --markdown."""
    add = parser.add_argument
    add("--fail-slower", type=percent, metavar="PERCENT", help="exit 1 if B is slower by more, or fails; 2 if unknown")
    add("--fail-memory", type=percent, metavar="PERCENT", help="the same for B's peak memory")
    add("--markdown", type=file_name, metavar="FILE", help="also write the answer for a pull request; - is stdout")


def gate_of(flags: argparse.Namespace) -> Gate:
    """Reads the gate's flags, and refuses a file that the answer can't go to."""
    if flags.markdown:
        check_targets({"--markdown": flags.markdown} | ({"--json": STDOUT} if flags.json else {}))
    return Gate(flags.fail_slower, flags.fail_memory)


def show_comparisons(comparisons: Comparisons, flags: argparse.Namespace, closing: str = "", **more: Any) -> int | None:
    """Prints the comparisons as the flags ask. Returns the exit status, if a gate or a refusal decides it.

    The text ends with `closing`, and the JSON with the fields in `more`.
    """
    gate = Gate(flags.fail_slower, flags.fail_memory)
    without_a_partner = sum(point.status == "ok" for point in comparisons.only_in_base)
    judged = gate.judge(comparisons.results, without_a_partner) if gate.is_set else None
    if flags.markdown == STDOUT:
        # The Markdown goes to a job's summary, and its log should say why it failed too.
        say("\n".join(lead(comparisons, judged)))
    elif flags.json:
        print(as_json(comparisons_data(comparisons, judged) | more), end="", flush=True)
    else:
        print(as_text(comparisons, judged, terminal_width()) + (closing and f"\n{closing}\n"), end="", flush=True)
    if flags.markdown:
        save("--markdown", flags.markdown, as_markdown(comparisons, judged))
    if judged:
        return judged.exit_status
    return TOO_LITTLE_TO_JUDGE if any(each.refusal for each in comparisons.results) else None
