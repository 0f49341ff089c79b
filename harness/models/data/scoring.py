"""Decides how a model's answers to the user's examples are scored."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from harness.contract.forms import Dataset
from harness.models.data.arrays import UsersData
from harness.models.data.labels import class_names, match_labels
from harness.models.model import CLASSES, DISTRIBUTIONS, VALUES, InputFacts, OutputFacts, Scoring

# In sentence-transformers' config, and in ours.
_POOLINGS = {"cls_token": "first", "mean_tokens": "mean", "max_tokens": "max", "lasttoken": "last", "cls": "first"}
_NAMED_AS_CLASSES = re.compile(r"logits?|prob(s|abilit(y|ies))?|(output_)?label|softmax\w*|class(es)?", re.IGNORECASE)
# With the batch's axis, and a name or None for a size that is not known. None if even the rank isn't.
Shape = Sequence[int | str | None] | None


def plan_scoring(
    data: UsersData,
    inputs: Mapping[str, InputFacts],
    outputs: Mapping[str, OutputFacts],
    shapes: Mapping[str, Shape],
    config: Mapping[str, Any],
    pooling_config: Mapping[str, Any],
) -> Scoring | None:
    """Returns how to score a model with these configs, or None if its inputs are not all real examples."""
    count = data.count(inputs)
    if count < 2 or inputs.keys() - data.files.keys():
        return None
    dataset = Dataset(data.files, data.batch_axes(inputs), {name: inputs[name].dtype for name in data.files}, count)
    scored = [name for name, each in outputs.items() if each.dtype not in (None, "str") and not each.varies_by]
    tokens = [name for name in scored if len(shapes[name] or ()) == 3]
    if tokens and (pooling := pooling_of(pooling_config)):
        return Scoring(dataset, {tokens[0]: VALUES}, pooling=pooling)
    if name := classifying_output(scored, shapes, outputs, data.labels, config):
        size, is_number = _row_size(shapes[name]), _is_integer(outputs[name])
        classes = None if is_number or size is None else max(size, 2)
        labels = match_labels(data, data.classes or class_names(config), classes) if data.labels else None
        return Scoring(dataset, {name: CLASSES} | {each: VALUES for each in scored if each != name}, labels)
    # The logits of a language model, or of one that classifies each token or object.
    kinds = {name: DISTRIBUTIONS if name == "logits" and name in tokens and config else VALUES for name in scored}
    return Scoring(dataset, kinds, has_unused_labels=bool(data.labels))


def classifying_output(
    scored: Sequence[str],
    shapes: Mapping[str, Shape],
    outputs: Mapping[str, OutputFacts],
    labels: Sequence[str] | None,
    config: Mapping[str, Any],
) -> str | None:
    """Returns the output that chooses one class for each example, if the model has such."""
    if config.get("problem_type") in ("regression", "multi_label_classification"):
        return None
    sizes = {name: _row_size(shapes[name]) for name in scored if _is_one_row(shapes[name])}
    named = [name for name in sizes if _NAMED_AS_CLASSES.fullmatch(name)]
    if not labels:
        return next((name for name in named if sizes[name] != 1 or _is_integer(outputs[name])), None)
    # A model with a config says what it is. An encoder's pooled vector is no list of classes, whatever the labels.
    if named or "model_type" in config:
        return next(iter(named), None)
    # Beside a vector of features, the classes are the shortest row that has room for the labels.
    count = len(set(labels))
    return min(sizes, key=lambda name: (max(sizes[name] or count, 2) < count, sizes[name] or math.inf), default=None)


def _is_integer(output: OutputFacts) -> bool:
    return not str(output.dtype).startswith("float")


def _row_size(shape: Shape) -> int | None:
    sizes = [size for size in (shape or [])[1:] if isinstance(size, int)]
    return math.prod(sizes) if shape and len(sizes) == len(shape) - 1 else None


def _is_one_row(shape: Shape) -> bool:
    """Tells whether each example gets a single vector or number, as far as is known."""
    return shape is None or len(shape) < 3 or all(size == 1 for size in shape[2:])


def pooling_of(config: Mapping[str, Any]) -> str | None:
    """Returns how sentence-transformers' config makes one vector of a text's tokens: mean, max, first or last."""
    modes = [name.removeprefix("pooling_mode_") for name, is_on in config.items() if is_on is True]
    named = [*modes, str(config.get("pooling_mode"))]
    return next((_POOLINGS.get(each, each) for each in named if each in (*_POOLINGS, "mean", "max")), None)
