"""The layers of a transformer. Their values are shaped as batch, position, feature."""

import math
from collections.abc import Callable
from typing import Any

from harness.config import values
from harness.config.schema import Schema, build, key
from harness.errors import UsageError
from harness.models.sources.random_weights import SPREAD, Draw, DrawnBuilder

LENGTH = "sequence_length"
TOKENS, MASK, SEGMENTS = "input_ids", "attention_mask", "token_type_ids"
_count = values.whole_number(1)
# BERT's own value. Its exponential is 0, and float16 can hold it.
_MASKED_SCORE = -10_000.0


class _Embedding(Schema):
    embedding: int = key(_count, "the number of features")
    vocabulary: int = key(_count, "the number of different tokens")
    positions: int = key(_count, "the longest sequence")
    segments: int | None = key(_count, "the number of token types", None)


class _Attention(Schema):
    attention: int = key(_count, "the number of heads")


class _LayerNorm(Schema):
    layer_norm: float = key(values.fraction, "its epsilon")


class _Position(Schema):
    position: int = key(values.whole_number(0), "the position to keep, from 0")


def _embedding(builder: DrawnBuilder, options: dict[str, Any], tokens: str) -> str:
    embedding = build(_Embedding, options)
    if not builder.is_tokens(tokens):
        raise UsageError(
            f"An embedding comes first, in a network that has `dims: {{{LENGTH}: N}}` in place of a shape."
        )
    length, width = builder.shapes[tokens][1], embedding.embedding
    if length > embedding.positions:
        raise UsageError(
            f"It has {embedding.positions} positions. Give model.dims.{LENGTH}={embedding.positions} or less."
        )
    shape = [1, length, width]

    def looked_up(name: str, indices: str, rows: int) -> str:
        builder.table_sizes[name] = rows
        table = builder.drawn(f"{builder.next_name('Gather')}.table", [rows, width], Draw(0, 1))
        return builder.node("Gather", [table, indices], shape, axis=0)

    every = builder.drawn(f"{builder.next_name('Slice')}.positions", [1, embedding.positions, width], Draw(0, 1))
    positions = builder.node("Slice", [every], shape, starts=[0, 0], ends=shape[1:], steps=[1, 1])
    x = builder.node("Add", [looked_up(TOKENS, tokens, embedding.vocabulary), positions], shape)
    builder.score_mask = _score_mask(builder, builder.input(MASK, [1, length], integer=True))
    if embedding.segments:
        types = builder.input(SEGMENTS, [1, length], integer=True)
        x = builder.node("Add", [x, looked_up(SEGMENTS, types, embedding.segments)], shape)
    return x


def _score_mask(builder: DrawnBuilder, mask: str) -> str:
    shape = [1, 1, *builder.shapes[mask]]
    kept = builder.reshaped(builder.node("Cast", [mask], builder.shapes[mask], integer=False), shape)
    padding = builder.node("Sub", [builder.number(1, 4), kept], shape)
    return builder.node("Mul", [padding, builder.number(_MASKED_SCORE, 4)], shape)


def _length_and_width(builder: DrawnBuilder, x: str) -> list[int]:
    if len(builder.shapes[x]) != 3:
        raise UsageError("It needs a sequence. Put it after an embedding.")
    return builder.shapes[x][1:]


def _attention(builder: DrawnBuilder, options: dict[str, Any], x: str) -> str:
    heads, (length, width) = build(_Attention, options).attention, _length_and_width(builder, x)
    if width % heads:
        raise UsageError(f"{heads} heads must divide its {width} features.")
    assert builder.score_mask
    split, square = [1, length, heads, width // heads], [1, heads, length, length]

    def by_head(order: list[int]) -> str:
        projected = builder.reshaped(builder.dense(x, width), split)
        return builder.node("Transpose", [projected], [split[axis] for axis in order], perm=order)

    queries, keys, contents = by_head([0, 2, 1, 3]), by_head([0, 2, 3, 1]), by_head([0, 2, 1, 3])
    products = builder.node("MatMul", [queries, keys], square)
    scaled = builder.node("Div", [products, builder.number(math.sqrt(split[3]), 4)], square)
    rows = builder.reshaped(builder.node("Add", [scaled, builder.score_mask], square), [heads * length, length])
    shares = builder.reshaped(builder.node("Softmax", [rows], builder.shapes[rows], axis=1), square)
    mixed = builder.node("MatMul", [shares, contents], builder.shapes[contents])
    joined = builder.reshaped(builder.node("Transpose", [mixed], split, perm=[0, 2, 1, 3]), [1, length, width])
    return builder.dense(joined, width)


def _layer_norm(builder: DrawnBuilder, options: dict[str, Any], x: str) -> str:
    epsilon, name = build(_LayerNorm, options).layer_norm, builder.next_name("LayerNormalization")
    *leading, width = builder.shapes[x]
    if len(leading) > 2:
        raise UsageError("It needs a sequence or flat features, but its input is an image.")
    shape = [*[1] * len(leading), width]
    scale = builder.drawn(f"{name}.scale", shape, Draw(1, SPREAD))
    bias = builder.drawn(f"{name}.bias", shape, Draw(0, SPREAD))
    return builder.node("LayerNormalization", [x, scale, bias], builder.shapes[x], epsilon=epsilon)


def _keep_position(builder: DrawnBuilder, options: dict[str, Any], x: str) -> str:
    position, (length, width) = build(_Position, options).position, _length_and_width(builder, x)
    if position >= length:
        raise UsageError(f"The sequence has only {length} positions, counted from 0.")
    one = builder.node("Slice", [x], [1, 1, width], starts=[position, 0], ends=[position + 1, width], steps=[1, 1])
    return builder.reshaped(one, [1, width])


KINDS: dict[str, Callable[[DrawnBuilder, dict[str, Any], str], str]] = {
    "attention": _attention,
    "embedding": _embedding,
    "layer_norm": _layer_norm,
    "position": _keep_position,
}
