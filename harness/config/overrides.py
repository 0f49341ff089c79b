"""Reads `key=value` as the user meant it. The result maps each key to the values that it sweeps over."""

import itertools
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from hydra.errors import HydraException

from harness.config.composer import GROUPS, Composer
from harness.config.hydra_internals import swept_values
from harness.config.schema import Syntax
from harness.config.spec import KEYS, LABEL_PREFIX, OPEN_PREFIXES, VARIABLE_PREFIX
from harness.config.spellings import usual_spelling
from harness.config.user_text import mask_setting, note_secrets
from harness.errors import UsageError, suggest
from harness.system.locations import recipe_places

Axes = dict[str, list[Any]]

MAX_POINTS = 100_000
_ASSIGNMENT = re.compile(r"(~|\+{0,2})([^=\s]+)\s*(?:=(.*))?", re.DOTALL)
_QUOTED = r"""(?:'[^']*'|"[^"]*")"""
_COMMA_IN_CREDENTIALS = re.compile(r"://[^/\s@]*,[^/\s]*@")
_PLAIN_WORD = re.compile(r"[\w.%-]+(,[\w.%-]+)*")


def is_for_hydra(argument: str) -> bool:
    """Tells whether an argument sets one of Hydra's own keys."""
    return argument.lstrip("+~").startswith(("hydra.", "hydra/"))


def too_many_points() -> UsageError:
    """Returns the refusal of a sweep that is too large."""
    return UsageError(f"This sweep has more than {MAX_POINTS:,} runs, which is the most for one call. Split it up.")


def read_arguments(arguments: Iterable[str], composer: Composer, *, multirun: bool) -> Axes:
    """Reads `key=value` arguments. With `multirun`, commas sweep in labels and variables too."""
    axes: Axes = {}
    for argument in arguments:
        match = _ASSIGNMENT.fullmatch(argument.lstrip())
        if not match or (match[3] is None and match[1] != "~"):
            raise UsageError(f"'{argument}' is not of the form key=value. See `rigbench --help`.")
        key = _known_key(match[2])
        written = [None] if match[1] == "~" else _split_values(key, match[3], composer, multirun=multirun)
        note_secrets(key, written)
        axes[key] = _resolve_choices(key, written, composer)
    return axes


def read_axes(tree: Mapping[str, Any], composer: Composer, prefix: str = "") -> Axes:
    """Reads keys from YAML, where a list sweeps too, and keys may be nested."""
    axes: Axes = {}
    for name, value in tree.items():
        if isinstance(value, dict) and f"{prefix}{name}" != "model.blocks":
            axes |= read_axes(value, composer, f"{prefix}{name}.")
            continue
        key = _known_key(f"{prefix}{name}".lstrip("+"))
        if isinstance(value, str):
            written = _split_values(key, value, composer, multirun=True)
        elif isinstance(value, list) and (_syntax_of(key) is not Syntax.LIST or any(type(v) is list for v in value)):
            written = value
        else:
            written = [value]
        note_secrets(key, written)
        axes[key] = _resolve_choices(key, written, composer)
    return axes


def _known_key(key: str) -> str:
    """Returns the key if it exists, and else raises UsageError with the nearest one."""
    if key.partition(".")[0] == "label" and not key.partition(".")[2]:
        raise UsageError("A label needs a name. Write it as label.NAME=TEXT.")
    if key in KEYS or key in GROUPS or key.startswith(OPEN_PREFIXES):
        return key
    known = [*GROUPS, *(name for name in KEYS if not name.endswith(".name"))]
    by_last_part = [name for name in known if key.lower() in (name.rpartition(".")[2], name.partition(".")[0])]
    hint = suggest(by_last_part[0] if by_last_part else key, known)
    if not hint.startswith("Did you mean"):
        hint = "`rigbench list keys` shows the keys."
    raise UsageError(f"There is no key '{key}'. {hint}")


def _syntax_of(key: str) -> Syntax:
    return KEYS[key].syntax if key in KEYS else Syntax.PLAIN


