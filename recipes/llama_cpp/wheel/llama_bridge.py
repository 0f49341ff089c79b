"""Runs and quantises GGUF files with the build of llama.cpp that lies beside this file. It needs only NumPy."""

from __future__ import annotations

import ctypes
import functools
import json
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray

# The numbers are part of the file format, so they are the same in every commit.
FILE_TYPES = {
    "F32": 0, "F16": 1, "BF16": 32, "Q8_0": 7, "Q6_K": 18, "Q5_K_M": 17, "Q5_K_S": 16, "Q5_1": 9, "Q5_0": 8,
    "Q4_K_M": 15, "Q4_K_S": 14, "Q4_1": 3, "Q4_0": 2, "IQ4_NL": 25, "IQ4_XS": 30, "Q3_K_L": 13, "Q3_K_M": 12,
    "Q3_K_S": 11, "IQ3_M": 27, "IQ3_S": 26, "Q2_K": 10,
}  # fmt: skip
# ggml's names for the instructions that its kernels depend on, by Linux's.
_KERNELS_USE = {
    "avx": "AVX", "avx2": "AVX2", "fma": "FMA", "f16c": "F16C", "avx_vnni": "AVX_VNNI", "avx512f": "AVX512",
    "avx512_vnni": "AVX512_VNNI", "avx512_bf16": "AVX512_BF16", "amx_int8": "AMX_INT8", "asimd": "NEON",
    "asimddp": "DOTPROD", "i8mm": "MATMUL_INT8",
}  # fmt: skip
# The flags that stand for instructions which a compiler may use by itself, by their line in /proc/cpuinfo on x86 and on
# ARM. On x86, sme and smep are none.
_INSTRUCTIONS = {
    "flags": r"(avx|amx|s?sse|bmi)\w*|fma4?|f16c|gfni|movbe|popcnt|abm|xop|apx_f",
    "Features": r"(asimd|sve|sme)\w*|i8mm|bf16|fphp|atomics|i?lrcpc",
}
_ON_A_MAC = {
    "arm.FEAT_DotProd": "asimddp", "arm.FEAT_I8MM": "i8mm", "arm.FEAT_BF16": "bf16", "arm.FEAT_SME": "sme",
    "neon": "asimd", "avx1_0": "avx", "avx2_0": "avx2", "fma": "fma", "f16c": "f16c", "avx512f": "avx512f",
}  # fmt: skip
_TEXT, _HANDLE, _INT, _FLAG = ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_bool
# Each function's result, and then its arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "start": (None,),
    "take_log": (_TEXT,),
    "system_info": (_TEXT,),
    "gpus": (_TEXT,),
    "tensor_types": (_TEXT, _TEXT),
    "quantise": (_FLAG, _TEXT, _TEXT, _INT),
    "open": (_HANDLE, _TEXT, _TEXT, _INT),
    "make_context": (_FLAG, _HANDLE, _INT, _INT, _INT, _TEXT, _INT),
    "clear": (None, _HANDLE),
    "decode": (_INT, _HANDLE, _HANDLE, _INT, _INT, _HANDLE),
    "vocabulary": (_INT, _HANDLE),
    "threads": (_INT, _HANDLE),
    "weight_bytes": (ctypes.c_uint64, _HANDLE),
    "weight_count": (ctypes.c_uint64, _HANDLE),
    "close": (None, _HANDLE),
}


class LlamaError(RuntimeError):
    """llama.cpp failed. The text has its own words."""


class OtherCpuError(LlamaError):
    """The build uses instructions that this CPU lacks."""


def cpu_instructions() -> set[str]:
    """Returns this CPU's extensions, by Linux's names."""
    if sys.platform == "darwin":
        return {name for key, name in _ON_A_MAC.items() if _sysctl(f"hw.optional.{key}")}
    with Path("/proc/cpuinfo").open() as lines:
        line = next((each for each in lines if each.startswith(tuple(_INSTRUCTIONS))), "flags")
    name, *flags = line.split()
    return {each for each in flags if re.fullmatch(_INSTRUCTIONS[name], each)}


def _sysctl(key: str) -> int:
    value, size = ctypes.c_int(), ctypes.c_size_t(ctypes.sizeof(ctypes.c_int))
    ctypes.CDLL(None).sysctlbyname(key.encode(), ctypes.byref(value), ctypes.byref(size), None, ctypes.c_size_t())
    return value.value


def build_facts() -> dict[str, Any]:
    """Returns the build's `compiler`, and the `instructions` of the CPU that it was made on."""
    return dict(json.loads(Path(__file__).with_name("build.json").read_bytes()))


