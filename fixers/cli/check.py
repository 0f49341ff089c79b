"""Say what won't load, and why. Changes nothing."""

import argparse
import gc

import fixers
from fixers.cli import options as shared
from fixers.cli import output


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_path(parser)
    parser.add_argument(
        "--import",
        action="append",
        default=[],
        dest="modules",
        metavar="MODULE",
        help="answer for this import alone; A,B asks whether both can share a process",
    )
    shared.add_self_contained(parser, "judge a folder as if it were moved to a host that has nothing but its system")
    shared.add_python(parser, "also really import the modules with this Python")
    shared.add_search(parser)
    shared.add_conditions(parser)


def run(options: argparse.Namespace) -> int:
    """Check, print the report, and return the exit status."""
    gc.disable()  # A check makes many objects, frees hardly any, and ends.
    module = ",".join(options.modules) if options.modules else None
    if options.python:
        output.progress("Importing the native modules...")
    report = fixers.check(
        options.path,
        python=options.python,
        search=options.search,
        module=module,
        self_contained=options.self_contained,
        **shared.conditions(options),
    )
    gc.freeze()  # Otherwise Python would scan them all at exit.
    if options.json:
        output.print_json(report.to_json())
    else:
        output.print_findings((*report.errors, *report.warnings), verbose=options.verbose)
        if report.host_needs:
            output.say(", ".join(report.host_needs), "The host needs")
        subject = f"`import {module}`" if module else output.counted(report.files_checked, "native file")
        output.say(f"Checked {subject} in {report.path}: {output.summarise(report)}.")
    return 0 if report.ok else 1
