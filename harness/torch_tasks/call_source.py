"""Writes a module's call, and the way to each of its outputs, as source code for the recipe's lines."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from harness.torch_tasks.built import Built, parts_by_name


def arguments_source(built: Built, longest_text: float = math.inf) -> str:
    """Returns the call's arguments, whose tensors come from a dict `tensors`. A longer text is left as `...`."""
    if not built.by_position and len(built.inputs) == len(built.arguments):
        return "**tensors"
    values = {}
    for name, each in built.arguments.items():
        is_long = isinstance(each, str) and len(each) > longest_text
        values[name] = f"tensors[{_literal(name)}]" if torch.is_tensor(each) else "..." if is_long else _literal(each)
    if built.by_position:
        return ", ".join(values.values())
    constants = {name: value for name, value in values.items() if name not in built.inputs}
    named = (f"{x}={value}" if x.isidentifier() else f"**{{{_literal(x)}: {value}}}" for x, value in constants.items())
    return ", ".join(["**tensors", *named])


def outputs_source(built: Built, result: Any) -> str:
    """Returns a dict of the tensors in a `result` like this one, by the names that the run gives them."""
    return dict_source(dict(zip(built.named(result), _ways_to_tensors(result, "result"))))


def dict_source(values: Mapping[str, str]) -> str:
    """Returns the source of a dict whose values are these expressions."""
    return "{" + ", ".join(f"{_literal(name)}: {value}" for name, value in values.items()) + "}"


def _ways_to_tensors(result: Any, way: str) -> Iterator[str]:
    if torch.is_tensor(result):
        yield way
    elif isinstance(result, Mapping):
        for index, (key, each) in enumerate(result.items()):
            further = f"{way}[{_literal(key)}]" if type(key) in (str, int) else f"list({way}.values())[{index}]"
            yield from _ways_to_tensors(each, further)
    elif parts := parts_by_name(result):
        for name, each in parts.items():
            yield from _ways_to_tensors(each, f"{way}.{name}")
    elif isinstance(result, (tuple, list)):
        for index, each in enumerate(result):
            yield from _ways_to_tensors(each, f"{way}[{index}]")


def _literal(value: Any) -> str:
    """Writes a number, a text or None. A subclass, such as an enum or NumPy's float, becomes the plain type."""
    if isinstance(value, str):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{float(value)}")'
    return repr(value if value is None or isinstance(value, bool) else int(value))
