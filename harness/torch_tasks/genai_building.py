"""Runs onnxruntime-genai's model builder, and gives its graph the inputs and the names that an export has."""

from __future__ import annotations

import copy
import importlib
import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir
import torch

from harness.contract.decoder import FUSED_ATTENTION, LOGITS, PAST, POSITIONS, PRESENT
from harness.contract.forms import ModuleOrigin
from harness.torch_tasks.hub import build_outline, count_stored, stored_dtype
from harness.torch_tasks.loading import keep_hub_quiet, load_module

# The builder's precision and provider. It fuses attention only for these pairs.
_TARGETS = {"float32": ("fp32", "cpu"), "float16": ("fp16", "cuda")}
# It would compute the logits of every position of a prompt, and give a sliding window a shorter cache.
_OPTIONS = {"prune_lm_head": True, "windowed_kv_cache": False}
# GroupQueryAttention rotates only heads whose width is a multiple of this.
_HEAD_STEP = 16


def build_graph(origin: ModuleOrigin, folder: Path, dtype: str) -> None:
    """Writes a language model as model.onnx, with its weights beside it."""
    module, builder = _load(origin), _import_builder()
    config = copy.deepcopy(module.config)
    if config.model_type in ("mistral", "phi3") and config.sliding_window:
        # Each of their layers has the window, and the builder gives it only to those that are listed.
        config.layer_types = ["sliding_attention"] * config.num_hidden_layers
    width = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    if width % _HEAD_STEP:
        raise NotImplementedError(f"its attention takes no heads of width {width}")
    # The builder would take most other kinds for the default.
    kinds = re.findall(r"'rope_type': '(\w+)'", str(config.rope_parameters))
    if unknown := set(kinds) - {"default", "llama3" if config.model_type == "llama" else None}:
        raise NotImplementedError(f"RoPE of the kind {unknown.pop()} is left to the export")
    # It gets the module that is checked against. Its tokenizer and its generator's config aren't needed.
    builder.Model.load_weights = lambda *_: module
    # It would take any layer that is as wide as the vocabulary for the head.
    builder.Model.has_lm_head = lambda _, layer: layer is module.get_output_embeddings()
    builder.Model.make_genai_config = builder.Model.save_processing = builder.Model.stamp_build_metadata = _skip
    is_tied = module.get_input_embeddings().weight is module.get_output_embeddings().weight
    details = {"extra_kwargs": {}, "hf_name": origin.path, "hf_config": config}
    places = origin.path, origin.path, str(folder), *_TARGETS[dtype], str(folder / "downloads")
    builder.create_model(*places, hf_details=details, shared_embeddings=is_tied, **_OPTIONS)
    model = onnx_ir.load(folder / "model.onnx")
    _take_positions(model.graph)
    _give_flat_logits(model.graph)
    _rename(model.graph, width)
    onnx_ir.passes.common.RemoveUnusedNodesPass()(model)
    model.graph.sort()
    model.metadata_props[FUSED_ATTENTION] = "1"
    onnx_ir.save(model, folder / "model.onnx")


def _skip(*arguments: Any) -> None:
    return


def _load(origin: ModuleOrigin) -> Any:
    """Builds the module over its matrices as they are stored. The builder widens each one only as it writes it."""
    keep_hub_quiet(origin)
    is_stored_whole = count_stored(origin) >= sum(each.numel() for each in build_outline(origin).parameters())
    module = load_module(origin, getattr(torch, stored_dtype(origin)) if is_stored_whole else torch.float32).module
    for each in module.parameters():
        # It adds 1 to the scales of Gemma's norms, in their own type.
        if each.ndim == 1:
            each.data = each.data.float()
    return module


def _import_builder() -> Any:
    """Imports the builder as the script that it is. Its package would load a library that reports to its makers."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    package = importlib.util.find_spec("onnxruntime_genai")
    assert package and package.origin
    sys.path.insert(0, str(Path(package.origin).with_name("models")))
    importlib.import_module("onnx_ir.passes.common")
    return importlib.import_module("builder")


def _add(graph: Any, name: str, inputs: list[Any], **attributes: Any) -> Any:
    """Adds a node whose type ends its name, and returns its result. Any input that is no value becomes a constant."""
    for index, each in enumerate(inputs):
        if not isinstance(each, onnx_ir.Value):
            inputs[index] = onnx_ir.val(f"{name}/{index}", const_value=onnx_ir.tensor(np.array(each, np.int64)))
            graph.register_initializer(inputs[index])
    graph.append(node := onnx_ir.node(name.rpartition("/")[2], inputs, attributes, name=name))
    node.outputs[0].name = f"{name}/output_0"
    return node.outputs[0]


def _take_positions(graph: Any) -> None:
    """Puts the tokens' positions in place of the mask, from which attention only learns the length of the text."""
    index, mask = next((index, each) for index, each in enumerate(graph.inputs) if each.name == "attention_mask")
    positions = onnx_ir.val(POSITIONS, mask.dtype, graph.inputs[0].shape)
    graph.inputs[index] = positions
    last = _add(graph, "last/Gather", [positions, -1], axis=1)
    length = _add(graph, "length/Add", [_add(graph, "length/Gather", [last, 0]), 1])
    narrow = [
        _add(graph, f"{name}/Cast", [x], to=onnx_ir.DataType.INT32) for name, x in (("last", last), ("length", length))
    ]
    for node in graph:
        if node.op_type == "GroupQueryAttention":
            node.replace_input_with(5, narrow[0])
            node.replace_input_with(6, narrow[1])


def _give_flat_logits(graph: Any) -> None:
    """Makes the logits a float32 matrix with a row for each text."""
    logits = graph.outputs[0]
    logits.name = "last_logits"
    flat = _add(graph, "logits/Squeeze", [logits, [1]])
    if logits.dtype != onnx_ir.DataType.FLOAT:
        flat = _add(graph, "logits/Cast", [flat], to=onnx_ir.DataType.FLOAT)
    flat.name, flat.dtype, flat.shape = LOGITS, onnx_ir.DataType.FLOAT, onnx_ir.Shape(logits.shape[::2])
    graph.outputs[0] = flat


def _rename(graph: Any, width: int) -> None:
    """Numbers the cache's tensors, and turns /model/layers.0/attn/o_proj/MatMul into the module's own path."""
    attentions = [node for node in graph if node.op_type == "GroupQueryAttention"]
    pairs = [pair for node in attentions for pair in zip(node.inputs[3:5], node.outputs[1:3])]
    for number, (past, present) in enumerate(pairs):
        past.name, present.name = f"{PAST}{number}", f"{PRESENT}{number}"
        past.shape, present.shape = (onnx_ir.Shape([*each.shape[:3], width]) for each in (past, present))
    for node in graph:
        if node.op_type != "Constant":
            path, _, kind = node.name.replace("/attn/", "/self_attn/").strip("/").rpartition("/")
            node.name = f"{path.replace('/', '.')}/{kind}"
