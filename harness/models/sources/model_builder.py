"""A hub language model's graph from onnxruntime-genai's model builder, whose attention is one fused operator."""

from pathlib import Path

from harness.errors import UnsupportedError
from harness.models.budget import ModuleFailedError
from harness.models.model import Model, cache_folder
from harness.models.needs import require_room_to_convert
from harness.models.sources.hub_files import CONFIG, read_json
from harness.models.sources.module_source import module_source_of
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data

# harness.torch_tasks.genai_building replaces some of this release's methods.
PACKAGES = ("onnxruntime==1.32.*", "onnxruntime-genai==0.18.0")
# Raise it when that task writes another file for the same model.
_REVISION = 1
# Those of its dense architectures that it builds rightly. It fails on Gemma 3 and SmolLM3, and miscomputes OLMo.
ARCHITECTURES = ("Gemma", "Gemma2", "Granite", "Llama", "Mistral", "Phi3", "Qwen2", "Qwen3")
# By folder. A failure may pass, so it is remembered only until the call ends.
_FAILURES: dict[Path, UnsupportedError] = {}


def suits_the_builder(model: Model) -> bool:
    """Tells whether the builder knows a model's architecture. It can't know what a repository's own code computes."""
    origin = module_source_of(model).origin
    if not model.generates or origin.library != "transformers" or origin.training:
        return False
    config = read_json(Path(origin.path, CONFIG)) | origin.params
    is_known = config.get("architectures") in [[f"{name}ForCausalLM"] for name in ARCHITECTURES]
    return is_known and "quantization_config" not in config and not (origin.trusts_code and "auto_map" in config)


def built_file(model: Model, dtype: str) -> Path:
    """Returns where the model's graph in this type of float lies, or will lie."""
    source = module_source_of(model)
    assert source.builder
    key = hash_data([_REVISION, dtype, source.builder.identity])
    return cache_folder(source.name, source.identity) / f"built-{key[:12]}" / "model.onnx"


def build_graph(model: Model, dtype: str, announce: Announce) -> Path:
    """Has the builder write the model's graph, once, and returns the file. Raises UnsupportedError if that fails."""
    source, file = module_source_of(model), built_file(model, dtype)

    def fill(folder: Path) -> None:
        assert source.builder
        announce(f"Building the graph of {model.name} with onnxruntime-genai; later runs reuse it")
        require_room_to_convert(model.parameter_count, dtype, folder, announce)
        source.builder.run_task("build_graph", source.origin, folder, dtype=dtype)

    if file.parent not in _FAILURES:
        try:
            return fill_once(file.parent, fill, announce, what=f"graph of {model.name}") / file.name
        except ModuleFailedError as failure:
            _FAILURES[file.parent] = UnsupportedError(f"The builder {failure}", failure.log)
    raise _FAILURES[file.parent]
