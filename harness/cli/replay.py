"""`python -m harness replay RUN_DIR`: runs again from that folder's lock and config, and says what differs."""

import argparse
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any

import msgspec

from harness.api.sweep import run_sweep
from harness.cli.summary import conclude
from harness.config import values
from harness.config.composer import GROUPS, Composer
from harness.config.flags import Parser
from harness.config.overrides import read_arguments
from harness.errors import RigbenchError, UsageError
from harness.executors.progress import Progress, say
from harness.records.axes import flat_request
from harness.records.conditions import modules_hash
from harness.records.reading import read_stores
from harness.records.record import Correctness, Record, Timings
from harness.records.store import CONFIG, RESULT
from harness.resolve.replay import list_untrusted, replayed_point, require_unchanged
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
    folder = values.path(flags.folder)
    folder = folder.parent if folder.name == RESULT else folder
    earlier = _only_record(folder)
    composer = Composer()
    axes = read_arguments(flags.settings, composer, multirun=False)
    for key in axes:
        if key in GROUPS or key.startswith(("framework.version", "platform.")) or len(axes[key]) > 1:
            raise UsageError(
                f"A replay is one run with the same lock and choices, so it can't take this {key}. Start a new run."
            )
    point = replayed_point(folder, earlier, {key: found[0] for key, found in axes.items()}, say)
    locks = [point.lock_file, point.model_lock_file, point.project_lock_file]
    if not _may_go_on(list_untrusted(point.spec, locks, axes), flags):
        return 0
    require_unchanged(point.spec, earlier, axes)
    result = run_sweep(composer, {}, [point], Progress())
    status = conclude(result)
    if result.runs:
        print()
        for aspect, lines in _differences(earlier, result.runs[0].record).items():
            print(f"{aspect}:" + ("".join(f"\n  {one_line(line)}" for line in lines) or " the same"))
    return status


def _may_go_on(beyond: list[str], flags: argparse.Namespace) -> bool:
    """Lists what the folder would run beyond the shipped recipes, and goes on with it only by the user's consent."""
    tell = print if flags.dry_run else say
    if beyond:
        tell("Beyond the shipped recipes and locks, this replay would use:")
        for line in beyond:
            tell(f"  {one_line(line)}")
    elif flags.dry_run:
        tell("This replay uses only the shipped recipes and locks.")
    if beyond and flags.strict:
        raise UsageError("--strict refuses such a folder. If you trust those things, give --trust in its place.")
    if beyond and not (flags.dry_run or flags.trust):
        if not (sys.stdin and sys.stdin.isatty() and sys.stderr.isatty()):
            raise UsageError("There is no terminal to ask at. Read those things, and add --trust if you trust them.")
        print("Run it? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise RigbenchError("Nothing was built or run.")
    return not flags.dry_run


def _only_record(folder: Path) -> Record:
    contents = read_stores([folder] if folder.is_dir() else [])
    if not (folder / RESULT).exists() or not (folder / CONFIG).exists():
        latest = contents.runs[-1].folder if contents.runs else folder
        example = f", such as {latest}" if latest != folder else ""
        raise UsageError(f"{folder} does not hold both {RESULT} and {CONFIG}. Name one run's folder{example}.")
    if not contents.runs:
        raise UsageError(contents.problems[0])
    return contents.runs[0].record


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
