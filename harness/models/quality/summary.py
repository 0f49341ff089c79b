"""Sums up the outputs' losses as a run's quality, and holds that against the limit."""

from collections.abc import Sequence
from pathlib import Path

from harness.contract.rows import mapped, rows_written
from harness.models.model import Scoring
from harness.models.quality.intervals import examples_needed
from harness.models.quality.losses import Answers, loss_of
from harness.records.record import Quality


def score_answers(scoring: Scoring, found: Path, true: Path, order: Sequence[int], limit: float | None) -> Quality:
    """Scores these examples, from the folders that a run's worker and the original's wrote. The worst output counts."""
    losses, left_out = [], []
    for number, (name, kind) in enumerate(scoring.kinds.items()):
        folders = [each / str(number) for each in (found, true)]
        files = [str(each / "0.npy") for each in folders]
        is_whole = all(rows_written(each) == scoring.dataset.count for each in folders)
        if is_whole and mapped(files[0]).size == mapped(files[1]).size:
            answers = Answers(files[0], files[1], order)
            losses.append(loss_of(answers, kind, scoring.labels, is_pooled=bool(scoring.pooling)))
        else:
            left_out.append(name)
    if left_out:
        # The loss of the others would say nothing of the whole.
        return Quality(note=f"The output {left_out[0]} has no one shape for each example, so the loss is unknown.")
    if not losses:
        return Quality(note="No output is a tensor of numbers that the input alone decides, so the loss is unknown.")
    figures, interval = max(losses, key=lambda each: each.figures.loss or 0)
    count = len(order)
    note = "The labels were not used, since no output is a list of classes." if scoring.has_unused_labels else None
    quality = figures.replace(examples=count, interval=list(interval(count)), note=note)
    if limit is None or (figures.loss or 0) > limit:
        return quality
    if interval(count)[1] <= limit:
        return quality.replace(proved=True)
    needed = examples_needed(interval, count, limit)
    return quality.replace(proved=False, examples_needed=needed)
