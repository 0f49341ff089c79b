"""What `tune` found, as text and as data."""

import collections
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from harness.compare.verdicts import UNDECIDED
from harness.config.spec import OPTION_PREFIX
from harness.frozen import Frozen
from harness.packing.code import code_of
from harness.records.record import AT_CHANCE, Record
from harness.report.analysis.generation import QUANT, token_rate_of
from harness.report.analysis.losses import loss_with_interval
from harness.report.compare.sentences import ratio_in_words
from harness.report.formats.grid import Grid
from harness.report.formats.terminal import draw, paragraph, section
from harness.report.text import first_few, format_number, shell_word
from harness.search.setups import Setup
from harness.search.tune import DEFAULTS, Tuning, generates
from harness.system.text import format_bytes, format_count, format_seconds, format_share, one_line

_MOST_ROWS = 12
# Single runs show no smaller gain.
_NOTABLE_GAIN = 1.05
_PLAIN_KEYS = re.compile(r"(?<!\S)(framework|device|dtype|dtype\.method|framework\.options\.quant)=")


class TuneReport(Frozen):
    """A tuning's result, with its exit status, its text and its data."""

    tuning: Tuning
    setups: Sequence[Setup]
    is_whole: bool
    # Of each setup's single run.
    folders: Mapping[int, Path] = {}

    @property
    def exit_status(self) -> int:
        return int(self.tuning.baseline is None) if self.is_whole else 130

    @property
    def _chosen(self) -> int | None:
        """The setup to recommend. If the defaults were rejected, one that works will do, even without a gain."""
        tuning = self.tuning
        return tuning.winner or (tuning.baseline if self.is_whole and tuning.baseline != DEFAULTS else None)

    @property
    def _has_one_batch(self) -> bool:
        tuning = self.tuning
        return len({tuning.examples_of(index) for index, record in tuning.records.items() if record.timings}) < 2

    @property
    def headline(self) -> str:
        tuning, sentences = self.tuning, [self._finding]
        if self.is_whole and len(tuning.records) < len(tuning.setups):
            sentences.insert(0, f"The budget ran out after {len(tuning.records):,} of {len(tuning.setups):,} setups.")
        if tuning.winner is not None and not tuning.does_like_work(tuning.winner):
            sentences.append("Nothing shows that the two do the same work, since their answers are unknown.")
        return " ".join([*sentences, *self._loss_sentences])

    @property
    def recommended(self) -> int | None:
        """The winner, or else the setup that nothing was shown to beat."""
        return (self._chosen or self.tuning.baseline) if self.is_whole else None

    @property
    def _loss_sentences(self) -> Iterator[str]:
        """Says what the recommended setup loses, and whether that is proved to be within the limit."""
        if (index := self.recommended) is None:
            return
        record, name = self.tuning.records[index], "It" if index == self.tuning.winner else self.tuning.name_of(index)
        if (quality := record.quality) and quality.loss is not None:
            loses = "The defaults lose" if index == DEFAULTS else f"{name} loses"
            yield f"{loses} {loss_with_interval(quality)} on {quality.counted}."
            if quality.accuracy is not None and quality.reference_accuracy is not None:
                ours, theirs = format_share(quality.accuracy), format_share(quality.reference_accuracy)
                yield f"The accuracy is {ours}, and the original's {theirs}."
            if quality.note:
                yield quality.note
            if quality.proved is False and quality.note != AT_CHANCE:
                needed = f"about {quality.examples_needed:,}" if quality.examples_needed else "no number of"
                yield f"The limit is unproved: {needed} {quality.unit}s would prove it."
        elif quality and quality.note:
            yield quality.note
        elif record.request.model and record.request.dtype not in ("float32", "float64"):
            yield "Its loss is unknown" + (
                ". Give real examples with model.input." if record.request.workload == "forward" else "."
            )

    @property
    def _larger_losses(self) -> list[tuple[int, float, float]]:
        """The setups that only their loss kept out, and that are quicker than all that lose less: index, loss, gain."""
        tuning = self.tuning
        if (best := self.recommended) is None or tuning.loss_of(best) is None:
            return []
        lossy = [
            (loss, index)
            for index, rejection in tuning.rejected.items()
            if (loss := tuning.loss_of(index)) is not None
            and rejection.status in ("wrong", "lossy")
            and tuning.records[index].correctness.passed
        ]
        found, quickest = [], tuning.quickest_of(best)
        for loss, index in sorted(lossy):
            if tuning.quickest_of(index) * _NOTABLE_GAIN < quickest:
                quickest = tuning.quickest_of(index)
                found.append((index, loss, tuning.quickest_of(best) / quickest))
        return found

    @property
    def _larger_losses_text(self) -> str:
        if self.recommended is None or self.tuning.loss_of(self.recommended) is None:
            return ""
        lines = (
            paragraph(f"{format_share(loss)}: {self.tuning.name_of(index)}, about {gain:.2f} times as fast again", "  ")
            for index, loss, gain in self._larger_losses
        )
        title = "A larger loss would buy, by single runs:"
        return (
            section(title, lines) or "A larger loss would buy nothing: no quicker setup was kept out by its loss alone."
        )

    @property
    def _finding(self) -> str:
        tuning, baseline, judged = self.tuning, self.tuning.baseline, self.tuning.judged
        if not self.is_whole:
            return "Interrupted. Add resume=true to go on."
        if baseline is None:
            return "No setup ran and gave right answers."
        if not (judged and tuning.favourite is not None):
            return f"No setup was found to be faster than {tuning.name_of(baseline)}."
        figures = ratio_in_words(judged)
        favourite, against = tuning.name_of(tuning.favourite), tuning.name_of(baseline)
        if tuning.winner is None:
            return f"No setup was confirmed as faster than {against}. The likeliest was {favourite} ({figures})."
        unit = "" if self._has_one_batch else " for each example"
        return f"{favourite} is {1 / judged.ratio:,.2f} times as fast as {against}{unit} ({figures})."

    @property
    def notes(self) -> list[str]:
        tuning, notes = self.tuning, []
        if tuning.ran_out_of_time:
            untried = len(tuning.setups) - len(tuning.records)
            left = f"{format_count(untried, 'setup')} never ran" if untried else "some finalists never met"
            notes.append(f"The budget ran out, so {left}. Go on with resume=true and a larger --budget.")
        elif tuning.judged and tuning.judged.verdict == UNDECIDED:
            notes.append("To go on, add resume=true and a larger --budget.")
        if tuning.baseline is not None and not tuning.is_checked(tuning.baseline):
            notes.append("No setup's answers could be checked.")
        elif tuning.baseline is not None and (count := tuning.records[tuning.baseline].correctness.examples):
            notes.append(f"The answers were checked on {format_count(count, 'example')}.")
        if any(map(generates, tuning.records.values())):
            notes.append("Setups are compared by a whole step: the prompt and all the new tokens.")
        defaults = self.setups[DEFAULTS].run
        if defaults.model and defaults.model.part:
            notes.append(f"Only the {defaults.model.part} of {defaults.model.name} ran.")
        if len({each.run.request.framework for each in self.setups}) > 1:
            notes.append(f"The defaults are {defaults.recipe.title} in {defaults.request.dtype}.")
        return notes

    @property
    def warnings(self) -> list[str]:
        """One line for each kind of warning that its runs left."""
        by_kind = collections.defaultdict(list)
        for index, record in self.tuning.runs:
            # The headline says whether the winner's limit is proved.
            for warning in (each for each in record.warnings if each.kind not in ("unproved", "unscored", "at_chance")):
                by_kind[warning.kind].append((self.tuning.name_of(index), warning))
        return [
            f"{kind}, at {first_few(dict.fromkeys(name for name, _ in found), 3)}: "
            f"{found[0][1].message} {found[0][1].remedy}"
            for kind, found in by_kind.items()
        ]

    def _fate(self, index: int) -> str:
        tuning = self.tuning
        if index in tuning.rejected:
            return tuning.rejected[index].status
        return "winner" if index == tuning.winner else "finalist" if index in tuning.finalists else "dropped"

    def _grid(self) -> Grid:
        tuning = self.tuning
        steps = {
            index: each.timings.median_s
            for index, each in tuning.records.items()
            if each.timings and index not in tuning.passed_over
        }
        ranked = sorted(steps, key=lambda index: (index != tuning.winner, steps[index] / tuning.examples_of(index)))
        has_losses = any(tuning.loss_of(index) is not None for index in steps)
        has_tokens = any(generates(tuning.records[index]) for index in steps)
        rows = [
            [
                _row_name(tuning.name_of(index), tuning.records[index]),
                self._fate(index),
                format_seconds(steps[index]),
                *([_tokens_a_second(tuning.records[index])] if has_tokens else []),
                format_bytes(tuning.records[index].memory.peak_rss_bytes or 0),
                *(["unknown" if (loss := tuning.loss_of(index)) is None else format_share(loss)] if has_losses else []),
            ]
            for rank, index in enumerate(ranked)
            if rank < _MOST_ROWS or index == DEFAULTS
        ]
        headings = [["setup"], ["outcome"], ["step, in one run"], *[["tokens/s"]] * has_tokens]
        headings += [["peak memory"], *[["loss"]] * has_losses]
        return Grid(headings, rows, [column > 1 for column in range(len(headings))], 1, splits_headings=has_tokens)

    def text(self, width: int | None) -> str:
        """Returns the result for a terminal of this width."""
        tuning, grid, blocks = self.tuning, self._grid(), [one_line(self.headline)]
        if (chosen := self._chosen) is not None:
            overrides, run, _ = self.setups[chosen]
            blocks.append(f"Overrides:\n  {' '.join(map(shell_word, overrides))}")
            record = tuning.records[chosen]
            code = code_of(run, record)
            blocks.append(section(f"In {run.recipe.title}'s own code:", (f"  {x}".rstrip() for x in code)))
            if (ran := str(record.metrics.get("model_file") or "")) and ran not in "".join(code):
                blocks.append(f"The model's file, as it ran:\n  {one_line(ran)}")
        by_cause = collections.defaultdict(list)
        for index, cause in sorted(tuning.rejected.items()):
            if index not in tuning.passed_over:
                by_cause[cause].append(tuning.name_of(index))
        rejected = (
            paragraph(f"{first_few(names)}: {status}. {reason or ''}", "  ", "  ")
            for (status, reason), names in by_cause.items()
        )
        blocks += [draw(grid, width) if grid.rows else "", section("Rejected:", rejected), *map(paragraph, self.notes)]
        blocks.append(section("Warnings:", (paragraph(each, "  ", "  ") for each in self.warnings)))
        blocks.append(self._larger_losses_text)
        return "\n\n".join(filter(None, blocks)) + "\n"

    @property
    def data(self) -> dict[str, Any]:
        tuning, chosen = self.tuning, self._chosen
        judged = tuning.judged if tuning.winner else None
        return {
            "answer": self.headline,
            "winner": None if chosen is None else self.setups[chosen].overrides,
            "ratio": judged and judged.ratio,
            "interval": judged and judged.interval,
            "against": None if tuning.baseline is None else self.setups[tuning.baseline].overrides,
            "code": [] if chosen is None else code_of(self.setups[chosen].run, tuning.records[chosen]),
            "run": None if self.recommended is None else str(self.folders.get(self.recommended)),
            "quality": None
            if self.recommended is None
            else msgspec.to_builtins(tuning.records[self.recommended].quality),
            "larger_losses": [
                {"overrides": self.setups[index].overrides, "loss": loss, "gain": gain}
                for index, loss, gain in self._larger_losses
            ],
            "rejected": [
                {"overrides": self.setups[index].overrides, **why._asdict()}
                for index, why in sorted(tuning.rejected.items())
            ],
            "setups": [
                {
                    "overrides": self.setups[index].overrides,
                    "outcome": self._fate(index),
                    "median_s": record.timings and record.timings.median_s,
                    "loss": tuning.loss_of(index),
                    **({"tokens_per_s": token_rate_of(record)} if generates(record) else {}),
                }
                for index, record in tuning.records.items()
            ],
            "notes": self.notes,
            "warnings": self.warnings,
        }


def _row_name(name: str, record: Record) -> str:
    """Shortens a setup's name. A language model's has its quant, and no keys whose values speak for themselves."""
    if generates(record):
        quant = record.request.params.get(QUANT)
        name = _PLAIN_KEYS.sub("", f"{name} {quant}" if quant and QUANT not in name else name)
    return name.replace(OPTION_PREFIX, "")


def _tokens_a_second(record: Record) -> str:
    return format_number(rate) if (rate := token_rate_of(record)) else "-"
