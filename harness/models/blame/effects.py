"""Measures how far each layer's error alone moves the outputs, by adding it to the original, one layer at a time."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from harness.contract.forms import ModelForms
from harness.contract.tensors import Array, Examples, handover_folders, load_tensors
from harness.models.blame.case import Case, in_type_of
from harness.models.blame.departure import departure
from harness.models.blame.derived import write_forms
from harness.models.blame.layers import Layer
from harness.models.blame.network import Network

_SWITCHES = "rigbench/switches"


def write_injected(case: Case, layers: Sequence[Layer], ways: Sequence[str], form: str, folder: Path) -> ModelForms:
    """Writes the original with an input that says whose error is added, and a feed for none and for each layer.

    Each error is put in by each of the `ways`, which are the operators Add and Sub.
    """
    original = Network.read(case.original)
    graph, nodes = original.proto.graph, list[NodeProto]()
    errors = {name: (index, x) for index, each in enumerate(layers) for name, x in load_tensors(each.folder).items()}

    def constant(value: Array) -> str:
        graph.initializer.append(numpy_helper.from_array(value, name := f"rigbench/{len(graph.initializer)}"))
        return name

    def add(op: str, *operands: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(op, operands, [name := f"rigbench/node{len(nodes)}"], **attributes))
        return name

    switches = add("Gather", _SWITCHES, constant(np.array(0)))
    for node in original.nodes:
        nodes.append(node)
        for place, name in enumerate(node.output):
            if name in errors:
                index, error = errors.pop(name)
                amount = constant(in_type_of(original, name, error))
                node.output[place] = exact = result = f"rigbench/exact/{name}"
                # A product with the switch would be simpler, but OpenVINO crashes on that.
                for turn, op in enumerate(ways):
                    switch = add("Gather", switches, constant(np.array(turn * len(layers) + index)))
                    result = add("Where", add("Cast", switch, to=TensorProto.BOOL), add(op, exact, amount), result)
                nodes[-1].output[0] = name
    graph.ClearField("node")
    graph.node.extend(nodes)
    count = len(ways) * len(layers)
    graph.input.append(helper.make_tensor_value_info(_SWITCHES, TensorProto.FLOAT, [1, count]))
    original.proto.ir_version = max(original.proto.ir_version, 4)
    rows = np.eye(1 + count, count, -1, np.float32)
    inputs = {name: in_type_of(original, name, each) for name, each in case.inputs().items()}
    examples = Examples(inputs | {_SWITCHES: rows}, {_SWITCHES: 0}, np.zeros(len(rows), np.int64))
    return write_forms(original.proto, examples, form, folder)


def read_effects(case: Case, count: int, ways: Sequence[str], folder: Path) -> list[float]:
    """Returns each layer's effect, from the outputs that a worker left for the feeds of `write_injected`."""
    usual, counted = load_tensors(handover_folders(folder, 1)[0]), case.counted()
    compared = load_tensors(case.folder / "truth")

    def effect(number: int) -> float:
        moved = load_tensors(handover_folders(folder, 1, number)[0])
        names = (name for name in usual if case.tensors.get(name) in compared)
        return max((departure(moved[x], usual[x], counted.get(case.tensors[x], True)) for x in names), default=0.0)

    return [max(effect(1 + turn * count + index) for turn in range(len(ways))) for index in range(count)]
