"""Runs GGUF files on llama.cpp, through the bridge that is built with it."""

from __future__ import annotations

import atexit
import contextlib
import re
from pathlib import Path
from typing import Any, Iterator

import llama_bridge

from harness.contract.adapter import (
    Adapter,
    Decoder,
    Effective,
    Job,
    ModelFiles,
    Precision,
    UnsupportedError,
)

_FLOATS = {"f32": "float32", "f16": "float16", "bf16": "bfloat16"}
_CACHES = {"f16": "float16", "bf16": "bfloat16", "q8_0": "int8", "q5_0": "int5", "q4_0": "int4"}
_GPU_NAMES = {"cuda": ("CUDA",), "metal": ("MTL", "Metal")}
_CONVERTED = "model.gguf"
_LACKING = re.compile(r"(?:unknown|unsupported) (model architecture|pre-tokenizer type):? '?([^']+)'")
_NO_MEMORY = re.compile(r"(failed|unable) to allocate|bad_alloc|Cannot allocate memory")


@contextlib.contextmanager
def _refusing(remedy: str) -> Iterator[None]:
    """Turns llama.cpp's refusal of a file or a setting into one message. A lack of memory stays what it is."""
    try:
        yield
    except llama_bridge.LlamaError as error:
        if _NO_MEMORY.search(log := "".join(error.__notes__)):
            raise
        print(log)
        if lacking := _LACKING.search(log):
            raise UnsupportedError(
                f"This build of llama.cpp lacks the {lacking[1]} {lacking[2]}. "
                "Try a newer framework.version or framework.source."
            ) from None
        raise UnsupportedError(f"{error} {remedy}") from None


class LlamaCpp(Adapter):
    def __init__(self, job: Job) -> None:
        super().__init__(job)
        try:
            unused = llama_bridge.unused_instructions()
        except llama_bridge.OtherCpuError as error:
            raise UnsupportedError(f"{error} Start Rigbench on this kind of machine, which gets its own.") from None
        if unused:
            raise UnsupportedError(
                f"This build of llama.cpp doesn't use the CPU's {', '.join(unused)}, so its timings would mislead. "
                "Start Rigbench on this kind of machine, and if you did, name a newer compiler in CC and CXX."
            )
        if job.device == "cpu" and job.options["gpu_layers"]:
            raise UnsupportedError("gpu_layers puts layers on a GPU. Add device=cuda or metal, or leave it out.")
        self._gpu = None if job.device == "cpu" else self._find_gpu()
        self._model: Any = None

    def _find_gpu(self) -> str:
        found = [name for name in llama_bridge.gpus() if name.startswith(_GPU_NAMES[self.job.device])]
        if self.job.device_index >= len(found):
            raise UnsupportedError(
                f"This build of llama.cpp finds {len(found)} of device={self.job.device}. Use device=cpu."
            )
        return str(found[self.job.device_index])

    def convert(self, model: ModelFiles, folder: Path) -> None:
        # A file that is quantised already has no `quant`.
        floats = {dtype: name.upper() for name, dtype in _FLOATS.items()}
        wanted, file = self.job.options["quant"] or floats.get(self.job.dtype), model.gguf_file()
        with _refusing("Check the file, or use another dtype."):
            if wanted and wanted != _float_type(llama_bridge.tensor_types(file)).upper():
                llama_bridge.quantise(file, folder / _CONVERTED, wanted)

    def load(self, model: ModelFiles) -> None:
        converted = Path(self.job.converted_folder or "", _CONVERTED)
        self._file = converted if converted.exists() else model.gguf_file()
        with _refusing("Check the file, or try another framework.version."):
            self._model = llama_bridge.Model(self._file, self._gpu, self.job.options["gpu_layers"])
            self._types = llama_bridge.tensor_types(self._file)
        atexit.register(self._model.close)

    def decoder(self, batch: int, length: int) -> Decoder:
        model, options, is_exact = self._model, self.job.options, self.job.dtype == "float32"
        # Flash attention rounds to float16, whatever the cache holds.
        cache_type = options["cache_type"] or ("f32" if is_exact else "f16")
        flash_attention = options["flash_attention"]
        if flash_attention is None and is_exact and cache_type == "f32":
            flash_attention = False
        with _refusing("Change batch, framework.options.cache_type or framework.options.flash_attention."):
            model.make_context(batch, length, self.job.threads, cache_type, flash_attention)
        print(model.log)
        return Decoder(model.clear, model.decode, self._precision())

    def _precision(self) -> Precision:
        model = self._model
        cache = _CACHES.get(model.cache_type, "float16" if model.flash_attention else None)
        is_quantised = bool(self._types.keys() - _FLOATS.keys())
        # On a GPU, products of many tokens are taken in float16.
        activations = "float16" if self._gpu and self.job.dtype != "bfloat16" else None
        return Precision(activations, cache, product_block=32 if is_quantised else None, gelu="float16")

    def metrics(self) -> dict[str, Any]:
        build = {"system_info": llama_bridge.system_info(), "compiler": llama_bridge.build_facts()["compiler"]}
        if not (model := self._model):
            return build
        return build | {
            "model_file": str(self._file),
            "model_bytes": self._file.stat().st_size,
            "bits_per_weight": 8 * model.weight_bytes / model.weight_count,
            "tensor_types": self._types,
        }

    def effective(self) -> Effective:
        if not (model := self._model):
            return Effective(self.job.device)
        is_quantised = bool(self._types.keys() - _FLOATS.keys())
        options = {name: getattr(model, name) for name in ("cache_type", "flash_attention", "gpu_layers")}
        # With no layers there, a GPU still takes the products of a long prompt.
        has_gpu = self._gpu and (model.gpu_layers or self.job.options["gpu_layers"] == 0)
        return Effective(
            device=self.job.device if has_gpu else "cpu",
            dtype=self.job.dtype if is_quantised else _FLOATS[_float_type(self._types)],
            threads=model.threads,
            options=options,
        )


def _float_type(types: dict[str, int]) -> str:
    """Returns the type of a file's matrices. Its norms are in f32 whatever that is."""
    return next((name for name in types if name != "f32"), "f32")


ADAPTER = LlamaCpp
