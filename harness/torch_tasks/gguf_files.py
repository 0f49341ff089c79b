"""Reads GGUF files: as a module of transformers, and as the quantised form of another file's matrices."""

from __future__ import annotations

import collections
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
import transformers
from transformers import modeling_gguf_pytorch_utils as gguf_support

from harness.contract.forms import ModuleOrigin
from harness.contract.quantised import PRODUCT, TABLE, fingerprints, sampled_columns
from harness.contract.tensors import Array
from harness.errors import UsageError
from harness.torch_tasks.dequantising import QuantisedMatrix
from harness.torch_tasks.streaming import Read, build_without_weights

_FLOATS = {"F32": "float32", "F16": "float16", "BF16": "bfloat16"}
_ROWS_AT_ONCE = 2048
# A type of n bits leaves a relative error of about 1.5 / 2^n, and more where a block has an outlier.
_MOST_STEPS = 6
# Llama 3 and its kin store their scaling of RoPE as factors in this tensor.
_ROPE_FACTORS = "rope_freqs.weight"
# For other architectures, transformers fills in defaults that may not be the model's, such as Gemma's scale of queries.
_FULLY_DESCRIBED = ("llama", "qwen2", "qwen3")


class Tensor(NamedTuple):
    """One tensor of a file, which is mapped and not read."""

    shape: tuple[int, ...]
    type: Any
    # Each row as it is stored.
    rows: Array

    def read(self, rows: Any = slice(None)) -> Array:
        return np.array(gguf.dequantize(np.ascontiguousarray(self.rows[rows]), self.type), np.float32)


def tensors_in(file: str) -> dict[str, Tensor]:
    """Maps a file's tensors."""
    return {
        each.name: Tensor(
            tuple(each.shape.tolist()[::-1]), each.tensor_type, np.asarray(each.data).reshape(-1, each.data.shape[-1])
        )
        for each in _open(file).tensors
    }


def count_other_tokens(original_file: str, file: str) -> int:
    """Counts the ordinary tokens that a file spells otherwise than its original. Converters rename special ones."""

    def vocabulary(of: str) -> list[str | None]:
        tokens, types = (_open(of).fields.get(f"tokenizer.ggml.{name}") for name in ("tokens", "token_type"))
        pairs = zip(tokens.contents(), types.contents()) if tokens and types else ()
        return [token if kind == gguf.TokenType.NORMAL else None for token, kind in pairs]

    return sum(None not in pair and pair[0] != pair[1] for pair in zip(vocabulary(original_file), vocabulary(file)))


