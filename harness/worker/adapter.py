"""The first release's adapter interface: one float input, and one output. Everything in `__all__` stays public.

New adapters import from harness.contract.adapter.
"""

from __future__ import annotations

import abc
import dataclasses
import functools
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from harness.contract import adapter as current
from harness.contract.adapter import Array, Effective, Job, Node, Step, UnsupportedError
from harness.contract.composites import spelled_out
from harness.contract.graph import Graph
from harness.contract.model_files import read_graph, read_parameter
from harness.worker.probes.device import cuda_bytes_in_use

__all__ = [
    "Adapter",
    "Array",
    "Convolution",
    "Effective",
    "Job",
    "Network",
    "Node",
    "Outputs",
    "Step",
    "UnsupportedError",
]

_TOO_NARROW = (
    "Its adapter uses the first release's interface, which takes one input of floats and one output, with the batch "
    "first. Move it to harness.contract.adapter, or use another model."
)


@dataclass(frozen=True)
class Outputs:
    logits: Array
    gradients: Mapping[str, Array] = field(default_factory=dict)


class Convolution(current.Convolution):
    """Its node is the one at batch 1."""

    @property
    def shapes(self) -> list[list[int]]:
        data, *parameters = self.node.input_shapes
        return [[data[0] * self.batch, *data[1:]], *parameters]


class _OneWayGraph:
    """At batch 1, with its output as one row."""

    def __init__(self, graph: Graph) -> None:
        ((self._input, source),), ((output, shape),) = graph.inputs.items(), graph.output_shapes.items()
        if shape != [1, math.prod(shape)]:
            flat = Node("Reshape", "logits", [graph.outputs[output]], {}, [1, math.prod(shape)], [shape])
            graph = dataclasses.replace(graph, nodes=[*graph.nodes, flat], outputs={output: flat.name})
        self._graph, self._output = graph, output
        self.input_shape, self.nodes, self.parameters = source.shape, graph.nodes, graph.parameters
        self.trainable, self.parameter_count = graph.trainable, graph.parameter_count

    def bind(self, operators: Mapping[str, Callable[..., Any]]) -> Callable[[Any, Mapping[str, Any]], Any]:
        evaluate = self._graph.bind(operators)
        return lambda data, parameters: evaluate({self._input: data}, parameters)[self._output]

    def to_json(self) -> str:
        tree = {"input_shape": self.input_shape, "parameters": self.parameters, "nodes": self.nodes}
        return json.dumps(tree, default=vars)


class Network:
    def __init__(self, model: current.ModelFiles, scratch: Path) -> None:
        self._model, self._scratch, self.folder = model, scratch, model.folder
        first, *others = model.examples.inputs.values()
        if others or model.paths.outputs[1:] or first.dtype.kind != "f" or any(model.examples.batch_axes.values()):
            raise UnsupportedError(_TOO_NARROW)
        self.examples, self.labels, self.order = np.asarray(first), model.examples.labels, model.examples.order
        self.graph_file, self.expected_file = scratch / "graph.json", scratch / "expected.npy"
        self.onnx_file = Path(model.paths.freed_file or scratch / "absent.onnx")
        if model.paths.unit_graph:
            self.graph_file.write_text(self.graph.to_json(), encoding="utf-8")

    @functools.cached_property
    def graph(self) -> _OneWayGraph:
        paths = self._model.paths
        graph = paths.unit_graph and read_graph(Path(paths.unit_graph))
        if not graph or not (paths.stretches or self._model.batches == [1]):
            raise UnsupportedError(_TOO_NARROW)
        return _OneWayGraph(spelled_out(graph))

    def weights(self, dtype: str) -> Iterator[tuple[str, Array]]:
        for parameter in self.graph.parameters:
            yield parameter.name, read_parameter(self.folder, parameter, dtype)

    def weight_file(self, name: str) -> Path:
        (parameter,) = (each for each in self.graph.parameters if each.name == name)
        if parameter.file:
            return self.folder / parameter.file
        np.save(file := self._scratch / f"{name}.npy", read_parameter(self.folder, parameter, "float64"))
        return file


class Adapter(current.Framework, abc.ABC):
    def convert(self, network: Network, folder: Path) -> None:
        raise NotImplementedError("The recipe says `converts`, so its adapter needs a convert method.")

    @abc.abstractmethod
    def load(self, network: Network) -> None: ...

    @abc.abstractmethod
    def compile(self, inputs: Array, labels: Array | None, kernels: Mapping[str, str]) -> Step: ...

    @abc.abstractmethod
    def effective(self) -> Effective: ...

    def device_peak_bytes(self) -> int | None:
        return cuda_bytes_in_use() if self.job.device == "cuda" else None


class FirstInterface(current.Adapter):
    """Presents such an adapter as a current one."""

    def __init__(self, job: Job, inner: Adapter) -> None:
        super().__init__(job)
        self._inner = inner
        for name in ("algo_switches", "synchronise", "device_peak_bytes", "metrics"):
            setattr(self, name, getattr(inner, name))

    def convert(self, model: current.ModelFiles, folder: Path) -> None:
        self._inner.convert(Network(model, Path(self.job.scratch_folder)), folder)

    def load(self, model: current.ModelFiles) -> None:
        self._network = Network(model, Path(self.job.scratch_folder))
        self._inner.load(self._network)

    def kernels_for(self, convolution: current.Convolution) -> list[str]:
        return self._inner.kernels_for(self._at_batch_one(convolution))

    def kernel_trial(self, convolution: current.Convolution, kernel: str) -> Callable[[], Any]:
        return self._inner.kernel_trial(self._at_batch_one(convolution), kernel)

    def _at_batch_one(self, convolution: current.Convolution) -> Convolution:
        (node,) = (each for each in self._network.graph.nodes if each.name == convolution.node.name)
        return Convolution(**{**vars(convolution), "node": node})

    def compile(self, feed: current.Feed) -> Step:
        (inputs,) = feed.inputs.values()
        labels = next(iter(feed.labels.values()), None)
        step = self._inner.compile(inputs.astype(self.job.float_type, copy=False), labels, feed.kernels)

        def read(result: Any) -> current.Answer:
            outputs = step.read(result)
            assert self.job.model
            return current.Answer({self.job.model.outputs[0]: outputs.logits}, outputs.gradients)

        return Step(step.run, read)

    def effective(self) -> Effective:
        return self._inner.effective()
