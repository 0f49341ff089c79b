"""Decides which layers of an ONNX file stay in floats when it is quantised. Every runtime gets the same answer."""

import difflib
import fnmatch
import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from harness.contract.job import Quantising
from harness.errors import UnsupportedError
from harness.models.stored import StoredModel

_PRODUCTS, _CONVOLUTIONS = ("Gemm", "MatMul"), ("Conv", "ConvTranspose")
# Runtimes drop the first kind, and fold the second into the weighted layer before it.
_DROPPED, _FOLDED = ("Dropout", "Identity"), ("Add", "BatchNormalization", "Mul")


class CannotQuantiseError(UnsupportedError):
    """The method or dtype.keep doesn't fit the model's layers, whichever file holds them."""


class Layer(NamedTuple):
    """A node of an ONNX file that depends on its inputs."""

    name: str
    type: str
    # Without the constants.
    inputs: list[str]
    outputs: list[str]
    # Whether it is a convolution or a product, with a constant factor.
    has_weights: bool


def layers_of(stored: StoredModel, file: str) -> list[Layer]:
    """Lists the layers of one of the model's cached ONNX files, in the order in which they run."""

    def fill(folder: Path) -> None:
        (folder / "layers.json").write_text(json.dumps(list(_read_layers(file))))

    listed = stored.entry("layers", [Path(file).parent.name], fill) / "layers.json"
    return [Layer(*each) for each in json.loads(listed.read_text())]


def _read_layers(file: str) -> Iterator[Layer]:
    import onnx

    from harness.models.onnx_facts import bodies_of, fed_inputs, layer_name

    graph = onnx.load(file, load_external_data=False).graph
    varying = {each.name for each in fed_inputs(graph)}
    for node in graph.node:
        if varying.intersection(node.input) or bodies_of(node):
            has_weights = node.op_type in (*_PRODUCTS, *_CONVOLUTIONS) and not varying.issuperset(node.input[:2])
            # A shape holds none of its tensor's values.
            inputs = [] if node.op_type in ("Shape", "Size") else [name for name in node.input if name in varying]
            varying.update(outputs := list(filter(None, node.output)))
            yield Layer(layer_name(node), node.op_type, inputs, outputs, has_weights)


def quantisable_layers(layers: Iterable[Layer], method: str) -> list[Layer]:
    """Lists the layers whose weights this method quantises, unless they are kept."""
    return [each for each in layers if each.has_weights and (method == "static" or each.type in _PRODUCTS)]


def plan_quantising(
    layers: Sequence[Layer], method: str, keep: Sequence[str], *, has_attention: bool, tokens: str | None = None
) -> Quantising:
    """Returns what an adapter is told to quantise, with the embedding of the input `tokens` if one is named.

    Raises CannotQuantiseError.
    """
    names = [each.name for each in layers]
    kept = {name for pattern in keep for name in _matching(pattern, names, layers)}
    if not (candidates := quantisable_layers(layers, method)):
        remedy = "dtype.method=static" if quantisable_layers(layers, "static") else "a wider dtype"
        kinds = "convolution or matrix product" if method == "static" else "matrix product"
        raise CannotQuantiseError(f"The model has no {kinds} with weights for dtype.method={method}. Use {remedy}.")
    if not (quantised := {each.name for each in candidates} - kept):
        raise CannotQuantiseError("dtype.keep leaves no layer to quantise. Keep fewer, or use dtype=float32.")
    quantised |= _embeddings_of(tokens, layers) - kept if tokens else set()
    kept |= _following(kept, layers, (*_DROPPED, *_FOLDED))
    quantised |= _following(quantised, layers, _DROPPED) - kept
    # A transformer's masked scores and its sums span too wide a range for 256 levels.
    if method == "static" and not has_attention:
        quantised |= _leading_to(quantised, layers, kept)
    floats = {each.name: each.outputs for each in layers if each.name not in quantised}
    return Quantising(method, floats, sorted(kept), has_attention)


def _embeddings_of(tokens: str, layers: Sequence[Layer]) -> set[str]:
    """Names the layers that look up this input in a constant table."""
    indices = {tokens, *(each.outputs[0] for each in layers if each.type == "Reshape" and tokens in each.inputs[:1])}
    return {
        each.name for each in layers if each.type == "Gather" and len(each.inputs) == 1 and each.inputs[0] in indices
    }


def _following(names: Collection[str], layers: Sequence[Layer], types: Collection[str]) -> set[str]:
    """Names the layers of these types that take nothing but the result of a named weighted layer, or of each other."""
    results, found = set[str](), set[str]()
    for layer in layers:
        follows = layer.type in types and results.issuperset(layer.inputs)
        if follows or (layer.has_weights and layer.name in names):
            results.update(layer.outputs)
            found.add(layer.name)
    return found


def _leading_to(quantised: Collection[str], layers: Sequence[Layer], kept: Collection[str]) -> set[str]:
    """Names the layers without weights for which one of the nearest weighted layers after them is quantised."""
    wanted, found = set[str](), set[str]()
    for layer in reversed(layers):
        if layer.name in quantised if layer.has_weights else wanted.intersection(layer.outputs):
            wanted.update(layer.inputs)
            found.add(layer.name)
    return found.difference(kept)


def _matching(pattern: str, names: Sequence[str], layers: Sequence[Layer]) -> list[str]:
    """Returns the names that an entry of dtype.keep stands for. A name may itself hold a pattern's characters."""
    if found := [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]:
        return found
    near = difflib.get_close_matches(pattern, names) or [name for name in names if pattern.lower() in name.lower()]
    weighted = [each.name for each in layers if each.has_weights] or names
    hint = (
        f"Did you mean {' or '.join(near[:3])}?"
        if near
        else f"Its layers have names such as {', '.join(weighted[:3])}."
    )
    raise CannotQuantiseError(f"dtype.keep names '{pattern}', which matches no layer of the model. {hint}")
