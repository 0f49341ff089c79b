"""`versus`, `bisect` and `tune`: the calls that choose their next run from the results so far."""

import argparse
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.api.pack import place_for_pack, read_run_to_pack, require_packable_keys, run_pack
from harness.api.sweep import Folder, python_call, run_sweep
from harness.compare.gate import Gate
from harness.compare.result import AS_MEASURED, Criteria
from harness.compare.verdicts import WITHIN
from harness.config import values
from harness.config.arguments import Call
from harness.config.composer import Composer
from harness.config.flags import duration, percent
from harness.config.overrides import Axes
from harness.config.schema import Role
from harness.config.spec import role_of
from harness.environments.history import Revision, commits_between, project_commits_between, releases_between
from harness.environments.recipe import find_recipe
from harness.errors import RigbenchError, UsageError
from harness.executors.finished import FinishedRun, SweepResult
from harness.executors.progress import Listener, Messages, Progress
from harness.executors.trials import Trials
from harness.packing.code import why_not_packable
from harness.plan.expand import expand, first_choices, format_value
from harness.records.reading import StoredRun
from harness.report.analysis.commands import format_layers
from harness.report.compare.comparisons import Comparisons, comparisons_of_versus
from harness.report.compare.data import versus_rows
from harness.report.text import first_few, quote_prose, shell_word
from harness.search.bisect import Bisection
from harness.search.bisect_report import BisectReport
from harness.search.search import run_search
from harness.search.setups import Setup, find_setups
from harness.search.tune import FloatLayers, Tuning
from harness.search.tune_report import TuneReport
from harness.search.worst_examples import on_the_worst_examples
from harness.stages import Planned, Versus

if TYPE_CHECKING:
    import pandas as pd

    from harness.packing.summary import Packed

_VERSION, _SOURCE, _PROJECT = _ORDERED_KEYS = "framework.version", "framework.source", "project"
_FORMS = f"{_VERSION}=1.24..1.32, {_SOURCE}=URL@OLD..NEW or {_PROJECT}=DIR@OLD..NEW"
# The last two dots, unless they are a path's.
_RANGE = re.compile(r"(.*[^./])\.{2,3}([^./].*)")

Amount = float | str | None


def versus(
    *overrides: str,
    within: Amount = None,
    budget: Amount = None,
    config_dir: Folder = None,
    progress: bool = False,
    **keys: Any,
) -> "pd.DataFrame":
    """Compares two values of the first key, as `rigbench versus` does, and returns a row for each comparison.

    The arguments are those of `run`. `within` is in percent, and `budget` in seconds or as "2m". The columns are the
    fields of `versus --json`, such as `verdict`, `ratio`, `interval`, `pairs` and `b.median_s`.
    """
    import pandas as pd

    with python_call(["--multirun", *overrides], config_dir, keys) as call:
        asked = read_versus(call, within, budget, Gate())
        result = run_versus(call, asked, Progress() if progress else Listener())
    if result.interrupted:
        raise KeyboardInterrupt
    return pd.json_normalize([row.pop("point") | row for row in versus_rows(comparisons_among(result.runs))])


def read_versus(call: Call, within: Amount, budget: Amount, gate: Gate) -> Versus:
    """Reads what is to be compared. The call's first key is the one that differs."""
    share, budget_s = _read_limits(within, budget)
    if not call.axes:
        raise UsageError("Name the key to compare and its two values, as in `versus framework.version=1.16,1.32`.")
    share = min(share or WITHIN, gate.limit or 1)
    return Versus(next(iter(call.axes)), share, budget_s, gate.slower, gate.memory)


def run_versus(call: Call, asked: Versus, listener: Listener, reports: tuple[Path, ...] = ()) -> SweepResult:
    """Measures each of the call's comparisons. `reports` are the files that the caller will write."""
    points = [replace(point, reports=reports) for point in expand(call.composer, call.axes, asked)]
    return run_sweep(call.composer, first_choices(call.composer, call.axes), points, listener)


def comparisons_among(runs: Sequence[FinishedRun], criteria: Criteria = AS_MEASURED) -> Comparisons:
    """Judges the comparisons that these runs were pairs of."""
    return comparisons_of_versus((StoredRun(each.folder, each.record) for each in runs), criteria)


