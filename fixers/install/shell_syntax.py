"""Walks a shell script's words, branches, loops and functions, and keeps its variables. It runs nothing."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase

UNKNOWN = "\0"  # stands in a value for what can't be computed
Status = bool | None  # whether a command succeeds, or None if only running would show
_BREAK = "\3"  # where an expansion splits a word
_LONGEST_VALUE, _MOST_STEPS = 1 << 12, 20_000
_HERE_DOCUMENT = re.compile(r"""(?m)(<<-? *\\?(["']?)(\w+)\2.*\n)(?:.*\n)*?\t*\3$""")
_BLANK = r"(?:[ \t]|\\\n)*(?:#.*)?"
_GAP = r"(?:\s|\\\n|#.*|;(?!;)|&)*"
_KEYWORD_END = r"(?![^\s;&|()<>])"
_CLOSER = rf"(?:then|elif|else|fi|do|done|esac|\}}){_KEYWORD_END}|;;|\)|\Z"


class TooLongError(Exception):
    """The script takes too many steps to follow."""


class ShellWalk(ABC):
    """Takes each branch that may run. Where those disagree on a variable, `keeps_first` says which value holds."""

    def __init__(self, values: dict[str, str], *, keeps_first: bool) -> None:
        self.values, self.printed = values, ""
        self.functions: dict[str, str] = {}
        self.is_live = True
        self._keeps_first, self._is_certain = keeps_first, True
        self._text, self._at, self._steps = "", 0, 0

    @abstractmethod
    def execute(self, words: list[str]) -> Status:
        """Carry out a simple command."""

    def assign(self, name: str, value: str) -> None:
        if self.is_live and (self._is_certain or not self._keeps_first or not self.values.get(name)):
            self.values[name] = value if len(value) < _LONGEST_VALUE else UNKNOWN

    def read(self, text: str) -> None:
        """Walk a text in the present shell."""
        outer = self._text, self._at
        self._text, self._at = _HERE_DOCUMENT.sub(r"\1", text), 0
        while self._at < len(self._text):
            self._block()
        self._text, self._at = outer

    @contextmanager
    def subshell(self) -> Iterator[None]:
        outer = dict(self.values), self.is_live, self._is_certain
        self._is_certain = True
        yield
        self.values, self.is_live, self._is_certain = outer

    def _take(self, pattern: str) -> str:
        match = re.compile(pattern).match(self._text, self._at)
        self._at = match.end() if match else self._at
        return match[0] if match else ""

    def _is_at(self, pattern: str, *, after: str) -> bool:
        self._take(after)
        return re.compile(pattern).match(self._text, self._at) is not None

    def _branch(self, runs: Status, walk: Callable[[], Status]) -> Status:
        values, was_live, was_certain = dict(self.values), self.is_live, self._is_certain
        self.is_live, self._is_certain = was_live and runs is not False, was_certain and runs is True
        status = walk()
        if not runs and not self.is_live:  # What follows is reached only without this branch.
            self.values, self.is_live = values, was_live
        self._is_certain = was_certain
        return status

    def _list(self) -> Status:
        status: Status = None
        while not self._is_at(_CLOSER, after=_GAP):
            status = self._command()
            while operator := self._take(rf"{_BLANK}(?:&&|\|\|?)")[-2:]:
                self._take(_GAP)
                needed = {"&&": True, "||": False}.get(operator)
                runs = None if status is None or needed is None else status == needed
                after = self._branch(runs, self._command)
                status = after if runs else None if runs is None else status
        return status

    def _block(self) -> Status:
        status = self._list()
        self._take(_CLOSER)
        return status

    def _command(self) -> Status:
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise TooLongError
        if header := self._take(r"function +[\w:-]+(?: *\(\))?\s*|[\w:-]+ *\( *\)\s*"):
            start = self._at
            self._branch(False, self._command)
            self.functions[header.removeprefix("function ").partition("(")[0].strip()] = self._text[start : self._at]
            return True
        status: Status = None
        match self._take(rf"(?:if|while|until|for|select|case|!|\{{){_KEYWORD_END}|\(|\[\[ .*?(?:&&|\|\||=~).*? \]\]"):
            case "":
                words = self._words()
                return self.execute(words) if self.is_live else None
            case "!":
                self._take(_BLANK)
                return None if (status := self._command()) is None else not status
            case "if":
                self._if()
            case "case":
                self._case()
            case "while" | "until" as loop:
                self._branch(False if self._block() is (loop == "until") else None, self._block)
            case "for" | "select":
                self.assign(next(iter(self._words()), ""), UNKNOWN)
                self._block()
                self._branch(None, self._block)
            case "{":
                status = self._block()
            case "(":
                with self.subshell():
                    self.is_live &= not self._text.startswith("(", self._at)  # Two open arithmetic.
                    self._block()
        self._words()  # its redirections
        return status

    def _if(self) -> Status:
        holds = self._block()
        self._branch(holds, self._list)
        if (closer := self._take(_CLOSER)) in ("elif", "else"):
            self._branch(None if holds is None else not holds, self._if if closer == "elif" else self._block)
        return None

    def _case(self) -> None:
        self._take(_BLANK)
        subject, is_open = self._word(r"\s", splits=False), True
        self._take(r"\s*in\b")
        while not self._is_at(r"esac\b|\Z", after=rf"{_GAP}\(?"):
            patterns = self._words()
            while self._take(r"\|"):
                patterns += self._words()
            self._take(r"\)")
            is_known = UNKNOWN not in subject + "".join(patterns)
            runs = is_open and (any(fnmatchcase(subject, each) for each in patterns) if is_known else None)
            self._branch(runs, self._list)
            is_open &= not runs
            if not self._take(";;"):
                break
        self._take(_CLOSER)

    def _words(self) -> list[str]:
        words: list[str] = []
        while not self._is_at(r"[\n;|()]|&(?!>)|\Z", after=_BLANK):
            is_redirection = self._take(r"[\d&]?[<>]+[&|-]?[ \t]*")
            start, name = self._at, self._take(r"\w+\+?=")
            value = UNKNOWN if name and self._take(r"\([^)]*\)") else self._take("~") and self.values["HOME"]
            value += self._word(r" \t\n;&|()<>", splits=not name)
            is_quoted_empty = not name + value and self._text.startswith(('"', "'"), start)
            if not is_redirection:
                words += [""] if is_quoted_empty else filter(None, (name + value).split(_BREAK))
        return words

    def _word(self, ends: str, *, splits: bool) -> str:
        parts = []
        while character := self._take(f"[^{ends}]"):
            if character == "\\":
                parts.append(self._take(r"(?s).").strip("\n"))
            elif character == "'" and ends != '"':
                parts.append(self._take("[^']*'?").removesuffix("'"))
            elif character == '"':
                parts.append(self._word('"', splits=False))
                self._take('"')
            elif character in "$`":
                value = self._substitution(character)
                parts.append(re.sub(r"\s+", _BREAK, value) if splits else value)
            else:
                parts.append(character)
        return "".join(parts)

    def _substitution(self, start: str) -> str:
        if start == "`" or self._text.startswith("(", self._at):
            with self.subshell():
                self.printed = UNKNOWN
                if start == "`":
                    self.read(re.sub(r"\\([`$\\])", r"\1", self._take(r"(?s)(?:\\.|[^`])*`?").removesuffix("`")))
                else:
                    self._take(r"\(")
                    self.is_live &= not self._text.startswith("(", self._at)
                    self._block()
            return self.printed
        is_braced, name = self._take(r"\{"), self._take(r"\d|\w+|[-@*#?$!]")
        if not is_braced:
            return self.values.get(name, UNKNOWN) if name else "$"
        self._take(r"\[0\]")
        operator, operand = self._take(r":?[-+=?]|%%?|##?").lstrip(":"), self._word("}", splits=False)
        self._take(r"\}")
        if operator in ("-", "=", "+"):  # The bare host sets no variable.
            value = self.values.get(name, "")
            if operator == "=":
                self.assign(name, value or operand)
            return (value and operand) if operator == "+" else (value or operand)
        return _trimmed(self.values.get(name, UNKNOWN), operator, operand)

    def call(self, function: str, arguments: list[str]) -> None:
        """Walk a function's body with its own arguments."""
        own = {"@": _BREAK.join(arguments)} | dict(zip("123456789", [*arguments, *[""] * 9], strict=False))
        outer = {name: self.values[name] for name in own if name in self.values}
        self.values |= own
        self.read(self.functions[function])
        self.values = {name: value for name, value in self.values.items() if name not in own} | outer


def _trimmed(value: str, operator: str, pattern: str) -> str:
    """Compute `${value%pattern}` and its like."""
    if operator == "?" or not operator + pattern:
        return value
    if not operator or UNKNOWN in value + pattern:
        return UNKNOWN
    cuts = [(value[:at], value[at:]) for at in range(len(value) + 1)]
    pairs = cuts if operator[0] == "%" else [(tail, head) for head, tail in cuts]
    kept = [rest for rest, cut in pairs if fnmatchcase(cut, pattern)]
    return (max if len(operator) == 1 else min)(kept, key=len, default=value)
