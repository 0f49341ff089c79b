"""Frozen dataclasses as a schema: each field says how it is read and what it means."""

import dataclasses
from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from harness.config.values import Reader
from harness.errors import UsageError, suggest

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Key:
    read: Reader[Any]
    meaning: str
    default: Any = None

    def value_of(self, dotted: str, written: Any) -> Any:
        try:
            return self.read(written)
        except ValueError as error:
            shown = dotted if isinstance(written, dict | list) else f"{dotted}={written}"
            raise UsageError(f"{shown} is not valid. {error}") from None


def key(read: Reader[Any], meaning: str, default: Any = dataclasses.MISSING) -> Any:
    """A field that holds one value. A `null` in a config gives the default."""
    metadata = {"key": Key(read, meaning, None if default is dataclasses.MISSING else default)}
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
    require_known(tree, fields, prefix)
    found = {}
    for name, field in fields.items():
        value = tree.get(name)
        if "schema" in field.metadata:
            found[name] = build(field.metadata["schema"], {} if value is None else value, f"{prefix}{name}.")
        elif value is not None:
            found[name] = field.metadata["key"].value_of(prefix + name, value)
        elif field.default is dataclasses.MISSING and field.default_factory is dataclasses.MISSING:
            raise UsageError(f"{prefix}{name} is missing. Set it to {field.metadata['key'].meaning}.")
    return schema(**found)


def require_known(tree: dict[str, Any], known: Collection[str], prefix: str) -> None:
    if unknown := [str(name) for name in tree if name not in known]:
        raise UsageError(f"There is no key '{prefix}{unknown[0]}'. {suggest(unknown[0], known)}")


def keys_of(schema: type, prefix: str = "") -> Iterator[tuple[str, Key]]:
    """Every dotted key of a schema."""
    for field in dataclasses.fields(schema):
        if "schema" in field.metadata:
            yield from keys_of(field.metadata["schema"], f"{prefix}{field.name}.")
        else:
            yield f"{prefix}{field.name}", field.metadata["key"]
