"""Chooses how a pack turns a model's outputs into answers: as labels, as embeddings, or as they are."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from harness.config.spec import ModelSpec
from harness.models.data.labels import class_names
from harness.models.data.scoring import classifying_output, pooling_of
from harness.models.model import CLASSES, batch_axes_of
from harness.models.sources.hub_files import (
    CONFIG,
    SENTENCE_CONFIGS,
    configs_in,
    further_files,
    home_of_file,
    hub_files,
)
from harness.packing.inference_file import Part, shipped_part
from harness.packing.output_axes import find_output_axes
from harness.packing.repeating import Repeat

_MASK = "attention_mask"
_KNOWN_STEPS = {"Transformer", "Pooling", "Normalize"}
_AS_THEY_ARE = Part("predict_batch = outputs_by_example\n", {})


def answering_parts(repeat: Repeat, own_classes: list[str] | None, folder: Path) -> list[Part]:
    """Returns the parts that define `predict_batch`. A classifier's labels go into the model's `folder`."""
    (inputs, outputs), batch = repeat.batches[0], repeat.run.spec.batch
    batched = next(iter(batch_axes_of(repeat.model.inputs).items()), None)
    axes = find_output_axes(repeat) if batched else {}
    # The floats that have one row for each example.
    rows = {name: x.shape for name, x in outputs.items() if x.dtype.kind == "f" and x.shape[:1] == (batch,)}
    shapes = {name: shape for name, shape in rows.items() if axes.get(name) == 0}
    mask = inputs[_MASK].shape if _MASK in inputs and repeat.model.zeros_mark_padding else None
    padded = [name for name, shape in shapes.items() if len(shape) > 2 and shape[:2] == mask]
    home = _home_of(repeat.run.spec.model)
    if padded and home and (embedding := _embedding_part(home, padded[0])):
        return [embedding]
    layout = {name: (axis, outputs[name].shape[axis] // batch) for name, axis in axes.items()}
    splitting = shipped_part("outputs", BATCHED=batched, OUTPUT_AXES=layout, PADDED=padded)
    if not (name := _class_scores(repeat, shapes, home)):
        return [splitting, _AS_THEY_ARE]
    names = own_classes or [each[0] for each in class_names(configs_in(home)[0]) or ()]
    labels = _labels(repeat, outputs[name].size // batch, names)
    (folder / "labels.json").write_text(json.dumps(labels) + "\n", encoding="utf-8")
    # After a softmax or a sigmoid, all lie between 0 and 1.
    are_shares = all(np.all((each[name] >= 0) & (each[name] <= 1)) for _, each in repeat.batches)
    return [splitting, shipped_part("classes", OUTPUT=name, ARE_PROBABILITIES=are_shares)]


def _home_of(spec: ModelSpec) -> Path | None:
    """Returns the folder with the model's configs, if it may have any."""
    if not spec.id:
        return home_of_file(spec.path) if spec.path and not spec.is_module else None
    further_files(spec, hub := hub_files(spec, lambda line: None), (CONFIG, *SENTENCE_CONFIGS), lambda line: None)
    return hub.folder


def _embedding_part(home: Path, output: str) -> Part | None:
    """Returns the part that pools as sentence-transformers does, unless that would do more than the part can."""

    def text_of(name: str) -> str:
        return (home / name).read_text(encoding="utf-8") if (home / name).is_file() else ""

    def lowers(name: str) -> bool:
        return bool(re.search(r'"do_lower_case":\s*true', text_of(name)))

    (_, modules, sentences), config = SENTENCE_CONFIGS, configs_in(home)[1]
    steps = set(re.findall(r'"type":\s*"[\w.]*?(\w+)"', text_of(modules)))
    modes = [name for name, is_on in config.items() if name.startswith("pooling_mode_") and is_on]
    does_more = steps - _KNOWN_STEPS or modes[1:] or (lowers(sentences) and not lowers("tokenizer_config.json"))
    if does_more or not (pooling := pooling_of(config)):
        return None
    return shipped_part("embeddings", OUTPUT=output, POOLING=pooling, NORMALISES="Normalize" in steps)


def _class_scores(repeat: Repeat, shapes: Mapping[str, tuple[int, ...]], home: Path | None) -> str | None:
    """Returns the output that scores each class, unless the model has none, or gives a label of its own."""
    outputs, scoring = repeat.batches[0][1], repeat.model.scoring
    if any(name.lower() in ("label", "score") or each.dtype.kind != "f" for name, each in outputs.items()):
        return None
    scored = [name for name, kind in scoring.kinds.items() if kind == CLASSES] if scoring else []
    config = configs_in(home)[0]
    name = next(iter(scored), None) or classifying_output(list(shapes), shapes, repeat.model.outputs, None, config)
    return name if name in shapes and outputs[str(name)].size > repeat.run.spec.batch else None


def _labels(repeat: Repeat, count: int, names: list[str]) -> list[str] | list[int]:
    """Returns each class's name: the model's own, or that of the user's subfolder, or else its number."""
    if len(names) == count:
        return names
    data, scoring = repeat.users_data, repeat.model.scoring
    written = dict(zip(scoring.labels or (), data.labels or (), strict=False)) if scoring and data else {}
    has_names = len(written) == count and not any(each.isdecimal() for each in written.values())
    return [written[number] for number in range(count)] if has_names else list(range(count))