def _split_values(key: str, value: str, composer: Composer, *, multirun: bool) -> list[Any]:
    """Returns the values that the text after `key=` sweeps over."""
    is_variable = key.startswith(VARIABLE_PREFIX)
    # A chat's template ends in a newline, which is a token.
    value = value if _syntax_of(key) is Syntax.PROSE else value.strip()
    if not value and not is_variable:
        raise UsageError(f"{key}= has no value. Give one, or leave the key out.")
    if key == "framework.packages" and value != "null":
        return _lists_of_requirements(value.strip("'\""))
    if re.fullmatch(rf"{_QUOTED}(\s*,\s*{_QUOTED})*", value):
        return [quoted[1:-1] for quoted in re.findall(_QUOTED, value)]
    if value == "null":
        return [None]
    if _COMMA_IN_CREDENTIALS.search(value):
        # Split there, neither half would be known for a secret.
        return [value]
    if is_variable:
        # Variables often hold commas: THEANO_FLAGS=a=1,b=2, or CUDA_VISIBLE_DEVICES=0,1.
        return value.split(",") if multirun and "=" not in value else [value]
    if key.startswith(LABEL_PREFIX):
        # A label is text as it is typed: 1.20 and 0012345 are no numbers. Its commas sweep only with -m.
        return value.split(",") if multirun else [value]
    syntax = _syntax_of(key)
    if syntax is Syntax.PROSE or (syntax is Syntax.PATH and (key == "output" or _exists(value))):
        return [value]
    if syntax in (Syntax.PATH, Syntax.TEXT) or _PLAIN_WORD.fullmatch(value):
        parts = [part.strip() for part in value.split(",")]
        return [parts] if syntax is Syntax.LIST else list(parts)
    return _parse_by_hydra(key, value, composer)


def _lists_of_requirements(value: str) -> list[Any]:
    """Splits the value of framework.packages into lists, since Hydra's grammar has no room for `>=`."""
    # A comma parts two requirements, unless it stands in extras or in a range of versions.
    lists = re.split(r"\]\s*,\s*\[", value[1:-1]) if value.startswith("[") and value.endswith("]") else [value]
    parted = (re.split(r",(?!\s*[<>=!~])(?![^\[]*\])", each) for each in lists)
    return [[word for part in parts if (word := part.strip(" '\""))] for parts in parted]


def _exists(path: str) -> bool:
    try:
        return Path(path).expanduser().exists()
    except (OSError, RuntimeError):
        return False


def _parse_by_hydra(key: str, value: str, composer: Composer) -> list[Any]:
    """Reads lists, interpolations and functions such as range(1,5) and glob(*) by Hydra's grammar."""
    try:
        override = composer.hydra.parse(f"{key}={value}")
    except HydraException:
        if value.count("(") + value.count("[") == 0:
            return [value]
        raise UsageError(
            f"{key}={mask_setting(key, value)} can't be read. Write a list as [1,2], a sweep as 1,2 or range(1,5), "
            "and other text in quotes."
        ) from None
    if not override.is_sweep_override():
        return [override.value()]
    if not override.is_discrete_sweep():
        raise UsageError(f"{key}={value} has no end of values. List them, or use range(start,stop,step).")
    if len(found := list(itertools.islice(swept_values(override), MAX_POINTS + 1))) > MAX_POINTS:
        raise too_many_points()
    return found


def _resolve_choices(key: str, written: list[Any], composer: Composer) -> list[Any]:
    """Returns a group's choices in their usual spelling, and any other key's values as they are."""
    if not written:
        raise UsageError(f"{key} sweeps over no value at all. Give at least one.")
    if key not in GROUPS:
        return written
    options = composer.options(key)
    found: list[str | None] = []
    for value in written:
        choice = usual_spelling(str(value), options, recipe_places(composer.folders) if key == "framework" else ())
        if choice is None and key == "algo":
            # Kernels are named by recipes, so planning checks this one.
            choice = str(value).lower()
        if value is None and key != "experiment":
            raise UsageError(f"{key} is empty. Give one of: {', '.join(options)}.")
        if choice is None and key == "model" and str(value).endswith((".onnx", ".gguf", ".py")):
            raise UsageError(f"A file is named with model.path. Write model.path={value}.")
        if choice is None and key == "model" and "/" in str(value):
            raise UsageError(f"A model on Hugging Face is named with model.id. Write model.id={value}.")
        if choice is None and value is not None:
            if misnamed := [file for folder in composer.folders if (file := folder / key / f"{value}.yml").exists()]:
                raise UsageError(f"Hydra reads only files that end in .yaml. Rename {misnamed[0]}.")
            where = f" For one of your own, put {key}/{value}.yaml in a folder, and name that with --config-dir."
            raise UsageError(f"There is no {key} '{value}'. {suggest(str(value), options)}{where}")
        found.append(choice)
    return found
