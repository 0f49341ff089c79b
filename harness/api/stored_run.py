"""Reads a run's folder as the point that repeats it, for `replay` and `blame`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.config import values
from harness.config.composer import GROUPS, Composer
from harness.config.overrides import read_arguments
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.plan.expand import RequestedPoint
from harness.records.reading import read_stores
from harness.records.record import Record
from harness.records.store import CONFIG, RESULT
from harness.resolve.replay import list_untrusted, replayed_point, require_unchanged


class StoredRun(Frozen):
    """A stored run, with the point that repeats it."""

    folder: Path
    record: Record
    point: RequestedPoint
    # The keys that the user has set on top of it.
    own_keys: list[str]
    # What it would run beyond the shipped recipes and locks, which needs the user's consent.
    untrusted: list[str]

    def require_unchanged(self) -> None:
        """Raises UsageError if a user's file has changed since. It may ask a repository, so get consent first."""
        require_unchanged(self.point.spec, self.record, self.own_keys)


def read_stored_run(
    path: str | os.PathLike[str], settings: Sequence[str], composer: Composer, say: Callable[[str], None]
) -> StoredRun:
    """Reads a run's folder, and puts `settings` on top. Nothing is built or run."""
    folder = values.path(os.fspath(path))
    folder = folder.parent if folder.name == RESULT else folder
    earlier = _only_record(folder)
    axes = read_arguments(settings, composer, multirun=False)
    for key in axes:
        if key in GROUPS or key.startswith(("framework.version", "platform.")) or len(axes[key]) > 1:
            raise UsageError(
                f"A replay is one run with the same lock and choices, so it can't take this {key}. Start a new run."
            )
    point = replayed_point(folder, earlier, {key: found[0] for key, found in axes.items()}, say)
    locks = [point.lock_file, point.model_lock_file, point.project_lock_file]
    return StoredRun(folder, earlier, point, list(axes), list_untrusted(point.spec, locks, axes))


def _only_record(folder: Path) -> Record:
    contents = read_stores([folder] if folder.is_dir() else [])
    if not (folder / RESULT).exists() or not (folder / CONFIG).exists():
        latest = contents.runs[-1].folder if contents.runs else folder
        example = f", such as {latest}" if latest != folder else ""
        raise UsageError(f"{folder} does not hold both {RESULT} and {CONFIG}. Name one run's folder{example}.")
    if not contents.runs:
        raise UsageError(contents.problems[0])
    return contents.runs[0].record
