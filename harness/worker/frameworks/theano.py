"""Theano: one compiled function for each step."""

from __future__ import annotations

from typing import Any, Callable

import theano
import theano.tensor as tt
from theano.tensor.signal.pool import pool_2d

from harness.worker.adapter import Adapter, Array, Effective, Job, Network, Node, Outputs, Step, UnsupportedError
from harness.worker.thread_counts import blas_threads


def _conv(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    y = tt.nnet.conv2d(
        x,
        weight,
        border_mode=tuple(node["pads"][:2]),
        subsample=tuple(node["strides"]),
        filter_dilation=tuple(node["dilations"]),
        num_groups=node["group"],
        filter_flip=False,
    )
    return y if bias is None else y + bias.dimshuffle("x", 0, "x", "x")


def _pool(mode: str) -> Callable[..., Any]:
    return lambda node, x: pool_2d(
        x, node["kernel_shape"], ignore_border=True, stride=node["strides"], pad=node["pads"][:2], mode=mode
    )


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _pool("average_inc_pad"),
    "Concat": lambda node, *parts: tt.concatenate(parts, axis=node["axis"]),
    "Conv": _conv,
    "Gemm": lambda node, x, weight, bias: tt.dot(x, weight.T) + bias,
    "MaxPool": _pool("max"),
    "Relu": lambda node, x: tt.nnet.relu(x),
    "Reshape": lambda node, x: x.reshape([-1, *node.shape[1:]]),
}


class TheanoAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if not theano.config.cxx:
            raise UnsupportedError("It found no C++ compiler, and would run in plain Python. Install g++ or clang++.")
        theano.config.floatX = job.dtype

    def load(self, network: Network) -> None:
        self._graph = network.graph
        self._weights = {
            name: theano.shared(value, name, borrow=True) for name, value in network.weights(self.job.dtype)
        }

    def compile(self, inputs: Array, labels: Array | None) -> Step:
        logits = self._graph.bind(OPERATORS)(theano.shared(inputs, borrow=True), self._weights)
        names = [] if labels is None else self._graph.trainable
        gradients = []
        if labels is not None:
            loss = tt.nnet.categorical_crossentropy(tt.nnet.softmax(logits), theano.shared(labels)).mean()
            gradients = theano.grad(loss, [self._weights[name] for name in names])
        self._function = theano.function([], [logits, *gradients])
        return Step(self._function, lambda values: Outputs(values[0], dict(zip(names, values[1:]))))

    def effective(self) -> Effective:
        graph = self._function.maker.fgraph
        operators = {type(node.op).__name__ for node in graph.apply_nodes}
        convolutions = sorted(name for name in operators if "Conv" in name or "Corr" in name)
        return Effective(theano.config.device, graph.outputs[0].dtype, "+".join(convolutions) or None, blas_threads())


ADAPTER = TheanoAdapter
