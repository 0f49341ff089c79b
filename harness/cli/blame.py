"""`rigbench blame RUN_DIR`: says which layer makes that run wrong or lossy."""

import argparse

from harness.api.blame import run_blame
from harness.api.stored_run import read_stored_run
from harness.cli.consent import ask_consent, show_untrusted
from harness.cli.tables import print_table
from harness.config.composer import Composer
from harness.config.flags import Parser
from harness.executors.progress import Messages, say
from harness.records.store import RESULT
from harness.report.formats.exports import as_json
from harness.system.text import one_line

_MOST_ROWS = 10


def build_parser() -> Parser:
    """Returns the parser of the command's flags."""
    parser = Parser(prog="rigbench blame", description="Find the layer that makes a run wrong or lossy.")
    add = parser.add_argument
    add("folder", metavar="RUN_DIR", help=f"the folder that holds {RESULT}")
    add("settings", nargs="*", metavar="key=value", help="such as a moved file's path, or a higher limit")
    add("--to", metavar="DIR", help="the folder for the reproducer; default: blame-POINT_ID")
    add("--json", action="store_true", help="print the answer as JSON")
    add("--trust", action="store_true", help="run what goes beyond the shipped recipes and locks without asking")
    return parser


def main(arguments: list[str]) -> int:
    """Runs the command. Its exit status is 1 if it can't tell why a run is wrong."""
    flags: argparse.Namespace = build_parser().parse_intermixed_args(arguments)
    composer = Composer()
    stored = read_stored_run(flags.folder, flags.settings, composer, say)
    show_untrusted(stored.untrusted, say)
    if stored.untrusted and not flags.trust:
        ask_consent()
    finding = run_blame(stored, composer, flags.to, Messages())
    if flags.json:
        print(as_json(finding.data), end="")
        return int(not finding.is_settled)
    print(one_line(finding.summary))
    if finding.layers:
        headings = ["layer", "type", "error at the outputs", "own error"]
        rows = [[x.name, x.type, f"{x.effect:.2g}", f"{x.own_error:.2g}"] for x in finding.layers[:_MOST_ROWS]]
        print()
        print_table(headings, rows, numeric=headings[2:])
    if finding.notes:
        print("", *map(one_line, finding.notes), sep="\n")
    return int(not finding.is_settled)
