"""The neutral graph: ONNX's operator names and meanings, with every attribute spelled out."""

from __future__ import annotations

import dataclasses
import json
import math
from dataclasses import dataclass
from typing import Any, Callable, Mapping

# Whatever a framework computes with.
Tensor = Any
INPUT = "input"


class UnsupportedError(Exception):
    """What was asked can't run as asked. The text says why, and what would do."""


@dataclass(frozen=True)
class Node:
    op: str
    # Also the name of its one output.
    name: str
    inputs: list[str]
    attributes: dict[str, Any]
    # At batch 1. The first axis grows with the batch.
    shape: list[int]
    input_shapes: list[list[int]]

    def __getitem__(self, attribute: str) -> Any:
        return self.attributes[attribute]

    def slices(self) -> tuple[slice, ...]:
        """A Slice's index. The first axis is always taken whole."""
        return (slice(None), *map(slice, self["starts"], self["ends"], self["steps"]))


@dataclass(frozen=True)
class Parameter:
    name: str
    shape: list[int]
    trainable: bool = True


@dataclass(frozen=True)
class Graph:
    input_shape: list[int]
    parameters: list[Parameter]
    # In an order that can be evaluated. The last one's output is the network's.
    nodes: list[Node]

    @property
    def trainable(self) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.trainable]

    @property
    def parameter_count(self) -> int:
        return sum(math.prod(parameter.shape) for parameter in self.parameters if parameter.trainable)

    def bind(self, operators: Mapping[str, Callable[..., Tensor]]) -> Callable[[Tensor, Mapping[str, Tensor]], Tensor]:
        """A function from the input and the parameters to the output. Each operator takes (node, *inputs)."""
        missing = sorted({node.op for node in self.nodes} - set(operators))
        if missing:
            raise UnsupportedError(f"Its adapter lacks {', '.join(missing)}. Run this model on another framework.")
        last_user = {name: node for node in self.nodes for name in node.inputs}
        program = [
            (operators[node.op], node, [name for name in set(node.inputs) if last_user[name] is node])
            for node in self.nodes
        ]

        def evaluate(data: Tensor, parameters: Mapping[str, Tensor]) -> Tensor:
            values = {INPUT: data, **parameters}
            for operator, node, finished in program:
                values[node.name] = operator(node, *[values[name] for name in node.inputs])
                # An eager framework would otherwise hold every layer's output to the end.
                for name in finished:
                    del values[name]
            return values[self.nodes[-1].name]

        return evaluate

    def to_json(self) -> str:
        return json.dumps(dataclasses.asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Graph:
        tree = json.loads(text)
        parameters = [Parameter(**parameter) for parameter in tree["parameters"]]
        return cls(tree["input_shape"], parameters, [Node(**node) for node in tree["nodes"]])
