"""MLX, which runs a language model by mlx-lm's own code for its architecture, and quantises it by mlx-lm's quantiser.

mlx-lm is imported where it is used. It brings transformers with it, and a script may need neither.
"""

from __future__ import annotations

import json
import shutil
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from mlx import nn
from mlx.utils import tree_flatten, tree_map_with_path

from harness.contract.adapter import (
    PRODUCT,
    TABLE,
    Adapter,
    Array,
    Decoder,
    Effective,
    Job,
    ModelFiles,
    Precision,
    UnsupportedError,
    save_quantised,
)
from harness.contract.decoder import Decoding

_BITS = {"int8": 8, "int4": 4}
_GROUP_SIZES = (128, 64, 32)
_CONFIG, _WEIGHTS = "config.json", "model*.safetensors"


def _older_rope_keys(config: dict[str, Any]) -> dict[str, Any]:
    """Returns RoPE's settings as transformers 4 wrote them, where the config has only transformers 5's.

    Many of mlx-lm's architectures, Llama's among them, read only those, and would silently take a base of 10,000.
    """
    rope = dict(config.get("rope_parameters") or {})
    older = {name: rope.pop(name) for name in ("rope_theta", "partial_rotary_factor") if name in rope}
    if rope.get("rope_type", "default") != "default":
        older["rope_scaling"] = rope
    return {name: value for name, value in older.items() if config.get(name) is None}


def _config_in(folder: Path) -> dict[str, Any]:
    return dict(json.loads((folder / _CONFIG).read_bytes()))


def _open(folder: Path) -> tuple[Any, dict[str, Any]]:
    """Returns the model in a folder, with its weights not yet read, and its config."""
    from mlx_lm.utils import load_model

    written = _config_in(folder)
    try:
        # The folder's config names code only if the user trusts the model.
        network, config = load_model(folder, lazy=True, model_config=_older_rope_keys(written), trust_remote_code=True)
    except (ValueError, TypeError, KeyError) as error:
        kind = written.get("model_type")
        cause = f"mlx-lm can't load this model of the architecture {kind} ({str(error).splitlines()[0][:120]})"
        if isinstance(error.__cause__, ImportError):
            cause = f"mlx-lm lacks the architecture {kind}"
        raise UnsupportedError(f"{cause}. Use another framework, such as torch.") from None
    return network, config


def _matrices(network: Any) -> dict[str, Any]:
    """Returns the layers that MLX can quantise or has quantised, by their paths."""
    layers = tree_flatten(network.leaf_modules(), is_leaf=nn.Module.is_module)
    return {path: layer for path, layer in layers if hasattr(layer, "to_quantized") or "scales" in layer}


def _name_of(dtype: Any) -> str:
    return str(dtype).rpartition(".")[2]


def _as_rows(tensor: Any, dtype: Any = mx.float32) -> Array:
    """Returns a matrix, or a stack of experts' matrices, as one table of rows on the host."""
    return np.asarray(tensor.astype(dtype).reshape(-1, tensor.shape[-1]))


def _cast(network: Any, dtype: Any) -> bool:
    """Casts a model's floats as mlx-lm's convert does, and tells whether any had another type."""
    may_cast, changed = getattr(network, "cast_predicate", lambda path: True), []

    def cast(path: str, value: Any) -> Any:
        if value.dtype == dtype or not (may_cast(path) and mx.issubdtype(value.dtype, mx.floating)):
            return value
        changed.append(path)
        return value.astype(dtype)

    network.update(tree_map_with_path(cast, network.parameters()))
    return bool(changed)


def _require_whole_groups(layers: dict[str, Any], group_size: int) -> None:
    """Refuses a group size for which mlx-lm would leave some matrix in floats without a word."""
    widths = {path: layer.weight.shape[-1] for path, layer in layers.items()}
    if path := next((path for path, width in widths.items() if width % group_size), None):
        fitting = next((size for size in _GROUP_SIZES if not any(width % size for width in widths.values())), None)
        remedy = f"framework.options.group_size={fitting}" if fitting else "dtype=bfloat16, or another framework"
        raise UnsupportedError(
            f"The rows of {path} have {widths[path]:,} weights, which are no whole groups of {group_size}, so it would "
            f"stay in floats. Use {remedy}."
        )


def _quantise(network: Any, config: dict[str, Any], bits: int, group_size: int, folder: Path) -> dict[str, Any]:
    """Quantises a model in place, saves each matrix for the check, and returns the new config."""
    from mlx_lm.utils import quantize_model

    originals = _matrices(network)
    _require_whole_groups(originals, group_size)
    config = quantize_model(network, config, group_size, bits)[1]
    for path, layer in _matrices(network).items():
        # Taken out, so that only one matrix is in memory in floats.
        original = originals.pop(path)
        if "scales" in layer:
            mx.eval(layer.parameters())
            ones = mx.ones(layer.scales.shape, mx.float16)
            codes = mx.dequantize(layer.weight, ones, 0 * ones, group_size=layer.group_size, bits=layer.bits)
            # Each architecture decides in its own code whether its embedding is also its head.
            uses = [TABLE, PRODUCT] if isinstance(original, nn.Embedding) else [PRODUCT]
            tensors = _as_rows(codes, mx.uint8), _as_rows(layer.scales), _as_rows(layer.biases)
            save_quantised(folder, _as_rows(original.weight), *tensors, layer.group_size, uses)
    return config


