"""What can stand in a cell: each metric's name, unit and definition, and how rounds combine into it."""

import functools
import itertools
import math
import operator
import re
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from harness.config.workloads import declared_metrics
from harness.contract.medians import SAMPLES_FOR_PERCENTILE
from harness.errors import UsageError, suggest
from harness.frozen import Frozen
from harness.records.record import Record, number, plain
from harness.report.analysis.points import Point
from harness.report.text import format_number, format_share_interval
from harness.system.text import format_share, one_line

_Combine = Callable[[list[float]], float]
# The unit of a figure that data has as 0.01, and a reader sees as 1%.
SHARE = "share"
_SIZE = "model_bytes"


class Metric(Frozen):
    """One thing that a table can show of each point. Users know it as a figure."""

    name: str
    title: str
    # As the record has it. "text" is no number, and "" a plain one.
    unit: str
    definition: str
    of: Callable[[Point], Any]
    # For a number that is not written with three digits in the table's unit.
    write: Callable[[Any], str] | None = None
    # What stands in place of the number, for some points.
    words: Mapping[Point, str] | None = None
    # For an interval: the names of its two ends in data.
    ends: tuple[str, str] | None = None

    @property
    def column(self) -> str:
        """Its name in data, where the unit never changes."""
        return f"{self.name}_{self.unit}" if self.unit in ("s", "bytes") and self.name != _SIZE else self.name

    def as_columns(self, values: list[Any]) -> dict[str, list[Any]]:
        """Returns its values under its name in data. An interval gets a column for each end."""
        if not self.ends:
            return {self.column: values}
        return {name: [ends and ends[side] for ends in values] for side, name in enumerate(self.ends)}


def _median_rate(rates: list[float]) -> float:
    """Returns the median of some rates, such that Batch FPS stays batch / median with an even number of rounds."""
    low, high = statistics.median_low(rates), statistics.median_high(rates)
    return 0 if min(rates) <= 0 else low if low == high else 2 / (1 / low + 1 / high)


def _of_rounds(found: Iterable[float | None], combine: _Combine) -> float | None:
    values = [value for value in found if value is not None]
    return combine(values) if len(values) > 1 else values[0] if values else None


def _combined(read: Callable[[Record], float | None], combine: _Combine = statistics.median) -> Callable[[Point], Any]:
    def of(point: Point) -> float | None:
        if len(point.records) == 1:
            # The shortcut halves the time for a large store of single rounds.
            return read(point.records[0])
        return _of_rounds(map(read, point.records), combine)

    return of


class _Field:
    """Reads a number from a section of a point's records, and combines its rounds."""

    def __init__(self, section: str, name: str, combine: _Combine = statistics.median) -> None:
        self.section, self.name, self.combine = section, name, combine

    def __call__(self, point: Point) -> float | None:
        if len(point.records) == 1:
            return point.records[0].read_number(self.section, self.name)
        return _of_rounds((each.read_number(self.section, self.name) for each in point.records), self.combine)


def read_numbers(records: Iterable[Record], section: str, name: str) -> list[float | None]:
    """Returns `read_number` of each record, without a call in Python for a field that none of them has."""
    read: Any = dict.get if section == "metrics" else getattr
    parts = map(operator.attrgetter(section), records)
    values = list(map(read, parts, itertools.repeat(name), itertools.repeat(None)))
    return values if values.count(None) == len(values) else list(map(number, values))


class Columns:
    """Reads metrics for all points at once, which is several times as fast as asking each point."""

    def __init__(self, points: Sequence[Point]) -> None:
        self._points = points
        self._records = [record for point in points for record in point.records]
        ends = itertools.accumulate((len(point.records) for point in points), initial=0)
        self._rounds = list(itertools.starmap(slice, itertools.pairwise(ends)))
        self._is_scored = any(point.quality for point in points)

    def of(self, metric: Metric) -> list[Any]:
        """Returns each point's value of a metric."""
        field, unknown = metric.of, [None] * len(self._points)
        if not isinstance(field, _Field):
            return list(map(field, self._points)) if self._is_scored or metric not in _QUALITY else unknown
        values = read_numbers(self._records, field.section, field.name)
        if len(values) == len(self._points):
            return values
        is_unknown = values.count(None) == len(values)
        return unknown if is_unknown else [_of_rounds(values[rounds], field.combine) for rounds in self._rounds]


def _time(name: str, title: str, definition: str, field: str = "") -> Metric:
    return Metric(name, title, "s", definition, _Field("timings", field or f"{name}_s"))


