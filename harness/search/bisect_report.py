"""What `bisect` found: as data, and as a text that is also Markdown for the framework's tracker."""

import statistics
from collections.abc import Callable, Iterator
from typing import Any

from harness.compare.result import ComparisonResult
from harness.frozen import Frozen
from harness.records.conditions import machine_of
from harness.records.profiles import OperatorChange, changed_operators
from harness.records.record import IF_WRONG, TIMED, TRY_BLAME, Record
from harness.report.compare.sentences import caveats, changes_in_words, ratio_in_words
from harness.report.formats.markdown import code_span, escape
from harness.report.text import command_without_home, first_few, format_ratio, without_home
from harness.search.bisect import ANSWER, STATUS, TIME, Bisection, Difference
from harness.search.search import Trial
from harness.system.credentials import mask_text
from harness.system.text import format_count, format_seconds, one_line

_CHANGES_OF_ANSWER = {("ok", "wrong"): "became wrong", ("wrong", "ok"): "became right"}


class BisectReport(Frozen):
    """A bisection's result, with its exit status, its text and its data."""

    bisection: Bisection
    # The framework's.
    title: str
    # Gives the command that bisects between the revisions of two names.
    command: Callable[[str, str], str]
    is_whole: bool

    def _name(self, index: int) -> str:
        return self.bisection.revisions[index].name

    @property
    def _records(self) -> list[Record]:
        return [record for trial in self.bisection.trials.values() for side in trial.records for record in side]

    @property
    def exit_status(self) -> int:
        if not self.is_whole:
            return 130
        return int(not (self.bisection.changes or any(trial.judged for trial in self.bisection.trials.values())))

    @property
    def machine(self) -> str | None:
        return machine_of(self._records[-1].host).description if self._records else None

    @property
    def headline(self) -> str:
        return self._finding + (" The benchmark is flaky." if self.bisection.flaky else "")

    @property
    def _finding(self) -> str:
        bisection, ends = self.bisection, self.bisection.ends
        span = f"from {self._name(ends.before if ends else 0)} to {self._name(ends.after if ends else -1)}"
        if not self.is_whole:
            return f"{self.title} {span}: interrupted. Add resume=true to go on."
        if len(bisection.changes) == 1:
            return f"{self.title} {self._in_brief(bisection.changes[0])}"
        if bisection.changes:
            return f"{self.title} changed {format_count(len(bisection.changes), 'time')} {span}."
        if self.exit_status:
            failed = next(each for each in reversed(self._records) if each.status not in TIMED)
            return f"{self.title} could not be compared {span}. A run ended {_status_text(failed)}"
        if ends and ends.kinds:
            return f"{self.title} changed {span}, but no single step was confirmed as the cause."
        if bisection.undecided:
            return f"{self.title} may or may not have changed {span}."
        if bisection.flaky:
            return f"{self.title} shows no change of over {bisection.within * 100:g}% in time {span}."
        return f"{self.title} shows no change {span}: none of over {bisection.within * 100:g}% in time, and no other."

    def _in_brief(self, change: Difference) -> str:
        trial, found = change.trial, []
        if TIME in change.kinds and trial.judged:
            found.append(f"a step takes {format_ratio(trial.judged.ratio)} times as long")
        if ANSWER in change.kinds:
            found.append(f"the answer {_CHANGES_OF_ANSWER.get((trial.status(0), trial.status(1)), 'changed')}")
        if STATUS in change.kinds:
            found.append(f"the run went from {trial.status(0)} to {trial.status(1)}")
        return f"from {self._name(change.before)} to {self._name(change.after)}: {', and '.join(found)}."

    def _details(self, change: Difference) -> Iterator[str]:
        trial, judged = change.trial, change.trial.judged
        if subject := self.bisection.revisions[change.after].subject:
            yield f"Commit {self._name(change.after)}: {code_span(without_home(mask_text(subject)))}"
        if between := self._between(change):
            yield f"The cause may also lie in {', '.join(between)}, which could not be measured."
        if judged:
            steps = " to ".join(format_seconds(_step_s(trial, side)) for side in range(2))
            yield f"Step: from {steps} ({ratio_in_words(judged)}, {format_count(judged.pairs or 0, 'pair')})."
            yield from map(escape, caveats(_timed_pairs(trial, self._name(change.before), self._name(change.after))))
        if operators := _operators(change):
            yield f"Operators: {escape(changes_in_words(operators))}."
        for side, index in enumerate((change.before, change.after)):
            if trial.status(side) != "ok":
                yield f"{self._name(index)} ends {_status_text(trial.best(side))}"
        yield f"To repeat it: {code_span(command_without_home(self._repeating(change)))}"

    def _between(self, change: Difference) -> list[str]:
        return list(map(self._name, range(change.before + 1, change.after)))

    def _repeating(self, change: Difference) -> str:
        return self.command(self._name(change.before), self._name(change.after))

    @property
    def notes(self) -> list[str]:
        ends, notes = self.bisection.ends, []
        if ends and self.is_whole and ends.after - ends.before > 1:
            judged = ends.trial.judged
            if judged and not ends.kinds:
                notes.append("Only the ends were compared. With --all, a change that was undone in between shows too.")
            elif judged and TIME in ends.kinds and self.bisection.changes and not self._explains(judged.ratio):
                ratio = format_ratio(judged.ratio)
                notes.append(f"Between the ends the ratio is {ratio}, so there are other changes. --all lists each.")
        if undecided := [f"{self._name(each.before)} to {self._name(each.after)}" for each in self.bisection.undecided]:
            notes.append(f"The time is undecided from {first_few(undecided)}. Add resume=true and a larger --budget.")
        if flaky := sorted(self.bisection.flaky.items()):
            counts = (f"{len(runs)} of {self.bisection.starts[index]} at {self._name(index)}" for index, runs in flaky)
            notes.append(
                "Some starts failed where others of the same revision didn't, and were passed over: "
                f"{first_few(counts)}. The last ended {_status_text(flaky[-1][1][-1])}"
            )
        of_models = (each for each in self._records if each.status == "ok" and each.request.model)
        if any(each.correctness.passed is None for each in of_models):
            notes.append("Some answers could not be checked, so a change of the answer may have been missed.")
        return notes

    def _explains(self, whole: float) -> bool:
        reach = (1 + self.bisection.within) ** 2
        intervals = [each.trial.judged.interval for each in self.bisection.changes if each.trial.judged]
        return any(low / reach <= whole <= high * reach for low, high in filter(None, intervals))

    @property
    def text(self) -> str:
        changes, blocks = self.bisection.changes, [[self.headline]]
        for change in changes:
            if len(changes) > 1 or not self.is_whole:
                blocks.append([f"{self.title} {self._in_brief(change)}"])
            blocks.append([f"- {line}" for line in self._details(change)])
        stepped_over = sorted(self.bisection.stepped_over.items())
        remarks = [f"{self._name(index)} was stepped over. It ended {_status_text(why)}" for index, why in stepped_over]
        remarks += [*self.notes, *([f"Machine: {self.machine}."] if self.machine else [])]
        blocks += [[remark] for remark in remarks]
        return "\n\n".join("\n".join(map(one_line, block)) for block in blocks) + "\n"

    def _change_data(self, change: Difference, kind: str) -> dict[str, Any]:
        judged, (before, after) = change.trial.judged, (self.bisection.revisions[each] for each in change[:2])
        return {
            "before": before.commit or before.name,
            "after": after.commit or after.name,
            "kind": kind,
            "ratio": judged and judged.ratio,
            "interval": judged and judged.interval,
            "operators": [each.as_dict() for each in _operators(change)],
            "statuses": [change.trial.status(side) for side in range(2)],
            "reasons": [change.trial.best(side).reason for side in range(2)],
            "between": self._between(change),
            "command": self._repeating(change),
        }

    @property
    def data(self) -> dict[str, Any]:
        return {
            "answer": self.headline,
            "changes": [self._change_data(each, kind) for each in self.bisection.changes for kind in each.kinds],
            "stepped_over": [
                {"name": self._name(index), "status": why.status, "reason": why.reason}
                for index, why in sorted(self.bisection.stepped_over.items())
            ],
            "flaky": [
                {"name": self._name(index), "failed": len(runs), "starts": self.bisection.starts[index]}
                for index, runs in sorted(self.bisection.flaky.items())
            ],
            "notes": self.notes,
            "machine": self.machine,
        }


def _status_text(record: Record) -> str:
    """Says how a run ended, without the advice to try another version, which is what a bisection does."""
    reason = (record.reason or "").replace(f"{IF_WRONG} {TRY_BLAME}", TRY_BLAME).removesuffix(IF_WRONG).strip()
    # It may quote a compiler or an exception.
    return f"{record.status}. {code_span(without_home(reason)) if reason else ''}".strip()


def _step_s(trial: Trial, side: int) -> float:
    return statistics.median(each.timings.median_s for each in trial.records[side] if each.timings)


def _operators(change: Difference) -> list[OperatorChange]:
    trial = change.trial
    if not (trial.judged and TIME in change.kinds):
        return []
    ratio = _timed_pairs(trial).typical_ratio or trial.judged.ratio
    return changed_operators(trial.records[0], trial.records[1], _step_s(trial, 0), ratio)


def _timed_pairs(trial: Trial, before: str = "A", after: str = "B") -> ComparisonResult:
    timed = [[each for each in side if each.pair and each.pair.ratio] for side in trial.records]
    return ComparisonResult(timed, (before, after))
