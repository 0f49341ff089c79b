"""Options that several subcommands share."""

import argparse
import os
from typing import Any

from fixers.errors import InputError


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=VALUE")
    return name, value


def add_path(parser: argparse.ArgumentParser) -> None:
    words = "an environment, a folder, a binary or a wheel (default: the active environment)"
    parser.add_argument("path", nargs="?", metavar="PATH", help=words)


def add_search(parser: argparse.ArgumentParser) -> None:
    words = "also look for missing libraries under DIR; may be repeated"
    parser.add_argument("--search", action="append", default=[], metavar="DIR", help=words)


def add_allow(parser: argparse.ArgumentParser) -> None:
    words = (
        "execstack: clear that flag; managed: change a Python that Homebrew or the system owns; "
        "optional: mend plug-ins too; preload: have Python open a library at every start, where no path can help; "
        "shared-runtime: lead all packages to one OpenMP runtime"
    )
    parser.add_argument(
        "--allow", action="extend", type=lambda text: text.split(","), default=[], metavar="KIND", help=words
    )


def add_python(parser: argparse.ArgumentParser, words: str) -> None:
    parser.add_argument("--python", metavar="EXE", help=words)


def add_conditions(parser: argparse.ArgumentParser) -> None:
    words = "judge as if this variable were set; NAME= unsets it; may be repeated"
    parser.add_argument("--env", action="append", type=_assignment, default=[], metavar="NAME=VALUE", help=words)
    parser.add_argument("--sysroot", metavar="DIR", help="judge for this Linux root file system, such as a container's")
    parser.add_argument("--macos", metavar="VERSION", help="judge for this version of macOS")


def add_self_contained(parser: argparse.ArgumentParser, words: str) -> None:
    parser.add_argument("--self-contained", action="store_true", help=words)


def conditions(options: argparse.Namespace) -> dict[str, Any]:
    """Return the keywords for what `add_conditions` read."""
    loaders = [name for name, value in options.env if value and name.startswith(("LD_", "DYLD_"))]
    if loaders and getattr(options, "self_contained", False):
        raise InputError(f"A self-contained folder can't count on {loaders[0]}. Have a script in the folder set it.")
    env = {name: value for name, value in {**os.environ, **dict(options.env)}.items() if value}
    return {"env": env, "sysroot": options.sysroot, "macos": options.macos}
