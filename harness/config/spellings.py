"""Knows the other names that people use for a choice."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.config.yaml_files import read_mapping
from harness.system.locations import RECIPES, WORKLOADS

_ALIASES = {
    "mac": ("macos", "osx", "darwin", "macosx"),
    "x86_64": ("amd64", "x64", "intel"),
    "arm64": ("aarch64", "arm", "applesilicon"),
    "float16": ("fp16", "f16", "half"),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
    "bfloat16": ("bf16",),
    "int8": ("i8", "qint8"),
    "int4": ("i4", "4bit"),
    "metal": ("mps",),
    "vgg": ("vgg11",),
    "googlenet": ("inceptionv1",),
    "mobilenet": ("mobilenetv1",),
    "container": ("docker",),
}


def _bare(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def _aliases_in(file: Path) -> list[str]:
    aliases = read_mapping(file).get("aliases") or [] if file.is_file() else []
    return [_bare(str(each)) for each in (aliases if isinstance(aliases, list) else [aliases])]


@functools.cache
def shipped_aliases() -> dict[str, Sequence[str]]:
    """Returns each choice's aliases, with those that the shipped recipes and workloads declare."""
    files = [*RECIPES.glob("*/recipe.yaml"), *WORKLOADS.glob("*/workload.yaml")]
    return {file.parent.name: _aliases_in(file) for file in files} | dict(_ALIASES)


def usual_spelling(word: str, choices: Iterable[str], users_recipes: Iterable[Path] = ()) -> str | None:
    """Returns the choice that `word` means, by its name or an alias, whatever its case and separators."""
    choices = list(choices)
    if word in choices:
        return word
    bare = _bare(word)
    by_name = (choice for choice in choices if _bare(choice) == bare)
    by_alias = (choice for choice in choices if bare in shipped_aliases().get(choice, ()))
    by_users = (
        choice for place in users_recipes for choice in choices if bare in _aliases_in(place / choice / "recipe.yaml")
    )
    return next(by_name, None) or next(by_alias, None) or next(by_users, None)