# The recipe's `code` quotes this function, so it uses nothing else of this file.
def decode_with_cache(network: Any) -> Decoding:
    """Returns `start` and `advance`. They step as mlx-lm's generate_step does, but wait for each token's logits."""
    from mlx_lm.models.cache import make_prompt_cache, trim_prompt_cache

    cache, length, at_once = make_prompt_cache(network), 0, 2048

    def start() -> None:
        nonlocal cache, length
        cache, length = make_prompt_cache(network), 0

    def advance(tokens: Array, position: int) -> Array:
        nonlocal length
        # mlx-lm takes a token's position from the cache's length.
        surplus, last = length - position, tokens.shape[1] - 1
        if surplus and (surplus < 0 or trim_prompt_cache(cache, surplus) != surplus):
            raise ValueError(f"a cache of {length} tokens can't go on at position {position}")
        length, given = position + tokens.shape[1], mx.array(tokens.astype(np.int32))
        for first in range(0, last, at_once):
            # Only the cache is evaluated, so these tokens' logits are never computed.
            network(given[:, first : min(first + at_once, last)], cache=cache)
            mx.eval([each.state for each in cache])
            mx.clear_cache()
        logits = network(given[:, -1:] if last else given, cache=cache)[:, -1].astype(mx.float32)
        mx.eval(logits)
        return np.asarray(logits)

    return start, advance


class Mlx(Adapter):
    """Runs language models and scripts on MLX."""

    is_lazy = True

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        if job.device == "metal" and not mx.metal.is_available():
            raise UnsupportedError("It finds no Metal device, as in some virtual machines. Use device=cpu.")
        mx.set_default_device(mx.Device(mx.gpu, job.device_index) if job.device == "metal" else mx.cpu)
        if job.device == "metal" and job.device_memory_limit:
            mx.set_memory_limit(job.device_memory_limit)

    def evaluate(self, *values: Any) -> None:
        mx.eval(*values)

    def synchronise(self) -> None:
        mx.synchronize()

    def device_peak_bytes(self) -> int | None:
        return int(mx.get_peak_memory()) if self.job.device == "metal" else None

    def convert(self, model: ModelFiles, folder: Path) -> None:
        from mlx_lm.utils import save_config, save_model

        source = model.hub_folder()
        network, config = _open(source)
        if bits := _BITS.get(self.job.dtype):
            config = _quantise(network, config, bits, int(self.job.options["group_size"]), folder)
        elif not (_cast(network, getattr(mx, self.job.dtype)) or _older_rope_keys(_config_in(source))):
            # The model's own files will do.
            return
        # With the tokenizer, the folder is one that mlx_lm.load takes.
        for file in source.iterdir():
            if file.suffix and "safetensors" not in file.name:
                shutil.copyfile(file, folder / file.name)
        save_model(folder, network, donate_model=True)
        save_config(config, folder / _CONFIG)

    def load(self, model: ModelFiles) -> None:
        from mlx_lm.utils import maybe_set_recommended_wired_limit

        converted = Path(self.job.converted_folder or "")
        self._folder = converted if (converted / _CONFIG).exists() else model.hub_folder()
        self._network = _open(self._folder)[0]
        mx.eval(self._network.parameters())
        if self.job.device == "metal":
            maybe_set_recommended_wired_limit()
        elif not shutil.which("g++"):
            # On a CPU, MLX needs it for the activation functions that mlx-lm compiles.
            mx.disable_compile()

    def _largest_matrix(self) -> Any:
        return max(_matrices(self._network).values(), key=lambda layer: layer.weight.nbytes)

    def _float_type(self) -> str:
        """Returns the type of the activations, which is that of the weights or of their scales."""
        layer = self._largest_matrix()
        return _name_of(layer.get("scales", layer.weight).dtype)

    def decoder(self, batch: int, length: int) -> Decoder:
        floats = self._float_type()
        return Decoder(*decode_with_cache(self._network), Precision(None if floats == "float32" else floats))

    def pack(self, folder: Path) -> dict[str, Any]:
        for pattern in (_WEIGHTS, _CONFIG, "hf_quant_config.json", "*.py"):
            for file in self._folder.glob(pattern):
                shutil.copyfile(file, folder / file.name)
        return {"model_file": min(self._folder.glob(_WEIGHTS)).name}

    def effective(self) -> Effective:
        device = "metal" if mx.default_device().type == mx.gpu else "cpu"
        if not (quantised := [layer for layer in _matrices(self._network).values() if "scales" in layer]):
            return Effective(device, self._float_type())
        # Some architectures keep a few layers, such as their routers, in more bits.
        usual = min(quantised, key=lambda layer: layer.bits)
        return Effective(device, f"int{usual.bits}", options={"group_size": str(usual.group_size)})

    def metrics(self) -> dict[str, Any]:
        from mlx_lm.utils import compute_bits_per_weight

        files = sorted(self._folder.glob(_WEIGHTS))
        return {
            "model_file": str(files[0]),
            "model_bytes": sum(each.stat().st_size for each in files),
            "bits_per_weight": compute_bits_per_weight(self._network),
            **({"own_code": True} if _config_in(self._folder).get("model_file") else {}),
        }


ADAPTER = Mlx
