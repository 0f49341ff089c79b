"""A model's forms in the cache. Each is written when a run first needs it, and every framework reads the same files."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.cache import Fill, damage_of, fill_once
from harness.contract.graph import Graph
from harness.contract.job import ModelPaths
from harness.hashing import hash_data
from harness.locations import cache_root
from harness.models.model import Batching, LackingError, Model, Translation

# Raise this when the same description would now give other files.
_REVISION = 2
_GRAPH, _BATCHING, _LACKING, _ONNX = "graph.json", "batching.json", "lacking.txt", "model.onnx"
EXPECTED, EXPECTED_AXES, CONTRAST = "expected", "expected_axes.json", "contrast"


class NotCachedError(Exception):
    def __init__(self, announcements: list[str]) -> None:
        self.announcements = announcements


def with_stored_model(
    model: Model, seed: int, task: Callable[..., Any], arguments: Sequence[Any]
) -> tuple[Any, list[str]]:
    """For a process of its own: the task's result, and what it would have announced."""
    lines: list[str] = []
    return task(StoredModel(model, seed, lines.append), *arguments), lines


def folder_of(name: str, identity: str) -> Path:
    return cache_root() / "networks" / f"{name}-{hash_data([_REVISION, identity])[:12]}"


def model_folder(model: Model) -> Path:
    return folder_of(model.name, model.source.identity)


