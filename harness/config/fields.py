"""Frozen dataclasses as a schema: each field says how it is read and what it means."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from harness.config.values import Reader
from harness.errors import UsageError, suggest

T = TypeVar("T")


def key(read: Reader[Any], meaning: str, default: Any = dataclasses.MISSING) -> Any:
    """A field that holds one value. A `null` in a config gives the default."""
    metadata = {"read": read, "meaning": meaning}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def section(schema: type) -> Any:
    """A field that holds another schema's keys."""
    return dataclasses.field(metadata={"schema": schema})


def nested(schema: Callable[..., T]) -> Reader[T]:
    """A reader for a schema that stands inside a list or a mapping."""

    def read(tree: Any) -> T:
        try:
            return build(schema, tree)
        except UsageError as error:
            raise ValueError(str(error)) from None

    return read


def build(schema: Callable[..., T], tree: Any, prefix: str = "") -> T:
    """Read a tree of plain values into `schema`, or say which key is wrong."""
    if not isinstance(tree, dict):
        raise UsageError(f"{prefix.rstrip('.') or 'This'} must hold keys with values, not {tree!r}.")
    fields: dict[str, dataclasses.Field[Any]] = vars(schema)["__dataclass_fields__"]
    for unknown in tree.keys() - fields.keys():
        raise UsageError(f"There is no key '{prefix}{unknown}'. {suggest(str(unknown), fields)}")
    found = {}
    for name, field in fields.items():
        value = tree.get(name)
        if "schema" in field.metadata:
            found[name] = build(field.metadata["schema"], {} if value is None else value, f"{prefix}{name}.")
        elif value is not None:
            try:
                found[name] = field.metadata["read"](value)
            except ValueError as error:
                shown = f"{prefix}{name}" + ("" if isinstance(value, dict | list) else f"={value}")
                raise UsageError(f"{shown} is not valid. {error}") from None
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{prefix}{name} is missing. Set it to {field.metadata['meaning']}.")
    return schema(**found)


def keys_of(schema: type, prefix: str = "") -> Iterator[tuple[str, "dataclasses.Field[Any]"]]:
    """Every dotted key of a schema, with its field."""
    for field in dataclasses.fields(schema):
        if "schema" in field.metadata:
            yield from keys_of(field.metadata["schema"], f"{prefix}{field.name}.")
        else:
            yield f"{prefix}{field.name}", field
