"""The reference of a network or an ONNX file: its neutral graph in float64, or else ONNX's own evaluator."""

import re
import textwrap
from pathlib import Path

import numpy as np

from harness.contract.composites import expand_composites
from harness.contract.graph import Graph
from harness.contract.model_files import cast_parameter, graph_inputs, loss_labels
from harness.contract.tensors import Array, Examples, save_tensors
from harness.models.model import NoReferenceError, UnsupportedOpsError
from harness.models.precision import stored_as
from harness.models.references import float64
from harness.models.references.float64 import Rounding
from harness.models.references.numpy_operators import OPERATORS, in_strips, max_pool_feeding_every_tie
from harness.models.stored import StoredModel
from harness.system.text import first_line

# The record's names for our own reference and for ONNX's evaluator.
OURS, ONNXS = "reference", "onnx.reference"
_QUOTE_LENGTH = 300

Tensors = dict[str, Array]


class GraphReference:
    """Evaluates a model's neutral graph with NumPy. ModuleReference has the same methods."""

    # Whether a failure may come from the machine, and so must not be cached.
    failures_may_pass = False

    def __init__(self, stored: StoredModel) -> None:
        self._stored, self.keeps_examples_apart = stored, stored.batching.batch_scalable

    def write_answer(self, feeds: list[Tensors], batch: int, rounding: Rounding | None, folder: Path) -> str:
        """Saves the outputs for all feeds, joined, and returns the reference's name. Raises NoReferenceError."""
        try:
            graph = expand_composites(self._stored.graph(batch))
        except UnsupportedOpsError as unsupported:
            if rounding:
                raise NoReferenceError(f"Our reference lacks {unsupported}.") from None
            save_tensors(folder, self._evaluate_with_onnx(feeds[0], batch, str(unsupported)))
            return ONNXS
        weights = self._weights(graph, batch, rounding)
        operators = float64.rounding_operators(rounding) if rounding else OPERATORS
        parts = [float64.forward(graph, weights, _inputs(graph, feed, rounding), operators) for feed in feeds]
        save_tensors(folder, {name: np.concatenate([part[name] for part in parts]) for name in graph.outputs})
        return OURS

    def write_gradients(
        self, examples: Examples, parts: list[tuple[list[int], float]], feeding_every_tie: bool, folder: Path
    ) -> None:
        """Saves the weighted sum of the gradients for some lists of examples. Raises NoReferenceError."""
        pooling = {"MaxPool": in_strips(max_pool_feeding_every_tie, -np.inf)} if feeding_every_tie else {}
        batch, total = len(parts[0][0]), Tensors()
        graph = expand_composites(self._stored.graph(batch))
        weights = self._weights(graph, batch, None)
        for part, share in parts:
            inputs, labels = _inputs(graph, examples.batch_of(part), None), loss_labels(graph, examples.labels[part])
            float64.add_gradients(total, share, graph, weights, inputs, labels, OPERATORS | pooling)
        save_tensors(folder, {name: total[name] for name in graph.trainable})

    def _evaluate_with_onnx(self, feed: Tensors, batch: int, unsupported_ops: str) -> Tensors:
        from harness.models.references.onnx_evaluator import evaluate_file
        from harness.models.sources.onnx_model import OnnxSource

        source = self._stored.model.source
        assert isinstance(source, OnnxSource)
        proto = source.edited(batch)
        try:
            return evaluate_file(proto, feed)
        except (MemoryError, OSError, ImportError):
            raise
        except Exception as error:
            message = textwrap.shorten(
                re.split(r", known|\. ", first_line(error))[0], _QUOTE_LENGTH, placeholder=" [...]"
            )
            raise NoReferenceError(
                f"Our reference lacks {unsupported_ops}, and ONNX's own fails: {message.rstrip('.')}."
            ) from None

    def _weights(self, graph: Graph, batch: int, rounding: Rounding | None) -> Tensors:
        """Reads the parameters. The largest kinds stay narrow, and their operators widen them piece by piece."""
        narrow = {node.inputs[1] for node in graph.nodes if node.op == "Gemm"}
        narrow |= {node.inputs[0] for node in graph.nodes if node.op == "Gather"} & set(graph.trainable)
        read, weights = self._stored.parameter_reader(batch), {}
        for each in graph.parameters:
            value = read(each)
            if rounding or not (each.name in narrow and each.file):
                value = cast_parameter(value, each, stored_as(rounding.dtype) if rounding else "float64")
                value = rounding(value) if rounding and value.dtype.name != rounding.dtype else value
            weights[each.name] = value if each.integer or each.name in narrow else value.astype(np.float64, copy=False)
        return weights


def _inputs(graph: Graph, feed: Tensors, rounding: Rounding | None) -> Tensors:
    inputs = graph_inputs(graph, feed, "float64")
    return {name: rounding(each) for name, each in inputs.items()} if rounding else inputs
