"""ONNX Runtime: a session on the ONNX file, quantised first where int8 is asked for."""

from __future__ import annotations

import collections
import json
import re
from pathlib import Path
from typing import Any, Iterator

import numpy as np
import onnxruntime as ort

from harness.contract.adapter import (
    Adapter,
    Answer,
    Array,
    Convolution,
    Effective,
    Feed,
    Job,
    ModelFiles,
    Step,
    UnsupportedError,
)

_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_INTEGER_KERNELS = ("QLinearConv", "QGemm", "QLinearMatMul", "ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul")
_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
_FLUSH = "session.set_denormal_as_zero"
# Failure 2 is a lack of memory.
_CANT_START = re.compile(r"CUDA failure (?!2:)\d+: ([^;]+)")


class _SessionWithoutFallback(ort.InferenceSession):  # type: ignore[misc]
    """A plain one retries a failed start on the CPU, which hides the cause. Only recent ones take `enable_fallback`."""

    _enable_fallback = property(lambda session: False, lambda session, wanted: None)


def _read(file: Path) -> Any:
    import onnx

    return onnx.load(str(file), load_external_data=False)


def _optimised(source: Path, target: Path, level: Any) -> Any:
    """Writes what a session makes of a file, and returns that model without its weights."""
    options = ort.SessionOptions()
    options.graph_optimization_level, options.optimized_model_filepath = level, str(target)
    if _has_external_data(source):
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "model.data")
    ort.InferenceSession(str(source), options, providers=[_CPU])
    return _read(target)


def _has_external_data(file: Path) -> bool:
    return file.with_suffix(".data").exists()


def _scratch() -> Any:
    import tempfile

    return tempfile.TemporaryDirectory()


