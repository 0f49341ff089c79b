"""The setups that `tune` chooses among."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from harness.config.overrides import Axes
from harness.config.schema import Role
from harness.config.spec import OPTION_PREFIX, role_of
from harness.config.workloads import declared_workloads
from harness.contract.forms import GGUF, HUB, MODULE, ONNX
from harness.contract.job import QUANTISED
from harness.environments.recipe import Recipe, shipped_recipes
from harness.errors import UsageError
from harness.plan.expand import format_value
from harness.records.warnings import synthetic_work
from harness.stages import Planned
from harness.system.machine import cpu_float_types, host_arch, host_platform

Settings = dict[str, Any]
Plan = Callable[[Sequence[Settings]], list[Planned]]
_MOST_SETUPS = 1000
_OF_ANY_FRAMEWORK = ("framework.env.", "framework.packages")
_CHOOSE_THE_TEXT = ("model.input", "model.text_column", "workload.scored_tokens")
# Its CPU backend serves to test answers, and is many times slower than any other runtime.
_ONLY_ON_METAL = ("mlx",)
# llama.cpp's types between eight bits and four, where many a limit falls.
_BETWEEN_SIZES = ("Q6_K", "Q5_K_M")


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
        usual = plan([fixed])[0]
        suiting = _suiting_generation if _generates(usual) else _suiting_the_model
        choices = [defaults, *suiting(usual, fixed)]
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
    if (texts := [key for key in swept if key in _CHOOSE_THE_TEXT]) and _generates(next(iter(distinct.values())).run):
        raise UsageError(f"{texts[0]} chooses the text that the loss is taken on, and is no setup. Give it one value.")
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
    for recipe in [usual.recipe] if _chooses_a_framework(fixed) else direct:
        framework = {} if recipe.name == usual.recipe.name else {"framework": recipe.name}
        # Four bits can be checked only in generation.
        dtypes = [each for each in _quick_dtypes(recipe, usual.spec.device.name) if each != "int4"]
        for dtype in [None] if "dtype" in fixed or model.dtype == "int8" else dtypes:
            choice = framework | ({"dtype": dtype} if dtype else {})
            if (dtype or usual.spec.dtype.name) != "int8" or model.dtype == "int8" or "dtype.method" in fixed:
                yield choice
            else:
                # The other methods leave a convolution in floats.
                methods = ["static"] if model.layer_counts.is_convolutional else _methods(recipe, "int8")
                yield from (choice | {"dtype.method": each} for each in methods)


def _suiting_generation(usual: Planned, fixed: Settings) -> list[Settings]:
    """Returns the runtimes, devices and weights that may generate the fastest here, but for the fixed keys."""
    if not (usual.model and usual.model.generates):
        return []
    choices = []
    for recipe in [usual.recipe] if _chooses_a_framework(fixed) else _language_runtimes(usual):
        for device in _devices_for(recipe, usual, fixed):
            where = {"framework": recipe.name} if recipe.name != usual.recipe.name else {}
            where |= {"device": device} if device != usual.spec.device.name else {}
            choices += [where | each for each in _weights_for(recipe, device, usual, fixed)]
    # A token's time goes with the size of the weights, so a budget is best spent on the quantised ones.
    return sorted(choices, key=lambda each: each.get("dtype") not in QUANTISED)


def _language_runtimes(usual: Planned) -> list[Recipe]:
    """Lists the frameworks that generate, and that take the run's model in some form."""
    assert usual.model
    forms = {GGUF} if usual.model.form == GGUF else {MODULE, ONNX, *[HUB, GGUF] * (usual.model.source_format == "hub")}
    return [each for each in shipped_recipes() if "generate" in each.workloads and forms.intersection(each.forms)]


def _devices_for(recipe: Recipe, usual: Planned, fixed: Settings) -> list[str]:
    """Lists the run's device, and on Apple silicon its GPU for the runtimes that are made for language models."""
    is_apple_silicon = (host_platform(), host_arch()) == ("mac", "arm64")
    devices = [usual.spec.device.name]
    if is_apple_silicon and recipe.takes in (HUB, GGUF) and "device" not in fixed:
        devices.append("metal")
    if recipe.name in _ONLY_ON_METAL and not _chooses_a_framework(fixed):
        devices = [each for each in devices if each == "metal" and is_apple_silicon]
    return [each for each in dict.fromkeys(devices) if each in recipe.supports.devices]


def _weights_for(recipe: Recipe, device: str, usual: Planned, fixed: Settings) -> Iterator[Settings]:
    """Yields each dtype of a language model, in each way that the framework quantises to it."""
    assert usual.model
    if usual.model.dtype in QUANTISED or any(OPTION_PREFIX + name in fixed for name in recipe.dtype_options):
        yield {}
        return
    # llama.cpp widens 16-bit weights as it reads them, which is quick on any CPU.
    quick = dict.fromkeys([*_quick_dtypes(recipe, device), *["float16"] * (recipe.takes == GGUF)])
    for dtype in [usual.spec.dtype.name] if "dtype" in fixed else quick:
        choice = {} if "dtype" in fixed else {"dtype": dtype}
        # The ranges of the activations change as it generates, so they can't be calibrated.
        methods = [] if "dtype.method" in fixed else [each for each in _methods(recipe, dtype) if each != "static"]
        yield from [choice | {"dtype.method": each} for each in methods] or [choice]
        for name, option in recipe.dtype_options.items():
            further = (each for each in (*_BETWEEN_SIZES, *option.worth_trying) if each in option.dtypes.get(dtype, ()))
            yield from (choice | {OPTION_PREFIX + name: each} for each in further)


def _generates(run: Planned) -> bool:
    return run.spec.workload.check == "generation"


def _chooses_a_framework(fixed: Settings) -> bool:
    return any(key.partition(".")[0] == "framework" and not key.startswith(_OF_ANY_FRAMEWORK) for key in fixed)


def _methods(recipe: Recipe, dtype: str) -> list[str]:
    return [name for name, method in recipe.supports.methods.items() if dtype in method.dtypes]


def _quick_dtypes(recipe: Recipe, device: str) -> list[str]:
    """Lists the dtypes that the framework has on a device, and that the device doesn't have to emulate."""
    offered = [each for each in recipe.supports.devices.get(device, ()) if each != "float64"]
    return [each for each in offered if not device.endswith("cpu") or each in (*QUANTISED, *cpu_float_types())]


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
