"""What a recipe says will not run as asked."""

from collections.abc import Iterable

from harness.config.spec import RunSpec
from harness.environments.recipe import Recipe
from harness.errors import UnsupportedError
from harness.models.model import Model
from harness.worker.job import POLICIES


def require_support(recipe: Recipe, spec: RunSpec, model: Model | None) -> None:
    supports, device = recipe.supports, spec.device.name
    _require(recipe, "device", device, supports.devices)
    _require(recipe, "dtype", spec.dtype.name, supports.devices[device], f" on {device}")
    for workload in (spec.workload.name, spec.workload.in_worker):
        _require(recipe, "workload", workload, supports.workloads)
    _require(
        recipe, "algo", spec.algo.name, [*(supports.kernels if device == "cpu" else ()), *POLICIES], f" on {device}"
    )
    if spec.dtype.name == "int8" and not model:
        raise UnsupportedError(f"int8 quantises a network, and workload={spec.workload.name} has none. Use float32.")
    if spec.verify == "full" and not recipe.verify.suite:
        raise UnsupportedError(f"The recipe of {recipe.title} names no test suite. Use verify=quick, or add one to it.")
    if model and model.lacking and not supports.onnx_files:
        raise UnsupportedError(
            f"This model uses {model.lacking}, which Rigbench can't translate for {recipe.title}. "
            "It still runs with framework=onnxruntime."
        )


def _require(recipe: Recipe, group: str, asked: str, offered: Iterable[str], where: str = "") -> None:
    if asked not in offered:
        why = f" {recipe.supports.why_not[asked]}" if asked in recipe.supports.why_not else ""
        raise UnsupportedError(
            f"{recipe.title} can't run {group}={asked}{where}.{why} Use {group}={' or '.join(offered)}, "
            "or another framework."
        )