@functools.cache
def library() -> ctypes.CDLL:
    """Loads llama.cpp. On a CPU that it would crash on, it raises OtherCpuError first."""
    if lacking := sorted(set(build_facts()["instructions"]) - cpu_instructions()):
        raise OtherCpuError(f"This build of llama.cpp was made for a CPU with {', '.join(lacking)}, which this lacks.")
    loaded = ctypes.CDLL(str(Path(__file__).with_name("libbridge.so")))
    for name, (result, *arguments) in _FUNCTIONS.items():
        function = getattr(loaded, f"bridge_{name}")
        function.restype, function.argtypes = result, arguments
    loaded.bridge_start()
    return loaded


def system_info() -> str:
    """Returns llama.cpp's own line on its backends and the instructions that they use."""
    return str(library().bridge_system_info().decode().strip(" |"))


def unused_instructions() -> list[str]:
    """Lists the instructions that this CPU has and ggml has kernels for, but that the build leaves out."""
    used, has = re.findall(r"(\w+) = 1", system_info()), cpu_instructions()
    return [name for flag, name in _KERNELS_USE.items() if flag in has and name not in used]


def gpus() -> list[str]:
    """Lists the GPUs that the build can use, by names such as CUDA0."""
    return list(library().bridge_gpus().decode().split())


def tensor_types(file: Path) -> dict[str, int]:
    """Returns the bytes of a file's tensors by their type, such as q4_K, with the most first."""
    listed = library().bridge_tensor_types(os.fsencode(file))
    _check(listed is not None, f"read {file.name}")
    sizes = {name: int(size) for name, size in map(str.split, listed.decode().splitlines())}
    return dict(sorted(sizes.items(), key=lambda each: -each[1]))


def quantise(source: Path, target: Path, file_type: str) -> None:
    """Writes a file of floats in another of the `FILE_TYPES`, as llama-quantize does."""
    done = library().bridge_quantise(os.fsencode(source), os.fsencode(target), FILE_TYPES[file_type])
    _check(done, f"write {source.name} as {file_type}")


def _check(succeeded: object, doing: str) -> str:
    """Returns what llama.cpp has logged for a call, or raises its first error."""
    log = str(library().bridge_take_log().decode(errors="replace"))
    if not succeeded:
        errors = re.findall(r"^error: (?:\w+: )?(.*)", log, re.MULTILINE) or ["it gave no reason"]
        failure = LlamaError(f"llama.cpp can't {doing}: {errors[0].rstrip('.:')}.")
        failure.add_note(log)
        raise failure
    return log


class Model:
    """A loaded GGUF file. With a `gpu`, that takes `gpu_layers` of its layers, by default all."""

    def __init__(self, file: str | Path, gpu: str | None = None, gpu_layers: int | None = None) -> None:
        self._library = library()
        layers = 2**16 if gpu_layers is None else gpu_layers
        self.session = self._library.bridge_open(os.fsencode(file), gpu and gpu.encode(), layers)
        # llama.cpp tells some of its settings only there.
        self.log = self._loading_log = _check(self.session, f"load {Path(file).name}")
        offloaded = re.search(r"offloaded (\d+)/\d+ layers", self.log)
        self.gpu_layers = int(offloaded[1]) if offloaded and gpu else 0
        self.weight_bytes = int(self._library.bridge_weight_bytes(self.session))
        self.weight_count = int(self._library.bridge_weight_count(self.session))

    def make_context(
        self, sequences: int, length: int, threads: int, cache_type: str = "f16", flash_attention: bool | None = None
    ) -> None:
        """Makes the cache, and reads the settings back. Without a `flash_attention`, llama.cpp chooses."""
        import numpy as np

        flash = -1 if flash_attention is None else int(flash_attention)
        made = self._library.bridge_make_context(self.session, sequences, length, threads, cache_type.encode(), flash)
        log = _check(made, "set up its cache")
        self.log = self._loading_log + log
        self.threads = int(self._library.bridge_threads(self.session))
        # A recurrent model has no such cache.
        self.cache_type = found[1] if (found := re.search(r" K \((\w+)\):", log)) else None
        is_off = r"flash_attn +=\s+disabled|Flash Attention (was auto|not supported), set to disabled"
        self.flash_attention = not re.search(is_off, log)
        self._tokens = np.zeros(sequences * length, np.int32)
        self._logits = np.zeros((sequences, self._library.bridge_vocabulary(self.session)), np.float32)
        self._addresses = self._tokens.ctypes.data, self._logits.ctypes.data

    def clear(self) -> None:
        """Empties the cache."""
        self._library.bridge_clear(self.session)

    def decode(self, tokens: NDArray[Any], position: int) -> NDArray[Any]:
        """Reads tokens as [sequences, new], and returns the last ones' logits, which the next call overwrites."""
        count, (given, logits) = tokens.shape[1], self._addresses
        self._tokens[: len(self._logits) * count] = tokens.ravel()
        if self._library.bridge_decode(self.session, given, count, position, logits):
            _check(False, f"decode at position {position}")
        return self._logits

    def close(self) -> None:
        """Frees the model and its cache. Metal aborts at exit unless that is done."""
        if self.session:
            self._library.bridge_close(self.session)
            self.session = None
