"""OpenVINO: requests on the compiled ONNX file, on the CPU. NNCF quantises it first where int8 or int4 is asked for."""

from __future__ import annotations

import contextlib
import json
import platform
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
    Precision,
    Step,
    UnsupportedError,
    file_metrics,
)
from harness.contract.decoder import BEAMS, Decoding  # noqa: E402

_DTYPES = {"bf16": "bfloat16", "f16": "float16", "f32": "float32"}
_PRODUCTS = ("Convolution", "Deconvolution", "FullyConnected", "MatMul")
_GROUP_SIZE, _CACHE_TYPE = "DYNAMIC_QUANTIZATION_GROUP_SIZE", "KV_CACHE_PRECISION"
_GROUP = 32
_INTEGERS = {"u4": "int4", "i4": "int4", "u8": "int8", "i8": "int8"}
_FACTS = "facts.json"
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

        if self.job.workload == "generate":
            self._convert_language_model(model.onnx_file(self.job.batch), folder)
            return
        assert self.job.quantising
        for file, batch in {model.onnx_file(batch): batch for batch in model.batches}.items():
            with _refusing_what_it_lacks():
                network = openvino.Core().read_model(str(file))
            feeds = (_taken_by(network, each) for each in model.calibration(batch))
            quantised = quantise(network, self.job.quantising, feeds)
            # Left alone, it would narrow the layers that stay in floats to float16.
            openvino.save_model(quantised, str(_converted_copy(file, folder)), compress_to_fp16=False)

    def _convert_language_model(self, file: Path, folder: Path) -> None:
        """Writes a language model with its weights in the run's dtype, and with its cache as state if that can be."""
        from harness.converters import nncf_quantising, ov_attention, ov_weights

        with _refusing_what_it_lacks():
            network = openvino.Core().read_model(str(file))
        if any(each.get_type_name() == "GroupQueryAttention" for each in network.get_ops()):
            network = ov_attention.make_stateful(network)
        matrices = ov_weights.lay_out_by_rows(network, self.job.dtype, folder)
        if self.job.quantising:
            widths = [each.rows.shape[1] for each in matrices if self.job.dtype == "int4"]
            network = nncf_quantising.quantise(network, self.job.quantising, (), widths)
            for each in matrices:
                ov_weights.save_compressed(each, folder)
        openvino.save_model(network, str(_converted_copy(file, folder)), compress_to_fp16=False)
        (folder / _FACTS).write_text(json.dumps({"bits_per_weight": ov_weights.bits_per_weight(network)}))

    def load(self, model: ModelFiles) -> None:
        """Notes the model. It reads and optimises a file in one go, so both count as compiling."""
        self._model, self._core = model, openvino.Core()

    def _file_for(self, batch: int) -> Path:
        file, converted = self._model.onnx_file(batch), self.job.converted_folder
        return _converted_copy(file, Path(converted)) if converted else file

    def _settings(self) -> dict[str, Any]:
        settings = {_PROPERTIES[name]: value for name, value in self.job.options.items() if value is not None}
        settings["PERFORMANCE_HINT"] = settings.get("PERFORMANCE_HINT", "latency").upper()
        if self.job.profiles:
            settings["PERF_COUNT"] = True
        if self.job.quantising:
            # The two other methods share one file, and differ in whether activations are quantised as it runs.
            settings[_GROUP_SIZE] = _GROUP if self.job.quantising.method == "dynamic" else 0
        # Left alone, it would choose bfloat16 where the CPU has that.
        precision = next((short for short, name in _DTYPES.items() if name == self.job.dtype), "f32")
        return {**settings, "INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": self.job.threads}

    def decoder(self, batch: int, length: int) -> Decoder:
        settings, how = self._settings(), self.job.quantising
        # Left alone, it would keep the cache in 8 bits, whatever the dtype.
        settings[_CACHE_TYPE] = "f16" if how else settings["INFERENCE_PRECISION_HINT"]
        self._compiled = self._compiled_for(batch, {}, settings)
        block = _GROUP if how and how.method == "dynamic" and _may_round_activations() else None
        is_stateful = any(BEAMS in each.get_names() for each in self._compiled.inputs)
        self._cache = "state" if is_stateful else "copied"
        self._requests = [self._compiled.create_infer_request() for _ in range(1 if is_stateful else 2)]
        if not is_stateful:
            start, advance = decode_by_copies(self._requests, batch)
            return Decoder(start, self._counted(advance, runs=0), Precision(product_block=block))
        start, advance = decode_with_state(self._requests[0], batch)
        cache = _DTYPES[self._compiled.get_property(_CACHE_TYPE).get_type_name()]
        precision = Precision(cache=None if cache == "float32" else cache, product_block=block)
        return Decoder(start, self._counted(advance, runs=0), precision)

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
        file = self._file_for(self.job.batch)
        facts = {"requests": len(self._requests), **file_metrics(file)}
        if self.job.workload == "generate":
            facts.update(json.loads(file.with_name(_FACTS).read_text()), cache=self._cache)
            facts["activations"] = _DTYPES[self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()]
        return facts

    def _types_in_use(self) -> tuple[set[str], set[str]]:
        """Returns the types that the compiled products compute in, and those of the weights that they read."""
        layers = self._compiled.get_runtime_model().get_ops()
        # Inputs and stored weights keep a file's type, whatever it computes in.
        used = {_fact(each, "runtimePrecision") for each in layers if _fact(each, "layerType") in _PRODUCTS}
        hinted = self._compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        return used or {hinted}, {kind for each in layers for kind in _weight_types(each)}

    def effective(self) -> Effective:
        read = self._compiled.get_property
        used, weights = self._types_in_use()
        is_integer = self.job.dtype in _INTEGERS.values()
        # As on other runtimes, a language model's dtype is that of the weights that its kernels read.
        types = used | weights if is_integer or self.job.workload == "generate" else used
        dtype = _first_among(types, {**_INTEGERS, **_DTYPES} if is_integer else _DTYPES)
        options = {
            "performance_hint": str(read("PERFORMANCE_HINT")).rpartition(".")[2].lower(),
            "streams": int(str(read("NUM_STREAMS"))),
            "pin_cores": read("ENABLE_CPU_PINNING"),
        }
        return Effective("cpu", dtype, None, read("INFERENCE_NUM_THREADS"), options)


