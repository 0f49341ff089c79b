"""Models in Hugging Face's layout, and the inputs that each kind takes."""

from __future__ import annotations

import dataclasses
import inspect
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from harness.contract.forms import ModuleOrigin
from harness.errors import UsageError
from harness.torch_tasks.built import Built, Size
from harness.worker.importing import without_collections

_SEQUENCE, _IMAGE, _SAMPLES = "sequence_length", "image_size", "samples"
_USUAL_LENGTH = 128
# A size of 1 would be taken for a constant by the export.
_EXAMPLES, _EXAMPLE_LENGTH = 2, 6


def from_timm(origin: ModuleOrigin) -> Built:
    """Builds a model of timm from its folder."""
    import timm

    folder = Path(origin.path)
    config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
    arguments = {"num_classes": config.get("num_classes"), **config.get("model_args", {}), **origin.params}
    module = timm.create_model(config["architecture"], **arguments)
    weights = next(file for name in ("model.safetensors", "pytorch_model.bin") if (file := folder / name).exists())
    timm.models.load_checkpoint(module, str(weights))
    channels, side, _ = config.get("pretrained_cfg", config)["input_size"]
    return dataclasses.replace(_for_images(module, "x", channels, side), drawn=[])


def from_transformers(origin: ModuleOrigin, dtype: Any, for_export: bool) -> Built:
    """Builds a model of transformers from its folder. Of an encoder and a decoder of tokens, it takes the encoder."""
    config = _config_of(origin)
    module, loading = _class_for(config, origin).from_pretrained(
        origin.path,
        config=config,
        dtype=dtype,
        use_safetensors=None if origin.allows_pickles else True,
        output_loading_info=True,
        # The runtimes recognise and fuse the plain form of attention.
        **({"attn_implementation": "eager"} if for_export else {}),
        **_trust_in(origin),
    )
    missing = [each for name, each in module.named_parameters() if name in loading["missing_keys"]]
    # DETR's decoder asks its own queries, and needs no tokens.
    needs_tokens = config.is_encoder_decoder and "decoder_input_ids" in inspect.signature(module.forward).parameters
    if needs_tokens:
        module = module.get_encoder()
    drawn = [name for name, each in module.named_parameters() if any(each is other for other in missing)]
    return dataclasses.replace(_with_inputs(module), drawn=drawn, part="encoder" if needs_tokens else None)


def _trust_in(origin: ModuleOrigin) -> dict[str, Any]:
    """Returns the arguments that let the model's own code run, if the user allows that."""
    code = {"code_revision": origin.code_commit} if origin.code_commit else {}
    return {"trust_remote_code": True, **code} if origin.trusts_code else {}


def _config_of(origin: ModuleOrigin) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    config, unknown = transformers.AutoConfig.from_pretrained(
        origin.path, return_unused_kwargs=True, **{"trust_remote_code": False, **_trust_in(origin)}, **origin.params
    )
    if unknown := sorted(unknown.keys() & origin.params.keys()):
        raise UsageError(f"The model's config has no entry {unknown[0]}. Correct model.params.{unknown[0]}.")
    return config


def build_outline(origin: ModuleOrigin) -> Any:
    """Builds a causal language model of transformers with no memory behind it. Any other model gives None."""
    with without_collections():
        kind = _class_for(config := _config_of(origin), origin)
    is_auto = not hasattr(kind, "can_generate")
    if config.is_encoder_decoder or hasattr(config, "vision_config") or not (is_auto or kind.can_generate()):
        return None
    with torch.device("meta"):
        module = kind.from_config(config, **_trust_in(origin)) if is_auto else kind._from_config(config)
    return module if module.can_generate() and "input_ids" in inspect.signature(module.forward).parameters else None


def _stored_tensors(origin: ModuleOrigin) -> Iterator[tuple[str, int]]:
    """Yields the type and the size of each tensor in the model's safetensors, from their headers."""
    import safetensors

    whole, index = (Path(origin.path, f"model.safetensors{each}") for each in ("", ".index.json"))
    shards = set(json.loads(index.read_bytes())["weight_map"].values()) if index.exists() else ()
    for file in [whole] if whole.exists() else map(Path(origin.path).joinpath, shards):
        with safetensors.safe_open(file, "numpy") as stored:
            yield from ((x.get_dtype(), math.prod(x.get_shape())) for x in map(stored.get_slice, stored.keys()))


