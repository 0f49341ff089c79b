"""What the profiles in records say: where a step's time goes, and which operators differ between two points."""

import collections
import statistics
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from harness.frozen import Frozen
from harness.records.record import Record

# A change of less than this share of the longer step is within a profile's noise.
_SMALLEST_CHANGE = 0.01
_TYPES_NAMED = 3


class Operator(NamedTuple):
    """One layer of a profiled model."""

    type: str
    name: str


# Each operator's share of the step, or its seconds.
Amounts = Mapping[Operator, float]


class TypeShare(Frozen):
    """The share of a step that all layers of one type take."""

    type: str
    count: int
    share: float
    # The one that takes longest.
    largest: str


class OperatorChange(Frozen):
    """How the time of one type of operator differs between two points."""

    type: str
    # The one layer that makes up most of the change, if there is such a one.
    name: str | None
    before_s: float
    after_s: float


def operator_shares(records: Iterable[Record]) -> dict[Operator, float]:
    """Returns each operator's median share over the profiled records. Unlike seconds, shares don't drift."""
    profiles = [found for each in records if (found := _shares_in(each))]
    operators = dict.fromkeys(operator for each in profiles for operator in each)
    return {operator: statistics.median(each.get(operator, 0) for each in profiles) for operator in operators}


def _shares_in(record: Record) -> dict[Operator, float]:
    operators = record.profile.operators if record.profile else []
    return {Operator(each.type, each.name): each.share for each in operators if 0 < each.share < 1e6}


def why_no_profile(records: Iterable[Record]) -> list[str]:
    """Returns a sentence for each reason that these records give for lacking a profile."""
    notes = dict.fromkeys(each.profile.note for each in records if each.profile and each.profile.note)
    return [f"There is no profile. {note}" for note in notes]


def by_type(shares: Amounts) -> list[TypeShare]:
    """Adds the shares up by type of operator, largest first."""
    found = [
        TypeShare(kind, len(layers), sum(layers.values()), max(layers, key=layers.__getitem__))
        for kind, layers in _layers_by_type(shares).items()
    ]
    return sorted(found, key=lambda each: -each.share)


def changed_operators(
    base: Iterable[Record], new: Iterable[Record], base_step_s: float, ratio: float
) -> list[OperatorChange]:
    """Returns the operators whose time changed, largest change first.

    The shares are laid on the measured steps, which no profiler has slowed down. A fusion takes away operators of some
    types and adds one of another. So the types that the two sides don't have equally many of are compared as one
    group, but for those of their layers that both sides have.
    """
    before = _layers_by_type({each: share * base_step_s for each, share in operator_shares(base).items()})
    after = _layers_by_type({each: share * base_step_s * ratio for each, share in operator_shares(new).items()})
    if not (before and after):
        return []
    changes = []
    fused: tuple[dict[str, float], dict[str, float]] = ({}, {})
    for kind in dict.fromkeys([*before, *after]):
        sides = [before.get(kind, {}), after.get(kind, {})]
        if len(sides[0]) != len(sides[1]):
            shared = sides[0].keys() & sides[1].keys()
            for layers, rest in zip(sides, fused, strict=True):
                rest[kind] = sum(seconds for name, seconds in layers.items() if name not in shared)
            sides = [{name: layers[name] for name in shared} for layers in sides]
        changes.append(_change(kind, *sides))
    group = " -> ".join(map(_group_name, fused))
    changes.append(OperatorChange(group, None, sum(fused[0].values()), sum(fused[1].values())))
    smallest = _SMALLEST_CHANGE * base_step_s * max(ratio, 1)
    seen = [each for each in changes if abs(each.after_s - each.before_s) >= smallest]
    return sorted(seen, key=lambda each: -abs(each.after_s - each.before_s))


def _layers_by_type(amounts: Amounts) -> dict[str, dict[str, float]]:
    layers: dict[str, dict[str, float]] = collections.defaultdict(dict)
    for operator, amount in amounts.items():
        layers[operator.type][operator.name] = amount
    return layers


def _change(kind: str, before: dict[str, float], after: dict[str, float]) -> OperatorChange:
    totals = sum(before.values()), sum(after.values())
    whole = totals[1] - totals[0]
    parts = {name: (after[name] - before[name]) / whole for name in before if name in after and whole}
    chief = max(parts, key=parts.__getitem__, default=None)
    return OperatorChange(kind, chief if chief and parts[chief] > 0.5 else None, *totals)


def _group_name(seconds: dict[str, float]) -> str:
    kinds = sorted((kind for kind in seconds if seconds[kind]), key=lambda kind: -seconds[kind])
    more = [f"{len(kinds) - _TYPES_NAMED} more"] if len(kinds) > _TYPES_NAMED else []
    return " + ".join([*kinds[:_TYPES_NAMED], *more]) or "nothing"
