"""A hub language model's forms for other tools: a folder of just its files, and llama.cpp's GGUF file."""

import json
import re
from pathlib import Path

from harness.errors import UnsupportedError
from harness.models.budget import ModuleFailedError
from harness.models.data.items import TEXT
from harness.models.model import Model
from harness.models.needs import require_room_to_convert
from harness.models.sources.hub_files import CONFIG, POOLING, read_json
from harness.models.sources.module_description import hashes_of
from harness.models.sources.module_source import module_source_of
from harness.models.sources.processors import FILES, has_processor
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data, hash_file

BESIDE_THE_WEIGHTS = (
    *(each for each in FILES[TEXT] if each != POOLING),
    "generation_config.json",
    "chat_template.jinja",
)
# The entries by which a config makes a loader run code.
_NAMING_CODE = ("auto_map", "model_file")
_OUTTYPES = {"float32": "f32", "float16": "f16", "bfloat16": "bf16"}
_LACKING = re.compile(r"(?:Model|Architecture) '?(\w+)'? (?:is )?not supported")
# By folder. A failure may pass, so it is remembered only until the call ends.
_FAILURES: dict[Path, UnsupportedError] = {}


def hub_folder(model: Model) -> Path:
    """Returns a folder with links to the model's files, and its config with model.params.

    Some tools run a model's own code unasked, so the folder holds none unless the user trusts it.
    """
    source = module_source_of(model)
    home, origin = Path(source.origin.path), source.origin
    if not any(name.endswith(".safetensors") for name in source.file_names):
        raise UnsupportedError("This framework reads only safetensors. Save the model so, or use framework=torch.")
    beside = hashes_of(home / name for name in BESIDE_THE_WEIGHTS)

    def fill(folder: Path) -> None:
        for name in {*source.file_names, *(Path(each).name for each in beside)}:
            if name in (CONFIG, "tokenizer_config.json"):
                config = read_json(home / name) | (origin.params if name == CONFIG else {})
                kept = {key: value for key, value in config.items() if origin.trusts_code or key not in _NAMING_CODE}
                (folder / name).write_text(json.dumps(kept, indent=2))
            else:
                (folder / name).symlink_to(home / name)

    return fill_once(model.folder / f"hub-{hash_data(beside)[:12]}", fill, what=f"folder of {model.name}")


def gguf_file(model: Model, converter: Path | None, announce: Announce) -> Path:
    """Converts a hub model to GGUF once, with its weights as they are stored. Raises UnsupportedError."""
    source, linked = module_source_of(model), hub_folder(model)
    assert source.description.language
    if not converter:
        raise UnsupportedError("This install has no convert_hf_to_gguf.py. Name a GGUF file with model.path.")
    if not has_processor(linked, TEXT):
        raise UnsupportedError(f"A GGUF file holds a tokenizer, and {model.name} has none. Save one into its folder.")
    outtype = _OUTTYPES[stored_as := source.description.language.stored_as]

    def fill(folder: Path) -> None:
        announce(f"Converting {model.name} to GGUF; later runs reuse it")
        require_room_to_convert(model.parameter_count, stored_as, folder, announce)
        arguments = {"script": str(converter), "source": str(linked), "outtype": outtype}
        source.environment.run_task("convert_to_gguf", source.origin, folder, **arguments)

    # Commits that leave the converter alone share its file.
    code = [hash_file(each) for each in sorted(converter.parent.rglob("*.py"))]
    if (folder := model.folder / f"gguf-{hash_data([linked.name, code])[:12]}") not in _FAILURES:
        try:
            return fill_once(folder, fill, announce, what=f"GGUF file of {model.name}") / "model.gguf"
        except ModuleFailedError as failure:
            _FAILURES[folder] = _explain(failure)
    raise _FAILURES[folder]


def _explain(failure: ModuleFailedError) -> UnsupportedError:
    if lacking := _LACKING.search(failure.log):
        cause = f"This build of llama.cpp lacks the architecture {lacking[1]}"
    elif "pre-tokenizer was not recognized" in failure.log:
        cause = "This build of llama.cpp doesn't know the model's tokenizer"
    else:
        cause = f"llama.cpp's converter {failure}"
    return UnsupportedError(f"{cause}. Try a newer framework.version, or another framework.", failure.log)
