"""What a recipe says will not run as asked."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from harness.config.spec import RunSpec
from harness.contract.job import POLICIES
from harness.environments.recipe import Recipe, shipped_recipes
from harness.errors import UnsupportedError
from harness.models.model import Model
from harness.plan.scripts import declared_dtype

if TYPE_CHECKING:
    from harness.models.sources.module_source import ModuleSource


def dtype_of_its_own(recipe: Recipe, spec: RunSpec, model: Model | None) -> str | None:
    """Where no dtype was asked for, a file runs in the one that it computes in, if the framework can do that."""
    if not model:
        return declared_dtype(spec)
    if model.dtype in (None, "float32") or (model.dtype == "float64" and not model.lacking and len(model.inputs) == 1):
        # The first release ran a plain float64 file in float32, and that point keeps its meaning.
        return None
    if recipe.takes == "onnx":
        return model.dtype
    return model.dtype if model.dtype in recipe.supports.devices.get(spec.device.name, ()) else None


def require_support(recipe: Recipe, spec: RunSpec, model: Model | None) -> None:
    supports, device = recipe.supports, spec.device.name
    _require(recipe, "device", device, supports.devices)
    own_dtype = (model.dtype if recipe.takes == "onnx" else None) if model else declared_dtype(spec)
    if own_dtype != spec.dtype.name:
        _require(recipe, "dtype", spec.dtype.name, supports.devices[device], f" on {device}")
    if spec.dtype.mixed and not supports.mixed:
        raise UnsupportedError(f"{recipe.title} has no mixed precision. Drop dtype.mixed, or use another framework.")
    for workload in (spec.workload.name, spec.workload.in_worker):
        _require(recipe, "workload", workload, recipe.workloads)
    _require(
        recipe, "algo", spec.algo.name, [*(supports.kernels if device == "cpu" else ()), *POLICIES], f" on {device}"
    )
    if spec.dtype.name == "int8" and not (model or own_dtype):
        raise UnsupportedError(f"int8 quantises a network, and workload={spec.workload.name} has none. Use float32.")
    if spec.verify == "full" and not recipe.verify.suite:
        raise UnsupportedError(f"The recipe of {recipe.title} names no test suite. Use verify=quick, or add one to it.")
    if model:
        _require_model_support(recipe, spec, model)


def _require_module_support(recipe: Recipe, spec: RunSpec, model: Model, module: "ModuleSource") -> None:
    if not model.has_batch and (set(spec.batches) != {1} or spec.workload.name == "max_batch"):
        raise UnsupportedError(
            "The module has no batch, or raises when that axis of its inputs grows. Name the axis with "
            "model.batch_dim, or use batch=1, which runs its example as it is."
        )
    if spec.workload.has_backward_pass and not recipe.supports.modules:
        raise UnsupportedError(
            f"{recipe.title} gets a module as its export, whose parameters are folded and no longer the module's. "
            "Use framework=torch, or workload=forward."
        )
    if spec.workload.has_backward_pass and not module.description.learns:
        raise UnsupportedError("The module has no trainable parameter, or no output of floats. Use workload=forward.")
    if spec.algo.name not in POLICIES and recipe.supports.modules:
        raise UnsupportedError(f"A module chooses its own kernels, so algo={spec.algo.name} can't apply. Drop it.")


def _require_model_support(recipe: Recipe, spec: RunSpec, model: Model) -> None:
    if spec.workload.check == "generation" and not (model.module and model.module.generates):
        raise UnsupportedError(
            f"{model.name} is no causal language model of transformers, so it can't generate. "
            "Use workload=forward, or such a model, as in model.id=distilbert/distilgpt2."
        )
    if model.module:
        _require_module_support(recipe, spec, model, model.module)
    if not model.has_batch and (set(spec.batches) != {1} or spec.workload.name == "max_batch"):
        shapes = "; ".join(f"{name} {list(each.shape)}" for name, each in model.inputs.items())
        raise UnsupportedError(
            f"The file doesn't say which dimension of {shapes} is the batch. Name it with model.batch_dim=INDEX, "
            "or run the file's own shape with batch=1."
        )
    if model.lacking and not recipe.runs_files:
        raise untranslatable(recipe, model.lacking)
    if model.lacking and spec.workload.has_backward_pass:
        raise UnsupportedError(f"This model uses {model.lacking}, which has no gradient here. Use workload=forward.")


def untranslatable(recipe: Recipe, lacking: str) -> UnsupportedError:
    others = " or ".join(each.name for each in shipped_recipes() if each.runs_files)
    return UnsupportedError(
        f"This model uses {lacking}, which Rigbench can't translate for {recipe.title}. "
        f"It still runs with framework={others}."
    )


def _require(recipe: Recipe, group: str, asked: str, offered: Iterable[str], where: str = "") -> None:
    if asked not in offered:
        why = f" {recipe.supports.why_not[asked]}" if asked in recipe.supports.why_not else ""
        raise UnsupportedError(
            f"{recipe.title} can't run {group}={asked}{where}.{why} Use {group}={' or '.join(offered)}, "
            "or another framework."
        )