def _rate(name: str, title: str, formula: str) -> Metric:
    return Metric(name, title, "1/s", f"Examples a second: {formula}.", _Field("timings", name, _median_rate))


def _peak(name: str, title: str, what: str, field: str) -> Metric:
    return Metric(name, title, "bytes", f"The most {what}, in any round.", _Field("memory", field, max))


def _error(name: str, unit: str, definition: str, worst: _Combine = max) -> Metric:
    return Metric(name, name, unit, definition, _Field("correctness", name, worst))


def _total(record: Record) -> float | None:
    return math.fsum(record.timings.samples_s) if record.timings else None


def _per_example(record: Record) -> float | None:
    return 1 / fps if (fps := record.read_number("timings", "fps")) else None


def _steps(record: Record) -> int | None:
    return len(record.timings.samples_s) if record.timings else None


def _of_quality(field: str) -> Callable[[Point], Any]:
    return lambda point: number(getattr(point.quality, field)) if point.quality else None


def _share(name: str, definition: str) -> Metric:
    return Metric(name, name.replace("_", " "), SHARE, definition, _of_quality(name), format_share)


def _interval(name: str, unit: str, definition: str, field: str = "") -> Metric:
    """Returns the metric for the interval of the figure `name` in a record's `quality`."""

    def of(point: Point) -> tuple[float, ...] | None:
        ends = getattr(point.quality, field or f"{name}_interval") if point.quality else None
        return tuple(ends) if ends else None

    write = format_share_interval if unit == SHARE else lambda ends: " to ".join(map(format_number, ends))
    title = f"{'KL' if name == 'kl' else name} interval"
    return Metric(f"{name}_interval", title, unit, definition, of, write, ends=(f"{name}_low", f"{name}_high"))


def _perplexity(name: str, definition: str) -> Metric:
    return Metric(name, name.replace("_", " "), "", definition, _of_quality(name), format_number)


def _metric(name: str, point: Point) -> Any:
    latest = point.records[-1].metrics.get(name)
    return plain(latest) if number(latest) is None else _Field("metrics", name)(point)


