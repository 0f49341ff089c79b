"""`python -m harness replay RUN_DIR`: runs again from that folder's lock and config, and says what differs."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import msgspec

from harness.api.stored_run import read_stored_run
from harness.api.sweep import run_sweep
from harness.cli.consent import ask_consent, show_untrusted
from harness.cli.summary import conclude
from harness.config.composer import Composer
from harness.config.flags import Parser
from harness.errors import UsageError
from harness.executors.progress import Progress, say
from harness.records.axes import flat_request
from harness.records.conditions import modules_hash
from harness.records.record import Correctness, Record, Timings
from harness.records.store import RESULT
from harness.system.text import format_seconds, one_line

# These differ from minute to minute.
_PASSING = ("load", "other_load", "slurm_job")


def build_parser() -> Parser:
    """Returns the parser of the command's flags."""
    parser = Parser(prog="rigbench replay", description="Run again from a run's lock and config.")
    add = parser.add_argument
    add("folder", metavar="RUN_DIR", help=f"the folder that holds {RESULT}")
    add("settings", nargs="*", metavar="key=value", help="such as output=DIR, or a moved file's path")
    add("--dry-run", action="store_true", help="only list what goes beyond the shipped recipes and locks")
    consent = parser.add_mutually_exclusive_group()
    consent.add_argument("--trust", action="store_true", help="run those things without asking")
    consent.add_argument("--strict", action="store_true", help="refuse a folder that needs any such thing")
    return parser


def main(arguments: list[str]) -> int:
    """Runs the command, and returns its exit status."""
    flags = build_parser().parse_intermixed_args(arguments)
    composer = Composer()
    stored = read_stored_run(flags.folder, flags.settings, composer, say)
    tell = print if flags.dry_run else say
    show_untrusted(stored.untrusted, tell)
    if stored.untrusted and flags.strict:
        raise UsageError("--strict refuses such a folder. If you trust those things, give --trust in its place.")
    if flags.dry_run:
        if not stored.untrusted:
            tell("This replay uses only the shipped recipes and locks.")
        return 0
    if stored.untrusted and not flags.trust:
        ask_consent()
    stored.require_unchanged()
    result = run_sweep(composer, {}, [stored.point], Progress())
    status = conclude(result)
    if result.runs:
        print()
        for aspect, lines in _differences(stored.record, result.runs[0].record).items():
            print(f"{aspect}:" + ("".join(f"\n  {one_line(line)}" for line in lines) or " the same"))
    return status


def _differences(earlier: Record, later: Record) -> dict[str, list[str]]:
    """Returns a line for each difference, by aspect."""

    def changes(pick: Callable[[Record], Mapping[str, Any]], ignored: Collection[str] = ()) -> list[str]:
        before, after = pick(earlier), pick(later)
        names = (name for name in sorted({*before, *after}) if name not in ignored)
        return [f"{key}: {before.get(key)} -> {after.get(key)}" for key in names if before.get(key) != after.get(key)]

    return {
        "Machine": changes(lambda record: msgspec.to_builtins(record.host), _PASSING),
        "Packages": changes(lambda record: record.environment.packages or {}) + changes(_code),
        # A replay names a source or a project by its commit, which is no change.
        "Settings": changes(lambda record: flat_request(record.request), ("round", "framework.source", "project")),
        "Result": changes(_result),
        "Outputs": _outputs(earlier.correctness, later.correctness),
        "Time": _time(earlier.timings, later.timings),
    }


def _code(record: Record) -> dict[str, Any]:
    lock = record.environment.lock_sha256
    return {"lock": lock, "modules": modules_hash(record), "rigbench": record.rigbench_version}


def _result(record: Record) -> dict[str, Any]:
    return {"status": record.status} | {
        name: value for name, value in record.effective.as_dict().items() if value != {}
    }


def _outputs(before: Correctness, after: Correctness) -> list[str]:
    if not (before.output_sha256 and after.output_sha256):
        return ["not compared, as one run or both have none"]
    if before.output_sha256 == after.output_sha256:
        return []
    return [f"not bit for bit the same; logit error: {before.logit_error} -> {after.logit_error}"]


def _time(before: Timings | None, after: Timings | None) -> list[str]:
    if not (before and after and before.median_s):
        return ["not compared, as one run or both have none"]
    times = f"{format_seconds(before.median_s)} -> {format_seconds(after.median_s)}"
    return [f"{times} a step ({after.median_s / before.median_s:.2f}x); one process each proves no difference"]
