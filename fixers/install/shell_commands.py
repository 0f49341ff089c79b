"""Lists the programs that a shell script starts, with their variables, as far as they follow from its own path."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from fixers.install.shell_syntax import UNKNOWN, ShellWalk, Status, TooLongError
from fixers.loaders.filesystem import is_within, text_of

_ASSIGNMENT = re.compile(r"\w+\+?=")
_BUILT_IN = re.compile(
    r"alias|break|continue|echo|false|getopts|hash|kill|let|printf|pwd|read|return|set|setopt|shift|shopt|trap|true"
    r"|type|ulimit|umask|unalias|wait|:"
)
_TOOL = re.compile(
    r"(?:(?:/usr)?/bin/)?(?:awk|basename|cat|chmod|chown|cmp|cp|cut|date|dd|df|dirname|du|expr|find|getconf|[ef]?grep|head"
    r"|getopt|hostname|id|ln|ls|mkdir|mktemp|mv|nproc|od|printenv|readlink|realpath|rm|rmdir|sed|seq|sleep|sort|stat"
    r"|stty|tail|tee|touch|tr|tty|uname|uniq|wc|which|whoami)"
)
# The commands that start another, each with its options that take a value.
_WRAPPERS = {"exec": "a", "command": "", "env": "uC", "nohup": "", "nice": "n", "time": "", "timeout": "sk"}
_WRAPPERS |= {"setsid": "", "stdbuf": "ioe", "xargs": "InP"}
_FILE_TESTS: dict[str, Callable[[str], bool]] = {
    "-e": os.path.exists,
    "-r": os.path.exists,
    "-f": os.path.isfile,
    "-d": os.path.isdir,
}
_FILE_TESTS |= {"-L": os.path.islink, "-h": os.path.islink, "-x": lambda path: os.access(path, os.X_OK)}
# These mark the folder's path where it comes from `$0`, since the same path doesn't move if it is written out.
_MOVES, _SPACE = "\1", "\2"


class Command(NamedTuple):
    """A program that a script may start, or a file that it may source."""

    program: str  # a path, or a name for the host's PATH; it may hold UNKNOWN
    is_inside: bool  # whether the path moves with the folder
    search_paths: dict[str, list[str]]  # the folder's own folders, in each exported variable for the loader
    is_final: bool


def commands_of(path: str, text: str, folder: str) -> list[Command]:
    """List what the script at `path` in `folder` starts, but for the shell's own commands and the basic tools."""
    found: list[Command] = []
    for keeps_first in (False, True):
        shell = _Shell(path, folder, keeps_first=keeps_first)
        try:
            shell.read(text)
        except (RecursionError, TooLongError):
            shell.commands.append(Command(UNKNOWN, False, {}, True))
        if shell.commands and shell.commands[-1].program not in shell.looked_for:
            shell.commands[-1] = shell.commands[-1]._replace(is_final=True)
        found += shell.commands
    return found


def _plain(path: str) -> str:
    return path.replace(_MOVES, "").replace(_SPACE, " ")