_MEDIAN = "The median time of a step. With several rounds, the median of the rounds' medians."
_INTERVAL = (
    "The median's 95% interval, across rounds. With one round it covers only the steps of that process, and is too"
    " narrow to compare by."
)
_ENDS = ("interval_low_s", "interval_high_s")
_COSINE = "The least cosine between an example's output and its truth. It decides the check of int8."
_CHECK = "PASS, FAIL, or unchecked if there is no reference."
_PLAIDBENCH = "With g the reference, o the output and e = |g - o| / (|o| + 0.002):"
_LOSS = (
    "What it loses against the original model on model.input: the accuracy lost, without labels the share of answers"
    " that changed, exp(KL) - 1 for a language model, and else 1 minus the mean cosine."
)
_QUALITY = (
    _share("loss", _LOSS),
    _interval("loss", SHARE, "The loss's 95% interval, over the examples.", "interval"),
    _share("accuracy", "The share of the labelled examples that it gets right."),
    _share("reference_accuracy", "The share of the labelled examples that the original model gets right."),
    _share("agreement", "The share of the examples or scored tokens for which it gives the original model's answer."),
    _interval("agreement", SHARE, "The 95% interval of a language model's agreement."),
    Metric(
        "mean_cosine",
        "mean cosine",
        "-1 to 1",
        "The mean cosine between its outputs and the original model's, over model.input.",
        _of_quality("cosine"),
        "{:.4f}".format,
    ),
    Metric("kl", "KL", "nats", "The mean KL divergence from the original model's answers.", _of_quality("kl")),
    _interval("kl", "nats", "The 95% interval of a language model's KL divergence."),
    _perplexity("perplexity", "A language model's perplexity on the scored tokens."),
    _interval("perplexity", "", "The perplexity's 95% interval."),
    _perplexity("reference_perplexity", "The original model's perplexity on the same tokens."),
    Metric(
        "scored",
        "scored",
        "",
        "The examples that the loss comes from, or a language model's scored tokens.",
        lambda point: (point.quality and point.quality.examples) or None,
    ),
)
METRICS = {
    metric.name: metric
    for metric in (
        Metric("median", "median", "s", _MEDIAN, lambda point: point.median_s),
        Metric("interval", "interval", "s", _INTERVAL, lambda point: point.interval, ends=_ENDS),
        _time("mean", "mean", "The mean time of a step."),
        _time("sd", "SD", "The standard deviation of a run's step times."),
        *(
            _time(f"p{share}", f"p{share}", f"The time that {share}% of a run's steps kept to. It needs {count} steps.")
            for share, count in SAMPLES_FOR_PERCENTILE.items()
        ),
        _time("cpu_time", "CPU time", "What all threads computed for, in a step.", "cpu_s"),
        _rate("fps", "FPS", "steps x batch / the sum of the step times"),
        _rate("batch_fps", "Batch FPS", "batch / the median step time"),
        Metric("per_example", "per example", "s", "The sum of the step times / the examples.", _combined(_per_example)),
        Metric("total", "total", "s", "The sum of a run's timed steps.", _combined(_total)),
        _time("compile", "compile", "Building the step, and its first call."),
        _time("import", "import", "Importing NumPy and the framework."),
        _time("load", "load", "Putting the weights on the device."),
        _time("warmup", "warm-up", "The sum of the warm-up steps."),
        _peak("peak_memory", "peak RSS", "resident memory of the worker's process tree", "peak_rss_bytes"),
        _peak("device_memory", "device memory", "memory in use on the device", "device_peak_bytes"),
        Metric(
            "device_energy", "GPU energy", "J", "What the whole card took for a step.", _Field("energy", "device_j")
        ),
        Metric("cpu_energy", "CPU energy", "J", "What the CPU's packages took for a step.", _Field("energy", "cpu_j")),
        Metric("correctness", "correctness", "text", _CHECK, lambda point: point.check),
        _error("logit_error", "ratio", "The largest error of a logit, over the logits' standard deviation."),
        _error("max_error", "ratio", f"{_PLAIDBENCH} the largest e."),
        _error("max_abs_error", "logits", "The largest difference from the reference."),
        _error("fail_ratio", "0 to 1", f"{_PLAIDBENCH} the share of e above 5e-4. It doesn't decide PASS or FAIL."),
        _error("cosine", "-1 to 1", _COSINE, min),
        *_QUALITY,
        Metric(_SIZE, "model size", "bytes", "The size of the model's file that ran.", _Field("metrics", _SIZE)),
        Metric("steps", "steps", "", "The timed steps of a run.", _combined(_steps)),
        Metric(
            "rounds", "rounds", "", "The fresh processes that the figures come from.", lambda point: len(point.timed)
        ),
    )
}
_KNOWN_METRICS = {name: (metric.unit, metric.meaning) for name, metric in declared_metrics().items()}
_COUNTED = "req|requests|queries|tok|tokens|img|images|it|items|samples|frames|rows|bytes|[kmgt](i?b|bit|(fl)?ops)"
_RATE = re.compile(rf"(^|_)per(_\d+)?_(s|bytes)$|^(?!(.*_)?(per|\d+)_)(.*_)?({_COUNTED})_s$", re.IGNORECASE)
_OTHER_NAMES = {
    **{metric.column: name for name, metric in METRICS.items()},
    **dict.fromkeys(("latency", "time"), "median"),
    **dict.fromkeys(("memory", "peak", "peak_rss", "peak_rss_bytes"), "peak_memory"),
    **dict.fromkeys(("ci", "ci95", "ci95_s"), "interval"),
    **dict.fromkeys(("gpu_memory", "device_peak_bytes"), "device_memory"),
    **dict.fromkeys(("size", "model_size"), _SIZE),
    **{f"quality.{metric.name}": metric.name for metric in _QUALITY},
    "quality.cosine": "mean_cosine",
    "quality.examples": "scored",
    "quality.interval": "loss_interval",
    f"metrics.{_SIZE}": _SIZE,
    "bits": "bits_per_weight",
    "cpu_s": "cpu_time",
    "check": "correctness",
    "std": "sd",
}


def metric_names(points: Iterable[Point]) -> dict[str, bool]:
    """Returns each name in the records' `metrics` whose value fits in a cell, and whether that is a number."""
    found: dict[str, bool] = {}
    for point in points:
        for name, value in point.records[-1].metrics.items():
            if value is not None and not isinstance(value, list | dict) and name not in ("traceback", _SIZE):
                found[name] = found.get(name, True) and number(value) is not None
    return found


def _unit_of(name: str) -> str:
    """Reads a metric's unit from the end of its name. A rate, such as req_per_s or gb_s, keeps its whole name."""
    return name.rpartition("_")[2] if name.endswith(("_s", "_bytes")) and not _RATE.search(name) else ""


