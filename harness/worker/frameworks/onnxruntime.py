"""ONNX Runtime: a session on the user's own file, or on the graph written as one."""

from __future__ import annotations

import collections
import json
import tempfile
from pathlib import Path
from typing import Any, Mapping

import numpy as np
import onnxruntime as ort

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
from harness.worker.graph import INPUT

# Old enough for every ONNX Runtime that has a lock.
_OPSET, _IR_VERSION = 13, 8
_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_INTEGER_KERNELS = ("QLinearConv", "QGemm", "QLinearMatMul", "ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul")
_FIXED_BATCH = "its batch is fixed"
_ONLY_AT_ONE = "the user's file, which takes only a batch of 1"
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


def _constant_inputs(node: Node, dtype: str) -> list[Array] | None:
    """For the operators that take as inputs what the neutral graph holds as attributes."""
    if node.op == "Reshape":
        return [np.array([-1, *node.shape[1:]])]
    if node.op == "Slice":
        return [np.array(each) for each in (node["starts"], node["ends"], range(1, len(node.shape)), node["steps"])]
    if node.op == "Pad":
        return [np.array(node["pads"]), np.array(node["value"], dtype)]
    scalars = {"Clip": ("min", "max"), "Pow": ("exponent",)}.get(node.op)
    return [np.array(node[name], dtype) for name in scalars] if scalars else None


def _export(network: Network, dtype: str, file: Path) -> None:
    import onnx
    from onnx import helper, numpy_helper

    graph = network.graph
    tensors = [numpy_helper.from_array(value, name) for name, value in network.weights(dtype)]
    nodes = []
    for node in graph.nodes:
        constants = {f"{node.name}.{place}": each for place, each in enumerate(_constant_inputs(node, dtype) or [])}
        tensors += [numpy_helper.from_array(value, name) for name, value in constants.items()]
        attributes = {} if constants else node.attributes
        nodes.append(helper.make_node(node.op, [*node.inputs, *constants], [node.name], node.name, **attributes))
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


def _quantise(source: Path, examples: Array, file: Path) -> None:
    from onnxruntime import quantization

    with tempfile.TemporaryDirectory() as folder:
        # Normalisations are folded into the convolutions first, or they would stay in floats between them.
        folded = Path(folder, "folded.onnx")
        name = _optimised(source, folded, ort.GraphOptimizationLevel.ORT_ENABLE_BASIC).get_inputs()[0].name
        feeds = iter([{name: example[None].astype(np.float32)} for example in examples])

        class Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
            def get_next(self) -> Any:
                return next(feeds, None)

        quantization.quantize_static(
            str(folded),
            str(file),
            Examples(),
            quant_format=quantization.QuantFormat.QDQ,
            # The axis that this needs came with opset 13.
            per_channel=_opset(folded) >= 13,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )


def _read(file: Path) -> Any:
    import onnx

    return onnx.load(str(file), load_external_data=False)


def _opset(file: Path) -> int:
    return int(next(each.version for each in _read(file).opset_import if each.domain in ("", "ai.onnx")))


def _optimised(source: Path, target: Path, level: Any) -> Any:
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    return ort.InferenceSession(str(source), options, providers=[_CPU])