class _Shell(ShellWalk):
    def __init__(self, path: str, folder: str, *, keeps_first: bool) -> None:
        self._root = folder.replace(" ", _SPACE) + _MOVES
        own = self._root + path.removeprefix(folder).replace(" ", _SPACE)
        super().__init__({"0": own, "BASH_SOURCE": own, "HOME": "/$HOME", "PATH": "/bin"}, keeps_first=keeps_first)
        self._exported = {"PATH"}
        self.commands: list[Command] = []
        self.looked_for: set[str] = set()  # the programs that the script may do without

    def _absolute(self, path: str) -> str:
        whole = os.path.join(self.values.get("PWD", UNKNOWN), path)
        return UNKNOWN if UNKNOWN in whole else os.path.normpath(whole)

    def _inside(self, path: str) -> str:
        """Return where a path lies now, if it moves with the folder."""
        return _plain(whole) if is_within(whole := self._absolute(path), self._root) else ""

    def execute(self, words: list[str]) -> Status:
        own, words = _split_assignments(words)
        name, *arguments = words or [""]
        operands = [word for word in arguments if not word.startswith("-")]
        self.printed = self._output(name, arguments, *operands[:2])
        if name in ("which", "type", "hash") or words[:2] == ["command", "-v"]:
            self.looked_for.update(operands)
        if name in ("", "export", "local", "readonly", "declare", "typeset"):
            own |= _split_assignments([*filter(_ASSIGNMENT.match, operands)])[0]
            for variable, value in own.items():
                self.assign(variable, value)
            self._exported.update([*own, *operands] if name == "export" or "-x" in arguments else ())
            return None if UNKNOWN in "".join(own.values()) else True
        if name in ("[", "[[", "test"):
            return self._test(arguments if name == "test" else arguments[:-1])
        if name in ("cd", "pushd"):
            self.assign("PWD", self._absolute(operands[0]) if operands else UNKNOWN)
            return True if self._inside(".") else None
        if name in ("unset", "read", "shift"):
            for variable in [each for each in "@123456789" if each in self.values] if name == "shift" else operands:
                self.assign(variable, "" if name == "unset" else UNKNOWN)
        elif name == "set" and "-a" in arguments:
            self._exported.add("*")
        elif name == "exit":
            self.is_live = False
        elif name == "eval":
            self.read(" ".join(arguments))
        elif name in self.functions:
            self.call(name, arguments)
        elif name in (".", "source"):
            self._source(operands[0] if operands else UNKNOWN)
        else:
            exported = {key: value for key, value in self.values.items() if {key, "*"} & self._exported}
            self._start(words, exported | own, is_final=name == "exec")
            self.is_live &= not (name == "exec" and arguments)
        return None

    def _output(self, name: str, arguments: list[str], operand: str = UNKNOWN, suffix: str = "") -> str:
        resolved = self._absolute(operand)
        return {
            "basename": UNKNOWN if UNKNOWN in operand else os.path.basename(operand).removesuffix(suffix),
            "dirname": UNKNOWN if UNKNOWN in operand else os.path.dirname(operand) or ".",
            "readlink": resolved if re.search(r"(?<!\S)-\w*[fem]|--canon", " ".join(arguments)) else UNKNOWN,
            "realpath": resolved,
            "pwd": self._absolute("."),
            "echo": " ".join(arguments),
            "which": operand,
            "command": operand if "-v" in arguments else UNKNOWN,
        }.get(os.path.basename(name), UNKNOWN)

    def _test(self, words: list[str]) -> Status:
        if UNKNOWN in "".join(words):
            return None
        match words:
            case ["!", *rest]:
                return None if (status := self._test(rest)) is None else not status
            case ["-n" | "-z" as flag, value]:
                return bool(value) == (flag == "-n")
            case [flag, path] if flag in _FILE_TESTS and (inside := self._inside(path)):
                return _FILE_TESTS[flag](inside)
        return None

    def _source(self, path: str) -> None:
        if os.path.isfile(inside := self._inside(path)):
            self.read(text_of(inside))
        else:
            self._record(self._absolute(path), {}, is_final=False)
            self.assign("PATH", f"{UNKNOWN}:{self.values['PATH']}")

    def _start(self, words: list[str], variables: dict[str, str], *, is_final: bool) -> None:
        program, *rest = words or [":"]
        name = re.sub(r"^/usr/bin/(?!sh$)|^/bin/(?=sh$)", "", program)
        if name in _WRAPPERS:
            while rest and re.match(r"-|[\d.]+[smh]?$", rest[0]):
                option = rest.pop(0)
                value = rest.pop(0) if rest and len(option) == 2 and option[1] in _WRAPPERS[name] else ""
                if name == "command" and option in ("-v", "-V"):
                    return
                if name == "env" and option in ("-i", "-u"):
                    variables = variables | {value: ""} if value else {}
            own, rest = _split_assignments(rest)
            self._start(rest, variables | own, is_final=is_final)
        elif name == "sh":
            script = next((word for word in rest if not word.startswith("-")), UNKNOWN)
            with self.subshell():
                self.values |= variables
                self._exported.update(variables)
                if "-c" in rest:
                    self.read(script)
                else:
                    self.values["0"] = script
                    self._source(script)
        elif not (_BUILT_IN.fullmatch(program if is_final else name.removeprefix("/bin/")) or _TOOL.fullmatch(program)):
            self._record(program, variables, is_final=is_final)

    def _record(self, program: str, variables: dict[str, str], *, is_final: bool) -> None:
        if "/" in program:
            program = self._absolute(program)
        else:
            folders = variables.get("PATH", "").split(":")
            own = (f"{each}/{program}" for each in folders if os.path.isfile(self._inside(f"{each}/{program}")))
            program = next(map(self._absolute, own), UNKNOWN if UNKNOWN in "".join(folders) else program)
        paths = {
            name: inside
            for name, value in variables.items()
            if re.fullmatch(r"LD_LIBRARY_PATH|DYLD_((FALLBACK_)?LIBRARY|FRAMEWORK)_PATH", name)
            and (inside := [*filter(None, map(self._inside, filter(None, value.replace(UNKNOWN, "").split(":"))))])
        }
        shown = _plain(program).replace("/$HOME", "$HOME")
        self.commands.append(Command(shown, is_within(program, self._root), paths, is_final))


def _split_assignments(words: list[str]) -> tuple[dict[str, str], list[str]]:
    count = next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
    pairs = (word.partition("=") for word in words[:count])
    return {name.rstrip("+"): UNKNOWN * name.endswith("+") + value for name, _, value in pairs}, words[count:]
