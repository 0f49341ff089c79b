"""Mend what can be mended, with a journal for undo."""

import argparse
import shlex

import fixers
from fixers.cli import options as shared
from fixers.cli import output
from fixers.reports import FixResult


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_path(parser)
    parser.add_argument("--dry-run", action="store_true", help="show the plan, and change nothing")
    shared.add_self_contained(parser, "lead a folder's files to copies inside it, in place of the host's")
    shared.add_search(parser)
    shared.add_allow(parser)
    parser.add_argument("--absolute", action="store_true", help="write absolute paths; the install can't move after")
    shared.add_python(parser, "import the modules with this Python before and after, and undo a repair that harms")
    shared.add_conditions(parser)


def run(options: argparse.Namespace) -> int:
    """Mend, print the result, and return the exit status."""
    output.show_warnings()
    if options.python:
        output.progress("Importing the native modules, before and after...")
    result = fixers.fix(
        options.path,
        search=options.search,
        allow=options.allow,
        absolute=options.absolute,
        dry_run=options.dry_run,
        python=options.python,
        self_contained=options.self_contained,
        **shared.conditions(options),
    )
    if options.json:
        output.print_json(result.to_json())
    else:
        _print(result, verbose=options.verbose)
    runtimes = {file for each in result.remaining.warnings if each.kind == "duplicate-runtime" for file in each.files}
    if any(refusal.file in runtimes for refusal in result.refusals):
        return 1  # The runtimes were to be shared, and are not.
    # After a dry run, whatever was broken still is.
    return 0 if (result.found if result.dry_run else result.remaining).ok else 1


def _print(result: FixResult, *, verbose: bool) -> None:
    remaining = (*result.remaining.errors, *result.remaining.warnings)
    for finding in (*result.found.errors, *result.found.warnings):
        if result.repairs and finding.mendable and finding not in remaining:
            output.say(finding.message, f"found [{finding.kind}]")
            print()
    output.print_repairs(result.repairs, "would mend" if result.dry_run else "mended", verbose=verbose)
    output.print_findings(remaining, verbose=verbose)
    advice = " ".join(finding.remedy for finding in remaining)
    output.print_refusals((each for each in result.refusals if each.reason.rstrip(".") not in advice), verbose=verbose)
    for repair in result.repairs if result.dry_run else ():
        if repair.warning:
            output.say(f"{repair.file}: {repair.warning}", "warning")

    files, path, summary = (
        output.counted(len(result.repairs), "file"),
        result.found.path,
        output.summarise(result.remaining),
    )
    if result.dry_run:
        output.say(f"Dry run: would change {files} in {path}, and leave {summary}.")
    else:
        output.say(f"Changed {files} in {path}. Now: {summary}.")
        if result.proof_command:
            output.say(f"The repair is unproved, as nothing was imported. To prove it: `{result.proof_command}`")
        if result.repairs:
            output.say(f"To take it back: `python -m fixers undo {shlex.quote(path)}`")