def _integer_kernels(file: Path) -> dict[str, int]:
    """What a session really makes of a quantised file."""
    with tempfile.TemporaryDirectory() as folder:
        fused = Path(folder, "fused.onnx")
        _optimised(file, fused, ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
        counts = collections.Counter(node.op_type for node in _read(fused).graph.node)
    return {name: count for name, count in counts.items() if name.startswith(_INTEGER_KERNELS)}


def _follows_the_batch(session: Any, example: Array) -> bool:
    """A constant inside the graph can pin the batch, so that most of a larger one is dropped without an error."""
    name = session.get_inputs()[0].name
    alone = session.run(None, {name: example})[0]
    try:
        return bool(session.run(None, {name: np.repeat(example, 3, axis=0)})[0].size == 3 * alone.size)
    except Exception:
        return False


def _obstacle(network: Network, dtype: str, device: str) -> str | None:
    """Why the user's file can't run as it is, with its batch freed."""
    try:
        session = ort.InferenceSession(str(network.onnx_file), providers=[_CPU])
        entry = session.get_inputs()[0]
        if _DTYPES[entry.type] != dtype:
            return f"it takes {_DTYPES[entry.type]}"
        operators = {node.op_type for node in _read(network.onnx_file).graph.node}
        if device == "cuda" and "Shape" in operators and network.graph_file.exists():
            return "it computes shapes, which would happen on the CPU"
        return None if _follows_the_batch(session, network.examples[:1].astype(dtype)) else _FIXED_BATCH
    except Exception as error:
        # ONNX Runtime's exceptions share no base class.
        return " ".join(str(error).split())[:400]


class OnnxRuntimeAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        ort.disable_telemetry_events()
        self._session: Any = None
        if job.device == "cuda":
            if _CUDA not in ort.get_available_providers():
                raise UnsupportedError("This build has no CUDA provider. Install onnxruntime-gpu.")
            # Finds CUDA and cuDNN in NVIDIA's wheels. It came with 1.21.
            getattr(ort, "preload_dlls", lambda: None)()

    def algo_switches(self) -> dict[str, Any] | None:
        search = "EXHAUSTIVE" if self.job.algo.startswith("time") else "HEURISTIC"
        return {"cudnn_conv_algo_search": search} if self.job.device == "cuda" else None

    def kernels_for(self, convolution: Convolution) -> list[str]:
        return ["mlas"]

    def convert(self, network: Network, folder: Path) -> None:
        file, facts = network.onnx_file, {"graph": "the user's file"}
        obstacle = _obstacle(network, self.job.float_type, self.job.device) if file.exists() else "there is none"
        if obstacle == _FIXED_BATCH and not network.graph_file.exists():
            facts["graph"], obstacle = _ONLY_AT_ONE, None
        if obstacle and not network.graph_file.exists():
            raise UnsupportedError(f"The file won't do: {obstacle}. Try another framework.version or dtype.")
        if obstacle:
            facts = {"graph": f"rebuilt, since the file won't do: {obstacle}"} if file.exists() else {}
            _export(network, self.job.float_type, file := folder / "model.onnx")
        quantised = not obstacle and any(
            "Quant" in each.op_type or each.op_type in _INTEGER_KERNELS for each in _read(file).graph.node
        )
        if self.job.dtype == "int8" and not quantised:
            _quantise(file, network.examples, file := folder / "model.onnx")
        integers = {"integer_kernels": _integer_kernels(file)} if quantised or self.job.dtype == "int8" else {}
        (folder / "facts.json").write_text(json.dumps({**facts, **integers}))

    def load(self, network: Network) -> None:
        """A session loads and optimises in one call, so both count as compiling."""
        assert self.job.converted_folder
        own = Path(self.job.converted_folder, "model.onnx")
        self._file = own if own.exists() else network.onnx_file
        self._facts: dict[str, Any] = json.loads(own.with_name("facts.json").read_text())

    def compile(self, inputs: Array, labels: Array | None, kernels: Mapping[str, str]) -> Step:
        if len(inputs) > 1 and self._facts.get("graph") == _ONLY_AT_ONE:
            raise UnsupportedError(
                "The file's batch is fixed inside its graph. Use batch=1, or export it with a free one."
            )
        session = self._session = self._session or self._open_session()
        source, result = session.get_inputs()[0].name, session.get_outputs()[0].name
        if self.job.device == "cpu":
            wanted, feed = [result], {source: inputs}
            return Step(lambda: session.run(wanted, feed), lambda values: Outputs(values[0]))
        binding = session.io_binding()
        binding.bind_ortvalue_input(source, ort.OrtValue.ortvalue_from_numpy(inputs, "cuda", self.job.device_index))
        binding.bind_output(result, "cuda", self.job.device_index)

        def run() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return Step(run, lambda _: Outputs(binding.copy_outputs_to_cpu()[0]))

    def _open_session(self) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        # Without VNNI the faster int8 kernels overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
        if self.job.device == "cpu":
            return ort.InferenceSession(str(self._file), options, providers=[_CPU])
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        cuda = {"device_id": self.job.device_index, **(self.algo_switches() or {})}
        if tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 18):
            cuda["use_tf32"] = 0
        try:
            session = ort.InferenceSession(str(self._file), options, providers=[(_CUDA, cuda)])
        except Exception as error:
            if "fallback to CPU" not in str(error):
                raise
            raise UnsupportedError(
                "CUDA did not load, or some operator would run on the CPU. See worker.log."
            ) from error
        session.disable_fallback()
        if session.get_providers()[0] != _CUDA:
            raise UnsupportedError("Its CUDA provider did not load. worker.log names the library that is missing.")
        return session

    def effective(self) -> Effective:
        session, integers = self._session, self._facts.get("integer_kernels")
        device = session.get_providers()[0].replace("ExecutionProvider", "").lower()
        return Effective(
            device=device,
            dtype="int8" if integers else _DTYPES.get(session.get_inputs()[0].type),
            algo="+".join(sorted(integers)) if integers else "mlas" if device == "cpu" else "cudnn",
            threads=session.get_session_options().intra_op_num_threads,
        )

    def metrics(self) -> dict[str, Any]:
        return self._facts


ADAPTER = OnnxRuntimeAdapter
