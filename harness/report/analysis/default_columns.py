"""The few metrics that a reader gets without asking. Data formats have their own, longer default."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from harness.config.workloads import declared_metrics, declared_workloads
from harness.report.analysis.generation import all_generate
from harness.report.analysis.metrics import METRICS, Metric, find_metrics, quality_metrics, usual_metrics
from harness.report.analysis.points import Point
from harness.report.analysis.ranking import Ranking
from harness.report.text import format_number

_MARGIN = Metric(
    "margin",
    "margin",
    "",
    "How far the median may be off, with 95% confidence. It comes from the spread of the rounds, so it needs several.",
    lambda point: point.margin,
    lambda share: f"±{share:.1%}" if share < 0.0995 else f"±{share:.0%}",
)
_LANGUAGE_LOSS = (
    "exp(KL) - 1 against the original model, on the text in model.input or else on Rigbench's own. It is about the "
    "share by which the perplexity grows."
)
_WRITERS: dict[str, Callable[[float], str]] = {"0 to 1": "{:.0%}".format, "-1 to 1": "{:.4f}".format}
TOO_CLOSE, RATIO = "too close", "ratio"


class RankingWords(NamedTuple):
    """The words for one way to rank points."""

    title: str
    unchecked_title: str
    # What a winner is called in the table.
    best: str
    # Of the column of ratios.
    definition: str


_RATIO = (
    "The {} over that of the {} correct point that does the same work. Where the two took turns, it is the ratio of "
    f'their pairs. Any of the points that say "{TOO_CLOSE}" may be the first.'
)
# By whether the points are ranked by throughput.
RANKINGS = {
    False: RankingWords("Fastest correct", "Fastest (unchecked)", "fastest", _RATIO.format("step time", "fastest")),
    True: RankingWords(
        "Highest throughput", "Highest throughput (unchecked)", "best", _RATIO.format("time per example", "best")
    ),
}


def times_as_long(ratio: float) -> str:
    """Writes a ratio of times as a factor."""
    return (f"{ratio:.2f}" if 0.1 <= ratio < 9.995 else format_number(ratio)) + "\N{MULTIPLICATION SIGN}"


def counted_things(point: Point) -> str | None:
    """Returns what a point's throughput counts, such as examples or tokens."""
    workload = declared_workloads().get(point.settings["workload"])
    return workload.throughput if workload else None


def throughput_of(point: Point) -> str | None:
    """Returns a point's throughput with its unit, if it has one."""
    things, rate = counted_things(point), METRICS["batch_fps"].of(point)
    return f"{format_number(rate)} {things}/s" if things and rate else None


def _throughput(points: Sequence[Point]) -> Metric:
    things = " or ".join(sorted({each for point in points if point.timed and (each := counted_things(point))}))
    rate = METRICS["batch_fps"].of
    definition = f"The {things} of a step, over its median time."
    return Metric(
        "throughput", f"{things}/s", "", definition, lambda point: counted_things(point) and rate(point), format_number
    )


def _ratio(ranking: Ranking) -> Metric:
    wording = RANKINGS[ranking.by_throughput]
    words = dict.fromkeys(ranking.winners, wording.best) | dict.fromkeys(ranking.too_close, TOO_CLOSE)
    return Metric(RATIO, f"vs {wording.best}", "", wording.definition, ranking.ratios.get, times_as_long, words)


def _as_declared(metric: Metric) -> Metric:
    """Gives a metric its workload's heading, which says the unit unless that is one of time or size."""
    declared = declared_metrics().get(metric.column)
    title = declared.heading if declared and declared.heading else metric.title
    if metric.unit in ("s", "bytes", "text"):
        return metric.replace(title=title)
    return metric.replace(title=title, unit="", write=_WRITERS.get(metric.unit))


def _generation_columns(points: Sequence[Point]) -> list[Metric]:
    """Returns the speeds, the memory, the size, the bits and the loss. A loss that is unknown is said to be."""
    asked = {f"p{point.settings.get('measure.percentile')}" for point in points} & METRICS.keys()
    first, rate, *others = find_metrics(["first_token_s", "tokens_per_s", *sorted(asked), "memory"], points)
    size, bits = find_metrics(["size", "bits"], points)
    metrics = [
        _as_declared(first),
        _as_declared(rate).replace(write=format_number),
        *others,
        size.replace(title="size"),
        bits.replace(title="bits", write=lambda value: f"{value:.1f}"),
    ]
    known = [each for each in metrics if any(point.timed and each.of(point) is not None for point in points)]
    unknown = {point: "unknown" for point in points if point.timed and METRICS["loss"].of(point) is None}
    return [*known, METRICS["loss"].replace(definition=_LANGUAGE_LOSS, words=unknown)]


def default_columns(points: Sequence[Point], ranking: Ranking) -> list[Metric]:
    """Returns the metrics of a reader's table, without those that no point has."""
    if all_generate(points):
        return _generation_columns(points)
    quality = quality_metrics(points)
    replaced = ("median", "interval", "fps", "batch_fps", *(metric.name for metric in quality))
    others = [_as_declared(metric) for metric in usual_metrics(points) if metric.name not in replaced]
    metrics = [_MARGIN, _ratio(ranking), *quality, _throughput(points), *others]
    known = (each for each in metrics if any(point.timed and each.of(point) is not None for point in points))
    return [METRICS["median"], *known]
