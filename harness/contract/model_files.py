"""A model as an adapter gets it: the graph and its weights, or ONNX files. The parent has written them all."""

from __future__ import annotations

import functools
import math
from pathlib import Path
from typing import Collection, Iterator, Mapping, Sequence

import numpy as np

from harness.contract.composites import expand_composites
from harness.contract.graph import Graph, Parameter
from harness.contract.job import Job
from harness.contract.rows import read_rows
from harness.contract.tensors import Array, Examples
from harness.errors import UnsupportedError


def load_parameter(folder: Path, parameter: Parameter) -> Array:
    """Reads a parameter's values as they are stored."""
    if parameter.file:
        return np.load(folder / parameter.file)
    return np.full(parameter.shape, parameter.number, np.float64)


def cast_parameter(value: Array, parameter: Parameter, dtype: str) -> Array:
    """Converts a parameter's values to a type of float. Integers stay as they are."""
    if parameter.integer:
        return value
    if not parameter.trainable:
        # Masks are made with float32's lowest number. As float16's infinity it would turn a product with 0 into NaN.
        most = float(np.finfo(dtype).max)
        if most < float(np.finfo(value.dtype).max):
            value = np.where(np.isfinite(value), np.clip(value, -most, most), value)
    return value.astype(dtype, copy=False)


def graph_inputs(graph: Graph, inputs: Mapping[str, Array], dtype: str) -> dict[str, Array]:
    """Converts a batch to the types and shapes that the graph takes."""
    return {
        name: inputs[name].astype(np.int64 if each.integer else dtype, copy=False).reshape(each.shape)
        for name, each in graph.inputs.items()
    }


def loss_labels(graph: Graph, labels: Array) -> dict[str, Array]:
    """Returns, for each output that the parameters bear on, a class for each of the rows that it is cut into."""
    learning, found = graph.downstream(graph.trainable), {}
    for name, shape in graph.output_shapes.items():
        if graph.outputs[name] in learning:
            size = math.prod(shape)
            rows = 1 if size % len(labels) else len(labels)
            found[name] = labels[:rows] % (size // rows)
    return found


class ModelFiles:
    """Reads the files of a job's model for its adapter."""

    def __init__(self, job: Job, whole: Collection[str] = ()) -> None:
        assert job.model and job.model_folder
        self.folder, self.forms, self.outputs = Path(job.model_folder), job.model, job.model.outputs
        self._job, self._whole = job, whole
        self._graphs: dict[int, Graph] = {}

    @property
    def batches(self) -> list[int]:
        """The batch sizes that `compile` will be asked for."""
        return list(dict.fromkeys(self._job.batches))

    @functools.cached_property
    def examples(self) -> Examples:
        return Examples.load(Path(self.forms.examples))

    def has_graph(self) -> bool:
        """Tells whether `graph` can be asked for."""
        return bool(self.forms.graph and self.forms.graph.files)

    def graph(self, batch: int) -> Graph:
        """Returns the neutral graph for this batch, in the operators that the adapter has."""
        if batch not in self._graphs:
            form = self.forms.graph
            if not form or not (file := form.files.get("1" if form.batch_scalable else str(batch))):
                raise UnsupportedError("Its adapter asks for a graph, and this model has none. Use another model.")
            graph = Graph.from_json(Path(file).read_text(encoding="utf-8"))
            self._graphs[batch] = expand_composites(
                graph.stretched(batch) if form.batch_scalable else graph, self._whole
            )
        return self._graphs[batch]

    def weights(self, dtype: str) -> Iterator[tuple[Parameter, Array]]:
        """Yields the parameters of every batch's graph, one at a time, so that no second set is held in memory."""
        every = {each.name: each for batch in self.batches for each in self.graph(batch).parameters}
        if not (self.forms.graph and self.forms.graph.has_weights):
            raise UnsupportedError("Its adapter asks for the graph's weights. Take `takes: onnx` out of its recipe.")
        for parameter in every.values():
            yield parameter, cast_parameter(load_parameter(self.folder, parameter), parameter, dtype)

    def onnx_file(self, batch: int) -> Path:
        """Returns the ONNX file that takes this batch."""
        if not self.forms.onnx:
            raise UnsupportedError("Its adapter asks for an ONNX file. Add `takes: onnx` to its recipe.")
        return Path(self.forms.onnx.files[str(batch)])

    def hub_folder(self) -> Path:
        """Returns the folder with a language model's config, safetensors and tokenizer."""
        if not self.forms.hub_folder:
            raise UnsupportedError("Its adapter asks for a hub model's folder. Add `takes: hub` to its recipe.")
        return Path(self.forms.hub_folder)

    def gguf_file(self) -> Path:
        """Returns the user's GGUF file, or the one that holds a hub model's weights as they are."""
        if not self.forms.gguf_file:
            raise UnsupportedError("Its adapter asks for a GGUF file. Add `takes: gguf` to its recipe.")
        return Path(self.forms.gguf_file)

    def inputs(self, order: Sequence[int]) -> dict[str, Array]:
        """Returns a batch of these examples, in the types that the graph or the ONNX file takes."""
        return self._as_taken(self.examples.batch_of(order), len(order))

    def dataset_inputs(self, order: Sequence[int]) -> dict[str, Array]:
        """Returns a batch of these among all of the user's examples, in the same types."""
        dataset = self.forms.dataset
        assert dataset
        inputs = self.examples.batch_of([0])
        for name, axis in dataset.batch_axes.items():
            inputs[name] = read_rows(dataset.files[name], order, axis).astype(dataset.dtypes[name], copy=False)
        return self._as_taken(inputs, len(order))

    def _as_taken(self, inputs: dict[str, Array], batch: int) -> dict[str, Array]:
        if self.forms.original_onnx or self.forms.module:
            return inputs
        return graph_inputs(self.graph(batch), inputs, self._job.float_type)

    def labels(self, order: Sequence[int]) -> dict[str, Array]:
        """Returns these examples' labels, by output. A module's are cut to size only when it has run."""
        labels = self.examples.labels[order]
        return dict.fromkeys(self.outputs, labels) if self.forms.module else loss_labels(self.graph(len(order)), labels)

    def calibration(self, batch: int) -> Iterator[dict[str, Array]]:
        """Yields the examples to calibrate on, in feeds that the ONNX file for `batch` takes."""
        dataset = self.forms.dataset
        chosen = dataset.for_calibration(self._job.seed) if dataset else range(len(self.examples.labels))
        size = batch if self.forms.onnx and batch in self.forms.onnx.fixed_batches else 1
        for start in range(0, len(chosen), size):
            order = [chosen[(start + index) % len(chosen)] for index in range(size)]
            yield self.dataset_inputs(order) if dataset else self.inputs(order)
