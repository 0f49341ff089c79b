"""What a comparison of two values of one key is asked for."""

from typing import NamedTuple


class Versus(NamedTuple):
    key: str
    # The sides are the same if the whole interval lies within this share. None stands for the usual one.
    within: float | None
    # For each comparison. None leaves that to the search.
    budget_s: float | None = None
    # A gate's share. A slowdown is measured until it is known to lie on one side of this.
    gate: float | None = None
    # The two values as they were written, once the points are expanded.
    values: tuple[str, ...] = ()
    # The rest is for searches. With edges, it only matters on which side of each the ratio lies.
    edges: tuple[float, ...] = ()
    most_pairs: int | None = None
    times_wrong_answers: bool = False
    # B's work over A's, by which each ratio is divided before it is judged.
    par: float = 1.0
