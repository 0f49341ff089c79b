"""Chooses the packages for the environment that reads a model."""

import re
from collections.abc import Iterable, Iterator, Sequence

from harness.contract.forms import FROM_A_FILE, GGUF
from harness.models.sources.hub_files import HubFiles, configs_in, imports_of

# The code of harness.torch_tasks is tested with these. A requirement in framework.packages takes the place of its pin.
_ALWAYS = ("onnx==1.24.*", "onnxscript==0.7.2", "pillow")
_TIMM = "timm==1.0.32"
# llama.cpp's converter, and reading its files, need the other two.
_TRANSFORMERS = ("transformers==5.27.1", "gguf==0.19.*", "sentencepiece")
_LIBRARIES = {FROM_A_FILE: (), "transformers": _TRANSFORMERS, GGUF: _TRANSFORMERS, "timm": (_TIMM,)}
# What a repository's code often imports. A name in a stranger's code is no reason to install any other package.
_KNOWN = {"timm": _TIMM} | {
    name: name for name in ("addict", "einops", "scipy", "sentencepiece", "tiktoken", "torchvision")
}
_NEED_SCIPY = ("eomt", "mask2former", "maskformer", "oneformer")
# Their configs from before `backbone_config` mean a backbone of timm.
_DETECTORS = ("detr", "conditional_detr", "dab-detr", "deformable_detr", "table-transformer")


def packages_for(library: str, users: Sequence[str], repositories: Sequence[HubFiles] = ()) -> tuple[str, ...]:
    """Returns the requirements for a model of this library, and the repositories that hold it and its code."""

    def name_in(requirement: str) -> str:
        return re.split(r"[^\w.-]", requirement)[0]

    ours = {*_ALWAYS, *_LIBRARIES[library], *_known_needs(repositories)}
    return tuple(sorted([*(each for each in ours if name_in(each) not in map(name_in, users)), *users]))


def _known_needs(repositories: Iterable[HubFiles]) -> Iterator[str]:
    for files in repositories:
        config = configs_in(files.folder)[0]
        kind, backbone = config.get("model_type"), config.get("backbone_config") or {}
        is_old_detector = kind in _DETECTORS and not backbone and config.get("use_timm_backbone", True)
        if is_old_detector or kind == "timm_wrapper" or backbone.get("model_type") == "timm_backbone":
            yield _TIMM
        if kind in _NEED_SCIPY:
            yield "scipy"
        for name in files.names:
            imported = imports_of(files.folder / name) if name.endswith(".py") else set()
            yield from (_KNOWN[each] for each in imported & _KNOWN.keys())
