"""A model's forms in the cache. Each is written when a run first needs it, and every framework reads the same files."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from harness.contract.forms import GRAPH
from harness.contract.graph import Graph, Parameter
from harness.models.model import Batching, Model, Translation, UnsupportedOpsError
from harness.system.cache import Fill, fill_once, find_damage
from harness.system.hashing import hash_data

_GRAPH, _BATCHING, _UNSUPPORTED, _WEIGHTS = "graph.json", "batching.json", "unsupported.txt", "weights.txt"
EXPECTED, EXPECTED_AXES, CONTRAST = "expected", "expected_axes.json", "contrast"


class NotCachedError(Exception):
    """An entry is missing that this process may not fill. It holds what filling it would have announced."""

    def __init__(self, announcements: list[str]) -> None:
        self.announcements = announcements


def with_stored_model(
    model: Model, seed: int, task: Callable[..., Any], arguments: Sequence[Any]
) -> tuple[Any, list[str]]:
    """Calls a task on the stored model, in a process of its own. Returns its result and its announcements."""
    lines: list[str] = []
    return task(StoredModel(model, seed, lines.append), *arguments), lines


class StoredModel:
    """Gives a model's examples, graphs and weights from the cache, and writes those that are missing."""

    def __init__(self, model: Model, seed: int, announce: Callable[[str], None], *, may_fill: bool = True) -> None:
        """Unless it `may_fill`, asking for what is not cached raises NotCachedError."""
        self.model, self.seed, self._announce, self._may_fill = model, seed, announce, may_fill
        self.folder = model.folder

    @functools.cached_property
    def original(self) -> "StoredModel | None":
        """The model that `model.reference` names."""
        original = self.model.original
        return StoredModel(original, self.seed, self._announce, may_fill=self._may_fill) if original else None

    def entry(self, kind: str, made_from: object, fill: Fill, announcement: str = "") -> Path:
        """Returns the cache's entry of this kind for `made_from`, after filling it if it is missing."""
        folder = self._folder_of(kind, made_from)
        if not self._may_fill and find_damage(folder):
            raise NotCachedError([announcement] if announcement else [])

        def announced_fill(folder: Path) -> Iterable[Path] | None:
            if announcement:
                self._announce(announcement)
            return fill(folder)

        return fill_once(folder, announced_fill, self._announce, what=f"{kind} of {self.model.name}")

    @functools.cached_property
    def examples(self) -> Path:
        """The entry with the model's examples, and the outputs that the user expects."""

        def fill(folder: Path) -> None:
            from harness.contract.tensors import save_tensors

            data = self.model.source.data(self.seed)
            data.examples.save(folder)
            save_tensors(folder / EXPECTED, data.expected)
            save_tensors(folder / CONTRAST, data.contrast)
            (folder / EXPECTED_AXES).write_text(json.dumps(data.expected_axes))

        return self.entry("examples", [self.model.sha256, self.seed], fill)

    def _folder_of(self, kind: str, made_from: object) -> Path:
        return self.folder / f"{kind}-{hash_data(made_from)[:12]}"

    @functools.cached_property
    def _smallest_translation(self) -> tuple[Translation, Batching]:
        return self.model.source.smallest(self.seed)

    @functools.cached_property
    def _smallest(self) -> Path | None:
        """The entry of the graph at the smallest batch that the model takes."""

        def fill(folder: Path) -> None:
            translation, batching = self._smallest_translation
            (folder / _BATCHING).write_text(json.dumps(batching.as_dict()))
            self._write_graph(translation, folder)

        writing = "Writing the model to the cache"
        return None if self.model.unsupported_ops else self.entry("graph", self._graph_identity, fill, writing)

    @property
    def _graph_identity(self) -> object:
        return [self.model.sha256, self.seed] if self.model.form == GRAPH else [self.model.inputs]

    @functools.cached_property
    def batching(self) -> Batching:
        """How the graph follows the batch."""
        return Batching(**json.loads((self._smallest / _BATCHING).read_text())) if self._smallest else Batching(False)

    def _is_served_by_the_smallest(self, batch: int) -> bool:
        return self.batching.batch_scalable or batch == self.model.smallest_batch

    def _translation(self, batch: int) -> Translation:
        if self._is_served_by_the_smallest(batch):
            return self._smallest_translation[0]
        return self.model.source.translation(batch)

    def graph_file(self, batch: int) -> Path:
        """Returns the graph's file, which is at batch 1 if it is batch-scalable. Raises UnsupportedOpsError."""
        if not self._smallest:
            raise UnsupportedOpsError(self.model.unsupported_ops)
        if self._is_served_by_the_smallest(batch):
            return self._smallest / _GRAPH

        def fill(folder: Path) -> None:
            try:
                self._write_graph(self._translation(batch), folder)
            except UnsupportedOpsError as unsupported:
                (folder / _UNSUPPORTED).write_text(str(unsupported), encoding="utf-8")

        folder = self.entry("graph", [self._graph_identity, batch], fill)
        if (folder / _UNSUPPORTED).exists():
            raise UnsupportedOpsError((folder / _UNSUPPORTED).read_text(encoding="utf-8"))
        return folder / _GRAPH

    def graph(self, batch: int) -> Graph:
        """Returns the neutral graph at this batch. Raises UnsupportedOpsError."""
        graph = Graph.from_json(self.graph_file(batch).read_text(encoding="utf-8"))
        return graph.stretched(batch) if self.batching.batch_scalable else graph

    def _write_graph(self, translation: Translation, folder: Path) -> None:
        """Writes a graph and its constants. Its weights are the same at every size, and have an entry of their own."""
        weights = self._folder_of("weights", translation.weights_sha256)
        stored = [each.name for each in translation.graph.parameters if each.number is None]
        homes = {name: weights if name in translation.weights else folder for name in stored}
        _save_parameters(translation, [name for name in stored if name not in translation.weights], folder)
        parameters = [
            dataclasses.replace(each, file=f"{homes[each.name].name}/{each.name}.npy") if each.name in homes else each
            for each in translation.graph.parameters
        ]
        (folder / _WEIGHTS).write_text(translation.weights_sha256)
        (folder / _GRAPH).write_text(dataclasses.replace(translation.graph, parameters=parameters).to_json(), "utf-8")

    def _weights_hash(self, batch: int) -> str:
        return self.graph_file(batch).with_name(_WEIGHTS).read_text()

    def write_weights(self, batch: int) -> None:
        """Puts the graph's weights into the cache."""

        def fill(folder: Path) -> None:
            translation = self._translation(batch)
            _save_parameters(translation, translation.weights, folder)

        self.entry("weights", self._weights_hash(batch), fill)

    def parameter_reader(self, batch: int) -> Callable[[Parameter], Any]:
        """Returns a function that gives a parameter's values.

        The weights of an ONNX file are taken from that file, unless a framework has needed them apart from it.
        """
        from harness.contract.model_files import load_parameter

        load = functools.partial(load_parameter, self.folder)
        if self.model.form == GRAPH:
            self.write_weights(batch)
        if not find_damage(self._folder_of("weights", self._weights_hash(batch))):
            return load
        translation = self._translation(batch)
        return lambda parameter: translation.values(parameter.name) if parameter.file else load(parameter)


def _save_parameters(translation: Translation, names: Iterable[str], folder: Path) -> None:
    import numpy as np

    for name in names:
        np.save(folder / f"{name}.npy", translation.values(name))
