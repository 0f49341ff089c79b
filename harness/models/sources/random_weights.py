"""A graph whose weights and examples are drawn from a seed."""

import math
from typing import Any, NoReturn

from harness.contract.graph import Graph, Parameter
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.graph_builder import GraphBuilder
from harness.models.model import Batching, InputFacts, ModelData, Translation
from harness.system.hashing import hash_data

# The spread of biases about 0 and of scales about 1. None is exactly 0 or 1, so that leaving one out shows.
SPREAD = 0.1
_MOST_IN_A_LAYER, _MOST_WEIGHTS = 2**28, 2**31


class Draw(Frozen):
    """The normal distribution that a parameter's seeded values come from."""

    mean: float
    spread: float


class Blueprint(Frozen):
    """The source of a described network: its graph, with the distribution of each of its weights."""

    graph: Graph
    draws: dict[str, Draw]
    # For each input that indexes a table, that table's size.
    table_sizes: dict[str, int]

    @property
    def inputs(self) -> dict[str, InputFacts]:
        return {
            name: InputFacts("int64" if each.integer else "float32", tuple(each.shape), 0)
            for name, each in self.graph.inputs.items()
        }

    @property
    def identity(self) -> str:
        return hash_data([[(each.name, each.shape) for each in self.graph.parameters], self.draws])

    def data(self, seed: int) -> ModelData:
        from harness.models.sources.synthetic_inputs import SyntheticInputs

        synthesised = SyntheticInputs(self.inputs, self.table_sizes, seed, pads_all=True)
        classes = math.prod(next(iter(self.graph.output_shapes.values())))
        return ModelData(synthesised.examples({}, classes))

    def smallest(self, seed: int) -> tuple[Translation, Batching]:
        import numpy as np

        numbered = {each.name: (number, each.shape) for number, each in enumerate(self.graph.parameters, start=1)}

        def values(name: str) -> Any:
            # In float32, so that float32 and float64 runs hold the very same values.
            number, shape = numbered[name]
            weight = np.random.default_rng([seed, number]).standard_normal(shape, dtype=np.float32)
            weight *= self.draws[name].spread
            weight += self.draws[name].mean
            return weight

        translation = Translation(self.graph, values, frozenset(self.draws), hash_data([self.identity, seed]))
        return translation, Batching(batch_scalable=True)

    def translation(self, batch: int) -> NoReturn:
        raise AssertionError("A described network is batch-scalable.")


class DrawnBuilder(GraphBuilder):
    """Builds a graph whose weights are random."""

    def __init__(self) -> None:
        super().__init__()
        self.draws: dict[str, Draw] = {}
        self._weight_count = 0
        self.table_sizes: dict[str, int] = {}
        # What is added to attention's scores, once a layer has needed it.
        self.score_mask: str | None = None

    def is_tokens(self, x: str) -> bool:
        return any(each.name == x and each.integer for each in self._inputs.values())

    def drawn(self, name: str, shape: list[int], draw: Draw, *, trainable: bool = True) -> str:
        """Adds a parameter whose values come from this distribution."""
        self._weight_count += math.prod(shape)
        if math.prod(shape) > _MOST_IN_A_LAYER or self._weight_count > _MOST_WEIGHTS:
            raise UsageError(
                f"It has {math.prod(shape):,} weights. A layer may have {_MOST_IN_A_LAYER:,}, and a network "
                f"{_MOST_WEIGHTS:,}. Make it or its input smaller."
            )
        self.draws[name] = draw
        return self.parameter(Parameter(name, shape, trainable))

    def number(self, value: float, rank: int) -> str:
        return self.parameter(Parameter(f"number{value:g}.{rank}", [1] * rank, trainable=False, number=value))

    def weight(self, op: str, shape: list[int], gain: int) -> str:
        """Adds the weight of the next `op` node, with a variance of `gain` over its inputs."""
        return self.drawn(f"{self.next_name(op)}.weight", shape, Draw(0, math.sqrt(gain / math.prod(shape[1:]))))

    def bias(self, op: str, size: int) -> str:
        return self.drawn(f"{self.next_name(op)}.bias", [size], Draw(0, SPREAD))

    def reshaped(self, x: str, shape: list[int]) -> str:
        return x if shape == self.shapes[x] else self.node("Reshape", [x], shape)

    def dense(self, x: str, outputs: int, gain: int = 1) -> str:
        """Adds a dense layer along the last axis."""
        *leading, features = self.shapes[x]
        rows = self.reshaped(x, [math.prod(leading), features])
        inputs = [rows, self.weight("Gemm", [outputs, features], gain), self.bias("Gemm", outputs)]
        return self.reshaped(self.node("Gemm", inputs, [math.prod(leading), outputs], transB=1), [*leading, outputs])
