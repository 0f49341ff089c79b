"""The setups that `tune` chooses among."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from harness.config.overrides import Axes
from harness.config.schema import Role
from harness.config.spec import OPTION_PREFIX, role_of
from harness.config.workloads import declared_workloads
from harness.errors import UsageError
from harness.plan.expand import format_value
from harness.records.warnings import synthetic_work
from harness.stages import Planned

Settings = dict[str, Any]
_MOST_SETUPS = 1000


class Setup(NamedTuple):
    """One of the choices, and the overrides that give it."""

    overrides: list[str]
    run: Planned


def find_setups(axes: Axes, usual_framework: str, plan: Callable[[Sequence[Settings]], list[Planned]]) -> list[Setup]:
    """Returns the setups that the call sweeps over, each once, with the defaults first."""
    fixed = {key: found[0] for key, found in axes.items() if len(found) == 1}
    swept = {key: found for key, found in axes.items() if len(found) > 1}
    if idle := [key for key in swept if role_of(key) in (Role.CALL, Role.LABEL)]:
        raise UsageError(f"{idle[0]} is no part of a setup. Give it one value.")
    # These say what is measured, so leaving one out would measure something else.
    defaults = {key: found[0] for key, found in swept.items() if role_of(key) in (Role.WORK, Role.CODE)}
    if usual_framework not in swept.get("framework", [usual_framework]):
        defaults["framework"] = swept["framework"][0]
    swept = swept or _worth_trying(plan([fixed])[0], fixed)
    if (count := math.prod(map(len, swept.values()))) > _MOST_SETUPS:
        raise UsageError(f"These are {count:,} setups, and tune takes {_MOST_SETUPS:,} at most. Sweep fewer values.")
    choices = [defaults, *(dict(zip(swept, each, strict=True)) for each in itertools.product(*swept.values()))]
    distinct: dict[str, Setup] = {}
    for choice, run in zip(choices, plan([fixed | each for each in choices]), strict=True):
        distinct.setdefault(run.point_id, Setup(_overrides(choice, run), run))
    for _, run in distinct.values():
        if run.model and run.model.work_deciding_inputs:
            raise UsageError(synthetic_work(run.model.name, run.model.work_deciding_inputs))
    _require_like_work(list(distinct.values()), swept)
    if len(distinct) < 2:
        raise UsageError("All the values that are swept give the same setup. Sweep others, as in threads=1,2.")
    return list(distinct.values())


def _require_like_work(setups: Sequence[Setup], swept: Axes) -> None:
    """Refuses setups whose work is known to differ before they run. Their answers tell of the others."""

    def work_of(run: Planned) -> object:
        workload = run.spec.workload
        same = (*declared_workloads()[workload.name].setup_keys, "batches", "path", "params")
        options = {name: value for name, value in workload.options.items() if name not in same}
        return workload.name, options, run.model and sorted(each.shape_at(1) for each in run.model.inputs.values())

    if other := next((each for each in setups if work_of(each.run) != work_of(setups[0].run)), None):
        keys = [each.partition("=")[0] for each in other.overrides if each not in setups[0].overrides]
        key = next((each for each in keys if each.startswith(("model", "workload"))), next(iter(swept)))
        raise UsageError(
            f"The values of {key} are different work, so the smallest would win. Run tune once for each value."
        )


def _worth_trying(run: Planned, fixed: Settings) -> Axes:
    """Returns the options that the recipe marks as worth trying for this run, with their values."""
    request = run.request.as_dict()
    axes: Axes = {
        OPTION_PREFIX + name: [option.default, *option.worth_trying]
        for name, option in run.recipe.options.items()
        if option.worth_trying
        and OPTION_PREFIX + name not in fixed
        and all(request[key] == value for key, value in option.worth_trying_with.items())
    }
    if not axes:
        raise UsageError(
            f"{run.recipe.title} has no further option that is worth trying. "
            "Sweep the keys to choose among, as in threads=1,2 or dtype=float32,bfloat16."
        )
    return axes


def _overrides(choice: Settings, run: Planned) -> list[str]:
    """Returns a choice as overrides, without the options that are at their default, or another framework's."""
    return [
        f"{key}={format_value(key, value)}"
        for key, value in choice.items()
        if not key.startswith(OPTION_PREFIX) or key.removeprefix(OPTION_PREFIX) in run.spec.framework.options
    ]
