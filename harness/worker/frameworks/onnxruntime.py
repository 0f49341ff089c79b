"""ONNX Runtime: the graph is written as an ONNX file once, and a session runs that."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import onnxruntime as ort

from harness.worker.adapter import Adapter, Array, Effective, Network, Outputs, Step
from harness.worker.graph import INPUT

# Old enough for every ONNX Runtime that has a lock.
_OPSET, _IR_VERSION = 13, 8
_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}


def _export(network: Network, dtype: str, file: Path) -> None:
    import onnx
    from onnx import helper, numpy_helper

    graph = network.graph
    tensors = [numpy_helper.from_array(value, name) for name, value in network.weights(dtype)]
    nodes = []
    for node in graph.nodes:
        inputs = list(node.inputs)
        if node.op == "Reshape":
            inputs.append(f"{node.name}.shape")
            tensors.append(numpy_helper.from_array(np.array([-1, *node.shape[1:]], np.int64), inputs[-1]))
        nodes.append(helper.make_node(node.op, inputs, [node.name], node.name, **node.attributes))
    element = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    last = graph.nodes[-1]
    body = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info(INPUT, element, ["batch", *graph.input_shape[1:]])],
        [helper.make_tensor_value_info(last.name, element, ["batch", *last.shape[1:]])],
        tensors,
    )
    model = helper.make_model(body, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION)
    onnx.save(model, str(file))


class OnnxRuntimeAdapter(Adapter):
    def convert(self, network: Network, folder: Path) -> None:
        _export(network, self.job.dtype, folder / "model.onnx")

    def load(self, network: Network) -> None:
        """A session loads and optimises in one call, so both count as compiling."""
        assert self.job.converted_folder
        self._file = Path(self.job.converted_folder, "model.onnx")

    def compile(self, inputs: Array, labels: Array | None) -> Step:
        ort.disable_telemetry_events()
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        session = self._session = ort.InferenceSession(str(self._file), options, providers=["CPUExecutionProvider"])
        wanted, feed = [session.get_outputs()[0].name], {session.get_inputs()[0].name: inputs}
        return Step(lambda: session.run(wanted, feed), lambda values: Outputs(values[0]))

    def effective(self) -> Effective:
        session = self._session
        return Effective(
            device=session.get_providers()[0].replace("ExecutionProvider", "").lower(),
            dtype=_DTYPES.get(session.get_outputs()[0].type),
            algo="mlas",
            threads=session.get_session_options().intra_op_num_threads,
        )


ADAPTER = OnnxRuntimeAdapter
