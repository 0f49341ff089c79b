"""NNabla: a static graph for each step."""

from __future__ import annotations

import os
from typing import Any, Callable, Mapping

import nnabla as nn
import nnabla.functions as nf
import numpy as np
from nnabla.ext_utils import get_extension_context, import_extension_module

from harness.worker.adapter import (
    Adapter,
    Array,
    Convolution,
    Effective,
    Job,
    Network,
    Node,
    Outputs,
    Step,
    UnsupportedError,
)

_HEURISTIC = "NNABLA_CUDNN_ALGORITHM_BY_HEURISTIC"


def _conv(node: Node, x: Any, weight: Any, bias: Any = None) -> Any:
    return nf.convolution(
        x, weight, bias, pad=node["pads"][:2], stride=node["strides"], dilation=node["dilations"], group=node["group"]
    )


def _pool(pooling: Callable[..., Any]) -> Callable[..., Any]:
    return lambda node, x: pooling(x, node["kernel_shape"], node["strides"], ignore_border=True, pad=node["pads"][:2])


def _batch_normalization(node: Node, x: Any, scale: Any, bias: Any, mean: Any, variance: Any) -> Any:
    return nf.batch_normalization(x, bias, scale, mean, variance, eps=node["epsilon"], batch_stat=False)


def _pad(node: Node, x: Any) -> Any:
    pairs = zip(node["pads"][: x.ndim], node["pads"][x.ndim :])
    return nf.pad(x, [amount for pair in pairs for amount in pair], constant_value=node["value"])


OPERATORS: dict[str, Callable[..., Any]] = {
    "Add": lambda node, a, b: nf.add2(a, b),
    "AveragePool": _pool(nf.average_pooling),
    "BatchNormalization": _batch_normalization,
    "Clip": lambda node, x: nf.minimum_scalar(nf.maximum_scalar(x, node["min"]), node["max"]),
    "Concat": lambda node, *parts: nf.concatenate(*parts, axis=node["axis"]),
    "Conv": _conv,
    "Div": lambda node, a, b: nf.div2(a, b),
    "Erf": lambda node, x: nf.erf(x),
    "Exp": lambda node, x: nf.exp(x),
    "Gemm": lambda node, x, weight, bias: nf.affine(x, weight, bias),
    "LogSoftmax": lambda node, x: nf.log_softmax(x, 1),
    "Max": lambda node, a, b: nf.maximum2(a, b),
    "MaxPool": _pool(nf.max_pooling),
    "Mul": lambda node, a, b: nf.mul2(a, b),
    "Pad": _pad,
    "Pow": lambda node, x: nf.pow_scalar(x, node["exponent"]),
    "ReduceMean": lambda node, x: nf.mean(x, node["axes"], keepdims=True),
    "Relu": lambda node, x: nf.relu(x),
    "Reshape": lambda node, x: nf.reshape(x, [-1, *node.shape[1:]], inplace=False),
    "Sigmoid": lambda node, x: nf.sigmoid(x),
    "Slice": lambda node, x: nf.slice(x, [0, *node["starts"]], [x.shape[0], *node["ends"]], [1, *node["steps"]]),
    "Softmax": lambda node, x: nf.softmax(x, 1),
    "Sub": lambda node, a, b: nf.sub2(a, b),
    "Tanh": lambda node, x: nf.tanh(x),
    "Transpose": lambda node, x: nf.transpose(x, node["perm"]),
}


class NNablaAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._cuda = _open_cuda(job) if job.device == "cuda" else None
        precision = "half" if job.dtype == "float16" else "float"
        extension = "cudnn" if self._cuda else "cpu"
        nn.set_default_context(get_extension_context(extension, device_id=str(job.device_index), type_config=precision))

    def synchronise(self) -> None:
        if self._cuda:
            self._cuda.synchronize(device_id=str(self.job.device_index))

    def algo_switches(self) -> dict[str, Any] | None:
        return {_HEURISTIC: os.environ[_HEURISTIC]} if self._cuda else None

    def kernels_for(self, convolution: Convolution) -> list[str]:
        return ["im2col"]

    def load(self, network: Network) -> None:
        self._graph = network.graph
        # NNabla's dense weights are inputs by outputs, and its statistics have the rank of their input.
        self._transposed = {node.inputs[1] for node in self._graph.nodes if node.op == "Gemm"}
        self._statistics = {
            name for node in self._graph.nodes if node.op == "BatchNormalization" for name in node.inputs[1:]
        }
        trainable = set(self._graph.trainable)
        self._weights = {
            name: nn.Variable.from_numpy_array(self._to_nnabla(name, value), need_grad=name in trainable)
            for name, value in network.weights(self.job.dtype)
        }

    def _to_nnabla(self, name: str, value: Array) -> Array:
        return (
            value.T if name in self._transposed else value.reshape(1, -1, 1, 1) if name in self._statistics else value
        )

    def _from_nnabla(self, name: str, value: Array) -> Array:
        return value.T if name in self._transposed else value.ravel() if name in self._statistics else value

    def compile(self, inputs: Array, labels: Array | None, kernels: Mapping[str, str]) -> Step:
        data = nn.Variable.from_numpy_array(inputs)
        logits = self._logits = self._graph.bind(OPERATORS)(data, self._weights)
        data.persistent = logits.persistent = True
        gradients, loss = {}, None
        if labels is not None:
            targets = nn.Variable.from_numpy_array(labels.reshape(-1, 1).astype(np.int32))
            loss = nf.mean(nf.softmax_cross_entropy(logits, targets))
            gradients = {name: self._weights[name].grad for name in self._graph.trainable}

        def run() -> None:
            if loss is None:
                logits.forward(clear_buffer=True)
            else:
                loss.forward(clear_no_need_grad=True)
                for gradient in gradients.values():
                    gradient.zero()
                loss.backward(clear_buffer=True)
            self.synchronise()

        def read(_: None) -> Outputs:
            found = {name: self._from_nnabla(name, gradient.get_data("r")) for name, gradient in gradients.items()}
            return Outputs(logits.data.get_data("r"), found)

        return Step(run, read)

    def effective(self) -> Effective:
        # A function's name ends in the backend that was found for it, as in ConvolutionCudaCudnn.
        names: set[str] = set()
        self._logits.visit(lambda function: names.add(function.name))
        heavy = sorted(name for name in names if name.startswith(("Convolution", "Affine")))
        device = "cuda" if self._cuda and all("Cuda" in name for name in heavy) else "cpu"
        kernel = "+".join(name for name in heavy if name.startswith("Convolution"))
        return Effective(device, np.dtype(self._logits.data.dtype).name, kernel or None, None)


def _open_cuda(job: Job) -> Any:
    os.environ[_HEURISTIC] = str(int(job.algo.startswith("guess")))
    try:
        extension = import_extension_module("cudnn")
        count = extension.get_device_count()
    except Exception as error:
        raise UnsupportedError(f"Its CUDA extension doesn't load ({error}). Check the driver.") from None
    if job.device_index >= count:
        raise UnsupportedError(f"It sees {count} CUDA devices. Check the driver and device.index.")
    return extension


ADAPTER = NNablaAdapter
