"""`python -m harness report`: tables and pages from stores of records."""

import sys
from collections.abc import Callable

from harness.cli.tables import terminal_width
from harness.config.flags import Parser
from harness.records.reading import collector_paused
from harness.report.analysis.filters import names_in, read_choice
from harness.report.analysis.overview import Layout, Overview
from harness.report.formats import exports
from harness.report.formats.files import STDOUT, check_targets, file_name, save
from harness.report.formats.markdown import report_markdown
from harness.report.formats.terminal import report_text
from harness.system.text import one_line

_MOST_PROBLEMS = 50


def _page(overview: Overview, title: str) -> str:
    from harness.report.formats.page import report_page

    return report_page(overview, title)


def _workbook(overview: Overview, _title: str) -> bytes:
    from harness.report.formats.workbook import report_workbook

    return report_workbook(overview)


# By flag: its help, and what makes the file.
_FORMATS: dict[str, tuple[str, Callable[[Overview, str], str | bytes]]] = {
    "--html": ("one page with the table, charts and every run", _page),
    "--markdown": ("the table as Markdown", report_markdown),
    "--csv": ("every key and figure, or the table that you shape", lambda view, _: exports.report_csv(view)),
    "--dl-benchmark-csv": ("CSV with dl-benchmark's columns", lambda view, _: exports.dl_benchmark_csv(view)),
    "--xlsx": ("a workbook with the table and all the data", _workbook),
}


def add_filter_flag(parser: Parser) -> None:
    """Adds --where, which `compare` has too."""
    purpose = "keep only these values, or a figure within a bound, as 'loss<=1%%'; may be repeated"
    parser.add_argument("--where", action="append", default=[], metavar="KEY=A,B", help=purpose)


def print_problems(problems: list[str]) -> None:
    """Warns on stderr of the first files that were skipped."""
    for problem in problems[:_MOST_PROBLEMS]:
        print(f"warning: {problem}", file=sys.stderr)
    if len(problems) > _MOST_PROBLEMS:
        print(f"warning: and {len(problems) - _MOST_PROBLEMS:,} more, which --json lists.", file=sys.stderr)


def build_parser() -> Parser:
    """Returns the parser of the command's flags."""
    parser = Parser(
        prog="rigbench report",
        usage="%(prog)s [STORE ...] [flags]",
        description="Show the records of one store or several. A FILE of - is standard output.",
    )
    add = parser.add_argument
    add("stores", nargs="*", metavar="STORE", help="any folder with records under it; default: outputs")
    add_filter_flag(parser)
    add("--rows", action="append", metavar="KEYS", help="keys down the side; default: those that vary")
    add("--columns", action="append", metavar="KEYS", help="keys across the top")
    add("--values", action="append", metavar="NAMES", help="the figures in the cells: see `list figures`")
    add("--each-run", action="store_true", help="keep rounds apart")
    add("--explain", action="store_true", help="add machines, defaults, warnings and definitions")
    add("--title", default="Rigbench report", metavar="TEXT", help="for the page and the Markdown")
    for flag, (purpose, _) in _FORMATS.items():
        add(flag, metavar="FILE", dest=flag, type=file_name, help=purpose)
    add("--json", action="store_true", help="print every key and figure as JSON")
    return parser


@collector_paused()
def main(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status."""
    flags = build_parser().parse_intermixed_args(arguments)
    files = {flag: name for flag in _FORMATS if (name := getattr(flags, flag)) is not None}
    check_targets(files | ({"--json": STDOUT} if flags.json else {}))
    filters = [read_choice("--where", each) for each in flags.where]
    layout = Layout(names_in(flags.rows), names_in(flags.columns), names_in(flags.values))
    problems: list[str] = []
    try:
        overview = Overview.of_stores(flags.stores, filters, layout, problems, each_run=flags.each_run)
    finally:
        print_problems(problems)
    if layout.is_chosen or not flags.json:
        # This finds a mistake in the layout before any file is written.
        shown = report_text(overview, terminal_width(), explains=flags.explain)
    if flags.json:
        shown = exports.report_json(overview)
    # Files come first, since a reader such as `head` may close the pipe.
    for flag, name in sorted(files.items(), key=lambda file: file[1] == STDOUT):
        save(flag, name, _FORMATS[flag][1](overview, flags.title))
    if STDOUT not in files.values():
        print(shown, end="", flush=True)
    if written := [name for name in files.values() if name != STDOUT]:
        print(one_line(f"Wrote {', '.join(written)}"), file=sys.stderr)
    return 0
