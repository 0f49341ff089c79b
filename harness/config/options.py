"""Settings that a recipe or a workload declares for itself. They are read once, and reach the worker whole."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from harness.config import values
from harness.config.schema import Key, key

_PLAIN_TYPES: dict[str, values.Reader[Any]] = {
    "text": values.text,
    "flag": values.boolean,
    "number": values.fraction,
    "share": values.share,
    "duration": values.duration_or_zero,
    "size": values.byte_size,
    "file": values.existing_file,
    "parameters": values.mapping_of(values.parameter),
    "counts": values.list_of(values.whole_number(1)),
}


def _conditions(value: Any) -> dict[str, str]:
    conditions = values.mapping_of(values.text)(value)
    if set(conditions) - {"device", "dtype", "workload"}:
        raise ValueError("Give a device, a dtype or a workload, as in {device: cuda}.")
    return conditions


@dataclass(frozen=True, kw_only=True)
class Option:
    meaning: str = key(values.text, "what it does, for `list`")
    type: str = key(values.one_of("count", *_PLAIN_TYPES), "the kind of value", "text")
    choices: tuple[str, ...] = key(values.list_of(values.text), "its values, if there are few", ())
    least: int = key(values.whole_number(0), "the smallest count", 1)
    most: int = key(values.whole_number(0), "the largest count", 2**31 - 1)
    default: Any = key(values.as_written, "its value when it is not given", None)
    worth_trying: tuple[Any, ...] = key(values.list_of(values.as_written), "the other values that `tune` tries", ())
    worth_trying_with: dict[str, str] = key(_conditions, "it tries them only with this device, dtype or workload", {})

    @property
    def _read(self) -> Callable[[Any], Any]:
        if self.choices:
            return values.one_of(*self.choices)
        return values.whole_number(self.least, self.most) if self.type == "count" else _PLAIN_TYPES[self.type]

    def as_key(self) -> Key:
        """Raises ValueError for a default that is no valid value."""
        return Key(self._read, self.meaning, None if self.default is None else self._read(self.default))
