"""What a point loses against the original model, in words. The page's script gets these texts as they are."""

from typing import NamedTuple

from harness.records.axes import format_setting
from harness.records.record import AT_CHANCE, Quality
from harness.report.analysis.points import LOSS_LIMIT, Point
from harness.report.text import format_share_interval
from harness.system.text import format_share, one_line

_MEASURES = {"accuracy": "accuracy", "agreement": "agreement", "cosine": "cosine", "kl": "KL divergence"}
_FULL_PRECISION = ("float32", "float64")


class LossWords(NamedTuple):
    """What must be said of a point's loss wherever it is called fast. A part is empty if there is nothing to say."""

    # Beside its time, in a list of points.
    brief: str = ""
    # The sentence on a known loss, for a point that stands alone.
    statement: str = ""
    # The sentence on an unknown loss or an unproved limit, with the remedy.
    caveat: str = ""

    @property
    def sentences(self) -> list[str]:
        return [each for each in (self.statement, self.caveat) if each]


def loss_with_interval(quality: Quality | None) -> str:
    """Writes a loss, and its interval unless both ends read as the loss itself."""
    if not quality or quality.loss is None:
        return "unknown"
    loss = format_share(quality.loss)
    if not quality.interval or set(map(format_share, quality.interval)) == {loss}:
        return loss
    return f"{loss} (95% interval {format_share_interval(quality.interval)})"


def loss_words(point: Point) -> LossWords:
    """Words a point's loss. One that is unknown goes unsaid at full precision, but under a limit or in generation."""
    quality, settings = point.quality, point.settings
    if not (point.timed and settings["model"]):
        return LossWords()
    dtype = one_line(settings["dtype"])
    if not quality or quality.loss is None:
        if point.generates:
            return LossWords("loss unknown", caveat=_why_no_loss_on_text(point))
        if dtype in _FULL_PRECISION and point.loss_limit is None:
            return LossWords()
        return LossWords("loss unknown", caveat=f"The loss in {dtype} is unknown{_why_unknown(point)}")
    measure = f" by {_MEASURES[quality.measure]}" if quality.measure in _MEASURES else ""
    statement = f"Its loss is {loss_with_interval(quality)}{measure} on {quality.counted}"
    brief, limit = f"loss {format_share(quality.loss)}", f"limit of {format_setting(LOSS_LIMIT, point.loss_limit)}"
    if point.is_over_limit:
        return LossWords(brief, f"{statement}, beyond the {limit}.")
    if quality.note == AT_CHANCE:
        return LossWords(brief, f"{statement}.", AT_CHANCE)
    if "unproved" not in point.marks:
        return LossWords(brief, f"{statement}, within the {limit}." if quality.proved else f"{statement}.")
    needed = quality.examples_needed
    remedy = f"{f'about {needed:,}' if needed else 'no number of'} {quality.unit}s would prove it"
    return LossWords(brief, f"{statement}.", f"The {limit} is unproved in {dtype}: {remedy}.")


def _why_no_loss_on_text(point: Point) -> str:
    if not (note := one_line((point.quality and point.quality.note) or "")):
        return "The loss is unknown where a run was not scored. Run it again."
    return note if "loss is unknown" in note else f"The loss is unknown. {note}"


def _why_unknown(point: Point) -> str:
    if point.settings["workload"] != "forward":
        return ": only workload=forward and generate are scored."
    if not point.settings.get("model.input"):
        return ": set model.input to real examples."
    note = point.quality and point.quality.note
    return f". {one_line(note)}" if note else ": this run was not scored on model.input."