def bisect(
    *overrides: str,
    all: bool = False,
    within: Amount = None,
    budget: Amount = None,
    config_dir: Folder = None,
    progress: bool = False,
    **keys: Any,
) -> dict[str, Any]:
    """Returns what `rigbench bisect --json` prints. The arguments are those of `versus`, and `all` is `--all`."""
    refuse_unordered(map(str, overrides))
    with python_call(["--multirun", *overrides], config_dir, keys) as call:
        report = run_bisect(call, within, budget, Messages() if progress else Listener(), measures_all=all)
    if not report.is_whole:
        raise KeyboardInterrupt
    return report.data


def run_bisect(call: Call, within: Amount, budget: Amount, listener: Listener, *, measures_all: bool) -> BisectReport:
    """Searches the call's range for changes, or with `measures_all` compares each revision with the next."""
    (share, budget_s), trials = _read_limits(within, budget), Trials(call, listener)
    with listener.working():
        key, revisions, settings = _read_range(call.composer, call.axes)
    kind = "releases" if key == "framework.version" else "commits"
    listener.say(f"There are {len(revisions):,} {kind} from {revisions[0].name} to {revisions[-1].name}")

    @functools.cache
    def planned(index: int) -> Planned:
        return trials.plan([settings | {key: revisions[index].value}])[0]

    def command(before: str, after: str) -> str:
        prefix = revisions[0].value.removesuffix(revisions[0].commit or revisions[0].name)
        shared = {key: f"{prefix}{before}..{after}"} | settings | {"threads": planned(0).request.threads}
        if prompt := shared.get("workload.prompt"):
            shared["workload.prompt"] = quote_prose(str(prompt)) or prompt
        words = [
            f"{name}={format_value(name, value)}" for name, value in shared.items() if role_of(name) is not Role.CALL
        ]
        words += [f"--config-dir={each}" for each in call.flags.config_dir]
        words += [f"--within={share * 100:g}"] if share else []
        return " ".join(["rigbench", "bisect", *map(shell_word, words)])

    project = planned(0).project
    title = project.folder.name if project and key == "project" else planned(0).recipe.title
    bisection = Bisection(revisions, Versus(key, share, budget_s), measures_all=measures_all)
    is_whole = run_search(bisection.search(), functools.partial(trials.attempt, planned))
    trials.name_the_records()
    return BisectReport(bisection, title, command, is_whole)


def refuse_unordered(overrides: Iterable[str]) -> None:
    """Refuses a range of a key without an order, before reading the arguments would complain of an odd value."""
    settings = (each.partition("=") for each in overrides)
    ranged = [key.lstrip("+") for key, _, value in settings if _RANGE.fullmatch(value)]
    if ranged and not set(ranged) & set(_ORDERED_KEYS):
        raise UsageError(
            f"{ranged[0]} has no order in time, so there is nothing to bisect. Give {_FORMS}. "
            "To compare two values of any key, use `versus`."
        )


def _read_range(composer: Composer, axes: Axes) -> tuple[str, list[Revision], dict[str, Any]]:
    """Returns the range's key, the revisions in it, and the other settings."""
    ends = {key: found for key in _ORDERED_KEYS if key in axes and (found := _RANGE.fullmatch(str(axes[key][0])))}
    if not ends:
        raise UsageError(f"Name a range to bisect, as in {_FORMS}.")
    if swept := [key for key, found in axes.items() if len(found) > 1]:
        raise UsageError(f"bisect follows one point, and {swept[0]} sweeps. Give it one value.")
    key, (old, new) = next((key, found.groups()) for key, found in ends.items())
    # This finds the other mistakes before anything is downloaded.
    (point, *_) = expand(composer, axes | {key: [old]})
    settings = {name: found[0] for name, found in axes.items() if name != key}
    if source := point.spec.framework.source if key == _SOURCE else None:
        return key, commits_between(source, new), settings
    if project := point.spec.project if key == _PROJECT else None:
        return key, project_commits_between(project, new), settings
    try:
        old, new = values.version(old), values.version(new)
    except ValueError as error:
        raise UsageError(f"{key}={old}..{new} is not valid. {error}") from None
    recipe = find_recipe(point.spec.framework.recipe or point.spec.framework.name, composer.folders)
    return key, releases_between(recipe, old, new), settings


