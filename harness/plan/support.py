"""Decides from a recipe whether a point can run as asked, in which dtype, and by which conversions of its model."""

import ast
import functools
from collections.abc import Iterable

from harness.config.spec import DTYPES, RunSpec
from harness.contract.forms import GGUF, HUB, MODULE, ONNX
from harness.contract.job import POLICIES, QUANTISED
from harness.environments.recipe import Recipe, shipped_recipes
from harness.errors import UnsupportedError, UsageError
from harness.models.conversions import BUILD, TRANSLATE, Route, find_route
from harness.models.model import Model
from harness.records.older_formats import runs_float64_file_in_float32


def route_of(model: Model, recipe: Recipe) -> Route:
    """Returns the conversions that bring a model into a form that the framework takes."""
    if model.generates and recipe.genai_graphs_since:
        from harness.models.sources.module_source import module_source_of

        if module_source_of(model).builder:
            return (BUILD,)
    return find_route(model.form, recipe.forms)


def is_exported(model: Model | None, recipe: Recipe) -> bool:
    """Tells whether the framework gets a model that PyTorch reads in another form, and so needs no package for it."""
    return model is not None and model.form in (MODULE, GGUF) and MODULE not in recipe.forms


def may_calibrate(spec: RunSpec, model: Model) -> bool:
    """Tells whether a point is quantised statically, or by an adapter that doesn't say how."""
    return spec.dtype.name == "int8" and model.dtype != "int8" and spec.dtype.method in (None, "static")


def native_dtype(recipe: Recipe, spec: RunSpec, model: Model | None) -> str | None:
    """Returns the dtype of the user's file or script, if the point should run in it when no dtype was asked for."""
    if not model:
        return _script_dtype(spec)
    is_plain = not model.unsupported_ops and len(model.inputs) == 1
    if model.dtype in (None, "float32") or runs_float64_file_in_float32(model.dtype, is_plain):
        return None
    if ONNX in recipe.forms or model.form == GGUF:
        return model.dtype
    return model.dtype if model.dtype in recipe.supports.devices.get(spec.device.name, ()) else None


def require_support(recipe: Recipe, spec: RunSpec, model: Model | None) -> None:
    """Raises UnsupportedError if the framework can't run the point's device, dtype, workload, algo or model."""
    supports, device = recipe.supports, spec.device.name
    _require_offered(recipe, "device", device, supports.devices)
    if model:
        _require_form(recipe, spec, model)
    own_dtype = (model.dtype if ONNX in recipe.forms else None) if model else _script_dtype(spec)
    if own_dtype != spec.dtype.name:
        _require_offered(recipe, "dtype", spec.dtype.name, supports.devices[device], f" on {device}")
    if spec.dtype.mixed and not supports.mixed:
        raise UnsupportedError(f"{recipe.title} has no mixed precision. Drop dtype.mixed, or use another framework.")
    for workload in (spec.workload.name, spec.workload.in_worker):
        _require_offered(recipe, "workload", workload, recipe.workloads)
    algos = [*(supports.kernels if device == "cpu" else ()), *POLICIES]
    _require_offered(recipe, "algo", spec.algo.name, algos, f" on {device}")
    if spec.dtype.is_quantised and not (model or own_dtype):
        raise UnsupportedError(
            f"{spec.dtype.name} quantises a network, and workload={spec.workload.name} has none. Use float32."
        )
    if spec.dtype.name == "int4" and model and spec.workload.check != "generation":
        raise UnsupportedError("Four-bit weights can be checked only with workload=generate. Use that, or dtype=int8.")
    if spec.dtype.method or spec.dtype.keep:
        _require_method(recipe, spec)
    if spec.verify == "full" and not recipe.verify.suite:
        raise UnsupportedError(f"The recipe of {recipe.title} names no test suite. Use verify=quick, or add one to it.")
    if model:
        _require_model_support(recipe, spec, model)


