"""A network's YAML description as a Model, with the neutral graph that its layers make."""

import math
import re
from collections.abc import Callable
from typing import Any

from harness.config import values
from harness.config.schema import Schema, build, key
from harness.config.spec import ModelSpec
from harness.errors import UsageError, suggest
from harness.models.model import MOST_VALUES, LayerCounts, Model, OutputFacts, size_of
from harness.models.sources.random_weights import SPREAD, Blueprint, Draw, DrawnBuilder
from harness.models.sources.sequence_layers import KINDS, LENGTH, MASK, TOKENS
from harness.system.hashing import hash_data

_count = values.whole_number(1)
_activation = values.one_of("relu", "relu6", "gelu", "tanh", "none")
_MAX_NODES, _MAX_LAYERS, _MAX_DEPTH = 20_000, 50_000, 50


def _padding(value: Any) -> str | int:
    if value in ("same", "valid"):
        return str(value)
    if not str(value).isdigit():
        raise ValueError("Give same, valid or a number of pixels.")
    return int(value)


class _Conv(Schema):
    conv: int = key(_count, "the number of filters")
    kernel: int = key(_count, "their size", 1)
    stride: int = key(_count, "the stride", 1)
    padding: str | int = key(_padding, "same, valid or pixels", "same")
    groups: int = key(_count, "groups of channels that are filtered apart", 1)
    batch_norm: bool = key(values.boolean, "normalise, in place of a bias", False)
    gain: float = key(values.fraction, "the mean of the normalisation's scale", 1.0)
    activation: str = key(_activation, "what follows", "relu")


class _Pool(Schema):
    size: int = key(_count, "the window's size")
    stride: int | None = key(_count, "the stride; default: the size", None)
    padding: str | int = key(_padding, "same, valid or pixels", "valid")


class _Dense(Schema):
    dense: int = key(_count, "the number of outputs")
    activation: str = key(_activation, "what follows", "relu")


class _Repeat(Schema):
    repeat: int = key(_count, "how often", 1)


def describe_layers(spec: ModelSpec) -> Model:
    """Describes a network from its list of layers."""
    blueprint = build_blueprint(spec)
    graph, shapes = blueprint.graph, blueprint.graph.output_shapes
    described = [[vars(node) for node in graph.nodes], blueprint.draws]
    return Model(
        name=spec.name,
        source_format="rigbench-yaml",
        inputs=blueprint.inputs,
        outputs={name: OutputFacts("float32", MASK if len(shape) == 3 else None) for name, shape in shapes.items()},
        dims=spec.dims,
        parameter_count=graph.parameter_count,
        layer_counts=LayerCounts.of(node.op for node in graph.nodes),
        graph_size=size_of(graph),
        sha256=hash_data(described if list(graph.outputs) == ["logits"] else [*described, graph.outputs]),
        zeros_mark_padding=True,
        synthetic_inputs=tuple(graph.inputs),
        source=blueprint,
    )


def build_blueprint(model: ModelSpec) -> Blueprint:
    """Builds a network's graph from its layers, and says how its weights are drawn."""
    try:
        if not isinstance(model.blocks, dict | None):
            raise UsageError("'blocks' must give each block's name with its list of layers.")
        builder = _Builder(model.blocks or {})
        start = _require_small_enough(builder, _first_input(builder, model))
        end = builder.sequence(model.layers, start)
        if end == start:
            raise UsageError("'layers' is empty. List at least one.")
    except UsageError as error:
        raise UsageError(f"model {model.name}: {error}") from None
    outputs = builder.outputs if end in builder.outputs.values() else builder.outputs | {"logits": end}
    return Blueprint(builder.graph(outputs), builder.draws, builder.table_sizes)


def _require_small_enough(builder: DrawnBuilder, x: str) -> str:
    if math.prod(builder.shapes[x]) > MOST_VALUES:
        raise UsageError(f"A tensor of {builder.shapes[x][1:]} has more than {MOST_VALUES:,} values. Make it smaller.")
    return x


def _first_input(builder: DrawnBuilder, model: ModelSpec) -> str:
    if not model.dims:
        if not model.shape or len(model.shape) not in (1, 3):
            raise UsageError("'shape' must give one example's shape, as [channels, height, width] or [features].")
        return builder.input("input", [1, *model.shape])
    if model.shape:
        raise UsageError("It has no named dimensions. Give its sizes with model.shape, and leave model.dims out.")
    if unknown := sorted(set(model.dims) - {LENGTH}):
        raise UsageError(f"It has no dimension '{unknown[0]}'. {suggest(unknown[0], [LENGTH])}")
    if not model.dims[LENGTH]:
        raise UsageError("Its sequence can't be empty. Give a length of 1 or more.")
    return builder.input(TOKENS, [1, model.dims[LENGTH]], integer=True)


