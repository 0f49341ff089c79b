"""Names the defaults that have changed a point's work since an earlier release. They are part of its id."""

from harness.contract.forms import GRAPH, MODULE
from harness.models.conversions import BUILD, EXPORT
from harness.plan.support import may_calibrate, route_of
from harness.stages import ResolvedPoint


def changed_defaults(point: ResolvedPoint) -> list[str]:
    """Returns the changes that no key of the point states, so that it is never resumed from a record without them."""
    spec, model = point.spec, point.model
    adapter, dtype = None if spec.framework.adapter else point.recipe.shipped_adapter, spec.dtype.name
    on_cuda, options = spec.device.name == "cuda", spec.framework.options
    has_cuda_graphs = on_cuda and options.get("compile_mode") in ("reduce-overhead", "max-autotune")
    applies = {
        "export": model and EXPORT in route_of(model, point.recipe),
        "genai_builder": model and BUILD in route_of(model, point.recipe),
        "quantised_embedding": model and model.generates and _quantises_embedding(adapter, spec.dtype.method),
        "narrow_weights": model and model.generates and adapter == "openvino" and dtype in ("bfloat16", "float16"),
        "precise_int8": model and (adapter, dtype) == ("onnxruntime", "int8"),
        "calibration": model and model.scoring and may_calibrate(spec, model) and not spec.dtype.method,
        "coreml": model and adapter == "onnxruntime" and str(options.get("provider")).lower().startswith("coreml"),
        "shapes_on_cpu": model and adapter == "onnxruntime" and on_cuda and model.form != GRAPH,
        "jax_on_cuda": adapter == "jax" and on_cuda,
        "static_weights": model and adapter == "torch" and has_cuda_graphs and model.form != MODULE,
        "wide_logits": (adapter, spec.workload.name, dtype) == ("torch", "generate", "float16"),
    }
    return [name for name in applies if applies[name]]


def _quantises_embedding(adapter: str | None, method: str | None) -> bool:
    return (adapter, method) in (("onnxruntime", "weights"), ("openvino", "weights"), ("openvino", "dynamic"))
