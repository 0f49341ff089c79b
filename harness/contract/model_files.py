"""A model as an adapter gets it: the graph and its weights, or ONNX files. The parent has written them all."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Collection, Iterator, Mapping, Sequence

import numpy as np

from harness.contract.composites import spelled_out
from harness.contract.graph import Graph, Parameter
from harness.contract.job import Job
from harness.contract.tensors import Array, Examples
from harness.errors import UnsupportedError


def read_graph(file: Path) -> Graph:
    return Graph.from_json(file.read_text(encoding="utf-8"))


def read_parameter(folder: Path, parameter: Parameter, dtype: str) -> Array:
    file, shape = parameter.file, parameter.shape
    value = np.load(folder / file) if file else np.full(shape, parameter.number, np.float64)
    if parameter.integer:
        return value
    if not parameter.trainable:
        # Masks are made with float32's lowest number. As float16's infinity it would turn a product with 0 into NaN.
        most = float(np.finfo(dtype).max)
        if most < float(np.finfo(value.dtype).max):
            value = np.where(np.isfinite(value), np.clip(value, -most, most), value)
    return value.astype(dtype, copy=False)


def graph_inputs(graph: Graph, inputs: Mapping[str, Array], dtype: str) -> dict[str, Array]:
    return {
        name: inputs[name].astype(np.int64 if each.integer else dtype, copy=False).reshape(each.shape)
        for name, each in graph.inputs.items()
    }


def loss_labels(graph: Graph, labels: Array) -> dict[str, Array]:
    """For each output that the parameters bear on, a class for each of the rows that it is cut into."""
    learning, found = graph.downstream(graph.trainable), {}
    for name, shape in graph.output_shapes.items():
        if graph.outputs[name] in learning:
            size = math.prod(shape)
            rows = 1 if size % len(labels) else len(labels)
            found[name] = labels[:rows] % (size // rows)
    return found


class ModelFiles:
    def __init__(self, job: Job, whole: Collection[str] = ()) -> None:
        assert job.model and job.network_folder
        self.folder, self.paths, self.outputs = Path(job.network_folder), job.model, job.model.outputs
        self._job, self._whole = job, whole
        self._graphs: dict[int, Graph] = {}

    @property
    def batches(self) -> list[int]:
        """Those that `compile` will be asked for."""
        return list(dict.fromkeys(self._job.batches))

    @functools.cached_property
    def examples(self) -> Examples:
        return Examples.load(Path(self.paths.examples))

    def graph(self, batch: int) -> Graph:
        if batch not in self._graphs:
            if self.paths.stretches and self.paths.unit_graph:
                graph = read_graph(Path(self.paths.unit_graph)).stretched(batch)
            elif str(batch) in self.paths.graphs:
                graph = read_graph(Path(self.paths.graphs[str(batch)]))
            else:
                raise UnsupportedError("Its adapter asks for a graph, and this model has none. Use another model.")
            self._graphs[batch] = spelled_out(graph, self._whole)
        return self._graphs[batch]

    def weights(self, dtype: str) -> Iterator[tuple[Parameter, Array]]:
        """Of every batch's graph. One at a time, so that a framework that copies them needs no second set in memory."""
        every = {each.name: each for batch in self.batches for each in self.graph(batch).parameters}
        for parameter in every.values():
            yield parameter, read_parameter(self.folder, parameter, dtype)

    def onnx_file(self, batch: int) -> Path:
        if not self.paths.onnx_files:
            raise UnsupportedError("Its adapter asks for an ONNX file. Add `takes: onnx` to its recipe.")
        return Path(self.paths.onnx_files[str(batch)])

    def inputs(self, order: Sequence[int]) -> dict[str, Array]:
        """A batch of these examples, in the types that the graph or the ONNX file takes."""
        inputs = self.examples.batch_of(order)
        if self.paths.runs_users_file or self.paths.module:
            return inputs
        return graph_inputs(self.graph(len(order)), inputs, self._job.float_type)

    def labels(self, order: Sequence[int]) -> dict[str, Array]:
        """For a backward pass over these examples, by output. A module's are cut to size only when it has run."""
        labels = self.examples.labels[order]
        return dict.fromkeys(self.outputs, labels) if self.paths.module else loss_labels(self.graph(len(order)), labels)

    def calibration(self, batch: int) -> Iterator[dict[str, Array]]:
        """Every example, in feeds that the ONNX file for `batch` takes."""
        count = len(self.examples.labels)
        is_free = self.paths.own_batch != batch if self.paths.runs_users_file else self.paths.stretches
        size = 1 if is_free else batch
        for start in range(0, count, size):
            yield self.inputs([(start + place) % count for place in range(size)])
