"""Collects nodes and parameters, and names them."""

import collections
from typing import Any

from harness.worker.graph import INPUT, Graph, Node, Parameter


class GraphBuilder:
    def __init__(self, input_shape: list[int]) -> None:
        self.shapes = {INPUT: input_shape}
        self.nodes: list[Node] = []
        self._parameters: list[Parameter] = []
        self._counts: collections.Counter[str] = collections.Counter()

    def next_name(self, op: str) -> str:
        return f"{op.lower()}{self._counts[op] + 1}"

    def node(self, op: str, inputs: list[str], shape: list[int], **attributes: Any) -> str:
        name = self.next_name(op)
        self._counts[op] += 1
        self.nodes.append(Node(op, name, inputs, attributes, shape, [self.shapes[each] for each in inputs]))
        self.shapes[name] = shape
        return name

    def parameter(self, name: str, shape: list[int], *, trainable: bool = True) -> str:
        self._parameters.append(Parameter(name, shape, trainable))
        self.shapes[name] = shape
        return name

    def graph(self, output: str) -> Graph:
        """Only what the output depends on."""
        needed, nodes = {output}, []
        for node in reversed(self.nodes):
            if node.name in needed:
                needed.update(node.inputs)
                nodes.append(node)
        return Graph(self.shapes[INPUT], [each for each in self._parameters if each.name in needed], nodes[::-1])
