"""Finds the two sets of points that `compare` holds against each other, and each point's partner in the other."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import to_builtins

from harness.config.spec import DIMS_PREFIX, LABEL_PREFIX
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.records.conditions import CONDITIONS, SHELL_PREFIX
from harness.records.reading import StoredRun
from harness.report.analysis.filters import Filters, find_key, keys_in, meant_values, no_such_value, select
from harness.report.analysis.keys import QUANTISING_KEYS, in_order, setting_text
from harness.report.analysis.points import OUTCOMES, Point, gather_points
from harness.report.analysis.stores import Store, open_stores
from harness.report.text import first_few
from harness.system.text import format_count, one_line

Pair = tuple[Point, Point]

# How the work was done, and not what it was. Partners may differ in these, and the comparison then says so.
_CIRCUMSTANTIAL = (
    "version",
    "platform",
    "arch",
    "runtime",
    "threads",
    "seed",
    "verify",
    "workload.scored_tokens",
    *CONDITIONS,
    *OUTCOMES,
)
_CIRCUMSTANTIAL_PREFIXES = (
    "framework.",
    "runtime.",
    "limits.",
    "measure.",
    "dtype.",
    "device.",
    LABEL_PREFIX,
    SHELL_PREFIX,
)
_USERS_CODE = ("workload.path.sha256", "project", "project.identity")
_INSTALL = ("lock", "build")
_FOLLOWERS = {
    "framework": ("version", "arch", "emulated", "effective.threads", *_INSTALL),
    "version": _INSTALL,
    "framework.python": ("version", *_INSTALL),
    "framework.source": ("version", *_INSTALL),
    "framework.source.identity": ("framework.source", "version", *_INSTALL),
    # A module that imports the project may take other inputs at another commit.
    "project": ("own_modules", "model.sha256"),
    "project.identity": ("project", "own_modules", "model.sha256"),
    "platform": ("version", "arch", "emulated", "machine", "usable_cores", *_INSTALL),
    "arch": ("version", "emulated", *_INSTALL),
    "device": ("effective.device", "effective.threads", "lock"),
    "dtype": ("effective.dtype",),
    "threads": ("effective.threads",),
    "runtime": ("container",),
    "runtime.image": ("container",),
    "machine": ("usable_cores", "core_set"),
    "model.path": ("model.sha256", "own_modules"),
    "workload.path": ("own_modules",),
    "model.id": ("model", "model.revision", "model.sha256"),
    "model.revision": ("model.sha256",),
    "workload.prompt_tokens": ("model.sha256",),
    "workload.prompt": ("model.sha256", "workload.prompt_tokens"),
    "model.path.sha256": ("model.path", "model.sha256"),
    "model.sha256": ("model.path", "model.path.sha256"),
}


class Sides(Frozen):
    """The points of the base and of the new side."""

    base: list[Point]
    new: list[Point]
    names: tuple[str, str]
    # The key that is compared, if the sides are two of its values.
    by: str | None = None
    notes: list[str] = []


def two_stores(base: Store, new: Store, filters: Filters, problems: list[str]) -> Sides:
    """Takes each side from a store of its own."""
    runs, notes = [open_stores([store], problems) for store in (base, new)], []
    if shared := _shared(runs[0], runs[1]):
        notes.append(f"The stores share {format_count(len(shared), 'run')}.")
        for side, whole in enumerate(runs):
            if own := [run for run in whole if _identity(run) not in shared]:
                runs[side] = own
                notes[0] += f" {('BASE', 'NEW')[side]} is taken without them."
    ours, theirs = select(gather_points(*runs), filters, problems)
    return Sides(ours, theirs, (str(base), str(new)), notes=notes)


def _identity(run: StoredRun) -> tuple[str, str, str]:
    return run.record.started_at, run.record.sweep_id, run.record.point_id


def _shared(base: list[StoredRun], new: list[StoredRun]) -> set[tuple[str, str, str]]:
    """Returns the runs of a store that lies inside the other, or was copied to it. A mere overlap gives none."""
    records = {_identity(run): run.record for run in base}
    twins = ((run, twin) for run in new if (twin := records.get(_identity(run))))
    shared = {_identity(run) for run, twin in twins if to_builtins(twin) == to_builtins(run.record)}
    return shared if len(shared) in (len(base), len(new)) else set()


def two_values(stores: Sequence[Store], by: tuple[str, list[str]], filters: Filters, problems: list[str]) -> Sides:
    """Takes the sides from the same stores, by two values of one key."""
    if len(by[1]) != 2:
        raise UsageError(one_line(f"--by takes two values, the base first: --by {by[0]}=A,B."))
    [points] = select(gather_points(open_stores(stores, problems)), filters, problems)
    key = find_key(by[0], keys_in(points))
    present = {point.settings.get(key) for point in points}
    meant = [meant_values(key, written, present) for written in by[1]]
    for written, values in zip(by[1], meant, strict=True):
        if not values:
            raise no_such_value(key, written, present)
    if both := meant[0] & meant[1]:
        same = setting_text(key, both.pop())
        raise UsageError(one_line(f"'{by[1][0]}' and '{by[1][1]}' both mean {key}={same}. Give two different values."))
    base, new = ([point for point in points if point.settings.get(key) in values] for values in meant)
    first, second = (f"{key}={first_few(sorted(setting_text(key, each) for each in values))}" for values in meant)
    return Sides(base, new, (first, second), key)


def follows_from(key: str, causes: Iterable[str]) -> bool:
    """Tells whether a key is one of the `causes`, or changes with one."""
    return any(key == cause or key.startswith(f"{cause}.") or key in _followers(cause) for cause in causes)


def _followers(cause: str) -> tuple[str, ...]:
    return ("model.sha256",) if cause.startswith((DIMS_PREFIX, "model.params.")) else _FOLLOWERS.get(cause, ())


def may_differ(key: str) -> bool:
    """Tells whether partners may differ in a key."""
    # A script's content and the project are the very things that change from one commit to the next.
    return key in _CIRCUMSTANTIAL or key.startswith(_CIRCUMSTANTIAL_PREFIXES) or key in _USERS_CODE


def differences_of(base: Point, new: Point, keys: Iterable[str], compared: Sequence[str]) -> dict[str, tuple[Any, Any]]:
    """Returns the two values of each key that differs, but for those that follow from the `compared` ones."""
    values = ((key, base.settings.get(key), new.settings.get(key)) for key in keys)
    # What a failed run didn't get far enough to record is no difference.
    reached = base.timed and new.timed
    found = {
        key: (ours, theirs)
        for key, ours, theirs in values
        if ours != theirs
        and not follows_from(key, compared)
        and (reached or None not in (ours, theirs) or not key.startswith(("effective.", "lock", "found_batch")))
    }
    return {
        key: both
        for key, both in found.items()
        if not (key.startswith("effective.") and key.partition(".")[2] in found)
    }


def pair_up(base: Sequence[Point], new: Sequence[Point], free: Sequence[str]) -> list[Pair]:
    """Pairs the points that agree in what the work is, except for the `free` keys and what follows from those."""
    keys = in_order(keys_in([*base, *new]))
    loose = [key for key in keys if may_differ(key) or follows_from(key, free)]
    strict = [key for key in keys if key not in loose]
    if "dtype" in free and not all(any(point.settings.get("dtype.method") for point in side) for side in (base, new)):
        # A side in floats is the partner of every way to quantise.
        loose = [key for key in loose if key not in QUANTISING_KEYS]
    # Labels choose only among partners that are otherwise alike.
    loose.sort(key=lambda key: key.startswith(LABEL_PREFIX))
    return [
        pair
        for ours, theirs in _matching(base, new, lambda point: tuple(map(point.settings.get, strict)))
        for pair in _narrow(ours, theirs, loose)
    ]


def _matching(
    base: Sequence[Point], new: Sequence[Point], value: Callable[[Point], Any]
) -> list[tuple[list[Point], list[Point]]]:
    sides: dict[Any, tuple[list[Point], list[Point]]] = collections.defaultdict(lambda: ([], []))
    for side, points in enumerate((base, new)):
        for point in points:
            sides[value(point)][side].append(point)
    return [(ours, theirs) for ours, theirs in sides.values() if ours and theirs]


def _narrow(base: list[Point], new: list[Point], keys: Sequence[str]) -> Iterator[Pair]:
    """Pairs equal values, key by key. A key is passed over only if the sides share none of its values."""
    if keys and len(base) + len(new) > 2:
        for ours, theirs in _matching(base, new, lambda point: point.settings.get(keys[0])) or [(base, new)]:
            yield from _narrow(ours, theirs, keys[1:])
    elif len(base) == 1 or len(new) == 1:
        # Between several and several, any choice would be a guess.
        yield from ((ours, theirs) for ours in base for theirs in new)
