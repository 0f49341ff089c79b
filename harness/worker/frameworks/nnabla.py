"""NNabla: a static graph for each step."""

from __future__ import annotations

from typing import Any, Callable

import nnabla as nn
import nnabla.functions as nf
import numpy as np
from nnabla.ext_utils import get_extension_context

from harness.worker.adapter import Adapter, Array, Effective, Job, Network, Node, Outputs, Step


def _conv(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    return nf.convolution(
        x, weight, bias, pad=node["pads"][:2], stride=node["strides"], dilation=node["dilations"], group=node["group"]
    )


def _pool(pooling: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, x: pooling(x, node["kernel_shape"], node["strides"], ignore_border=True, pad=node["pads"][:2])


OPERATORS: dict[str, Callable[..., Any]] = {
    "AveragePool": _pool(nf.average_pooling),
    "Concat": lambda node, *parts: nf.concatenate(*parts, axis=node["axis"]),
    "Conv": _conv,
    "Gemm": lambda node, x, weight, bias: nf.affine(x, weight, bias),
    "MaxPool": _pool(nf.max_pooling),
    "Relu": lambda node, x: nf.relu(x),
    "Reshape": lambda node, x: nf.reshape(x, [-1, *node.shape[1:]]),
}


class NNablaAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        nn.set_default_context(get_extension_context("cpu", type_config="float"))

    def load(self, network: Network) -> None:
        self._graph = network.graph
        # NNabla's dense weights are inputs by outputs, the other way round from the graph's.
        self._transposed = {node.inputs[1] for node in self._graph.nodes if node.op == "Gemm"}
        trainable = set(self._graph.trainable)
        self._weights = {
            name: nn.Variable.from_numpy_array(self._turned(name, value), need_grad=name in trainable)
            for name, value in network.weights(self.job.dtype)
        }

    def _turned(self, name: str, value: Array) -> Array:
        return value.T if name in self._transposed else value

    def compile(self, inputs: Array, labels: Array | None) -> Step:
        data = nn.Variable.from_numpy_array(inputs)
        logits = self._logits = self._graph.bind(OPERATORS)(data, self._weights)
        data.persistent = logits.persistent = True
        if labels is None:
            return Step(lambda: logits.forward(clear_buffer=True), lambda _: Outputs(logits.data.get_data("r")))
        targets = nn.Variable.from_numpy_array(labels.reshape(-1, 1).astype(np.int32))
        loss = nf.mean(nf.softmax_cross_entropy(logits, targets))
        gradients = {name: self._weights[name].grad for name in self._graph.trainable}

        def run() -> None:
            loss.forward(clear_no_need_grad=True)
            for gradient in gradients.values():
                gradient.zero()
            loss.backward(clear_buffer=True)

        def read(_: None) -> Outputs:
            found = {name: self._turned(name, gradient.get_data("r")) for name, gradient in gradients.items()}
            return Outputs(logits.data.get_data("r"), found)

        return Step(run, read)

    def effective(self) -> Effective:
        device = self._logits.parent.context.backend[0].partition(":")[0]
        # Its CPU convolution has one implementation, and it tells nothing of threads.
        return Effective(device, np.dtype(self._logits.data.dtype).name, "im2col", None)


ADAPTER = NNablaAdapter
