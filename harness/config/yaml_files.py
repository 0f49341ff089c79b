"""The one reader of the YAML that users write: configs, experiments and recipes."""

import codecs
import json
import re
from pathlib import Path
from typing import Any

import yaml

from harness.errors import UsageError

_SafeLoader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Loader(_SafeLoader):  # type: ignore[misc]
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for name, _ in node.value:
            if isinstance(name, yaml.ScalarNode):
                if name.value in seen:
                    problem = f"the key '{name.value}' stands twice. Keep one"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
                seen.add(name.value)
        return super().construct_mapping(node, deep)

    def construct_number(self, node: yaml.ScalarNode) -> Any:
        """A number only if nothing is lost: the version 1.20 and the time 1:30 stay text."""
        for kind in (int, float):
            try:
                if str(kind(node.value)) == node.value:
                    return kind(node.value)
            except ValueError:
                continue
        return node.value


for _tag in ("int", "float", "timestamp"):
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", _Loader.construct_number)


def read_text(file: Path) -> str:
    try:
        raw = file.read_bytes()
        text = raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise UsageError(f"{file} can't be read ({error.strerror}). Check its path and permissions.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text).replace("\N{NO-BREAK SPACE}", " ")


def read_mapping(file: Path) -> dict[str, Any]:
    text = read_text(file)
    try:
        tree = yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line if error.problem_mark else 0
        if re.match(r"[ -]*\t", text.split("\n")[min(line, text.count("\n"))]):
            raise UsageError(f"{file}, line {line + 1}: it is indented with a tab. Use spaces.") from None
        raise UsageError(f"{file}, line {line + 1}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{file} is not valid YAML: {str(error).splitlines()[0]}.") from None
    if not isinstance(tree, dict | None):
        raise UsageError(f"{file} must hold keys with values, such as 'name: value'.")
    try:
        json.dumps(tree, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        raise UsageError(f"{file} has an anchor that holds itself. Remove that alias.") from None
    return tree or {}
