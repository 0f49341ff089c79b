"""The setups that `tune` chooses among."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from harness.config.overrides import Axes
from harness.config.schema import Role
from harness.config.spec import OPTION_PREFIX, role_of
from harness.config.workloads import declared_workloads
from harness.contract.forms import MODULE, ONNX
from harness.environments.recipe import Recipe, shipped_recipes
from harness.errors import UsageError
from harness.plan.expand import format_value
from harness.records.warnings import synthetic_work
from harness.stages import Planned
from harness.system.machine import cpu_float_types

Settings = dict[str, Any]
Plan = Callable[[Sequence[Settings]], list[Planned]]
_MOST_SETUPS = 1000
_OF_ANY_FRAMEWORK = ("framework.env.", "framework.packages")


class Setup(NamedTuple):
    """One of the choices, and the overrides that give it."""

    overrides: list[str]
    run: Planned
    # All of its keys.
    settings: Settings


def find_setups(axes: Axes, usual_framework: str, plan: Plan) -> list[Setup]:
    """Returns the setups that the call sweeps over, each once, with the defaults first."""
    fixed = {key: found[0] for key, found in axes.items() if len(found) == 1}
    swept = {key: found for key, found in axes.items() if len(found) > 1}
    if idle := [key for key in swept if role_of(key) in (Role.CALL, Role.LABEL)]:
        raise UsageError(f"{idle[0]} is no part of a setup. Give it one value.")
    # These say what is measured, so leaving one out would measure something else.
    defaults = {key: found[0] for key, found in swept.items() if role_of(key) in (Role.WORK, Role.CODE)}
    if usual_framework not in swept.get("framework", [usual_framework]):
        defaults["framework"] = swept["framework"][0]
    suggests_runtimes = not swept and fixed.get("limits.quality_loss") is not None
    if suggests_runtimes:
        choices = [defaults, *_suiting_the_model(plan([fixed])[0], fixed)]
    else:
        swept = swept or _worth_trying(plan([fixed])[0], fixed)
        if (count := math.prod(map(len, swept.values()))) > _MOST_SETUPS:
            raise UsageError(
                f"These are {count:,} setups, and tune takes {_MOST_SETUPS:,} at most. Sweep fewer values."
            )
        choices = [defaults, *(dict(zip(swept, each, strict=True)) for each in itertools.product(*swept.values()))]
    distinct: dict[str, Setup] = {}
    for choice, run in zip(choices, plan([fixed | each for each in choices]), strict=True):
        # Nobody asked for a suggestion that this machine or this release can't run.
        if not (suggests_runtimes and choice and run.install.refusal and run.install.refusal.name == "unsupported"):
            distinct.setdefault(run.point_id, Setup(_overrides(choice, run), run, fixed | choice))
    for _, run, _ in distinct.values():
        if run.model and run.model.work_deciding_inputs:
            raise UsageError(synthetic_work(run.model.name, run.model.work_deciding_inputs))
    _require_like_work(list(distinct.values()), swept)
    # A single int8 setup can still be brought within the limit.
    if len(distinct) < 2 and not suggests_runtimes:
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
        key = next((each for each in keys if each.startswith(("model", "workload"))), next(iter(swept), "model"))
        raise UsageError(
            f"The values of {key} are different work, so the smallest would win. Run tune once for each value."
        )


def _suiting_the_model(usual: Planned, fixed: Settings) -> Iterator[Settings]:
    """Yields the runtimes, dtypes and methods that may be the fastest for this model here, but for the fixed keys."""
    if not (model := usual.model):
        raise UsageError("limits.quality_loss judges a model's answers, and this workload runs none. Drop it.")
    # A translated model is seldom the fastest, and its framework takes long to install.
    direct = [
        each for each in shipped_recipes() if ONNX in each.forms or (model.form == MODULE and MODULE in each.forms)
    ]
    is_chosen = any(key.partition(".")[0] == "framework" and not key.startswith(_OF_ANY_FRAMEWORK) for key in fixed)
    for recipe in [usual.recipe] if is_chosen else direct:
        framework = {} if recipe.name == usual.recipe.name else {"framework": recipe.name}
        for dtype in [None] if "dtype" in fixed or model.dtype == "int8" else _quick_dtypes(recipe, usual):
            choice = framework | ({"dtype": dtype} if dtype else {})
            if (dtype or usual.spec.dtype.name) != "int8" or model.dtype == "int8" or "dtype.method" in fixed:
                yield choice
            else:
                # The other methods leave a convolution in floats.
                methods = ["static"] if model.layer_counts.is_convolutional else recipe.supports.methods
                yield from (choice | {"dtype.method": each} for each in methods)


def _quick_dtypes(recipe: Recipe, usual: Planned) -> list[str]:
    """Lists the dtypes that the framework has on the run's device, and that the device doesn't have to emulate."""
    device = usual.spec.device
    offered = [each for each in recipe.supports.devices.get(device.name, ()) if each != "float64"]
    return [each for each in offered if not device.is_cpu or each in ("int8", *cpu_float_types())]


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
