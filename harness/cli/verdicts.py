"""The gate's flags and the printing of comparisons, which `versus` and `compare` share."""

import argparse
from typing import Any

from harness.cli.tables import terminal_width
from harness.compare.gate import TOO_LITTLE_TO_JUDGE, Gate
from harness.config.flags import Parser, percent
from harness.executors.progress import say
from harness.report.compare.comparisons import Comparisons
from harness.report.compare.data import comparisons_data
from harness.report.formats.comparison import as_markdown, as_text, lead
from harness.report.formats.exports import as_json
from harness.report.formats.files import STDOUT, check_targets, file_name, save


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
