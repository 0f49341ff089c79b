"""Puts the attention of onnxruntime-genai's graph into the form that OpenVINO's CPU plugin fuses with its cache."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import openvino
import openvino.opset13 as ops
from openvino.op.util import Variable, VariableInfo

from harness.contract.decoder import BEAMS, LOGITS, POSITIONS, TOKENS
from harness.errors import UnsupportedError

# How the names of the nodes begin that look up RoPE's cosines and sines.
ANGLES = "rope_angles_"


def make_stateful(network: Any) -> Any:
    """Returns a model that keeps its cache as state, and has no inputs or outputs for it.

    The plugin looks for the operators that optimum-intel exports, and the input BEAMS is one of them.
    """
    attention = _Attention(network.input(POSITIONS).get_node())
    for node in network.get_ordered_ops():
        if node.get_type_name() == "GroupQueryAttention":
            result = attention.in_place_of(node)
            for reader in node.output(0).get_target_inputs():
                reader.replace_source_output(result.output(0))
    inputs = [network.input(TOKENS).get_node(), attention.positions, attention.beams]
    return openvino.Model([network.output(LOGITS).get_node()], attention.sinks, inputs)


def _integers(*values: int) -> Any:
    return ops.constant(np.array(values, np.int64))


def _size(tensor: Any, axis: int) -> Any:
    return ops.gather(ops.shape_of(tensor), _integers(axis), 0)


class _Attention:
    """Builds each layer's attention. The layers share their masks and their angles."""

    def __init__(self, positions: Any) -> None:
        self.positions, self.beams = positions, ops.parameter([-1], np.int32, BEAMS)
        self.beams.output(0).set_names({BEAMS})
        self.sinks: list[Any] = []
        self._batch, self._new = _size(positions, 0), _size(positions, 1)
        self._old: Any = None
        self._mask = functools.lru_cache(None)(self._make_mask)
        self._angles: dict[str, Any] = {}

    def in_place_of(self, node: Any) -> Any:
        """Returns the result of a GroupQueryAttention, whose inputs are [batch, heads, new, width]."""
        settings, (query, key, value, *_) = node.get_attributes(), node.input_values()
        heads, shared = settings["num_heads"], settings["kv_num_heads"]
        width = node.get_input_partial_shape(3)[3].get_length()
        tables = node.input_values()[7:9] if settings["do_rotary"] else []
        is_partial = any(2 * each.get_partial_shape()[1].get_length() != width for each in tables)
        if settings.get("softcap") or settings["rotary_interleaved"] or is_partial:
            raise UnsupportedError("OpenVINO fuses no attention with capped scores, or with this kind of RoPE.")
        if tables:
            query, key = (self._rotate(each, tables, width) for each in (query, key))
        key, value = (self._repeat(self._cache(each, shared, width), heads, shared, width) for each in (key, value))
        mask, scale = self._mask(settings["local_window_size"]), ops.constant(np.float32(settings["scale"]))
        result = ops.scaled_dot_product_attention(query, key, value, mask, scale)
        return ops.reshape(ops.transpose(result, _integers(0, 2, 1, 3)), _integers(0, 0, heads * width), True)

    def _rotate(self, x: Any, tables: list[Any], width: int) -> Any:
        cos, sin = map(self._at_positions, tables)
        halves = ((0, width // 2), (width // 2, np.iinfo(np.int64).max))
        first, second = (
            ops.slice(x, _integers(start), _integers(end), _integers(1), _integers(3)) for start, end in halves
        )
        turned = ops.concat([ops.multiply(second, np.float32(-1)), first], -1)
        return ops.add(ops.multiply(x, cos), ops.multiply(turned, sin))

    def _at_positions(self, table: Any) -> Any:
        if (name := table.get_node().get_name()) not in self._angles:
            half = ops.gather(table, self.positions, 0)
            half.set_friendly_name(f"{ANGLES}{len(self._angles)}")
            self._angles[name] = ops.unsqueeze(ops.concat([half, half], -1), _integers(1))
        return self._angles[name]

    def _cache(self, new: Any, heads: int, width: int) -> Any:
        """Adds keys or values to a state of their own, and returns all of them."""
        info = VariableInfo()
        info.data_shape, info.data_type = openvino.PartialShape([-1, heads, -1, width]), openvino.Type.f32
        info.variable_id = f"cache_{len(self.sinks)}"
        state, empty = (
            Variable(info),
            ops.broadcast(np.float32(0), ops.concat([self._batch, _integers(heads, 0, width)], 0)),
        )
        past = ops.gather(ops.read_value(empty, state), self.beams, 0)
        if self._old is None:
            self._old = _size(past, 2)
        whole = ops.concat([past, new], 2)
        self.sinks.append(ops.assign(whole, state))
        return whole

    def _repeat(self, cached: Any, heads: int, shared: int, width: int) -> Any:
        if heads == shared:
            return cached
        copies = _integers(1, 1, heads // shared, 1, 1)
        repeated = ops.broadcast(ops.unsqueeze(cached, _integers(2)), copies, broadcast_spec="BIDIRECTIONAL")
        return ops.reshape(repeated, _integers(0, heads, -1, width), True)

    def _make_mask(self, window: int) -> Any:
        """Lets each token see itself and those before it, as far back as a sliding window reaches."""
        old, total = (ops.squeeze(each, _integers(0)) for each in (self._old, ops.add(self._old, self._new)))
        queries, keys = (ops.range(start, total, np.int64(1), "i64") for start in (old, np.int64(0)))
        distance = ops.unsqueeze(ops.subtract(ops.unsqueeze(queries, _integers(1)), keys), _integers(0, 1))
        sees = ops.greater_equal(distance, np.int64(0))
        if window > 0:
            sees = ops.logical_and(sees, ops.less(distance, np.int64(window)))
        # The lowest float16, which every type that it may compute in has too.
        return ops.select(sees, np.float32(0), np.float32(-65504))
