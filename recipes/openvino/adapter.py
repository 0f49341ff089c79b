"""OpenVINO: requests on the compiled ONNX file, on the CPU. NNCF quantises it first where int8 is asked for."""

from __future__ import annotations

import contextlib
import sys
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np

# Before the import, which would send an event wherever that package is installed.
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

import openvino  # noqa: E402

from harness.contract.adapter import (  # noqa: E402
    Adapter,
    Answer,
    Array,
    Convolution,
    Decoder,
    Effective,
    Feed,
    Job,
    ModelFiles,
    OperatorTime,
    Step,
    UnsupportedError,
    file_metrics,
)
from harness.contract.decoder import LOGITS, PAST, POSITIONS, PRESENT, TOKENS, positions_of  # noqa: E402

_DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16"}
_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
_GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_PROPERTIES = {"performance_hint": "PERFORMANCE_HINT", "streams": "NUM_STREAMS", "pin_cores": "ENABLE_CPU_PINNING"}


class _Counters:
    """Counts a compiled model's runs, which turns its counters' mean time for each operator into totals."""

    def __init__(self, request: Any, runs: int) -> None:
        self._request, self._runs = request, runs

    def counting(self, run: Callable[..., Any]) -> Callable[..., Any]:
        def counted(*arguments: Any) -> Any:
            self._runs += 1
            return run(*arguments)

        return counted

    def totals(self, sign: int) -> list[OperatorTime]:
        return [
            OperatorTime(each.node_type, each.node_name, sign * each.real_time.total_seconds() * self._runs)
            for each in self._request.profiling_info
        ]


class OpenVinoAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self._counters: list[_Counters] = []

    def kernels_for(self, convolution: Convolution) -> list[str]:
        return ["onednn"]

    def convert(self, model: ModelFiles, folder: Path) -> None:
        from harness.converters.nncf_quantising import quantise

        assert self.job.quantising
        for file, batch in {model.onnx_file(batch): batch for batch in model.batches}.items():
            with _refusing_what_it_lacks():
                network = openvino.Core().read_model(str(file))
            feeds = (_taken_by(network, each) for each in model.calibration(batch))
            quantised = quantise(network, self.job.quantising, feeds)
            # Left alone, it would narrow the layers that stay in floats to float16.
            openvino.save_model(quantised, str(_quantised_copy(file, folder)), compress_to_fp16=False)

    def load(self, model: ModelFiles) -> None:
        """Notes the model. It reads and optimises a file in one go, so both count as compiling."""
        self._model, self._core = model, openvino.Core()

    def _file_for(self, batch: int) -> Path:
        file, converted = self._model.onnx_file(batch), self.job.converted_folder
        return _quantised_copy(file, Path(converted)) if converted else file

    def _settings(self) -> dict[str, Any]:
        settings = {_PROPERTIES[name]: value for name, value in self.job.options.items() if value is not None}
        settings["PERFORMANCE_HINT"] = settings.get("PERFORMANCE_HINT", "latency").upper()
        if self.job.profiles:
            settings["PERF_COUNT"] = True
        if self.job.quantising:
            # The two other methods share one file, and differ in whether activations are quantised as it runs.
            settings[_GROUP_SIZE] = 32 if self.job.quantising.method == "dynamic" else 0
        # Left alone, it would choose bfloat16 where the CPU has that.
        precision = next((short for short, name in _DTYPES.items() if name == self.job.dtype), "f32")
        return {**settings, "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": self.job.threads}

    def decoder(self, batch: int, length: int) -> Decoder:
        self._compiled = self._compiled_for(batch, {}, self._settings())
        empty = {
            each.any_name: openvino.Tensor(
                each.element_type, [batch, each.partial_shape[1].get_length(), 0, each.partial_shape[3].get_length()]
            )
            for each in self._compiled.inputs
            if each.any_name.startswith(PAST)
        }
        # Each reads the cache that the other has written, so nothing is copied.
        requests = self._requests = [self._compiled.create_infer_request() for _ in range(2)]
        cache = dict(empty)

        def advance(tokens: Array, position: int) -> Array:
            requests.reverse()
            inputs = {TOKENS: tokens, POSITIONS: positions_of(tokens, position), **cache}
            logits = requests[0].infer(inputs, share_inputs=True, share_outputs=True)[LOGITS]
            cache.update({name: requests[0].get_tensor(name.replace(PAST, PRESENT)) for name in empty})
            return logits

        return Decoder(lambda: cache.update(empty), self._counted(advance, runs=0))

    def compile(self, feed: Feed) -> Step:
        settings = self._settings()
        self._compiled, count = self._compiled_for(feed.batch, feed.inputs, settings), 1
        streams, forms = int(str(self._compiled.get_property("NUM_STREAMS"))), self._model.forms
        can_be_split = forms.keeps_examples_apart and forms.onnx and feed.batch not in forms.onnx.fixed_batches
        if streams > 1 and feed.batch % streams == 0 and can_be_split:
            # A request runs on one stream, so each stream gets its share of the batch.
            count = streams
            self._compiled = self._compiled_for(feed.batch, _shares(feed.inputs, count)[0], settings)
        compiled = self._compiled
        requests = self._requests = [compiled.create_infer_request() for _ in range(count)]

        def set_inputs(inputs: Mapping[str, Array]) -> None:
            for request, share in zip(requests, _shares(inputs, count)):
                request.infer(_taken_by(compiled, share))

        set_inputs(feed.inputs)

        def run_side_by_side() -> None:
            for request in requests:
                request.start_async()
            for request in requests:
                request.wait()

        def read(_: Any) -> Answer:
            pieces = zip(*([tensor.data for tensor in request.output_tensors] for request in requests))
            outputs = [np.concatenate(each) if len(each) > 1 else each[0] for each in pieces]
            return Answer(dict(zip(self._model.outputs, outputs)))

        run = run_side_by_side if requests[1:] else lambda: requests[0].infer(share_outputs=True)
        return Step(self._counted(run, runs=1), read, set_inputs=set_inputs)

    def _counted(self, run: Callable[..., Any], runs: int) -> Callable[..., Any]:
        if not self.job.profiles:
            return run
        self._counters.append(_Counters(self._requests[0], runs))
        return self._counters[-1].counting(run)

    def profile(self, take_steps: Callable[[], None], trace: Path) -> Iterator[OperatorTime]:
        if not self._counters:
            raise UnsupportedError("Its counters belong to a request, and a script's are out of reach.")
        for each in self._counters:
            yield from each.totals(-1)
        take_steps()
        for each in self._counters:
            yield from each.totals(1)

    def _compiled_for(self, batch: int, inputs: Mapping[str, Array], settings: dict[str, Any]) -> Any:
        with _refusing_what_it_lacks():
            network = self._core.read_model(str(self._file_for(batch)))
            # With every shape known it plans its memory and kernels once.
            network.reshape({name: list(array.shape) for name, array in _taken_by(network, inputs).items()})
            return self._core.compile_model(network, "CPU", settings)

    def metrics(self) -> dict[str, Any]:
        return {"requests": len(self._requests), **file_metrics(self._file_for(self.job.batch))}

    def effective(self) -> Effective:
        read = self._compiled.get_property
        layers = self._compiled.get_runtime_model().get_ops()
        # Inputs and stored weights keep a file's type, whatever it computes in.
        used = {_fact(each, "runtimePrecision") for each in layers if _fact(each, "layerType") in _PRODUCTS}
        used = used or {read("INFERENCE_PRECISION_HINT").get_type_name()}
        integers = self.job.dtype == "int8" and (used & {"u8", "i8"} or any(map(_has_integer_weights, layers)))
        narrowest = next((_DTYPES[short] for short in ("bf16", "f16", "f32") if short in used), None)
        options = {
            "performance_hint": str(read("PERFORMANCE_HINT")).rpartition(".")[2].lower(),
            "streams": int(str(read("NUM_STREAMS"))),
            "pin_cores": read("ENABLE_CPU_PINNING"),
        }
        return Effective("cpu", "int8" if integers else narrowest, None, read("INFERENCE_NUM_THREADS"), options)


