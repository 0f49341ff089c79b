"""An experiment's cases: sets of overrides that may sweep."""

from dataclasses import dataclass
from typing import Any

from omegaconf import OmegaConf

from harness.config.composer import Composer
from harness.config.overrides import Axes, read_arguments, read_mapping
from harness.config.spec import statuses
from harness.errors import UsageError

_SIZES = ("quick", "full")


@dataclass(frozen=True)
class Case:
    axes: Axes
    expect: tuple[str, ...] | None = None


def read_cases(composer: Composer, choices: dict[str, str], size: str | None) -> list[Case]:
    """The cases of the config that `choices` compose. Without an experiment there is one."""
    config = composer.config(choices)
    swept = OmegaConf.select(config, "hydra.sweeper.params")
    hydras_own = read_mapping(dict(swept or {}), composer)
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
        common = _read_case(shared, composer, size)
        cases = []
        for number, written in enumerate(listed, start=1):
            where = f"{experiment['file']}, case {number}"
            case = _read_case(written, composer, size)
            cases.append(Case(hydras_own | common.axes | case.axes, case.expect or common.expect))
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
    return cases


def _read_case(written: Any, composer: Composer, size: str) -> Case:
    if not isinstance(written, dict):
        written = {"overrides": written}
    written = dict(written)
    sized = {name: written.pop(name, None) for name in _SIZES}.get(size)
    try:
        expect = statuses(_as_list(written.pop("expect", None))) or None
    except ValueError as error:
        raise UsageError(f"'expect' must list statuses. {error}") from None
    lines = written.pop("overrides", None) or []
    if isinstance(lines, dict):
        axes = read_mapping(lines, composer)
    else:
        arguments = lines if isinstance(lines, list) else str(lines).split()
        axes = read_arguments(map(str, arguments), composer, multirun=True)
    axes |= read_mapping(written, composer)
    if "experiment" in axes:
        raise UsageError("A case can't name an experiment. Run several with experiment=a,b.")
    if sized is None:
        return Case(axes, expect)
    for_size = _read_case(sized, composer, size)
    return Case(axes | for_size.axes, for_size.expect or expect)


def _as_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",")] if isinstance(value, str) else value or []
