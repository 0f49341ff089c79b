"""What the commands `versus`, `bisect` and `tune` have in common."""

import argparse
from collections.abc import Callable
from typing import TYPE_CHECKING

from harness.cli.parser import Parser, percent
from harness.cli.run import Call, read_call
from harness.config import values
from harness.errors import UsageError

if TYPE_CHECKING:
    from harness.launch.trials import Trials


def _duration(written: str) -> float:
    try:
        return values.duration(written)
    except ValueError as error:
        raise argparse.ArgumentTypeError(f"{written!r} won't do. {str(error).rstrip('.')}") from None


def search_parser(command: str, first_key: str, description: str, *, within: str, budget: str) -> Parser:
    """`within` and `budget` say what those flags mean here."""
    usage = f"%(prog)s {first_key} [key=value ...] [flags]"
    parser = Parser(prog=f"rigbench {command}", usage=usage, description=description)
    add = parser.add_argument
    add("overrides", nargs="*", help=argparse.SUPPRESS)
    add("--within", type=percent, metavar="PERCENT", help=within)
    add("--budget", type=_duration, metavar="TIME", help=budget)
    add("--json", action="store_true", help="print the answer as JSON")
    add("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="a folder with your own configs")
    add("--multirun", "-m", action="store_true", help=argparse.SUPPRESS)
    return parser


def read_search(flags: argparse.Namespace) -> Call:
    return read_call(["--multirun", *flags.overrides, *(f"--config-dir={each}" for each in flags.config_dir)])


def share_within(percentage: float | None) -> float | None:
    if percentage is not None and not 0 < percentage < 100:
        raise UsageError("--within must lie between 0 and 100. Give a percentage such as 2.")
    return percentage and percentage / 100


def tell_where(trials: "Trials", announce: Callable[[str], None]) -> None:
    if trials.folder and trials.folder.exists():
        announce(f"Records: {trials.folder}")
