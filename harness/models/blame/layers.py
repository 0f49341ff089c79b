"""Judges each layer by its own error: what the framework made of it, against the reference on the same inputs.

A layer is whatever lies between the exposed tensors. As a rule that is one node.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto

from harness.contract.composites import expand_composites
from harness.contract.model_files import graph_inputs
from harness.contract.tensors import Array, load_tensors, save_tensors
from harness.frozen import Frozen
from harness.models.blame.case import Case
from harness.models.blame.departure import comparable, departure
from harness.models.blame.derived import translate
from harness.models.blame.matching import differing_nodes
from harness.models.blame.network import Network, operands_of
from harness.models.model import UnsupportedOpsError
from harness.models.onnx_facts import layer_name, random_values
from harness.models.references import float64
from harness.models.references.onnx_evaluator import evaluate_file

# These say least about what a group of nodes does.
_PLAIN = ("Add", "Cast", "Div", "Flatten", "Identity", "Mul", "Reshape", "Squeeze", "Sub", "Transpose", "Unsqueeze")
# A smaller error is no sign that a name means something else in the file than in its original.
_OTHER_MEANING = 0.1


class Layer(Frozen, kw_only=True):
    """One layer, with its errors."""

    name: str
    type: str
    # All the nodes that the error may come from, and how many of them have weights.
    nodes: list[str]
    weighted_nodes: int
    # The original's tensors that it makes.
    tensors: list[str]
    # None if no reference can compute it.
    own_error: float | None
    # How far that error alone moves the outputs, once that is measured.
    effect: float = 0.0
    # Holds the error of each value.
    folder: Path
    # Whether our float64 reference judged it, and not ONNX's evaluator.
    is_truth_exact: bool
    # The other weighted layers that must stay in floats too, if its rounding to integers is to go.
    neighbours: list[str]


def evaluate(part: onnx.ModelProto, known: Mapping[str, Array]) -> tuple[dict[str, Array], bool]:
    """Returns a model's true outputs, and whether they are exact. There are none if no reference can compute them."""
    if random_values(part.graph):
        return {}, False
    inputs = {each.name: known[each.name] for each in part.graph.input}
    try:
        translation = translate(part, inputs)
    except UnsupportedOpsError:
        try:
            return evaluate_file(part, inputs), False
        except (MemoryError, OSError, ImportError):
            raise
        except Exception:
            # The evaluator has no exception of its own for what it can't do.
            return {}, False
    graph, weights = expand_composites(translation.graph), {}
    # Their operator widens only the rows that it takes.
    tables = {node.inputs[0] for node in graph.nodes if node.op == "Gather"} & set(graph.trainable)
    for each in graph.parameters:
        value = translation.values(each.name) if each.number is None else np.full(each.shape, each.number)
        weights[each.name] = value if each.integer or each.name in tables else value.astype(np.float64)
    return float64.forward(graph, weights, graph_inputs(graph, inputs, "float64")), True


def known_tensors(case: Case, found: Path) -> dict[str, Array]:
    """Returns the inputs and what the framework made of each exposed tensor, by the original's names."""
    values = load_tensors(found)
    made = {name: values[twin] for name, twin in case.tensors.items() if twin in values}
    return case.inputs() | {name: each for name, each in made.items() if each.dtype.kind == "f" or name in case.outputs}


def judge_layers(case: Case, found: Path) -> list[Layer]:
    """Judges the layers between the tensors that a framework left in this folder, in their order."""
    judge = _Judge(case, known_tensors(case, found), found / "errors")
    layers = list(map(judge.judge, judge.groups()))
    return layers if case.file == case.original else judge.without_cancelling(layers)


