"""What a report makes of a point of workload=generate: its speed, its size, its name and the text of its loss."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

from harness.config.schema import Role
from harness.config.spec import role_of
from harness.records.axes import format_setting
from harness.records.record import Record
from harness.report.analysis.keys import Keys, assignments
from harness.report.analysis.points import LOSS_LIMIT, Point
from harness.report.text import format_number
from harness.system.text import format_seconds, one_line

QUANT, METHOD = "framework.options.quant", "dtype.method"
# A name has only the values of these.
_BARE = ("framework", "dtype", QUANT, METHOD)
_BITS = {"float64": 64, "float32": 32, "float16": 16, "bfloat16": 16, "int8": 8, "int4": 4}
# Losses can be compared only where these agree.
_SCORED_ON = (
    *("model.input", "model.input.sha256", "model.text_column", "model.label_column", "model.reference.sha256"),
    "workload.scored_tokens",
)


class Division(NamedTuple):
    """The part of one work's points that a point is ranked in. Tuples sort in the order of showing."""

    is_by_size: bool
    # The limit on the loss, or else the bits, negated.
    order: float

    @property
    def words(self) -> str:
        if not self.is_by_size:
            return f"within a loss of {format_setting(LOSS_LIMIT, self.order)}"
        return f"at {-self.order:g} bits" if self.order else "of the other dtypes"


def all_generate(points: Sequence[Point]) -> bool:
    """Tells whether every point is one of workload=generate."""
    return all(point.generates for point in points)


def division_of(point: Point) -> Division | None:
    """Returns a generating point's division: its limit on the loss if that could be applied, and else its size."""
    if not point.generates:
        return None
    if point.loss_limit is not None and point.quality and point.quality.loss is not None:
        return Division(False, point.loss_limit)
    return Division(True, -_BITS.get(point.settings["dtype"], 0))


def token_rate_of(record: Record) -> float | None:
    """Returns a run's tokens a second. A run that generates a single token has none."""
    rate = record.read_number("metrics", "tokens_per_s")
    return rate if rate and rate > 0 else None


def token_rates(point: Point) -> list[float]:
    """Returns the tokens a second of each timed round, or nothing unless it generates and all of them say."""
    rates = list(map(token_rate_of, point.records)) if point.generates and point.timed else []
    return [] if None in rates else [each for each in rates if each]


def token_rate(point: Point) -> float | None:
    """Returns the tokens a second that a point's row shows, and that it is ranked by."""
    return statistics.median(rates) if (rates := token_rates(point)) else None


def speed_in_words(point: Point) -> str:
    """Says how fast a point generates, as the start of a sentence. Empty if it has no tokens a second."""
    if not (rate := token_rate(point)):
        return ""
    times = [each for record in point.records if (each := record.read_number("metrics", "first_token_s"))]
    first = f" after a first token in {format_seconds(statistics.median(times))}" if times else ""
    return f"It generates {format_number(rate)} tokens/s{first}"


def generated_text(point: Point) -> str | None:
    """Returns the text that a point's newest round generated, if its record has it."""
    text = point.records[-1].metrics.get("text")
    return text if point.generates and isinstance(text, str) else None


def scored_on(point: Point) -> tuple[Any, ...]:
    """Returns what decides the examples or the text that a point's loss is taken on."""
    return tuple(map(point.settings.get, _SCORED_ON))


def are_scored_alike(sides: Sequence[Sequence[Record]]) -> bool:
    """Tells whether all these runs' losses are taken on the same examples or text."""
    return len({repr([each.request.params.get(key) for key in _SCORED_ON]) for side in sides for each in side}) < 2


def quantising_keys(keys: Keys) -> list[str]:
    """Returns the keys whose values follow the dtype in a setup's name, as in "int4 Q4_K_M"."""
    return [key for key, among in ((QUANT, keys.varying), (METHOD, keys.shown)) if key in among]


def setup_keys(keys: Keys) -> list[str]:
    """Returns the keys that name a setup. A title says the work and the limit."""
    others = (key for key in keys.shown if role_of(key) not in (Role.WORK, Role.LABEL))
    named = dict.fromkeys([*_BARE, *others])
    return [key for key in named if key not in ("batch", LOSS_LIMIT) and (key != METHOD or key in keys.shown)]


def setup_name(point: Point, keys: Keys, *, with_batch: bool) -> str:
    """Names a point among those that do the same work, as in "llama_cpp int4 Q4_K_M threads=2"."""
    named, settings = [*setup_keys(keys), *["batch"] * with_batch], point.settings
    words = (settings.get(key) if key in _BARE else assignments(settings, [key]) for key in named)
    return one_line(" ".join(str(word) for word in words if word))