# The recipe's `code` quotes these two functions, so they use nothing else of this file.
def decode_with_state(request: Any, batch: int) -> Decoding:
    """Returns `start` and `advance`, for a model that keeps its cache as the request's state."""
    beams = np.arange(batch, dtype=np.int32)

    def advance(tokens: Array, position: int) -> Array:
        inputs = {"input_ids": tokens, "position_ids": position + np.indices(tokens.shape)[1], "beam_idx": beams}
        return request.infer(inputs, share_inputs=True, share_outputs=True)["logits"]

    return request.reset_state, advance


def decode_by_copies(requests: list[Any], batch: int) -> Decoding:
    """Returns `start` and `advance`, for a model that gives a longer cache in each step. It takes two requests."""
    empty = {}
    for each in requests[0].model_inputs:
        if each.any_name.startswith("past_"):
            heads, width = (each.partial_shape[axis].get_length() for axis in (1, 3))
            empty[each.any_name] = openvino.Tensor(each.element_type, [batch, heads, 0, width])
    cache = dict(empty)

    def advance(tokens: Array, position: int) -> Array:
        # Each reads the cache that the other has written, where it lies.
        requests.reverse()
        inputs = {"input_ids": tokens, "position_ids": position + np.indices(tokens.shape)[1], **cache}
        logits = requests[0].infer(inputs, share_inputs=True, share_outputs=True)["logits"]
        cache.update({name: requests[0].get_tensor(name.replace("past_", "present_")) for name in empty})
        return logits

    return lambda: cache.update(empty), advance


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


def _weight_types(layer: Any) -> list[str]:
    """Returns the type of the weights that reach a compiled layer's kernel. Other layers' are widened beforehand."""
    kind, types = _fact(layer, "layerType"), [each.get_element_type().get_type_name() for each in layer.inputs()]
    if kind == "Subgraph":
        # It may fuse several small products into one. There u8 can be a mask.
        return ["i8"] * ("i8" in types)
    return types[1:2] if kind in _PRODUCTS else []


def _first_among(types: set[str], names: Mapping[str, str]) -> str | None:
    return next((name for short, name in names.items() if short in types), None)


def _may_round_activations() -> bool:
    """Tells whether the plugin may have kernels for dynamic quantisation on this CPU. On x86 they need VNNI."""
    flags = Path("/proc/cpuinfo")
    return not (platform.machine() == "x86_64" and flags.exists()) or "vnni" in flags.read_text()


def _converted_copy(file: Path, folder: Path) -> Path:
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