class _Judge:
    def __init__(self, case: Case, known: dict[str, Array], folder: Path) -> None:
        self._case, self._known, self._folder, self._count = case, known, folder, 0
        self._file, self._original = case.networks()

    def groups(self) -> list[list[str]]:
        """Lists the exposed tensors, with those together that one node makes."""
        makers = map(self._original.maker_of, self._case.tensors)
        made = {tuple(name for name in each.output if name in self._known): None for each in makers if each}
        return [list(each) for each in made if each and not self._original.varying.isdisjoint(each)]

    def judge(self, tensors: list[str]) -> Layer:
        case, original, known = self._case, self._original, self._known
        truths, is_exact = evaluate(original.cut_out(known, tensors), known)
        error = max((departure(known[name], truth) for name, truth in truths.items()), default=None)
        self._count += 1
        folder = self._folder / str(self._count)
        if error:
            pairs = ((name, known[name], truth) for name, truth in truths.items() if known[name].size == truth.size)
            save_tensors(folder, {name: _error(x, truth) for name, x, truth in pairs if x.dtype.kind == "f"})
        theirs = ours = suspects = _working(original, original.between(known, tensors))
        if case.file != case.original:
            exposed = {case.tensors.get(name, name) for name in known}
            ours = _working(self._file, self._file.between(exposed, map(case.tensors.__getitem__, tensors)))
            if not case.is_quantised:
                suspects = differing_nodes(self._file, ours, original, theirs) or ours or theirs
        weighted = [node for node in suspects if original.is_weighted(node) or self._file.is_weighted(node)]
        telling = [node for node in suspects if node.op_type not in _PLAIN]
        main = (weighted or telling or suspects[::-1])[0]
        return Layer(
            name=layer_name(main),
            type=main.op_type,
            nodes=list(map(layer_name, suspects)),
            weighted_nodes=len(weighted),
            tensors=tensors,
            own_error=error,
            folder=folder,
            is_truth_exact=is_exact,
            neighbours=self._neighbours(main, ours),
        )

    def _neighbours(self, main: NodeProto, ours: Sequence[NodeProto]) -> list[str]:
        """Names the nearest weighted layers on each side on which this one rounds a tensor that they share."""
        kinds, original = [node.op_type for node in ours], self._original
        is_between = not original.is_weighted(main)
        before = is_between or kinds[:1] == ["QuantizeLinear"]
        after = is_between or kinds[-1:] == ["DequantizeLinear"]
        found = _nearest_weighted(original, main, downstream=False) if before else []
        return found + (_nearest_weighted(original, main, downstream=True) if after else [])

    def without_cancelling(self, layers: list[Layer]) -> list[Layer]:
        """Joins a layer to the next ones if they undo its error, as when a scale was moved from one to the others."""
        for index, layer in enumerate(layers):
            if (layer.own_error or 0) < _OTHER_MEANING or set(layer.tensors) & set(self._case.outputs):
                continue
            later = [place for place in range(index + 1, len(layers)) if self._reads(layers[place], layer.tensors)]
            if not later or not all((layers[place].own_error or 0) >= _OTHER_MEANING for place in later):
                continue
            hidden = {name: self._known.pop(name) for name in layer.tensors}
            joined = {place: self.judge(layers[place].tensors) for place in later}
            if all(each.own_error is not None and each.own_error < _OTHER_MEANING for each in joined.values()):
                for place, each in joined.items():
                    layers[place] = each
            else:
                self._known |= hidden
        return [each for each in layers if each.tensors[0] in self._known]

    def _reads(self, layer: Layer, tensors: Sequence[str]) -> bool:
        nodes = self._original.between(self._known, layer.tensors)
        return any(name in tensors for node in nodes for name in operands_of(node))


def _working(network: Network, nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """Leaves out the nodes that only compute shapes and constants."""
    return [node for node in nodes if not network.varying.isdisjoint(node.output)]


def _error(found: Array, truth: Array) -> Array:
    truth = truth.reshape(found.shape)
    with np.errstate(all="ignore"):
        return np.where(comparable(found, truth), found - truth, 0).astype(np.float32)


def _nearest_weighted(network: Network, start: NodeProto, *, downstream: bool) -> list[str]:
    """Names the weighted layers that are the fewest nodes away from this one, in one direction."""
    front = [start]
    while front:
        if downstream:
            beside = [each for node in front for name in node.output for each in network.readers.get(name, [])]
        else:
            beside = list(filter(None, (network.maker_of(name) for node in front for name in node.input)))
        front = list({node.output[0]: node for node in _working(network, beside)}.values())
        if weighted := [layer_name(node) for node in front if network.is_weighted(node)]:
            return weighted
    return []
