"""Runs a packed model through its framework's adapter."""

from __future__ import annotations

import json
import tempfile
from pathlib import Path
from typing import Any, Callable, Mapping

import numpy as np

from harness.contract.adapter import Array, Feed, Job, ModelFiles, Step
from harness.contract.model_files import graph_inputs
from harness.packed.manifest import ADAPTER, HERE, JOB
from harness.worker.importing import import_file


class AdaptedModel:
    """A model that its adapter has loaded, from the job in the folder of its files."""

    def __init__(self, folder: Path) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        tree = json.loads((folder / JOB).read_text(encoding="utf-8").replace(HERE, json.dumps(str(folder))[1:-1]))
        self._job = job = Job.from_json({**tree, "scratch_folder": self._scratch.name})
        self._adapter = import_file("rigbench_adapter", str(folder / ADAPTER)).ADAPTER(job)
        self._files = ModelFiles(job, self._adapter.whole_operators)
        self._adapter.load(self._files)
        self._step: Step | None = None
        self._shapes: list[Any] = []

    def run(self, inputs: Mapping[str, Array]) -> Mapping[str, Array]:
        """Computes the outputs for one batch."""
        job, forms, given = self._job, self._files.forms, dict(inputs)
        if not (forms.original_onnx or forms.module):
            graph = self._files.graph(job.batch)
            for name, each in graph.inputs.items():
                if _sides(given[name].shape) != _sides(each.shape):
                    sizes = f"{list(given[name].shape)}, and this model takes only {list(each.shape)}"
                    raise ValueError(f"{name} has the shape {sizes}. Give that shape.")
            given = graph_inputs(graph, given, job.float_type)
        shapes = [each.shape for each in given.values()]
        if self._step and self._step.set_inputs and shapes == self._shapes:
            self._step.set_inputs(given)
        else:
            layers = job.chosen_kernels[0]["layers"] if job.chosen_kernels else {}
            kernels = {name: layer["kernel"] for name, layer in layers.items()}
            self._step, self._shapes = self._adapter.compile(Feed(job.batch, given, {}, kernels)), shapes
        if self._step.reset:
            self._step.reset()
        outputs: Mapping[str, Array] = self._step.read(self._step.run()).outputs
        return outputs

    def make_decoder(self, batch: int, length: int) -> tuple[Callable[[], None], Callable[[Array, int], Array]]:
        """Returns a language model's `start` and `advance`. Fewer texts than the run's are filled up with repeats."""
        if batch > self._job.batch:
            raise ValueError(f"This model takes at most {self._job.batch} texts at once. Give fewer.")
        # An adapter may know only the run's batch size.
        decoder, rows = self._adapter.decoder(self._job.batch, length), np.arange(self._job.batch) % batch
        return decoder.start, lambda tokens, position: decoder.advance(tokens[rows], position)[:batch]


def _sides(shape: Any) -> list[int]:
    return [size for size in shape if size != 1]
