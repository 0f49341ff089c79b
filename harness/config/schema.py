"""Defines schemas: each field is a key that says how it is read, what it means and what it is for."""

import dataclasses
import enum
from collections.abc import Callable, Collection, Iterator
from typing import Any, Self, TypeVar, dataclass_transform

from harness.config import values
from harness.config.values import Reader
from harness.errors import UsageError, suggest
from harness.frozen import Frozen

T = TypeVar("T")


class Role(enum.Enum):
    """What a key is for. Ids, comparisons, searches and rankings all go by this."""

    # It says what is computed. Points that differ in it are never ranked against each other.
    WORK = enum.auto()
    # It says whose code is measured, so `tune` can't leave it out.
    CODE = enum.auto()
    # It says how the work is done or checked.
    SETUP = enum.auto()
    # It stands for a change that the records don't show.
    LABEL = enum.auto()
    # It steers the call, and changes no result, so it is no part of a point's id.
    CALL = enum.auto()


class Syntax(enum.Enum):
    """How a key's value is read from an argument."""

    # It follows Hydra's grammar.
    PLAIN = enum.auto()
    # It stays as it was typed, since Hydra would read 1.20 as a number.
    TEXT = enum.auto()
    # It is prose, in which a comma is no sweep, and ${...} is not filled in.
    PROSE = enum.auto()
    # It is text too, and a comma in a path that exists is no sweep.
    PATH = enum.auto()
    # A list is one value, and no sweep.
    LIST = enum.auto()
    # Any name may follow the key, as in label.NAME.
    OPEN = enum.auto()


class Key(Frozen):
    """All that is declared of one key."""

    read: Reader[Any]
    meaning: str
    default: Any = None
    role: Role = Role.SETUP
    syntax: Syntax = Syntax.PLAIN
    # Whether a request lists its value among the parameters. If not, plan/planning.py states it in another way.
    is_parameter: bool = True

    def value_of(self, dotted: str, written: Any) -> Any:
        """Reads what the user wrote for the key, or raises UsageError with the key's `dotted` name."""
        try:
            return self.read(written)
        except ValueError as error:
            shown = dotted if isinstance(written, dict | list) else f"{dotted}={written}"
            raise UsageError(f"{shown} is not valid. {error}") from None


@dataclass_transform(frozen_default=True, kw_only_default=True)
class Schema:
    """Keys that are read together. A subclass becomes a frozen dataclass, whose fields come from `key` or `section`."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, kw_only=True)(cls)

    def replace(self, /, **changes: Any) -> Self:
        """Returns a copy with these keys changed."""
        return type(self)(**vars(self) | changes)


def key(
    read: Reader[Any],
    meaning: str,
    default: Any = dataclasses.MISSING,
    role: Role = Role.SETUP,
    syntax: Syntax | None = None,
    *,
    is_parameter: bool = True,
) -> Any:
    """Declares a field that holds one value. The arguments are those of `Key`. A config's `null` gives the default.

    Unless `syntax` is given, a mapping is open, and what a reader of paths reads is a path.
    """
    usual = Syntax.OPEN if isinstance(default, dict) else Syntax.PATH if read in values.PATH_READERS else Syntax.PLAIN
    shown = None if default is dataclasses.MISSING else default
    metadata = {"key": Key(read, meaning, shown, role, syntax or usual, is_parameter)}
    if isinstance(default, dict):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def section(schema: type) -> Any:
    """Declares a field that holds another schema's keys."""
    return dataclasses.field(metadata={"schema": schema})


def nested(schema: Callable[..., T]) -> Reader[T]:
    """Returns a reader for a schema that stands inside a list or a mapping."""

    def read(tree: Any) -> T:
        try:
            return build(schema, tree)
        except UsageError as error:
            raise ValueError(str(error)) from None

    return read


def build(schema: Callable[..., T], tree: Any, prefix: str = "") -> T:
    """Reads a tree of plain values into `schema`, or raises UsageError that names the wrong key."""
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
    """Refuses the first of a tree's keys that is not known, and suggests the nearest one."""
    if unknown := [str(name) for name in tree if name not in known]:
        raise UsageError(f"There is no key '{prefix}{unknown[0]}'. {suggest(unknown[0], known)}")


def keys_of(schema: type, prefix: str = "") -> Iterator[tuple[str, Key]]:
    """Yields each key of a schema, with its dotted name."""
    for field in dataclasses.fields(schema):
        if "schema" in field.metadata:
            yield from keys_of(field.metadata["schema"], f"{prefix}{field.name}.")
        else:
            yield f"{prefix}{field.name}", field.metadata["key"]


# The reader of each `type` that an Option may have, besides `count`.
_OPTION_TYPES: dict[str, Reader[Any]] = {
    "text": values.text,
    "prose": values.text,
    "flag": values.boolean,
    "number": values.fraction,
    "share": values.share,
    "duration": values.duration_or_zero,
    "size": values.byte_size,
    "file": values.existing_file,
    "parameters": values.mapping_of(values.parameter),
    "counts": values.list_of(values.whole_number(1)),
}
_OPTION_SYNTAX = {"file": Syntax.PATH, "counts": Syntax.LIST, "parameters": Syntax.OPEN, "prose": Syntax.PROSE}


def _conditions(value: Any) -> dict[str, str]:
    conditions = values.mapping_of(values.text)(value)
    if set(conditions) - {"device", "dtype", "workload"}:
        raise ValueError("Give a device, a dtype or a workload, as in {device: cuda}.")
    return conditions


class Option(Schema):
    """A setting that a recipe or a workload declares for itself."""

    meaning: str = key(values.text, "what it does, for `list`")
    type: str = key(values.one_of("count", *_OPTION_TYPES), "the kind of value", "text")
    choices: tuple[str, ...] = key(values.list_of(values.text), "its values, if there are few", ())
    dtypes: dict[str, tuple[str, ...]] = key(
        values.mapping_of(values.list_of(values.text)), "its values by the dtype that they give, the default first", {}
    )
    only_at_run_time: bool = key(values.boolean, "whether the adapter's `convert` never reads it", False)
    least: int = key(values.whole_number(0), "the smallest count", 1)
    most: int = key(values.whole_number(0), "the largest count", 2**31 - 1)
    default: Any = key(values.as_written, "its value when it is not given", None)
    worth_trying: tuple[Any, ...] = key(values.list_of(values.as_written), "the other values that `tune` tries", ())
    worth_trying_with: dict[str, str] = key(_conditions, "it tries them only with this device, dtype or workload", {})

    def __post_init__(self) -> None:
        object.__setattr__(self, "choices", self.choices or sum(self.dtypes.values(), ()))

    def as_key(self, role: Role = Role.SETUP) -> Key:
        """Returns the option as a key. Raises ValueError for a default that is no valid value."""
        read = values.whole_number(self.least, self.most) if self.type == "count" else _OPTION_TYPES[self.type]
        read = values.one_of(*self.choices) if self.choices else read
        syntax = _OPTION_SYNTAX.get(self.type, Syntax.PLAIN)
        return Key(read, self.meaning, None if self.default is None else read(self.default), role, syntax)
