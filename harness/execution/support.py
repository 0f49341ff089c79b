"""What a recipe says will not run as asked."""

from harness.config.spec import RunSpec
from harness.environments.recipe import Recipe
from harness.errors import UnsupportedError


def require_support(recipe: Recipe, spec: RunSpec) -> None:
    supports = recipe.supports
    for group, asked, offered in (
        ("device", spec.device.name, supports.devices),
        ("dtype", spec.dtype.name, supports.dtypes),
        ("workload", spec.workload.name, supports.workloads),
    ):
        if asked not in offered:
            why = f" {supports.why_not[asked]}" if asked in supports.why_not else ""
            raise UnsupportedError(
                f"{recipe.title} can't run {group}={asked}.{why} Use {group}={' or '.join(offered)}, "
                "or another framework."
            )
    if spec.device.name == "cpu" and spec.device.index:
        raise UnsupportedError("There is only one device of the kind cpu. Leave device.index at 0.")