class StoredModel:
    def __init__(self, model: Model, seed: int, announce: Callable[[str], None], *, may_fill: bool = True) -> None:
        """Unless it `may_fill`, asking for what is not cached raises NotCachedError."""
        self.model, self.seed, self._announce, self._may_fill = model, seed, announce, may_fill
        self.folder = model_folder(model)

    @functools.cached_property
    def original(self) -> "StoredModel | None":
        return self.of(self.model.original) if self.model.original else None

    def of(self, other: Model) -> "StoredModel":
        return StoredModel(other, self.seed, self._announce, may_fill=self._may_fill)

    def entry(self, kind: str, made_from: object, fill: Fill, announcement: str = "") -> Path:
        folder = self.folder / f"{kind}-{hash_data(made_from)[:12]}"
        if not self._may_fill and damage_of(folder):
            raise NotCachedError([announcement] if announcement else [])

        def announced_fill(folder: Path) -> Iterable[Path] | None:
            if announcement:
                self._announce(announcement)
            return fill(folder)

        return fill_once(folder, announced_fill, self._announce, what=f"{kind} of {self.model.name}")

    @functools.cached_property
    def examples(self) -> Path:
        def fill(folder: Path) -> None:
            from harness.contract.tensors import save_tensors

            data = self.model.source.data(self.seed)
            data.examples.save(folder)
            save_tensors(folder / EXPECTED, data.expected)
            save_tensors(folder / CONTRAST, data.contrast)
            (folder / EXPECTED_AXES).write_text(json.dumps(data.expected_axes))

        return self.entry("examples", [self.model.sha256, self.seed], fill)

    @functools.cached_property
    def _smallest(self) -> Path | None:
        def fill(folder: Path) -> list[Path]:
            translation, batching = self.model.source.smallest(self.seed)
            (folder / _BATCHING).write_text(json.dumps(vars(batching)))
            return self._write_graph(translation, folder)

        writing = "Writing the model's weights to the cache"
        return None if self.model.lacking else self.entry("graph", self._graph_identity, fill, writing)

    @property
    def _graph_identity(self) -> object:
        return [self.model.inputs] if self.model.is_file or self.model.module else [self.model.sha256, self.seed]

    @functools.cached_property
    def batching(self) -> Batching:
        return Batching(**json.loads((self._smallest / _BATCHING).read_text())) if self._smallest else Batching(False)

    def graph_file(self, batch: int) -> Path:
        """If the graph stretches, this is the one at batch 1. Raises LackingError."""
        if not self._smallest:
            raise LackingError(self.model.lacking)
        if self.batching.stretches or batch == self.model.smallest_batch:
            return self._smallest / _GRAPH

        def fill(folder: Path) -> list[Path]:
            try:
                return self._write_graph(self.model.source.translation(batch), folder)
            except LackingError as lacking:
                (folder / _LACKING).write_text(str(lacking), encoding="utf-8")
                return []

        folder = self.entry("graph", [self._graph_identity, batch], fill)
        if (folder / _LACKING).exists():
            raise LackingError((folder / _LACKING).read_text(encoding="utf-8"))
        return folder / _GRAPH

    def graph(self, batch: int) -> Graph:
        graph = Graph.from_json(self.graph_file(batch).read_text(encoding="utf-8"))
        return graph.stretched(batch) if self.batching.stretches else graph

    def _write_graph(self, translation: Translation, folder: Path) -> list[Path]:
        """The weights lie apart, since they are the same at every size. Their entry is returned."""
        import numpy as np

        def write(names: Sequence[str], into: Path) -> None:
            for name in names:
                np.save(into / f"{name}.npy", translation.values(name))

        stored = [each.name for each in translation.graph.parameters if each.number is None]
        weights = [name for name in stored if name in translation.weights]
        apart = self.entry("weights", translation.weights_sha256, functools.partial(write, weights))
        homes = dict.fromkeys(stored, folder) | dict.fromkeys(weights, apart)
        write([name for name in stored if name not in translation.weights], folder)
        parameters = [
            dataclasses.replace(each, file=f"{homes[each.name].name}/{each.name}.npy") if each.name in homes else each
            for each in translation.graph.parameters
        ]
        (folder / _GRAPH).write_text(dataclasses.replace(translation.graph, parameters=parameters).to_json(), "utf-8")
        return [apart]

    def users_file(self, batch: int | None) -> Path:
        """Our copy of it, which takes this batch. With None it takes any, as far as its batch can be freed."""
        batch = batch if batch == self.model.own_batch else None

        def fill(folder: Path) -> None:
            from harness.models.translate.export import save_onnx

            save_onnx(self.model.source.users_file(batch), folder)

        axes = [each.batch_axis for each in self.model.inputs.values()]
        return self.entry("onnx", axes if batch != self.model.own_batch else None, fill) / _ONNX

    def exported(self, batch: int, dtype: str) -> Path:
        """The graph as an ONNX file."""
        stretches = self.batching.stretches

        def fill(folder: Path) -> None:
            from harness.contract.model_files import read_parameter
            from harness.models.translate.export import export, save_onnx

            values = functools.partial(read_parameter, self.folder, dtype=dtype)
            save_onnx(export(self.graph(1 if stretches else batch), values, dtype, stretches=stretches), folder)

        return self.entry("onnx", [self.graph_file(batch).parent.name, dtype], fill) / _ONNX

    def as_graph(self, batches: Sequence[int]) -> ModelPaths:
        graphs = {} if self.batching.stretches else {str(batch): str(self.graph_file(batch)) for batch in batches}
        return dataclasses.replace(self._common_paths(), graphs=graphs)

    def as_exported(self, batches: Sequence[int], dtype: str) -> ModelPaths:
        files = {str(batch): str(self.exported(batch, dtype)) for batch in batches}
        return dataclasses.replace(self.as_graph(batches), onnx_files=files)

    def as_users_file(self, batches: Sequence[int]) -> ModelPaths:
        files = {str(batch): str(self.users_file(batch)) for batch in batches}
        return dataclasses.replace(
            self._common_paths(), onnx_files=files, runs_users_file=True, file_dtype=self.model.dtype
        )

    def as_module(self) -> ModelPaths:
        assert self.model.module
        return ModelPaths(str(self.examples), list(self.model.outputs), module=vars(self.model.module.origin))

    def as_modules_export(self, batches: Sequence[int], file: Path, dtype: str) -> ModelPaths:
        assert self.model.module
        return ModelPaths(
            examples=str(self.examples),
            outputs=list(self.model.outputs),
            stretches=self.model.module.description.keeps_examples_apart,
            onnx_files={str(batch): str(file) for batch in batches},
            runs_users_file=True,
            file_dtype=dtype,
        )

    def _common_paths(self) -> ModelPaths:
        return ModelPaths(
            examples=str(self.examples),
            outputs=list(self.model.outputs),
            unit_graph=str(self._smallest / _GRAPH) if self._smallest else None,
            stretches=self.batching.stretches,
            own_batch=self.model.own_batch,
        )
