"""Names the defaults that have changed a point's work since an earlier release. They are part of its id."""

from harness.plan.support import is_exported
from harness.stages import ResolvedPoint


def changed_defaults(point: ResolvedPoint) -> list[str]:
    """Returns the changes that no key of the point states, so that it is never resumed from a record without them."""
    if not (model := point.model):
        return []
    spec, adapter = point.spec, None if point.spec.framework.adapter else point.recipe.shipped_adapter
    applies = {
        "export": is_exported(model, point.recipe),
        "precise_int8": (adapter, spec.dtype.name) == ("onnxruntime", "int8"),
    }
    return [name for name in applies if applies[name]]