def _built_in(points: Sequence[Point], recorded: Iterable[str]) -> dict[str, Metric]:
    """Returns the built-in metrics. A script's own `loss` or `accuracy` keeps its name where nothing was scored."""
    taken = {metric.name for metric in _QUALITY}.intersection(recorded)
    if not taken or any(point.quality for point in points):
        return METRICS
    return {name: metric for name, metric in METRICS.items() if name not in taken}


def _recorded_metric(name: str, is_number: bool, built_in: Mapping[str, Metric]) -> Metric:
    unit, definition = _KNOWN_METRICS.get(name, (_unit_of(name), "A finding of the workload or the adapter."))
    stem = name.removesuffix(f"_{unit}") if is_number else name
    stem = f"metrics.{stem}" if stem in built_in else stem
    if not is_number:
        return Metric(stem, stem, "text", definition, functools.partial(_metric, name))
    return Metric(stem, stem, unit, definition, _Field("metrics", name))


def all_metrics(points: Sequence[Point]) -> list[Metric]:
    """Returns the built-in metrics, and then those that the points' records add."""
    recorded = metric_names(points)
    built_in = _built_in(points, recorded)
    return [*built_in.values(), *(_recorded_metric(*each, built_in) for each in sorted(recorded.items()))]


def metrics_by_name(points: Sequence[Point]) -> dict[str, Metric]:
    """Returns the metrics under every name that a user may give them. A built-in name beats a script's own."""
    found = metric_names(points)
    built_in = _built_in(points, found)
    recorded = dict.fromkeys(_KNOWN_METRICS, True) | found
    own = {name: _recorded_metric(name, is_number, built_in) for name, is_number in recorded.items()}
    named = {f"metrics.{name}": metric for name, metric in own.items()} | own | built_in
    aliased = {name: own[name] for name in _KNOWN_METRICS} | built_in
    return named | {other: aliased[name] for other, name in _OTHER_NAMES.items() if name in aliased}


def find_metrics(names: Iterable[str], points: Sequence[Point]) -> list[Metric]:
    """Returns the metrics that a user names. Raises UsageError for an unknown one."""
    known, metrics = metrics_by_name(points), {}
    for written in names:
        name = written.lower().replace("-", "_").replace(" ", "_")
        if name == "memory" and any(map(METRICS["device_memory"].of, points)):
            metrics["device_memory"] = METRICS["device_memory"]
        if not (metric := known.get(written) or known.get(name)):
            offered = [*METRICS, *_KNOWN_METRICS, *metric_names(points)]
            raise UsageError(one_line(f"There is no figure '{written}'. {suggest(written, offered)}"))
        metrics[metric.name] = metric
    return list(metrics.values())


def quality_metrics(points: Sequence[Point]) -> list[Metric]:
    """Returns those of the loss, its interval and the accuracy that some point has."""
    metrics = (METRICS[name] for name in ("loss", "loss_interval", "accuracy"))
    return [each for each in metrics if any(point.timed and each.of(point) is not None for point in points)]


def round_counts(points: Iterable[Point]) -> set[int]:
    """Returns the distinct numbers of rounds that the timed points have."""
    return {len(point.timed) for point in points} - {0}


def usual_metrics(points: Sequence[Point]) -> list[Metric]:
    """Returns the metrics of a table that is data, unless others are asked for."""
    recorded = metric_names(points)
    added = [name for name, metric in declared_metrics().items() if metric.heading and name in recorded]
    if any(point.generates and "bits_per_weight" in point.records[-1].metrics for point in points):
        added += [_SIZE, "bits_per_weight"]
    # The check's cosine stands in for a loss that is unknown.
    unscored = (point for point in points if point.settings["dtype"] == "int8" and METRICS["loss"].of(point) is None)
    if any(map(METRICS["cosine"].of, unscored)):
        added.append("cosine")
    of_scripts = metric_names(point for point in points if point.settings["workload"] == "script")
    added += [f"metrics.{name}" for name in of_scripts]
    asked = {point.settings.get("measure.percentile") for point in points}
    tails = [f"p{percent}" for percent in SAMPLES_FOR_PERCENTILE if percent in asked]
    rounds = ["rounds"] if len(round_counts(points)) > 1 else []
    quality = [metric.name for metric in quality_metrics(points)]
    return find_metrics(["median", "interval", *tails, "fps", "batch_fps", *quality, "memory", *added, *rounds], points)
