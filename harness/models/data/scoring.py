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
    if tokens and (pooling := _pooling(pooling_config)):
        return Scoring(dataset, {tokens[0]: VALUES}, pooling=pooling)
    rows = [name for name in scored if _is_one_row(shapes[name])]
    named = [name for name in rows if _NAMED_AS_CLASSES.fullmatch(name)]
    # A model with a config says what it is. An encoder's pooled vector is no list of classes, whatever the labels.
    for name in named or (rows if data.labels and "model_type" not in config else []):
        size, is_number = _row_size(shapes[name]), not str(outputs[name].dtype).startswith("float")
        if data.labels:
            classes = None if is_number or size is None else max(size, 2)
            return Scoring(dataset, {name: CLASSES}, match_labels(data, data.classes or class_names(config), classes))
        if size != 1 or is_number:
            return Scoring(dataset, {name: CLASSES})
    # The logits of a language model, or of one that classifies each token or object.
    kinds = {name: DISTRIBUTIONS if name == "logits" and name in tokens and config else VALUES for name in scored}
    return Scoring(dataset, kinds, has_unused_labels=bool(data.labels))


def _row_size(shape: Shape) -> int | None:
    sizes = [size for size in (shape or [])[1:] if isinstance(size, int)]
    return math.prod(sizes) if shape and len(sizes) == len(shape) - 1 else None


def _is_one_row(shape: Shape) -> bool:
    """Tells whether each example gets a single vector or number, as far as is known."""
    return shape is None or len(shape) < 3 or all(size == 1 for size in shape[2:])


def _pooling(config: Mapping[str, Any]) -> str | None:
    modes = [name.removeprefix("pooling_mode_") for name, is_on in config.items() if is_on is True]
    named = [*modes, str(config.get("pooling_mode"))]
    return next((_POOLINGS.get(each, each) for each in named if each in (*_POOLINGS, "mean", "max")), None)