def _require_form(recipe: Recipe, spec: RunSpec, model: Model) -> None:
    """Refuses a model that no conversion brings into a form that the framework takes."""
    if model.form == GGUF and (recipe.takes != GGUF or spec.workload.check != "generation"):
        raise UnsupportedError("A GGUF file runs with framework=llama_cpp workload=generate. Use those.")
    if recipe.takes in (HUB, GGUF) and not (model.form == GGUF or (model.source_format == "hub" and model.generates)):
        raise UnsupportedError(
            f"{recipe.title} runs only language models from the hub, as they generate. Add workload=generate and "
            "such a model, as in model.id=HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    chosen = [f"framework.options.{name}" for name in recipe.dtype_options if name in spec.framework.options]
    if model.form == GGUF and model.dtype in QUANTISED and (chosen or model.dtype != spec.dtype.name):
        raise UnsupportedError(
            f"{model.name} is quantised already, and counts as {model.dtype}. Drop {[*chosen, 'dtype'][0]}, "
            "or run its original."
        )


def _require_method(recipe: Recipe, spec: RunSpec) -> None:
    if not (spec.dtype.method and recipe.supports.methods):
        raise UnsupportedError(
            f"{recipe.title} has no choice of how to quantise here. Drop dtype.method and dtype.keep."
        )
    methods = [name for name, each in recipe.supports.methods.items() if spec.dtype.name in each.dtypes]
    _require_offered(recipe, "dtype.method", spec.dtype.method, methods, " in int4" * (spec.dtype.name == "int4"))
    if spec.dtype.method == "static" and spec.workload.check == "generation":
        raise UnsupportedError(
            "The ranges of a language model's activations change as it generates, so dtype.method=static can't be "
            "calibrated. Use dtype.method=dynamic or weights."
        )


def require_method_in(version: str | None, recipe: Recipe, spec: RunSpec) -> None:
    """Raises UnsupportedError if this version of the framework is older than the point's method of quantising."""
    method = recipe.supports.methods.get(spec.dtype.method or "")
    if method and not method.is_in(version):
        raise UnsupportedError(
            f"{recipe.title} has dtype.method={spec.dtype.method} only since {method.since}, and this is {version}. "
            "Use a later framework.version, or another method."
        )


def _require_model_support(recipe: Recipe, spec: RunSpec, model: Model) -> None:
    if spec.workload.check == "generation" and not model.generates:
        raise UnsupportedError(
            f"{model.name} is no causal language model of transformers, so it can't generate. "
            "Use workload=forward, or such a model, as in model.id=distilbert/distilgpt2."
        )
    if model.form == MODULE:
        _require_module_support(recipe, spec, model)
    if not model.has_batch and spec.needs_a_batch:
        shapes = "; ".join(f"{name} {list(each.shape)}" for name, each in model.inputs.items())
        raise UnsupportedError(
            f"The file doesn't say which dimension of {shapes} is the batch. Name it with model.batch_dim=INDEX, "
            "or run the file's own shape with batch=1."
        )
    if model.unsupported_ops and TRANSLATE in route_of(model, recipe):
        raise untranslatable_error(recipe, model.unsupported_ops)
    if model.unsupported_ops and spec.workload.has_backward_pass:
        raise UnsupportedError(
            f"This model uses {model.unsupported_ops}, which has no gradient here. Use workload=forward."
        )


def _require_module_support(recipe: Recipe, spec: RunSpec, model: Model) -> None:
    if not model.has_batch and spec.needs_a_batch:
        raise UnsupportedError(
            "The module has no batch, or raises when that axis of its inputs grows. Name the axis with "
            "model.batch_dim, or use batch=1, which runs its example as it is."
        )
    if spec.workload.has_backward_pass and is_exported(model, recipe):
        raise UnsupportedError(
            f"{recipe.title} gets a module as its export, whose parameters are folded and no longer the module's. "
            "Use framework=torch, or workload=forward."
        )
    if spec.workload.has_backward_pass and not model.is_trainable:
        raise UnsupportedError("The module has no trainable parameter, or no output of floats. Use workload=forward.")
    if spec.algo.name not in POLICIES and not is_exported(model, recipe):
        raise UnsupportedError(f"A module chooses its own kernels, so algo={spec.algo.name} can't apply. Drop it.")


def untranslatable_error(recipe: Recipe, unsupported_ops: str) -> UnsupportedError:
    """Returns the refusal of a model with operators that the neutral graph lacks."""
    others = " or ".join(each.name for each in shipped_recipes() if ONNX in each.forms)
    return UnsupportedError(
        f"This model uses {unsupported_ops}, which Rigbench can't translate for {recipe.title}. "
        f"It still runs with framework={others}."
    )


def _require_offered(recipe: Recipe, group: str, asked: str, offered: Iterable[str], where: str = "") -> None:
    if asked not in offered:
        why = f" {recipe.supports.why_not[asked]}" if asked in recipe.supports.why_not else ""
        raise UnsupportedError(
            f"{recipe.title} can't run {group}={asked}{where}.{why} Use {group}={' or '.join(offered)}, "
            "or another framework."
        )


def _script_dtype(spec: RunSpec) -> str | None:
    """Returns the STEP_DTYPE that the point's script declares, if any."""
    file = spec.workload.options.get("path") if spec.workload.name == "script" else None
    declared = _parse_step_dtype(file.read_bytes()) if file else None
    if declared not in (None, *DTYPES):
        raise UsageError(f"{file}: STEP_DTYPE is '{declared}'. Give one of: {', '.join(DTYPES)}.")
    return declared


@functools.cache
def _parse_step_dtype(source: bytes) -> str | None:
    try:
        statements = ast.parse(source).body
    except (SyntaxError, ValueError):
        # It is for the framework's Python, which will say what is wrong if anything is.
        return None
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name("STEP_DTYPE")], ast.Constant(str(dtype))):
                return dtype
    return None
