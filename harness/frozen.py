"""The base of the parent's values. Unlike a dataclass, a Struct generates no code, which would delay every start."""

from typing import Any, Self, dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Frozen(msgspec.Struct, frozen=True):
    """A value whose fields never change."""

    def replace(self, /, **changes: Any) -> Self:
        """Returns a copy with these fields changed."""
        return msgspec.structs.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        """Returns the fields by name. Their values are not converted."""
        return msgspec.structs.asdict(self)
