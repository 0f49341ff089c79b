"""Sums up the outputs' losses as a run's quality, and holds that against the limit."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.contract.rows import mapped, rows_written
from harness.models.model import CHECKED_EXAMPLES, Scoring
from harness.models.quality.intervals import examples_needed
from harness.models.quality.losses import Answers, loss_of
from harness.records.record import AT_CHANCE, Quality

_UNUSED_LABELS = "The labels were not used, since no output is a list of classes."
_ROUNDING = 1e-9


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
    # A classifier's output comes first, and stands unless another loses more than rounding.
    worst, count = max(losses, key=lambda each: max(each.figures.loss or 0, _ROUNDING)), len(order)
    furthest_off = np.argsort(-worst.by_example.astype(float), kind="stable")[:CHECKED_EXAMPLES]
    quality = worst.figures.replace(
        examples=count,
        interval=list(worst.interval(count)),
        worst_examples=[order[index] for index in furthest_off if worst.by_example[index] > _ROUNDING],
        accuracy=losses[0].figures.accuracy,
        reference_accuracy=losses[0].figures.reference_accuracy,
        note=AT_CHANCE if losses[0].is_at_chance else _UNUSED_LABELS if scoring.has_unused_labels else None,
    )
    if limit is None or (quality.loss or 0) > limit:
        return quality
    if losses[0].is_at_chance:
        return quality.replace(proved=False)
    if not (unproved := [each.interval for each in losses if each.interval(count)[1] > limit]):
        return quality.replace(proved=True)
    needed = [examples_needed(each, count, limit) for each in unproved]
    return quality.replace(proved=False, examples_needed=max(filter(None, needed)) if all(needed) else None)
