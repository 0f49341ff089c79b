"""Chooses how a pack turns a model's outputs into answers: as labels, as embeddings, or as they are."""

import json
import re
from pathlib import Path

import numpy as np

from harness.config.spec import ModelSpec
from harness.models.data.labels import class_names
from harness.models.data.scoring import classifying_output, pooling_of
from harness.models.model import CLASSES, batch_axes_of
from harness.models.sources.hub_files import (
    CONFIG,
    MODULES,
    POOLING,
    configs_in,
    further_files,
    home_of_file,
    hub_files,
)
from harness.packing.inference_file import Part, shipped_part
from harness.packing.repeating import Repeat
from harness.runs.all_answers import output_axes

_MASK = "attention_mask"
_KNOWN_STEPS = {"Transformer", "Pooling", "Normalize"}


def answering_part(repeat: Repeat, own_classes: list[str] | None, folder: Path) -> Part:
    """Returns the part that defines `predict_batch`. A classifier's labels go into the model's `folder`."""
    (inputs, outputs), batch, scoring = repeat.batches[0], repeat.run.spec.batch, repeat.model.scoring
    batched = next(iter(batch_axes_of(repeat.model.inputs).items()), None)
    axes = _output_axes(repeat) if batched else {}
    shapes = {name: each.shape for name, each in outputs.items() if axes.get(name) == 0 and each.dtype.kind == "f"}
    mask = inputs[_MASK].shape if _MASK in inputs and repeat.model.zeros_mark_padding else None
    padded = [name for name, shape in shapes.items() if len(shape) > 2 and shape[:2] == mask]
    config, pooling_config = configs_in(home := _home_of(repeat.run.spec.model))
    # A further layer, such as sentence-transformers' Dense, is no part of the model that ran.
    if padded and (pooling := pooling_of(pooling_config)) and (modules := _modules_in(home)) <= _KNOWN_STEPS:
        return shipped_part("embeddings", OUTPUT=padded[0], POOLING=pooling, NORMALISES="Normalize" in modules)
    scored = [name for name, kind in scoring.kinds.items() if kind == CLASSES] if scoring else []
    name = next(iter(scored), None) or classifying_output(list(shapes), shapes, repeat.model.outputs, None, config)
    if name in shapes and name and (count := outputs[name].size // batch) > 1:
        rows = np.concatenate([each[name].reshape(-1, count) for _, each in repeat.batches])
        are_shares = bool((rows >= 0).all() and np.allclose(rows.sum(axis=1), 1, atol=0.05))
        labels = _labels(repeat, count, own_classes or [each[0] for each in class_names(config) or ()])
        (folder / "labels.json").write_text(json.dumps(labels) + "\n", encoding="utf-8")
        return shipped_part("classes", OUTPUT=name, ARE_PROBABILITIES=are_shares)
    return shipped_part("outputs", BATCHED=batched, OUTPUT_AXES=axes, PADDED=padded)


def _home_of(spec: ModelSpec) -> Path | None:
    """Returns the folder with the model's configs, if it may have any."""
    if not spec.id:
        return home_of_file(spec.path) if spec.path and not spec.is_module else None
    further_files(spec, hub := hub_files(spec, lambda line: None), (CONFIG, POOLING, MODULES), lambda line: None)
    return hub.folder


def _output_axes(repeat: Repeat) -> dict[str, int]:
    """Returns the axis that holds the examples, for each output that has one in every batch that was checked."""
    known, batch, axes = output_axes(repeat.run, lambda line: None), repeat.run.spec.batch, {}
    for name, first in repeat.batches[0][1].items():
        shapes = [outputs[name].shape for _, outputs in repeat.batches]
        for axis in reversed([known.get(name, 0), *range(first.ndim)]):
            if all(shape[axis : axis + 1] == (batch,) for shape in shapes):
                axes[name] = axis
    return axes


def _modules_in(home: Path | None) -> set[str]:
    """Returns the kinds of the steps by which sentence-transformers runs this model."""
    text = (home / MODULES).read_text(encoding="utf-8") if home and (home / MODULES).is_file() else ""
    return set(re.findall(r'"type":\s*"[\w.]*?(\w+)"', text))


def _labels(repeat: Repeat, count: int, names: list[str]) -> list[str] | list[int]:
    """Returns each class's name: the model's own, or that of the user's subfolder, or else its number."""
    if len(names) == count:
        return names
    data, scoring = repeat.users_data, repeat.model.scoring
    written = dict(zip(scoring.labels or (), data.labels or (), strict=False)) if scoring and data else {}
    has_names = len(written) == count and not any(each.isdecimal() for each in written.values())
    return [written[number] for number in range(count)] if has_names else list(range(count))
