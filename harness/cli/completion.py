"""Tab completion for `rigbench` and `rigbench-fixers`. The shell asks with `rigbench -sc query=SHELL`."""

import contextlib
import importlib
import io
import itertools
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.cli import SUBCOMMANDS, run_subcommand
from harness.config.arguments import build_parser
from harness.config.composer import GROUPS, Composer
from harness.config.spec import DIMS_PREFIX, KEYS, OPTION_PREFIX, PATH_KEYS, VARIABLE_PREFIX
from harness.environments.recipe import shipped_recipes
from harness.errors import RigbenchError, UsageError

_BASH = """\
_rigbench() {
    local IFS=$'\\n'
    COMPREPLY=($(COMP_LINE="${COMP_LINE:0:$COMP_POINT}" rigbench -sc query=bash 2>/dev/null))
}
complete -o nospace -F _rigbench rigbench rigbench-fixers
"""
_ZSH = """\
_rigbench() {
    local -a found
    found=(${(f)"$(COMP_LINE="${words[1,CURRENT]}" rigbench -sc query=zsh 2>/dev/null)"})
    compadd -Q -S '' -- $found
}
compdef _rigbench rigbench rigbench-fixers
"""
_FISH = "complete -c {} -f -a '(env COMP_LINE=(commandline -cp) rigbench -sc query=fish 2>/dev/null)'\n"
_PROGRAMS = ("rigbench", "rigbench-fixers")
_SCRIPTS = {
    "install": {"bash": _BASH, "zsh": _ZSH, "fish": "".join(map(_FISH.format, _PROGRAMS))},
    "uninstall": {
        "bash": f"complete -r {' '.join(_PROGRAMS)}\n",
        "zsh": f"compdef -d {' '.join(_PROGRAMS)}\n",
        "fish": "".join(f"complete -e -c {each}\n" for each in _PROGRAMS),
    },
}


def shell_completion(arguments: Sequence[str]) -> str:
    """Returns the script that installs or removes completion, or the candidates that a shell asks for."""
    action, _, shell = " ".join(arguments).partition("=")
    if shell not in _SCRIPTS["install"] or action not in (*_SCRIPTS, "query"):
        raise UsageError(
            "--shell-completion takes install=bash, install=zsh or install=fish, or uninstall= with those."
        )
    if action != "query":
        return _SCRIPTS[action][shell]
    *before, word = re.split(r"(?<!\\)\s+", os.environ.get("COMP_LINE", "rigbench ").lstrip())
    # A key, a folder or a list can be continued, so only other candidates get a trailing space.
    found = [
        each if each.endswith(("=", "/", ".")) or shell == "fish" else f"{each} " for each in candidates(before, word)
    ]
    # bash replaces only what follows the last = or colon.
    kept = max(word.rfind("="), word.rfind(":")) + 1 if shell == "bash" else 0
    return "".join(f"{each[kept:]}\n" for each in found)


def candidates(before: Sequence[str], word: str) -> list[str]:
    """Returns the completions of the word that is being typed, after the program's name and the words `before` it."""
    program, *arguments = [each for each in before if each not in ("python", "python3", "-m")] or ["rigbench"]
    is_fixers = program.endswith("fixers")
    command = arguments[0] if arguments and arguments[0] in SUBCOMMANDS and not is_fixers else None
    found: Iterable[str]
    if word.startswith("-"):
        commands = [each for each in arguments[:2] if each.isalpha()]
        found = re.findall(r"(?<![\w-])--[a-z][\w-]*", _help(is_fixers, commands))
    elif (is_fixers and not arguments) or arguments == ["env"]:
        found = re.findall(r"^ {4}(\w+)", _help(is_fixers, arguments), re.MULTILINE)
    elif arguments == ["list"]:
        found = importlib.import_module("harness.cli.listing").TOPICS
    elif is_fixers or (command not in (None, "env") and "=" not in word) or before[-1:] in (["--config-dir"], ["-cd"]):
        found = _paths(word)
    else:
        found = [*([] if arguments else SUBCOMMANDS), *_settings(arguments, word)]
    return sorted({each for each in found if each.startswith(word)})


def _help(is_fixers: bool, arguments: list[str]) -> str:
    """Returns the help that the command with these first arguments prints."""
    if not is_fixers and not (arguments and arguments[0] in SUBCOMMANDS):
        return build_parser().format_help()
    with contextlib.redirect_stdout(io.StringIO()) as shown, contextlib.suppress(SystemExit, RigbenchError):
        if is_fixers:
            importlib.import_module("fixers.cli").main([*arguments, "--help"])
        else:
            run_subcommand(arguments[0], [*arguments[1:], "--help"])
    return shown.getvalue()


def _settings(arguments: list[str], word: str) -> list[str]:
    key, equals, value = word.partition("=")
    options = {OPTION_PREFIX + name: each for recipe in shipped_recipes() for name, each in recipe.options.items()}
    if not equals:
        names = {*GROUPS, *options, *(name for name in KEYS if not name.endswith(".name"))}
        prefixes = (DIMS_PREFIX, VARIABLE_PREFIX, OPTION_PREFIX)
        return [*prefixes, *(f"{name}=" for name in names if f"{name}." not in prefixes)]
    # A sweep's values are completed one by one.
    start = word[: len(word) - len(value.rpartition(",")[2])]
    if key in PATH_KEYS:
        return [start + each for each in _paths(word.removeprefix(start))]
    if key not in GROUPS:
        read = options[key].as_key().read if key in options else KEYS[key].read if key in KEYS else None
        return [start + each for each in getattr(read, "choices", ())]
    named = (after for flag, after in itertools.pairwise(arguments) if flag in ("--config-dir", "-cd"))
    try:
        return [start + each for each in Composer([Path(each).expanduser().absolute() for each in named]).options(key)]
    except RigbenchError:
        return []


def _paths(start: str) -> list[str]:
    typed = start.replace("\\ ", " ")
    folder = typed[: typed.rfind("/") + 1]
    try:
        entries = list(Path(folder or ".").expanduser().iterdir())
    except (OSError, RuntimeError):
        return []
    shown = (each for each in entries if typed[len(folder) :].startswith(".") or not each.name.startswith("."))
    return [re.sub(r"([^\w/.~,=+-])", r"\\\1", folder + each.name) + ("/" if each.is_dir() else "") for each in shown]
