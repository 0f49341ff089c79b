"""Tells how large a hub model is from its config and its files' sizes, before any weights are downloaded or read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.frozen import Frozen

# Files that hold less than this share of what the config describes are not all of the model.
_LEAST_STORED_SHARE = 0.25


class HubSize(Frozen):
    """What is known of a model's size before it is read."""

    # An estimate, which is 0 for a model.file.
    parameter_count: int
    file_bytes: int
    # How much of that must still be downloaded, and where to.
    missing_bytes: int = 0
    destination: Path | None = None


def estimate_parameters(config: Mapping[str, Any], params: Mapping[str, Any], file_bytes: int) -> int:
    """Estimates a model's parameters from its config and its weights' size. Where both tell, the smaller holds."""
    is_narrow = (config.get("dtype") or config.get("torch_dtype")) in ("float16", "bfloat16")
    stored, described = file_bytes // (2 if is_narrow else 4), _count_in_decoder({**config, **params})
    if not described:
        # model.params may leave out most of what the files hold.
        return 0 if params else stored
    return described if stored < _LEAST_STORED_SHARE * described else min(stored, described)


def _count_in_decoder(config: Mapping[str, Any]) -> int:
    """Counts the matrices' weights in a causal language model of the usual build. Any other config gives 0."""

    def size(*names: str) -> int:
        return next((value for name in names if isinstance(value := config.get(name), int) and value > 0), 0)

    width, layers = size("hidden_size", "n_embd"), size("num_hidden_layers", "n_layer")
    # An encoder's layers may share their weights, as ALBERT's do.
    is_decoder = any(each in str(config.get("architectures")) for each in ("ForCausalLM", "LMHeadModel"))
    if not (width and layers and (is_decoder or size("num_key_value_heads"))):
        return 0
    heads = size("num_attention_heads", "n_head") or 1
    attention = 2 * width * (size("head_dim") or width // heads) * (heads + (size("num_key_value_heads") or heads))
    experts = size("num_local_experts", "num_experts", "n_routed_experts")
    inner = (experts and size("moe_intermediate_size")) or size("intermediate_size", "n_inner", "ffn_dim") or 4 * width
    feed_forward = (3 if config.get("hidden_act", "silu" * ("rms_norm_eps" in config)) == "silu" else 2) * width * inner
    tables = size("vocab_size") * width * (2 if config.get("tie_word_embeddings") is False else 1)
    return layers * (attention + max(1, experts) * feed_forward) + tables