def quantised_matrices(original_file: str, file: str) -> Iterator[QuantisedMatrix]:
    """Yields the quantised matrices of a file, with the fingerprints of those of the same name in its original."""
    originals, tensors = tensors_in(original_file), tensors_in(file)
    for name, tensor in tensors.items():
        original = originals.get(name)
        if tensor.type.name in _FLOATS or not original or original.shape != tensor.shape:
            continue
        columns, starts = sampled_columns(width := tensor.shape[-1]), range(0, len(tensor.rows), _ROWS_AT_ONCE)
        samples = np.concatenate([original.read(slice(at, at + _ROWS_AT_ONCE))[:, columns] for at in starts])
        is_tied = name == "token_embd.weight" and "output.weight" not in tensors
        uses = [TABLE, PRODUCT] if is_tied else [TABLE] if "embd" in name else [PRODUCT]
        # A product rounds its input in blocks as long as its weights'.
        block, size = gguf.GGML_QUANT_SIZES[tensor.type]
        most_error = _MOST_STEPS / 2 ** (8 * size // block)
        yield QuantisedMatrix(name, fingerprints(samples, width), uses, tensor.read, most_error, block)


def build_from_gguf(origin: ModuleOrigin, dtype: Any) -> tuple[Any, dict[str, Read]]:
    """Builds the module that a file stands for, without weights, and returns it with a reader for each parameter."""
    config, tensors = transformers.AutoConfig.from_pretrained(origin.config_folder), tensors_in(origin.path)
    module = build_without_weights(lambda: transformers.AutoModelForCausalLM.from_config(config, dtype=dtype))
    architecture = _open(origin.path).fields["general.architecture"].contents()
    processor = gguf_support.TENSOR_PROCESSORS.get(architecture, gguf_support.TensorProcessor)(config.to_dict())
    names = gguf_support.get_gguf_hf_weights_map(module, processor)

    def read(name: str) -> Any:
        values = tensors[name].read().reshape(tensors[name].shape)
        return torch.from_numpy(processor.process(values, name, parsed_parameters={"tensors": {}}).weights)

    readers: dict[str, Read] = {names[name]: functools.partial(read, name) for name in tensors if name in names}
    lacking = [name for name, _ in module.named_parameters() if name not in readers]
    if strange := [*lacking, *sorted(tensors.keys() - names.keys() - {_ROPE_FACTORS})]:
        raise NotImplementedError(f"transformers has no match for {strange[0]}")
    for name, frequencies in module.named_buffers() if _ROPE_FACTORS in tensors else ():
        if name.endswith("inv_freq"):
            frequencies /= torch.from_numpy(tensors[_ROPE_FACTORS].read()[0])
    return module, readers


def outline_gguf(origin: ModuleOrigin, folder: Path) -> tuple[int, dict[str, Any]]:
    """Returns a file's count of parameters and its Language. Its config and its tokenizer are saved into `folder`."""
    reader = _open(origin.path)
    facts = {name: each.contents() for name, each in reader.fields.items() if not name.startswith("tokenizer.")}
    architecture, tables = facts.get("general.architecture"), [x for x in reader.tensors if "token_embd" in x.name]
    if facts.get("split.count", 1) > 1:
        raise UsageError(f"{origin.path} is one part of a model. Join the parts with `llama-gguf-split --merge`.")
    if not tables or facts.get(f"{architecture}.attention.causal") is False:
        raise UsageError(f"{origin.path} holds no language model that generates. Give the GGUF file of one.")
    weights: collections.Counter[Any] = collections.Counter()
    for each in reader.tensors:
        weights[each.tensor_type] += int(each.n_elements)
    language = {
        "vocabulary": int(tables[0].shape[1]),
        "context": facts.get(f"{architecture}.context_length"),
        "stored_as": _dtype_of(weights, facts.get("general.file_type")),
        "has_guessed_config": architecture not in _FULLY_DESCRIBED,
        "no_reference": _save_for_transformers(origin, folder, facts),
    }
    return sum(weights.values()), language


@functools.cache
def _open(file: str) -> Any:
    with Path(file).open("rb") as stream:
        if stream.read(4) != b"GGUF":
            raise UsageError(f"{file} is no GGUF file. If it is a pointer of Git LFS or a web page, download the file.")
    try:
        return gguf.GGUFReader(file)
    except (ValueError, IndexError, KeyError) as error:
        if "GGMLQuantizationType" in str(error):
            raise UsageError(
                f"{file} has an unknown type of tensor. Name a newer gguf in framework.packages."
            ) from None
        raise UsageError(f"{file} is cut short or damaged. Download or convert it again.") from None


def _dtype_of(weights: collections.Counter[Any], file_type: int | None) -> str:
    """Returns the dtype that a file counts as. Types of up to four bits are int4, and those of five to eight int8."""
    quantised = [each.name for each, _ in weights.most_common() if each.name not in _FLOATS]
    if not quantised:
        return _FLOATS[weights.most_common(1)[0][0].name]
    # In a narrow model most tensors fall back to a wider type than the one that the file is named after.
    named = next((each.name for each in gguf.LlamaFileType if each == file_type and "Q" in each.name), quantised[0])
    return "int8" if next(filter(str.isdigit, named)) in "5678" else "int4"


def _save_for_transformers(origin: ModuleOrigin, folder: Path, facts: dict[str, Any]) -> str | None:
    """Saves a file's tokenizer and config as far as transformers can read them. Returns why there is no reference."""
    file, architecture = Path(origin.path), facts["general.architecture"]
    try:
        config = transformers.AutoConfig.from_pretrained(file.parent, gguf_file=file.name)
        config.save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name).save_pretrained(folder)
        if facts.get(f"{architecture}.rope.scaling.type", "none") != "none":
            raise NotImplementedError("transformers leaves out its scaling of RoPE")
        build_from_gguf(ModuleOrigin(**{**vars(origin), "config_folder": str(folder)}), torch.float32)
    except Exception as error:
        # Its readers raise what they like. llama.cpp may still run the file.
        return f"No reference can be built from this {architecture} file: {str(error).splitlines()[0].rstrip('.')}."
    return None