def count_stored(origin: ModuleOrigin) -> int:
    """Counts the values in the model's safetensors."""
    return sum(size for _, size in _stored_tensors(origin))


def stored_dtype(origin: ModuleOrigin) -> str:
    """Returns the narrowest type that holds all of the model's weights exactly. Its config may name another."""
    types = {kind for kind, _ in _stored_tensors(origin) if "F" in kind}
    return "bfloat16" if types == {"BF16"} else "float16" if types == {"F16"} else "float32"


def _class_for(config: Any, origin: ModuleOrigin) -> Any:
    """Returns the class that the model was saved from, so that its head is measured too."""
    import transformers

    own = [name for name in getattr(config, "auto_map", {}) if name.startswith("AutoModel")]
    names = [*sorted(own, reverse=True), *(config.architectures or [])] if origin.trusts_code else config.architectures
    return next(filter(None, (getattr(transformers, name, None) for name in names or [])), transformers.AutoModel)


def _with_inputs(module: Any) -> Built:
    config, taken = module.config, inspect.signature(module.forward).parameters
    first = next(
        (name for name in taken if name in ("input_ids", "pixel_values", "input_values", "input_features")), ""
    )
    if first == "input_ids" and not hasattr(config, "vision_config"):
        return _for_text(module)
    if first == "pixel_values":
        side = getattr(config, "image_size", 224)
        side = side if isinstance(side, int) else side[0]
        return _for_images(module, first, getattr(config, "num_channels", 3), side)
    if first == "input_values":
        # One second at 16 kHz.
        sizes, example = {_SAMPLES: Size(16_000)}, torch.randn(_EXAMPLES, 16_000)
        return Built(module, {first: example}, sizes=sizes, named_axes={first: {1: _SAMPLES}})
    if first == "input_features" and hasattr(config, "num_mel_bins"):
        # Whisper takes 30 seconds and no other length.
        example = torch.randn(_EXAMPLES, config.num_mel_bins, 2 * config.max_source_positions)
        return Built(module, {first: example})
    raise UsageError(
        f"Rigbench can't make up inputs for a {type(module).__name__}. It knows encoders of text, images and speech, "
        "and causal language models. Build it with its inputs in a file of your own, and name that with model.path."
    )


def _for_images(module: Any, name: str, channels: int, side: int) -> Built:
    return Built(
        module,
        {name: torch.randn(_EXAMPLES, channels, side, side)},
        only_output="logits",
        sizes={_IMAGE: Size(side, is_free=False)},
        named_axes={name: {2: _IMAGE, 3: _IMAGE}},
    )


def _for_text(module: Any) -> Built:
    config, taken = module.config, inspect.signature(module.forward).parameters
    tables = {"input_ids": config.vocab_size}
    if "token_type_ids" in taken and getattr(config, "type_vocab_size", 0) > 1:
        tables["token_type_ids"] = config.type_vocab_size
    shape = _EXAMPLES, _EXAMPLE_LENGTH
    inputs = {name: torch.randint(rows, shape) for name, rows in tables.items()}
    inputs["attention_mask"] = torch.ones(shape, dtype=torch.int64)
    most = context_of(module)
    return Built(
        module,
        {**inputs, **({"use_cache": False} if "use_cache" in taken else {})},
        sizes={_SEQUENCE: Size(min(_USUAL_LENGTH, most or _USUAL_LENGTH), most)},
        named_axes={name: {1: _SEQUENCE} for name in inputs},
        table_sizes=tables,
    )


def context_of(module: Any) -> int | None:
    """Returns the most tokens that a model takes. RoBERTa and its kin count positions from after the padding's."""
    most = getattr(module.config, "max_position_embeddings", None)
    table = getattr(getattr(module.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return most if most is None or padding is None else most - padding - 1