@contextlib.contextmanager
def _refusing_what_it_lacks() -> Iterator[None]:
    """Turns a failure to read or compile a model into a refusal, unless memory ran out."""
    try:
        yield
    except (RuntimeError, openvino.frontend.OpConversionFailure, openvino.frontend.GeneralFailure) as error:
        if "Failed to allocate" in str(error):
            raise
        raise UnsupportedError(f"{_cause(error)}. Use another framework or framework.version.") from error


def _fact(layer: Any, name: str) -> str:
    return str(layer.get_rt_info()[name].astype(str))


def _has_integer_weights(layer: Any) -> bool:
    """Tells whether 8-bit weights reach a compiled layer's kernel. Those of other layers are widened beforehand."""
    kind, types = _fact(layer, "layerType"), [each.get_element_type().get_type_name() for each in layer.inputs()]
    # It may fuse several small products into one Subgraph. There u8 can be a mask.
    return "i8" in types if kind == "Subgraph" else kind in _PRODUCTS and types[1:2] in (["u8"], ["i8"])


def _quantised_copy(file: Path, folder: Path) -> Path:
    return folder / f"{file.parent.name}.xml"


def _shares(inputs: Mapping[str, Array], count: int) -> list[Mapping[str, Array]]:
    """Splits a batch into this many equal parts."""
    if count == 1:
        return [inputs]
    return [{name: np.split(array, count)[index] for name, array in inputs.items()} for index in range(count)]


def _taken_by(network: Any, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return {name: array for name, array in inputs.items() if any(name in each.get_names() for each in network.inputs)}


def _cause(error: Exception) -> str:
    """Returns an error's message without the chain of source files that it starts with."""
    lines = [line.strip(" -.") for line in str(error).splitlines() if line.strip()]
    told = [line for line in lines if not line.startswith(("Exception from", "Check '", "Summary:", "To facilitate"))]
    return " ".join(told or lines)[:300]


ADAPTER = OpenVinoAdapter
