"""Names an export's nodes after the submodules that they come from, as in encoder.layer.2.output.dense/MatMul."""

from __future__ import annotations

import ast
import collections
import re
from typing import Any

# The exporter's list of the submodules round a node, from the outermost, and then the name of the traced call.
_SCOPES = "pkg.torch.onnx.name_scopes"
# The attribute under which the export's wrappers hold the user's module.
_WRAPPED = "module."


def name_nodes(graph: Any) -> None:
    """Gives each node of an onnx_ir graph a unique name that needs no quotes in a shell or in Hydra's lists."""
    counts: dict[str, int] = collections.Counter()
    for node in graph.all_nodes():
        path = re.sub(r"[^\w.]", "_", _submodule_of(node), flags=re.ASCII)
        name = f"{path}/{node.op_type}" if path else node.op_type
        node.name = f"{name}_{counts[name]}" if counts[name] else name
        counts[name] += 1


def _submodule_of(node: Any) -> str:
    """Returns the path of the innermost submodule that computes a node, which is empty for the module itself."""
    scopes: list[str] = ast.literal_eval(node.metadata_props.get(_SCOPES, "[]"))
    path, call = ["", "", *scopes][-2:]
    if "batch_norm" in call and node.op_type in ("Conv", "ConvTranspose", "Gemm"):
        # A layer with a batch norm folded into it has the norm's scopes, but keeps its weight's name.
        path = node.inputs[1].name.rpartition(".")[0] or path
    return path[len(_WRAPPED) :] if path.startswith(_WRAPPED) else ""