def _quantise(source: Path, feeds: Iterator[dict[str, Array]], file: Path) -> None:
    from onnxruntime import quantization

    class Examples(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    with _scratch() as folder:
        # Normalisations are folded into the convolutions first, or they would stay in floats between them.
        folded = _optimised(source, Path(folder, "folded.onnx"), ort.GraphOptimizationLevel.ORT_ENABLE_BASIC)
        operators = {node.op_type for node in folded.graph.node}
        opset = next(each.version for each in folded.opset_import if each.domain in ("", "ai.onnx"))
        # A transformer's masked scores and its sums span too wide a range for 256 levels.
        has_attention = {"MatMul", "Softmax"} <= operators and "Conv" not in operators
        quantization.quantize_static(
            str(Path(folder, "folded.onnx")),
            str(file),
            Examples(),
            quant_format=quantization.QuantFormat.QDQ,
            op_types_to_quantize=["Gemm", "MatMul"] if has_attention else None,
            # The axis that this needs came with opset 13.
            per_channel=opset >= 13,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
            use_external_data_format=_has_external_data(source),
        )


def _kernels(file: Path) -> list[Any]:
    """The nodes that a session on a CPU really runs."""
    with _scratch() as folder:
        fused = _optimised(file, Path(folder, "fused.onnx"), ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED)
    return list(fused.graph.node)


def _require_loadable(file: Path, model: ModelFiles, device: str) -> None:
    try:
        ort.InferenceSession(str(file), providers=[_CPU])
    except Exception as error:
        # ONNX Runtime's exceptions share no base class.
        raise UnsupportedError(" ".join(str(error).replace(str(file), "the file").split())[:400]) from None
    if device == "cuda" and model.paths.unit_graph and any(each.op_type == "Shape" for each in _read(file).graph.node):
        raise UnsupportedError("it computes shapes, which would happen on the CPU")


class OnnxRuntimeAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        ort.disable_telemetry_events()
        self._sessions: dict[Path, Any] = {}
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

    def convert(self, model: ModelFiles, folder: Path) -> None:
        facts: dict[str, Any] = {}
        for file, batch in {model.onnx_file(batch): batch for batch in model.batches}.items():
            if model.paths.runs_users_file:
                _require_loadable(file, model, self.job.device)
            if self.job.dtype == "int8":
                if model.paths.file_dtype != "int8":
                    _quantise(file, model.calibration(batch), file := _quantised_copy(file, folder))
                counts = collections.Counter(node.op_type for node in _kernels(file))
                facts["integer_kernels"] = {op: n for op, n in counts.items() if op.startswith(_INTEGER_KERNELS)}
            elif (self.job.dtype, self.job.device) == ("float16", "cpu"):
                # Where it has no float16 kernel, it converts to float32 and back.
                facts["widened_to_float32"] = any("InsertedPrecisionFreeCast" in each.name for each in _kernels(file))
        (folder / "facts.json").write_text(json.dumps(facts))

    def load(self, model: ModelFiles) -> None:
        """A session loads and optimises in one call, so both count as compiling."""
        assert self.job.converted_folder
        self._model, self._converted = model, Path(self.job.converted_folder)
        self._facts: dict[str, Any] = json.loads((self._converted / "facts.json").read_text())

    def compile(self, feed: Feed) -> Step:
        file = self._model.onnx_file(feed.batch)
        if file not in self._sessions:
            quantised = _quantised_copy(file, self._converted)
            self._sessions[file] = self._open_session(quantised if quantised.exists() else file)
        session = self._sessions[file]
        names = [each.name for each in session.get_outputs()]
        inputs = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in feed.inputs.items()}

        def read(values: list[Any]) -> Answer:
            return Answer({name: value for name, value in zip(names, values) if isinstance(value, np.ndarray)})

        if self.job.device == "cpu":
            return Step(lambda: session.run(names, inputs), read)
        binding = session.io_binding()
        for name, array in inputs.items():
            binding.bind_ortvalue_input(name, ort.OrtValue.ortvalue_from_numpy(array, "cuda", self.job.device_index))
        for name in names:
            binding.bind_output(name, "cuda", self.job.device_index)

        def run() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return Step(run, lambda _: read(binding.copy_outputs_to_cpu()))

    def _open_session(self, file: Path) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        # Without VNNI the faster int8 kernels overflow.
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.add_session_config_entry(_FLUSH, str(int(self.job.options.get("flush_denormals", False))))
        if self.job.device == "cpu":
            return ort.InferenceSession(str(file), options, providers=[_CPU])
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
        cuda = {"device_id": self.job.device_index, **(self.algo_switches() or {})}
        if tuple(map(int, ort.__version__.split(".")[:2])) >= (1, 18):
            cuda["use_tf32"] = 0
        if self.job.device_memory_limit:
            cuda["gpu_mem_limit"] = self.job.device_memory_limit
        try:
            session = _SessionWithoutFallback(str(file), options, providers=[(_CUDA, cuda)])
        except Exception as error:
            if "fallback to CPU" in str(error):
                raise UnsupportedError(
                    "CUDA did not load, or some operator would run on the CPU. See worker.log."
                ) from error
            if cause := _CANT_START.search(str(error)):
                raise UnsupportedError(f"CUDA did not start: {cause[1].strip()}. Check the driver.") from error
            raise
        if session.get_providers()[0] != _CUDA:
            raise UnsupportedError("Its CUDA provider did not load. worker.log names the library that is missing.")
        return session

    def effective(self) -> Effective:
        session, integers = next(iter(self._sessions.values())), self._facts.get("integer_kernels")
        device = session.get_providers()[0].replace("ExecutionProvider", "").lower()
        return Effective(
            device=device,
            dtype="int8" if integers else self._float_type(session),
            algo="+".join(sorted(integers)) if integers else "mlas" if device == "cpu" else "cudnn",
            threads=session.get_session_options().intra_op_num_threads,
            options={"flush_denormals": session.get_session_options().get_session_config_entry(_FLUSH) == "1"},
        )

    def _float_type(self, session: Any) -> str | None:
        """A file may take and give float32, and still compute in float16."""
        if self._model.paths.file_dtype in _DTYPES.values():
            return self._model.paths.file_dtype
        ends = [*session.get_inputs(), *session.get_outputs()]
        return next((_DTYPES[each.type] for each in ends if each.type in _DTYPES), None)

    def metrics(self) -> dict[str, Any]:
        return self._facts


def _quantised_copy(file: Path, folder: Path) -> Path:
    return folder / f"{file.parent.name}.onnx"


ADAPTER = OnnxRuntimeAdapter
