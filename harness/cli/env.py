"""`python -m harness env`: the frameworks' environments and locks."""

import argparse
import sys

from harness.cli.listing import recipes_by_framework
from harness.cli.parser import Parser
from harness.cli.run import config_folders
from harness.config.composer import Composer
from harness.config.overrides import read_arguments
from harness.durable import write_atomically
from harness.environments.lock import read_lock
from harness.environments.locking import committed_lock_file, resolve
from harness.environments.selection import listed_selections


def main(arguments: list[str]) -> int:
    parser = Parser(prog="python -m harness env", description="Manage the frameworks' environments and locks.")
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    lock = actions.add_parser("lock", help="write the locks that a recipe lacks, beside it")
    lock.add_argument("settings", nargs="*", metavar="framework=NAME", help="default: every framework")
    lock.add_argument("--upgrade", action="store_true", help="resolve current locks anew too")
    lock.add_argument("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="your own configs too")
    lock.set_defaults(action=_lock)
    flags = parser.parse_args(arguments)
    flags.action(flags)
    return 0


def _lock(flags: argparse.Namespace) -> None:
    composer = Composer(config_folders(flags.config_dir))
    recipes = recipes_by_framework(composer)
    for name in read_arguments(flags.settings, composer, multirun=True).get("framework", recipes):
        for selection in listed_selections(recipes[name]):
            file = committed_lock_file(selection)
            if flags.upgrade or not file.exists() or read_lock(file).fingerprint != selection.fingerprint:
                print(f"Resolving {name} {selection.version} for {selection.target}", file=sys.stderr)
                text = resolve(selection).text
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, text)
                print(file)