class _Builder(DrawnBuilder):
    def __init__(self, blocks: dict[str, Any]) -> None:
        super().__init__()
        self.outputs: dict[str, str] = {}
        self._blocks, self._layer_count = blocks, 0
        self._open_blocks: list[str] = []
        self._kinds: dict[str, Callable[[str, dict[str, Any], str], str]] = {
            "conv": self._conv,
            "dense": self._dense,
            "max_pool": self._pool,
            "avg_pool": self._pool,
            "concat": self._concat,
            "add": self._add,
        }
        newer = {"output": self._output} | dict.fromkeys(KINDS, self._sequence_layer)
        # A user's block may have had such a name before the layer did.
        self._kinds |= {kind: add for kind, add in newer.items() if kind not in blocks}

    def sequence(self, layers: Any, x: str) -> str:
        if not isinstance(layers, list):
            raise UsageError("Layers must be a list, such as [{conv: 8, kernel: 3}, {dense: 10}].")
        for number, layer in enumerate(layers, start=1):
            try:
                x = self._add_repeated(layer, x)
            except (UsageError, ValueError) as error:
                raise UsageError(f"layer {number}: {error}") from None
        return x

    def _add_repeated(self, layer: Any, x: str) -> str:
        known = [*self._kinds, *self._blocks]
        if not isinstance(layer, dict) or not layer:
            raise UsageError(f"A layer is a mapping such as {{conv: 8}}, not {layer!r}.")
        kind = next((name for name in layer if name in known), None)
        if kind is None:
            raise UsageError(f"There is no layer '{next(iter(layer))}'. {suggest(str(next(iter(layer))), known)}")
        options = {name: value for name, value in layer.items() if name != "repeat"}
        for _ in range(build(_Repeat, {"repeat": layer.get("repeat")}).repeat):
            if len(self.nodes) >= _MAX_NODES:
                raise UsageError(f"The network has more than {_MAX_NODES:,} operators. Lower a 'repeat'.")
            # Blocks count too, since an empty one adds no operator.
            self._layer_count += 1
            if self._layer_count > _MAX_LAYERS or len(self._open_blocks) > _MAX_DEPTH:
                raise UsageError(
                    f"The network has more than {_MAX_LAYERS:,} layers and blocks, or nests more than {_MAX_DEPTH} "
                    "blocks. Lower a 'repeat'."
                )
            if kind in self._kinds and kind != "embedding" and self.is_tokens(x):
                raise UsageError("Its input is tokens. Begin with an embedding.")
            x = _require_small_enough(self, self._kinds.get(kind, self._block)(kind, options, x))
        return x

    def _block(self, kind: str, options: dict[str, Any], x: str) -> str:
        if kind in self._open_blocks:
            raise UsageError(f"The block '{kind}' uses itself.")
        if len(options) > 1:
            raise UsageError(f"A block takes its arguments as a list, as in '{kind}: [64, 2]', and 'repeat'.")
        arguments = options[kind] if isinstance(options[kind], list) else [options[kind]]
        self._open_blocks.append(kind)
        x = self.sequence(_substitute(self._blocks[kind], arguments), x)
        self._open_blocks.pop()
        return x

    def _sequence_layer(self, kind: str, options: dict[str, Any], x: str) -> str:
        return KINDS[kind](self, options, x)

    def _output(self, kind: str, options: dict[str, Any], x: str) -> str:
        name = values.name(options[kind])
        if len(options) > 1 or name in self.outputs or not any(node.name == x for node in self.nodes):
            raise UsageError("An output takes a name of its own, and follows a layer.")
        self.outputs[name] = x
        return x

    def _conv(self, _kind: str, options: dict[str, Any], x: str) -> str:
        conv = build(_Conv, options)
        window, size = self._window(x, conv.kernel, conv.stride, conv.padding)
        channels = self.shapes[x][1]
        if channels % conv.groups or conv.conv % conv.groups:
            raise UsageError(f"{conv.groups} groups must divide its {channels} channels and its {conv.conv} filters.")
        shape = [conv.conv, channels // conv.groups, conv.kernel, conv.kernel]
        inputs = [x, self.weight("Conv", shape, _gain(conv.activation))]
        if not conv.batch_norm:
            inputs.append(self.bias("Conv", conv.conv))
        y = self.node("Conv", inputs, [1, conv.conv, *size], **window, dilations=[1, 1], group=conv.groups)
        return self._activate(self._normalise(y, conv.gain) if conv.batch_norm else y, conv.activation)

    def _dense(self, _kind: str, options: dict[str, Any], x: str) -> str:
        dense = build(_Dense, options)
        # A sequence keeps its positions apart, and an image is flattened.
        if len(self.shapes[x]) == 4:
            x = self.reshaped(x, [1, math.prod(self.shapes[x])])
        return self._activate(self.dense(x, dense.dense, _gain(dense.activation)), dense.activation)

    def _pool(self, kind: str, options: dict[str, Any], x: str) -> str:
        pool = build(_Pool, {"size" if name == kind else name: value for name, value in options.items()})
        window, size = self._window(x, pool.size, pool.stride or pool.size, pool.padding)
        if window["pads"][0] > pool.size // 2:
            raise UsageError("A pool's padding can be half its size at most.")
        shape = [*self.shapes[x][:2], *size]
        if kind == "max_pool":
            return self.node("MaxPool", [x], shape, **window)
        return self.node("AveragePool", [x], shape, **window, count_include_pad=1)

    def _concat(self, kind: str, options: dict[str, Any], x: str) -> str:
        ends = self._branches(kind, options, x)
        shapes = [self.shapes[end] for end in ends]
        if any(shape[2:] != shapes[0][2:] or len(shape) == 3 for shape in shapes):
            raise UsageError(f"Its branches must end in the same height and width, but their shapes are {shapes}.")
        return self.node("Concat", ends, [1, sum(shape[1] for shape in shapes), *shapes[0][2:]], axis=1)

    def _add(self, kind: str, options: dict[str, Any], x: str) -> str:
        first, *others = self._branches(kind, {name: options[name] for name in options if name != "activation"}, x)
        for other in others:
            if self.shapes[other] != self.shapes[first]:
                raise UsageError(f"Its branches end in two shapes, {self.shapes[first]} and {self.shapes[other]}.")
            first = self.node("Add", [first, other], self.shapes[first])
        return self._activate(first, _activation(options.get("activation", "relu")))

    def _branches(self, kind: str, options: dict[str, Any], x: str) -> list[str]:
        if len(options) > 1 or not isinstance(options[kind], list) or len(options[kind]) < 2:
            raise UsageError(f"'{kind}' takes a list of two or more branches, each a list of layers.")
        return [self.sequence(branch, x) for branch in options[kind]]

    def _window(self, x: str, kernel: int, stride: int, padding: str | int) -> tuple[dict[str, Any], list[int]]:
        if len(self.shapes[x]) != 4:
            raise UsageError("It needs an image, but its input is flat or a sequence. Put it before the dense layers.")
        pad = padding if isinstance(padding, int) else kernel // 2 if padding == "same" else 0
        size = [(extent + 2 * pad - kernel) // stride + 1 for extent in self.shapes[x][2:]]
        if min(size) < 1:
            raise UsageError(f"A window of {kernel} is too large for its input of {self.shapes[x][2:]}.")
        return {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "pads": [pad] * 4}, size

    def _normalise(self, x: str, gain: float) -> str:
        """Adds a batch normalisation with fixed statistics, as in inference, so each example's result is its own."""
        name, channels = self.next_name("BatchNormalization"), self.shapes[x][1:2]
        inputs = [
            self.drawn(f"{name}.scale", channels, Draw(gain, gain * SPREAD)),
            self.drawn(f"{name}.bias", channels, Draw(0, SPREAD)),
            self.drawn(f"{name}.mean", channels, Draw(0, SPREAD), trainable=False),
            self.drawn(f"{name}.variance", channels, Draw(1, SPREAD), trainable=False),
        ]
        return self.node("BatchNormalization", [x, *inputs], self.shapes[x], epsilon=2**-16)

    def _activate(self, x: str, activation: str) -> str:
        if activation == "relu6":
            return self.node("Clip", [x], self.shapes[x], min=0.0, max=6.0)
        if activation == "gelu":
            return self.node("Gelu", [x], self.shapes[x], approximate="none")
        return x if activation == "none" else self.node(activation.title(), [x], self.shapes[x])


def _gain(activation: str) -> int:
    """Returns He's scaling: a ReLU halves the signal's power, so the weights before it double it."""
    return 1 if activation in ("none", "tanh") else 2


def _substitute(tree: Any, arguments: list[Any]) -> Any:
    """Returns a block's layers with $1, $2, ... filled in."""
    if isinstance(tree, dict):
        return {name: _substitute(value, arguments) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_substitute(value, arguments) for value in tree]
    if isinstance(tree, str) and re.fullmatch(r"\$[1-9]\d*", tree):
        if int(tree[1:]) > len(arguments):
            raise UsageError(f"The block uses {tree}, but was given {len(arguments)} arguments.")
        return arguments[int(tree[1:]) - 1]
    return tree
