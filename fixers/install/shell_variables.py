"""Computes the variables that a shell script exports, as far as they follow from its own path. It runs nothing.

Every branch is taken in turn, and whatever can't be computed is empty.
"""

import os
import re

_ASSIGNMENT = re.compile(r"(\w+)=(.*)", re.DOTALL)
_NAME = re.compile(r"\d|\w+|")
_BLANK = re.compile(r"(?:[ \t]|\\\n)*(?:#.*)?")
_KEYWORDS = ("then", "else", "do", "{", "local", "readonly")
_SEPARATORS = ";&|()\n"
_LONGEST_VALUE = 1 << 14


def exported_variables(path: str, text: str) -> dict[str, str]:
    """Return the variables that the script at `path` passes on to its programs. `PWD` is where it has gone."""
    shell = _Shell(text, {"0": path, "BASH_SOURCE": path})
    try:
        shell.run(until="")
    except RecursionError:
        return {}
    return {name: value for name, value in shell.values.items() if name in shell.exported}


class _Shell:
    def __init__(self, text: str, values: dict[str, str]) -> None:
        self._text, self._at = text, 0
        self.values, self.exported = values, {"PWD"}

    def _next(self) -> str:
        return self._text[self._at : self._at + 1]

    def _take(self, pattern: re.Pattern[str]) -> str:
        match = pattern.match(self._text, self._at)
        taken = match[0] if match else ""
        self._at += len(taken)
        return taken

    def run(self, until: str) -> str:
        """Carry out the commands up to a closing character, and return what the last of them prints."""
        printed, words = "", list[str]()
        while True:
            self._take(_BLANK)
            character = self._next()
            if character not in _SEPARATORS + until:  # The end of the text is in every string.
                words.append(self._word(f" \t{_SEPARATORS}{until}"))
                continue
            printed, words = self._execute(words) or printed, []
            self._at += 1
            if character in until:
                return printed

    def _execute(self, words: list[str]) -> str:
        words = [word for word in words if word not in _KEYWORDS and not word.startswith("-")]
        assigned = {match[1]: match[2][:_LONGEST_VALUE] for word in words if (match := _ASSIGNMENT.match(word))}
        self.values |= assigned
        command, *operands = [word for word in words if not _ASSIGNMENT.match(word)] or [""]
        self.exported.update(assigned if command else (), operands if command == "export" else ())
        operand = operands[0] if operands else ""
        if command == "cd":
            self.values["PWD"] = operand and os.path.normpath(os.path.join(self.values.get("PWD", ""), operand))
        printers = {"dirname": os.path.dirname(operand), "readlink": operand, "realpath": operand}
        return self.values.get("PWD", "") if command == "pwd" else printers.get(command, "")

    def _word(self, ends: str) -> str:
        parts = []
        while (character := self._next()) not in ends:
            self._at += 1
            if character == "\\":
                parts.append(self._next())
                self._at += 1
            elif character == "'" and ends != '"':
                parts.append(self._text[self._at :].partition("'")[0])
                self._at += len(parts[-1]) + 1
            elif character == '"':
                parts.append(self._word('"'))
                self._at += 1
            else:
                parts.append(self._substitution(character) if character in "$`" else character)
        return "".join(parts)

    def _substitution(self, start: str) -> str:
        if start == "`" or self._next() == "(":
            self._at += start == "$"
            outer = dict(self.values)  # It runs in a shell of its own.
            printed, self.values = self.run(until="`" if start == "`" else ")"), outer
            return printed
        if self._next() != "{":
            return self.values.get(self._take(_NAME), "")
        self._at += 1
        value, operation = self.values.get(self._take(_NAME), ""), self._word("}").removeprefix("[0]").lstrip(":")
        self._at += 1
        if operation.startswith("+"):
            return value and operation[1:]
        if operation.startswith("-"):
            return value or operation[1:]
        return {"": value, "%/*": os.path.dirname(value)}.get(operation, "")
