"""Reads an experiment's cases, each a set of overrides that may sweep."""

from typing import Any

from omegaconf import OmegaConf

from harness.config import values
from harness.config.composer import Composer
from harness.config.overrides import Axes, read_arguments, read_axes
from harness.config.spec import statuses
from harness.config.user_text import unseal
from harness.errors import UsageError, suggest
from harness.frozen import Frozen

_SIZES = ("quick", "full")
_CLOSING_COMMANDS = ("summary", "repairs", "report", "compare")
# The commands that close an experiment, each with its arguments.
Closing = tuple[tuple[str, ...], ...]


class Expectation(Frozen):
    """The statuses that a case is expected to end with."""

    statuses: tuple[str, ...]
    # A status other than `ok` counts only if its reason says this.
    because: str | None = None

    def is_met(self, status: str, reason: str | None) -> bool:
        """Tells whether a run ended as expected."""
        return status in self.statuses and (status == "ok" or (self.because or "") in (reason or ""))


class Case(Frozen):
    """One entry of an experiment, with the values of each of its keys."""

    axes: Axes
    expect: Expectation | None = None
    closing: Closing = ()
    # "cpu" or "gpu": the case is left out on the other kind of device.
    only_on: str | None = None
    # The key whose two values take turns, and the share within which they count as the same.
    versus: str | None = None
    within: float | None = None


def read_cases(composer: Composer, choices: dict[str, str], size: str | None) -> list[Case]:
    """Returns the cases of the config that `choices` compose. Without an experiment there is one."""
    config = composer.config(choices)
    swept = OmegaConf.select(config, "hydra.sweeper.params")
    hydras_own = read_axes(unseal(OmegaConf.to_container(swept)) if swept else {}, composer)
    experiment = composer.tree(choices).get("experiment")
    if not experiment:
        return [Case(hydras_own)]
    shared = dict(experiment["content"])
    shared.pop("description", None)
    listed = shared.pop("cases", [{}])
    size = size or shared.get("size") or config.size
    where = experiment["file"]
    try:
        if not isinstance(listed, list) or not listed:
            raise UsageError("'cases' must be a list, with a '- ' before each case.")
        closing = _read_closing(shared.pop("ends_with", None))
        common = _read_case(shared, composer, size)
        cases = []
        for number, written in enumerate(listed, start=1):
            where = f"{experiment['file']}, case {number}"
            case = _read_case(written, composer, size)
            axes = hydras_own | common.axes | case.axes
            cases.append(_overlay(common, case).replace(axes=axes, closing=closing))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    return cases


def _read_case(written: Any, composer: Composer, size: str) -> Case:
    """Reads one case, with what it sets for this size laid over it."""
    if not isinstance(written, dict):
        written = {"overrides": written}
    written = dict(written)
    sized = {name: written.pop(name, None) for name in _SIZES}.get(size)
    listed, because = written.pop("expect", None), written.pop("because", None)
    try:
        expected = statuses([part.strip() for part in listed.split(",")] if isinstance(listed, str) else listed or [])
    except ValueError as error:
        raise UsageError(f"'expect' must list statuses. {error}") from None
    if because is not None and not expected:
        raise UsageError("'because' narrows an 'expect', and there is none. Add one.")
    expect = Expectation(expected, None if because is None else str(because)) if expected else None
    if (only_on := written.pop("only_on", None)) not in (None, "cpu", "gpu"):
        raise UsageError(f"only_on={only_on} is not valid. Give cpu or gpu.")
    versus, within = written.pop("versus", None), written.pop("within", None)
    try:
        within = None if within is None else values.share(f"{str(within).removesuffix('%')}%")
    except ValueError:
        raise UsageError(f"within={within} is not valid. Give a percentage such as 2.") from None
    lines = written.pop("overrides", None) or []
    if isinstance(lines, dict):
        axes = read_axes(lines, composer)
    else:
        arguments = lines if isinstance(lines, list) else str(lines).split()
        axes = read_arguments(map(str, arguments), composer, multirun=True)
    axes |= read_axes(written, composer)
    if "experiment" in axes:
        raise UsageError("A case can't name an experiment. Run several with experiment=a,b.")
    case = Case(axes, expect, only_on=only_on, versus=None if versus is None else str(versus), within=within)
    return case if sized is None else _overlay(case, _read_case(sized, composer, size))


def _overlay(general: Case, special: Case) -> Case:
    """Returns the general case, with all that the special one sets in place of its own."""
    given = {name: value for name, value in special.as_dict().items() if value}
    return general.replace(**given).replace(axes=general.axes | special.axes)


def _read_closing(written: Any) -> Closing:
    """Reads the commands under `ends_with`."""
    try:
        closing = values.list_of(values.command)(written or [])
    except ValueError as error:
        raise UsageError(f"'ends_with' must list commands. {error}") from None
    if unknown := [command for command, *_ in closing if command not in _CLOSING_COMMANDS]:
        raise UsageError(f"An experiment can't end with '{unknown[0]}'. {suggest(unknown[0], _CLOSING_COMMANDS)}")
    return closing
