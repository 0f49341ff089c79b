"""ONNX Runtime: a session on the ONNX file, quantised first where int8 or int4 is asked for."""

from __future__ import annotations

import collections
import json
import re
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np
import onnxruntime as ort
from onnxruntime import OrtValue

from harness.contract.adapter import (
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
from harness.contract.decoder import FUSED_ATTENTION, PAST, Decoding

_DTYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(double)": "float64"}
_INTEGER_KERNELS = (
    "QLinearConv",
    "QGemm",
    "QLinearMatMul",
    "ConvInteger",
    "MatMulInteger",
    "DynamicQuantizeMatMul",
    "MatMulNBits",
)
_CPU, _CUDA, _COREML = "CPUExecutionProvider", "CUDAExecutionProvider", "CoreMLExecutionProvider"
_RELEASE = tuple(map(int, ort.__version__.split(".")[:2]))
# Whether a session tells which provider runs each node. An older one can only forbid the CPU altogether.
_TELLS_PLACEMENT = hasattr(ort.InferenceSession, "get_provider_graph_assignment_info")
_NO_FALLBACK = "session.disable_cpu_ep_fallback"
_OVERFLOW_PROBE = "overflow.probe"
# The options that are entries of a session, with their defaults.
_SWITCHES = {
    "flush_denormals": ("session.set_denormal_as_zero", False),
    "spinning": ("session.intra_op.allow_spinning", True),
    "precise_int8": ("session.x64quantprecision", None),
}
_LEVELS = {
    "all": ort.GraphOptimizationLevel.ORT_ENABLE_ALL,
    "extended": ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED,
    "basic": ort.GraphOptimizationLevel.ORT_ENABLE_BASIC,
    "none": ort.GraphOptimizationLevel.ORT_DISABLE_ALL,
}
_KERNEL_TIME = "_kernel_time"
_LONGEST_ENTRY = 128
_BLOCK = 32
# Failure 2 is a lack of memory.
_CANT_START = re.compile(r"CUDA failure (?!2:)\d+: ([^;]+)")


class _SessionWithoutFallback(ort.InferenceSession):  # type: ignore[misc]
    """A session that doesn't hide a failed start by retrying on the CPU. Only recent ones take `enable_fallback`."""

    _enable_fallback = property(lambda session: False, lambda session, wanted: None)


def _require_loadable(file: Path, *, is_large: bool) -> None:
    """Refuses a file that a session can't load. The weights of one that `is_large` are not copied for that."""
    options = ort.SessionOptions()
    if is_large:
        options.graph_optimization_level = _LEVELS["none"]
        options.add_session_config_entry("session.disable_prepacking", "1")
    try:
        ort.InferenceSession(str(file), options, providers=[_CPU])
    except Exception as error:
        # ONNX Runtime's exceptions share no base class.
        raise UnsupportedError(" ".join(str(error).replace(str(file), "the file").split())[:400]) from None


def _int8_overflows(probe: Path) -> bool:
    """Tells whether this CPU's fast int8 kernels go wrong. Without VNNI, x86 adds pairs of products in 16 bits."""
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    session = ort.InferenceSession(str(probe), options, providers=[_CPU])
    (sums,) = session.run(None, {"x": np.full((16, 16), 255, np.uint8)})
    return bool((sums != 16 * 255 * 127).any())


def _require_read(entry: str, text: str, provider: str) -> None:
    """Refuses a session entry that would have no effect. A session takes any name and value, and reports them back."""
    area, _, name = entry.partition(".")
    owner, _, option = name.partition(".")
    if area == "ep" and option:
        if owner.lower() not in (provider.lower(), _short(provider).lower()):
            raise UnsupportedError(f"Its {_short(provider)} provider ignores the entry {entry}. Leave it out.")
        is_read = _is_in_the_build(entry) or _is_in_the_build(option)
    else:
        # The build also holds the names of a run's entries, and those that a model package gives SessionOptions.
        is_attribute = hasattr(ort.SessionOptions, name.replace("log_id", "logid"))
        is_read = area in ("session", "optimization", "mlas", "ep") and not is_attribute and _is_in_the_build(entry)
        if is_read and text.lower() in ("true", "false", "yes", "no", "on", "off"):
            raise UnsupportedError(f"It ignores the value {text} for the entry {entry}. Give 1 or 0.")
    if not is_read:
        raise UnsupportedError(
            f"Release {ort.__version__} ignores the entry {entry}. Leave it out, or take a name from that release's "
            "onnxruntime_session_options_config_keys.h."
        )


def _is_in_the_build(entry: str) -> bool:
    """Tells whether its libraries hold this name. Each part looks up its own entries, and nothing lists them."""
    name = entry.encode()
    # A compiler may keep only a name's whole blocks of 16 bytes as data, and put the rest into instructions.
    blocks, rest = name[: len(name) // 16 * 16], name[len(name) // 16 * 16 :]
    inlined = [re.escape(blocks) + rb"(?![\w.]+\0)", *map(re.escape, (rest[:4], rest[-4:]))]
    return _libraries_hold([re.escape(name) + rb"\0"]) or (bool(blocks) and _libraries_hold(inlined))


def _libraries_hold(patterns: list[bytes]) -> bool:
    """Tells whether all patterns are in its libraries. They are read in pieces, since peak memory is measured."""
    missing = list(map(re.compile, patterns))
    folder = Path(ort.__file__).parent / "capi"
    for file in sorted([*folder.glob("*.so"), *folder.glob("*.dylib")], key=lambda each: "pybind" not in each.name):
        with file.open("rb") as stream:
            piece = b""
            while missing and (more := stream.read(2**18)):
                piece = piece[-2 * _LONGEST_ENTRY :] + more
                # A match at the very end may lack what follows it, and is looked at again with the next piece.
                last = len(piece) - (_LONGEST_ENTRY if len(more) == 2**18 else 0)
                missing = [each for each in missing if not ((found := each.search(piece)) and found.end() <= last)]
    return not missing


class OnnxRuntimeAdapter(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        ort.disable_telemetry_events()
        self._sessions: dict[Path, Any] = {}
        self._level, self._provider = job.options.get("optimization_level", "all"), _provider(job)
        self._entries, self._users_provider_options = _named(job, "entry."), _named(job, "provider_option.")
        if self._users_provider_options and self._provider == _CPU:
            raise UnsupportedError("Its CPU provider has no options. Choose another, or leave provider_option out.")
        for entry, text in self._entries.items() if job.model else ():
            _require_read(entry, text, self._provider)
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
        from harness.converters import ort_graphs

        facts: dict[str, Any] = {}
        shape_nodes, level = {}, _LEVELS[self._level]
        for file, batch in {model.onnx_file(batch): batch for batch in model.batches}.items():
            if model.forms.original_onnx:
                _require_loadable(file, is_large=ort_graphs.has_fused_attention(file))
            if self.job.quantising:
                self._quantise(file, file := _quantised_copy(file, folder), model.calibration(batch))
            if self.job.workload == "generate":
                facts.update(ort_graphs.stored_weights(file))
            if self.job.dtype == "int8":
                ort_graphs.write_overflow_probe(folder / _OVERFLOW_PROBE)
            if kernels := facts.pop("block_kernels", None):
                # A session leaves these as they are, so no optimised copy is needed to count them.
                facts.update(integer_kernels={"MatMulNBits": sum(kernels.values())}, integer_bits=min(kernels))
            elif self.job.dtype == "int8":
                counts = collections.Counter(node.op_type for node in ort_graphs.optimised_graph(file, level).node)
                facts["integer_kernels"] = {op: n for op, n in counts.items() if op.startswith(_INTEGER_KERNELS)}
            elif (self.job.dtype, self.job.device) == ("float16", "cpu"):
                # Where it has no float16 kernel, it converts to float32 and back.
                kernels = ort_graphs.optimised_graph(file, level).node
                facts["widened_to_float32"] = any("InsertedPrecisionFreeCast" in each.name for each in kernels)
            if self._provider != _CPU:
                found = shape_nodes[_key_of(file)] = ort_graphs.shape_nodes(file, level)
                if found and not _TELLS_PLACEMENT and model.forms.original_onnx and model.forms.graph:
                    raise UnsupportedError("it computes shapes, which would happen on the CPU")
        (folder / "facts.json").write_text(json.dumps(facts))
        (folder / "shape_nodes.json").write_text(json.dumps(shape_nodes))

    def _quantise(self, source: Path, target: Path, feeds: Iterator[dict[str, Array]]) -> None:
        from harness.converters import ort_quantising

        how = self.job.quantising
        assert how
        if (self.job.workload, how.method) == ("generate", "weights"):
            bits, on_cuda = int(self.job.dtype[len("int") :]), self.job.device == "cuda"
            ort_quantising.quantise_language_model(source, target, how, bits, in_float16=on_cuda)
        else:
            ort_quantising.quantise(source, target, how, feeds)

    def load(self, model: ModelFiles) -> None:
        """Notes the model. A session loads and optimises in one call, so both count as compiling."""
        assert self.job.converted_folder
        self._model, self._converted = model, Path(self.job.converted_folder)
        self._facts: dict[str, Any] = json.loads((self._converted / "facts.json").read_text())
        self._integer_bits: int | None = self._facts.pop("integer_bits", None)
        self._switches: dict[str, Any] = {
            name: self.job.options.get(name, usual) for name, (_, usual) in _SWITCHES.items()
        }
        if self._switches["precise_int8"] is None:
            # Asked here, since unlike machines may share what was converted.
            is_int8 = self.job.dtype == "int8"
            self._switches["precise_int8"] = is_int8 and _int8_overflows(self._converted / _OVERFLOW_PROBE)

    def _file_for(self, batch: int) -> Path:
        file = self._model.onnx_file(batch)
        return _quantised_copy(file, self._converted) if self.job.quantising else file

    def _session_for(self, batch: int) -> Any:
        if (file := self._file_for(batch)) not in self._sessions:
            self._sessions[file] = self._open_session(file)
        return self._sessions[file]

    def decoder(self, batch: int, length: int) -> Decoder:
        session, device = self._session_for(batch), (self.job.device, self.job.device_index)
        dtype = next(_DTYPES[each.type] for each in session.get_inputs() if each.name.startswith(PAST))
        # On a CPU, MatMulNBits rounds its input to int8.
        block = _BLOCK if self._integer_bits and self._provider == _CPU else None
        precision = Precision(activations=None if dtype == "float32" else dtype, product_block=block)
        if FUSED_ATTENTION in session.get_modelmeta().custom_metadata_map:
            self._facts["cache"] = "in place"
            return Decoder(*decode_in_place(session, empty_cache(session, batch, length, device), batch), precision)
        self._facts["cache"] = "copied"
        return Decoder(*decode_by_copies(session, empty_cache(session, batch, 0, device), device), precision)

    def compile(self, feed: Feed) -> Step:
        session = self._session_for(feed.batch)
        names = [each.name for each in session.get_outputs()]
        inputs: dict[str, Array] = {}
        binding = None if self.job.device == "cpu" else session.io_binding()

        def set_inputs(arrays: Mapping[str, Array]) -> None:
            inputs.update({name: x.astype(object) if x.dtype.kind == "U" else x for name, x in arrays.items()})
            if binding:
                for name, array in inputs.items():
                    on_device = OrtValue.ortvalue_from_numpy(array, "cuda", self.job.device_index)
                    binding.bind_ortvalue_input(name, on_device)
                # Other inputs may give outputs of other shapes.
                for name in names:
                    binding.bind_output(name, "cuda", self.job.device_index)

        def read(values: list[Any]) -> Answer:
            arrays = {name: _as_array(value) for name, value in zip(names, values)}
            return Answer({name: array for name, array in arrays.items() if array is not None})

        set_inputs(feed.inputs)
        if not binding:
            return Step(lambda: session.run(names, inputs), read, set_inputs=set_inputs)

        def run() -> None:
            session.run_with_iobinding(binding)
            binding.synchronize_outputs()

        return Step(run, lambda _: read(binding.copy_outputs_to_cpu()), set_inputs=set_inputs)

    def _open_session(self, file: Path) -> Any:
        options = ort.SessionOptions()
        options.intra_op_num_threads = self.job.threads
        options.graph_optimization_level = _LEVELS[self._level]
        if self.job.profiles:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(self.job.scratch_folder, f"session-{len(self._sessions)}"))
        entries = {entry: str(int(self._switches[name])) for name, (entry, _) in _SWITCHES.items()}
        if self._provider != _CPU:
            entries["session.record_ep_graph_assignment_info" if _TELLS_PLACEMENT else _NO_FALLBACK] = "1"
        for entry, text in {**entries, **self._entries}.items():
            options.add_session_config_entry(entry, text)
        providers = [(self._provider, self._provider_options())]
        name = _short(self._provider)
        try:
            session = _SessionWithoutFallback(str(file), options, providers=providers)
        except Exception as error:
            if "fallback to CPU" in str(error):
                raise UnsupportedError(
                    f"{name} did not load, or some operator would run on the CPU. See worker.log."
                    + ("" if _TELLS_PLACEMENT else " Since 1.24, those that compute only shapes may.")
                ) from error
            if cause := _CANT_START.search(str(error)):
                raise UnsupportedError(f"CUDA did not start: {cause[1].strip()}. Check the driver.") from error
            raise
        if session.get_providers()[0] != self._provider:
            raise UnsupportedError(f"Its {name} provider did not load. worker.log names the library that is missing.")
        if self._provider != _CPU and _TELLS_PLACEMENT:
            self._require_only_shapes_on_cpu(session, file)
        return session

    def _require_only_shapes_on_cpu(self, session: Any, file: Path) -> None:
        """Refuses a session that fell back to the CPU. Arithmetic on shapes is put there on purpose, and is noted."""
        parts = [each for each in session.get_provider_graph_assignment_info() if each.ep_name == _CPU]
        on_cpu = collections.Counter((node.name, node.op_type) for part in parts for node in part.get_nodes())
        allowed = json.loads((self._converted / "shape_nodes.json").read_text())[_key_of(file)]
        others = on_cpu - collections.Counter(map(tuple, allowed))
        if others and self._entries.get(_NO_FALLBACK) != "0":
            kinds = ", ".join(sorted({kind for _, kind in others}))
            raise UnsupportedError(
                f"Its {_short(self._provider)} provider would leave {kinds} to the CPU. "
                f"Use another dtype or framework, or allow it with framework.options.entry.{_NO_FALLBACK}=0."
            )
        self._facts["nodes_on_cpu"] = dict(collections.Counter(kind for _, kind in on_cpu.elements()))

    def _provider_options(self) -> dict[str, Any]:
        # CoreML's older format computes in float16 on the GPU and the Neural Engine.
        usual = {_COREML: {"ModelFormat": "MLProgram"}}.get(self._provider, {})
        return {**(self._cuda_settings() if self._provider == _CUDA else usual), **self._users_provider_options}

    def _cuda_settings(self) -> dict[str, Any]:
        settings = {"device_id": self.job.device_index, **(self.algo_switches() or {})}
        # Before 1.18 it can't be switched off.
        if _RELEASE >= (1, 18):
            settings["use_tf32"] = int(self.job.dtype == "tf32")
        if self.job.device_memory_limit:
            settings["gpu_mem_limit"] = self.job.device_memory_limit
        return settings

    def profile(self, take_steps: Callable[[], None], trace: Path) -> Iterator[OperatorTime]:
        if not self._sessions:
            raise UnsupportedError("Its profiler belongs to a session, and a script's are out of reach.")
        start = time.perf_counter()
        take_steps()
        window_us = (time.perf_counter() - start) * 1e6
        for file in [Path(session.end_profiling()) for session in self._sessions.values()]:
            events = json.loads(file.read_bytes())
            file.replace(trace)
            # It has recorded since the session began, on a clock of its own. The warm-up is cut off.
            runs = [each for each in events if each["name"] == "model_run"]
            end = max(each["ts"] + each["dur"] for each in runs)
            first = min(each["ts"] for each in runs if each["ts"] + each["dur"] / 2 > end - window_us)
            yield from _operator_times([each for each in events if each["ts"] >= first])

    def effective(self) -> Effective:
        session, integers = next(iter(self._sessions.values())), self._facts.get("integer_kernels")
        provider, settings = session.get_providers()[0], session.get_session_options()
        options = {name: settings.get_session_config_entry(entry) == "1" for name, (entry, _) in _SWITCHES.items()}
        options.update({f"entry.{entry}": settings.get_session_config_entry(entry) for entry in self._entries})
        options.update({f"provider_option.{name}": text for name, text in self._users_provider_options.items()})
        level = next(name for name, each in _LEVELS.items() if each == settings.graph_optimization_level)
        dtype = f"int{self._integer_bits or 8}" if integers else self._float_type(session)
        if dtype == "float32" and session.get_provider_options().get(_CUDA, {}).get("use_tf32") == "1":
            dtype = "tf32"
        # Another provider chooses its own processor and precision, and doesn't tell them.
        device, is_exact = {_CPU: "cpu", _CUDA: "cuda"}.get(provider), provider in (_CPU, _CUDA)
        if provider == _COREML and _RELEASE >= (1, 21):
            chosen = self._provider_options()
            options["provider_option.ModelFormat"] = chosen["ModelFormat"]
            device = "cpu" if chosen.get("MLComputeUnits") == "CPUOnly" else None
            is_exact = chosen["ModelFormat"] == "MLProgram" and chosen.get("AllowLowPrecisionAccumulationOnGPU") != "1"
        return Effective(
            device=device,
            dtype=dtype if is_exact and not (integers and provider == _COREML) else None,
            algo="+".join(sorted(integers)) if integers else {_CPU: "mlas", _CUDA: "cudnn"}.get(provider),
            threads=settings.intra_op_num_threads,
            options={**options, "optimization_level": level, "provider": _short(provider)},
        )

    def _float_type(self, session: Any) -> str | None:
        """Returns the type of float that it computes in. A file may take and give float32 around float16."""
        if (original := self._model.forms.original_onnx) and original.dtype in _DTYPES.values():
            return original.dtype
        ends = [*session.get_inputs(), *session.get_outputs()]
        return next((_DTYPES[each.type] for each in ends if each.type in _DTYPES), None)

    def metrics(self) -> dict[str, Any]:
        listed = max((len(each.get_overridable_initializers()) for each in self._sessions.values()), default=0)
        facts = {**self._facts, **file_metrics(self._file_for(self.job.batch))}
        if any(x.type.startswith("seq(map") for each in self._sessions.values() for x in each.get_outputs()):
            facts["gives_maps"] = True
        return {**facts, "weights_as_inputs": listed} if listed else facts


# The recipe's `code` quotes these three functions, so they use nothing else of this file.
def empty_cache(session: Any, batch: int, length: int, device: tuple[str, int]) -> dict[str, Any]:
    """Returns zeros for the keys and values of this many texts of this length, by input."""
    cache = {}
    for each in session.get_inputs():
        if each.name.startswith("past_"):
            dtype = "float16" if each.type == "tensor(float16)" else "float32"
            zeros = np.zeros([batch, each.shape[1], length, each.shape[3]], dtype)
            cache[each.name] = OrtValue.ortvalue_from_numpy(zeros, *device)
    return cache


def decode_in_place(session: Any, cache: dict[str, Any], batch: int) -> Decoding:
    """Returns `start` and `advance`, for a graph that writes each token into the cache at its position."""
    binding = session.io_binding()
    logits = np.empty([batch, session.get_outputs()[0].shape[1]], np.float32)
    binding.bind_ortvalue_output("logits", OrtValue.ortvalue_from_numpy(logits))
    for name, buffer in cache.items():
        binding.bind_ortvalue_input(name, buffer)
        binding.bind_ortvalue_output(name.replace("past_", "present_"), buffer)

    # A binding doesn't keep the cache's arrays alive.
    def advance(tokens: Array, position: int, kept_alive: Any = cache) -> Array:
        positions = position + np.indices(tokens.shape)[1]
        binding.bind_cpu_input("input_ids", tokens)
        binding.bind_cpu_input("position_ids", positions)
        session.run_with_iobinding(binding)
        return logits.copy()

    return lambda: None, advance


def decode_by_copies(session: Any, empty: dict[str, Any], device: tuple[str, int]) -> Decoding:
    """Returns `start` and `advance`, for a graph that gives a longer cache in each step."""
    cache = dict(empty)

    def advance(tokens: Array, position: int) -> Array:
        # The cache stays on the device.
        binding, positions = session.io_binding(), position + np.indices(tokens.shape)[1]
        binding.bind_cpu_input("input_ids", tokens)
        binding.bind_cpu_input("position_ids", positions)
        binding.bind_output("logits")
        for name, past in cache.items():
            binding.bind_ortvalue_input(name, past)
            binding.bind_output(name.replace("past_", "present_"), *device)
        session.run_with_iobinding(binding)
        logits, *present = binding.get_outputs()
        cache.update(zip(empty, present))
        return logits.numpy()

    return lambda: cache.update(empty), advance


def _operator_times(events: list[dict[str, Any]]) -> Iterator[OperatorTime]:
    """Yields the nodes' times. On CUDA they are the host's time round each launch, and their types say so."""
    for each in events:
        if each["name"].endswith(_KERNEL_TIME):
            kind = each["args"]["op_name"] + (" launch" if each["args"].get("provider") == _CUDA else "")
            yield OperatorTime(kind, each["name"][: -len(_KERNEL_TIME)], each["dur"] / 1e6)


def _named(job: Job, prefix: str) -> dict[str, str]:
    """Returns the options that begin with this prefix, by the rest of their names."""
    return {name[len(prefix) :]: text for name, text in job.options.items() if name.startswith(prefix)}


def _as_array(value: Any) -> Array | None:
    """Converts an output to an array, if it has one. A classifier's maps become a matrix with sorted classes."""
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return np.array([[row[label] for label in sorted(row)] for row in value])
    return value if isinstance(value, np.ndarray) else None


def _short(provider: str) -> str:
    return provider.replace("ExecutionProvider", "")


def _provider(job: Job) -> str:
    if not (asked := job.options.get("provider")):
        return _CUDA if job.device == "cuda" else _CPU
    offered = {_short(each).lower(): each for each in ort.get_available_providers()}
    provider = offered.get(_short(asked).lower())
    if not provider:
        names = " or ".join(map(_short, offered.values()))
        raise UnsupportedError(f"This build has no provider {asked}. Use framework.options.provider={names}.")
    if (provider == _CUDA) != (job.device == "cuda"):
        raise UnsupportedError("The CUDA provider and device=cuda go together. Choose it with device alone.")
    return str(provider)


def _key_of(file: Path) -> str:
    """Tells a model's cached files apart, wherever the cache is mounted."""
    return f"{file.parent.name}/{file.name}"


def _quantised_copy(file: Path, folder: Path) -> Path:
    return folder / f"{file.parent.name}.onnx"


ADAPTER = OnnxRuntimeAdapter
