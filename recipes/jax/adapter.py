"""JAX: one compiled function for each step."""

from __future__ import annotations

import dataclasses
import math
import os
from typing import Any, Callable, Mapping

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp

from harness.contract.adapter import (
    Adapter,
    Answer,
    Array,
    Convolution,
    Effective,
    Feed,
    Job,
    ModelFiles,
    Node,
    Optimizer,
    Step,
    UnsupportedError,
)

_LAYOUT = ("NCHW", "OIHW", "NCHW")
# Without autotuning, XLA's own products would get a fixed tiling, so they go to cuBLAS and its heuristics.
_GUESSING = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
# XLA's defaults.
_TIMING = {"xla_gpu_autotune_level": 4, "xla_gpu_enable_triton_gemm": True}


def _sides(pads: list[int]) -> list[tuple[int, int]]:
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :]))


def _conv(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    y = lax.conv_general_dilated(
        x, weight, node["strides"], _sides(node["pads"]), None, node["dilations"], _LAYOUT, node["group"]
    )
    return y if bias is None else y + bias.reshape(1, -1, 1, 1)


def _conv_transpose(node: Node, x: Any, weight: Any) -> Any:
    """Convolves the spread-out input, with each filter flipped and its two channel axes swapped."""
    groups, (inputs, outputs, *size) = node["group"], weight.shape
    swapped = weight.reshape(groups, inputs // groups, outputs, *size).swapaxes(1, 2)
    filters = swapped.reshape(groups * outputs, -1, *size)[:, :, ::-1, ::-1]
    pads = [((each - 1) * dilation,) * 2 for each, dilation in zip(size, node["dilations"])]
    return lax.conv_general_dilated(x, filters, (1, 1), pads, node["strides"], node["dilations"], _LAYOUT, groups)


def _pooled(node: Node, x: Any, start: float, combine: Callable[..., Any]) -> Any:
    window, strides = (1, 1, *node["kernel_shape"]), (1, 1, *node["strides"])
    pads = [(0, 0), (0, 0), *_sides(node["pads"])]
    return lax.reduce_window(x, np.array(start, x.dtype), combine, window, strides, pads)


def _batch_normalization(node: Node, x: Any, *statistics: Any) -> Any:
    scale, bias, mean, variance = (each.reshape(1, -1, *[1] * (x.ndim - 2)) for each in statistics)
    return (x - mean) * (scale * lax.rsqrt(variance + node["epsilon"])) + bias


def _power(node: Node, x: Any) -> Any:
    exponent = node["exponent"]
    return x ** (int(exponent) if exponent == int(exponent) else exponent)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda node, a, b: a + b,
    "AveragePool": lambda node, x: _pooled(node, x, 0, lax.add) / math.prod(node["kernel_shape"]),
    "BatchNormalization": _batch_normalization,
    "Clip": lambda node, x: jnp.clip(x, node["min"], node["max"]),
    "Concat": lambda node, *parts: jnp.concatenate(parts, node["axis"]),
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Div": lambda node, a, b: a / b,
    "Equal": lambda node, a, b: (a == b).astype(a.dtype),
    "Erf": lambda node, x: lax.erf(x),
    "Exp": lambda node, x: jnp.exp(x),
    "Expand": lambda node, x: jnp.broadcast_to(x, node.shape),
    "Gather": lambda node, x, indices: jnp.take(x, indices, node["axis"], mode="clip").reshape(node.shape),
    "Gelu": lambda node, x: jax.nn.gelu(x, approximate=node["approximate"] == "tanh"),
    "Gemm": lambda node, x, weight, bias: x @ weight.T + bias,
    "Less": lambda node, a, b: (a < b).astype(a.dtype),
    "Log": lambda node, x: jnp.log(x),
    "LogSoftmax": lambda node, x: jax.nn.log_softmax(x, 1),
    "MatMul": lambda node, a, b: a @ b,
    "Max": lambda node, a, b: jnp.maximum(a, b),
    "MaxPool": lambda node, x: _pooled(node, x, -np.inf, lax.max),
    "Mul": lambda node, a, b: a * b,
    "Pad": lambda node, x: jnp.pad(x, _sides(node["pads"]), constant_values=node["value"]),
    "Pow": _power,
    "ReduceMean": lambda node, x: x.mean(node["axes"], keepdims=True),
    "Relu": lambda node, x: jax.nn.relu(x),
    "Reshape": lambda node, x: x.reshape(node.shape),
    "Sigmoid": lambda node, x: jax.nn.sigmoid(x),
    "Slice": lambda node, x: x[node.slices()],
    "Softmax": lambda node, x: jax.nn.softmax(x, 1),
    "Softplus": lambda node, x: jax.nn.softplus(x),
    "Sub": lambda node, a, b: a - b,
    "Tanh": lambda node, x: jnp.tanh(x),
    "Transpose": lambda node, x: x.transpose(node["perm"]),
    "Where": lambda node, condition, a, b: jnp.where(condition != 0, a, b),
}


class JaxAdapter(Adapter):
    whole_operators = ("Gelu",)

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        # It sizes its pool by this when it first computes, and heeds neither XLA_FLAGS nor OMP_NUM_THREADS.
        os.environ["PJRT_NPROC"] = str(job.threads)
        _allow_whole_card()
        jax.config.update("jax_platforms", job.device)
        if job.workload == "script":
            # Or a step that doesn't wait for its result would be timed without its work.
            jax.config.update("jax_cpu_enable_async_dispatch", False)
        # Without these, float64 would silently be float32, and float32 on a GPU would be TF32.
        jax.config.update("jax_enable_x64", job.dtype == "float64")
        precision = {"float32": "highest", "tf32": "tensorfloat32"}.get(job.dtype)
        jax.config.update("jax_default_matmul_precision", precision)
        self._dtype = jnp.dtype(job.dtype.replace("tf32", "float32"))
        try:
            self._device = jax.devices()[job.device_index]
        except (RuntimeError, IndexError, AssertionError) as error:
            raise UnsupportedError(
                f"It finds no such {job.device} device ({error}). Check the driver and build."
            ) from None
        jax.config.update("jax_default_device", self._device)

    def algo_switches(self) -> dict[str, Any] | None:
        if self.job.device != "cuda":
            return None
        return _GUESSING if self.job.algo.startswith("guess") else _TIMING

    def kernels_for(self, convolution: Convolution) -> list[str]:
        return ["xla"]

    def _on_device(self, array: Array) -> Any:
        if array.dtype.kind == "f" and self.job.dtype == "bfloat16":
            # Masks are made with float32's lowest number, which would round to infinity.
            most = float(jnp.finfo(self._dtype).max)
            array = np.where(np.isfinite(array), np.clip(array, -most, most), array).astype(self._dtype)
        return jax.device_put(array, self._device)

    def load(self, model: ModelFiles) -> None:
        self._model = model
        self._state: Any = None
        self._weights = {each.name: self._on_device(value) for each, value in model.weights(self.job.float_type)}

    def compile(self, feed: Feed) -> Step:
        graph = self._model.graph(feed.batch)
        evaluate = graph.bind(dict(OPERATORS, Cast=lambda node, x: x.astype(int if node["integer"] else self._dtype)))
        learning = {name: self._weights[name] for name in graph.trainable} if feed.labels else {}
        # Arguments, since it would fold constants into the result.
        fixed = {each.name: self._weights[each.name] for each in graph.parameters if each.name not in learning}
        inputs, labels = ({name: self._on_device(x) for name, x in each.items()} for each in (feed.inputs, feed.labels))

        def loss_and_outputs(learning: Any, fixed: Any, inputs: Any, labels: Any) -> tuple[Any, Any]:
            outputs = evaluate(inputs, {**fixed, **learning})
            return sum(_loss(outputs[name], classes) for name, classes in labels.items()), outputs

        def step(*arguments: Any) -> tuple[Any, Any]:
            if learning:
                return jax.grad(loss_and_outputs, has_aux=True)(*arguments)  # type: ignore[no-any-return]
            return {}, loss_and_outputs(*arguments)[1]

        def read(result: Any) -> Answer:
            gradients, outputs = result
            self._output = outputs[next(iter(graph.outputs))]
            return Answer(_on_host(outputs), _on_host(gradients))

        def set_inputs(arrays: Mapping[str, Array]) -> None:
            inputs.update({name: self._on_device(x) for name, x in arrays.items()})

        if feed.optimizer:
            updating = self._with_updates(feed.optimizer, step, (fixed, inputs, labels), list(learning), read)
            return dataclasses.replace(updating, set_inputs=set_inputs)
        arguments = learning, fixed, inputs, labels
        compiled = jax.jit(step).lower(*arguments).compile(self.algo_switches())
        return Step(lambda: jax.block_until_ready(compiled(*arguments)), read, set_inputs=set_inputs)

    def _with_updates(
        self, optimizer: Optimizer, step: Callable[..., Any], others: Any, names: list[str], read: Callable[[Any], Any]
    ) -> Step:
        def updating(state: Any, *others: Any) -> tuple[Any, Any]:
            weights, averages, number = state
            gradients, outputs = step(weights, *others)
            moved = {name: _update(optimizer, weights[name], gradients[name], averages[name], number) for name in names}
            weights, averages = ({name: each[part] for name, each in moved.items()} for part in range(2))
            return (weights, averages, number + 1), (gradients, outputs)

        def reset() -> None:
            self._state = None
            every = self._model.weights(self.job.float_type)
            weights = {each.name: self._on_device(value) for each, value in every if each.name in names}
            kept = range(2 if optimizer.name == "adamw" else 0)
            self._state = weights, {name: [jnp.zeros_like(weights[name]) for _ in kept] for name in names}, jnp.int32(1)

        def run() -> Any:
            self._state, result = jax.block_until_ready(compiled(self._state, *others))
            return result

        # From here on the state holds them, and gives its memory to the next one.
        self._weights.clear()
        reset()
        compiled = jax.jit(updating, donate_argnums=0).lower(self._state, *others).compile(self.algo_switches())
        return Step(run, read, reset, lambda: _on_host(self._state[0]))

    def synchronise(self) -> None:
        """Waits for one more small computation. A GPU does its work in order, so that comes last."""
        jnp.zeros(1).block_until_ready()

    def effective(self) -> Effective:
        (device,), dtype = self._output.devices(), str(self._output.dtype)
        uses_tf32 = device.platform != "cpu" and jax.config.jax_default_matmul_precision == "tensorfloat32"
        return Effective(device.platform.replace("gpu", "cuda"), "tf32" if uses_tf32 else dtype)

    def device_peak_bytes(self) -> int | None:
        return (self._device.memory_stats() or {}).get("peak_bytes_in_use") if self.job.device != "cpu" else None


def _allow_whole_card() -> None:
    """Lifts the allocator's cap of 75% of a GPU's memory, unless the user has set a share or preallocation."""
    grows = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") in ("false", "False", "0")
    # JAX refuses to start if it finds the share under both of its names.
    if grows and not os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION"):
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", "1.0")


def _update(optimizer: Optimizer, weight: Any, gradient: Any, averages: list[Any], number: Any) -> tuple[Any, Any]:
    if optimizer.name == "sgd":
        return weight - optimizer.learning_rate * gradient, averages
    averages = [
        beta * old + (1 - beta) * new for beta, old, new in zip(optimizer.betas, averages, (gradient, gradient**2))
    ]
    mean, mean_square = (each / (1 - beta**number).astype(each.dtype) for beta, each in zip(optimizer.betas, averages))
    direction = mean / (jnp.sqrt(mean_square) + optimizer.epsilon) + optimizer.weight_decay * weight
    return weight - optimizer.learning_rate * direction, averages


def _loss(output: Any, classes: Any) -> Any:
    rows = jax.nn.log_softmax(output.reshape(len(classes), -1))
    return -jnp.take_along_axis(rows, classes[:, None], 1).mean()


def _on_host(tensors: Mapping[str, Any]) -> dict[str, Array]:
    return {
        name: np.asarray(each, np.float32 if each.dtype == jnp.bfloat16 else None) for name, each in tensors.items()
    }


ADAPTER = JaxAdapter
