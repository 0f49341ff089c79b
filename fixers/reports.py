"""The values that the public functions return, and their JSON forms."""

from dataclasses import dataclass, fields
from typing import Any, Literal

SCHEMA_VERSION = 1

Severity = Literal["error", "warning"]


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value.to_json() if isinstance(value, _Record) else value


@dataclass(frozen=True)
class _Record:
    def to_json(self) -> dict[str, Any]:
        """Return this value as dictionaries, lists, strings and numbers."""
        return {field.name: _plain(getattr(self, field.name)) for field in fields(self)}


class _Document(_Record):
    def to_json(self) -> dict[str, Any]:
        """Return this value as the command's `--json` prints it."""
        return {"schema_version": SCHEMA_VERSION, **super().to_json()}


@dataclass(frozen=True, kw_only=True)
class Finding(_Record):
    """One cause, with all the files that suffer from it."""

    kind: str
    severity: Severity
    message: str
    remedy: str
    files: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    architectures: tuple[str, ...] = ()
    tried: tuple[str, ...] = ()
    mendable: bool = False


@dataclass(frozen=True, kw_only=True)
class Import(_Record):
    """A real import of one module. `error` is None if it worked."""

    module: str
    error: str | None = None
    crashed: bool = False


@dataclass(frozen=True, kw_only=True)
class Report(_Document):
    """What `check` found."""

    path: str
    files_checked: int
    errors: tuple[Finding, ...] = ()
    warnings: tuple[Finding, ...] = ()
    imports: tuple[Import, ...] = ()
    host_needs: tuple[str, ...] = ()  # of a self-contained folder, such as "glibc 2.28" and "libcuda.so.1"

    @property
    def ok(self) -> bool:
        """Whether nothing is broken. Warnings may stand."""
        return not self.errors


@dataclass(frozen=True, kw_only=True)
class Repair(_Record):
    """One changed file or new link."""

    kind: str
    file: str
    change: str
    warning: str | None = None


@dataclass(frozen=True, kw_only=True)
class Refusal(_Record):
    """A file that was left as it is, and why."""

    file: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class FixResult(_Document):
    """What `fix` found, did and left. After a dry run, `repairs` and `remaining` are what it would do and leave."""

    dry_run: bool
    found: Report
    repairs: tuple[Repair, ...]
    refusals: tuple[Refusal, ...]
    remaining: Report
    proof_command: str | None = None  # what would prove the repairs, if they are unproved and Python can run here


@dataclass(frozen=True, kw_only=True)
class UndoResult(_Document):
    """What `undo` put back, and what it would not touch."""

    path: str
    restored: tuple[str, ...]
    refusals: tuple[Refusal, ...]


@dataclass(frozen=True, kw_only=True)
class WheelResult(_Document):
    """What `repair_wheel` made. `wheel` is None, and nothing was written, if errors remain."""

    wheel: str | None
    repairs: tuple[Repair, ...]
    refusals: tuple[Refusal, ...]
    vendored: tuple[str, ...]
    remaining: Report


@dataclass(frozen=True, kw_only=True)
class Explanation(_Document):
    """The causes behind an error text. `confirmed` says that they were seen in the install that was given."""

    findings: tuple[Finding, ...]
    confirmed: bool