def tune(
    *overrides: str,
    within: Amount = None,
    budget: Amount = None,
    pack: Folder = None,
    config_dir: Folder = None,
    progress: bool = False,
    **keys: Any,
) -> dict[str, Any]:
    """Returns what `rigbench tune --json` prints. The arguments are those of `versus`, and `pack` is `--pack`."""
    listener, folder = Messages() if progress else Listener(), None if pack is None else place_for_pack(pack)
    with python_call(["--multirun", *overrides], config_dir, keys) as call:
        report = run_tune(call, within, budget, listener, packs=bool(folder))
        if not report.is_whole:
            raise KeyboardInterrupt
        return report.data | ({"pack": pack_winner(report, folder, call.composer, listener).data} if folder else {})


def pack_winner(
    report: TuneReport, folder: Path, composer: Composer, listener: Listener, with_examples: bool = False
) -> "Packed":
    """Packs the setup that a tuning recommends."""
    if report.recommended is None:
        raise RigbenchError("No setup ran and gave right answers, so nothing was packed.")
    run = report.folders[report.recommended]
    try:
        packed = run_pack(*read_run_to_pack(run, (), composer, listener), folder, composer, listener, with_examples)
    except RigbenchError as failure:
        raise RigbenchError(f"{failure} The winner's run is {run}, for `rigbench pack`.") from None
    if (likeliest := report.tuning.favourite) is None or likeliest == report.recommended:
        return packed
    unconfirmed = (
        f"This is not {report.tuning.name_of(likeliest)}, whose lead was not confirmed. "
        f"To have that all the same, give `rigbench pack` its run, {report.folders[likeliest]}."
    )
    return packed.replace(remarks=[*packed.remarks, unconfirmed])


def run_tune(call: Call, within: Amount, budget: Amount, listener: Listener, *, packs: bool = False) -> TuneReport:
    """Tries the call's setups, and confirms the best against the defaults. If it `packs`, all must be packable."""
    (share, budget_s), trials = _read_limits(within, budget), Trials(call, listener)
    # For the mistakes that show only in the sweep as a whole.
    expand(call.composer, call.axes)
    setups = find_setups(call.axes, call.composer.tree({})["framework"]["name"], trials.plan)
    setups = _packable(setups, listener) if packs else setups

    def add(index: int, layers: Sequence[str]) -> list[str]:
        overrides, _, settings = setups[index]
        settings = settings | {"dtype.keep": list(layers)}
        setups.append(
            Setup([*overrides, f"dtype.keep={format_layers(list(layers))}"], trials.plan([settings])[0], settings)
        )
        return setups[-1].overrides

    def rank(index: int) -> list[str]:
        return trials.rank_layers(on_the_worst_examples(setups[index].run, tuning.records[index]))

    is_limited = setups[0].run.spec.limits.quality_loss is not None
    layers = FloatLayers(rank, add) if is_limited else None
    tuning = Tuning([each.overrides for each in setups], share, budget_s, layers)
    is_whole = run_search(tuning.search(), functools.partial(trials.attempt, lambda index: setups[index].run))
    trials.name_the_records()
    return TuneReport(tuning, setups, is_whole, trials.folders)


def _packable(setups: list[Setup], listener: Listener) -> list[Setup]:
    """Returns the setups that a pack can hold, and refuses the search unless the defaults are among them."""
    for each in setups:
        require_packable_keys(each.run.spec)
    if why_not := why_not_packable(setups[0].run):
        raise UsageError(f"This setup can't be packed. {why_not}")
    if left_out := [" ".join(each.overrides) for each in setups if why_not_packable(each.run)]:
        listener.say(f"Leaving out what no pack can hold: {first_few(left_out)}")
    return [each for each in setups if not why_not_packable(each.run)]


def _read_limits(within: Amount, budget: Amount) -> tuple[float | None, float | None]:
    """Returns a search's `within` as a share, and its `budget` in seconds."""
    try:
        percentage = None if within is None else percent(str(within))
        budget_s = None if budget is None else duration(str(budget))
    except argparse.ArgumentTypeError as error:
        raise UsageError(f"{error}.") from None
    if percentage is not None and not 0 < percentage < 100:
        raise UsageError("--within must lie between 0 and 100. Give a percentage such as 2.")
    return percentage and percentage / 100, budget_s
