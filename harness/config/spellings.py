"""The other names that people use for a choice."""

import re
from collections.abc import Iterable

_ALIASES = {
    "mac": ("macos", "osx", "darwin", "macosx"),
    "x86_64": ("amd64", "x64", "intel"),
    "arm64": ("aarch64", "arm", "applesilicon"),
    "onnxruntime": ("ort", "onnxrt"),
    "torch": ("pytorch",),
    "plaidml": ("plaid",),
    "float16": ("fp16", "f16", "half"),
    "float32": ("fp32", "f32", "float", "single"),
    "float64": ("fp64", "f64", "double"),
    "int8": ("i8", "qint8"),
    "metal": ("mps",),
    "cpu": ("llvmcpu",),
    "vgg": ("vgg11", "vgga"),
    "googlenet": ("inceptionv1",),
    "mobilenet": ("mobilenetv1",),
    "forward": ("fwd", "inference"),
    "forward_backward": ("fwdbwd", "train", "training"),
    "container": ("docker",),
}


def _bare(word: str) -> str:
    return re.sub(r"[-_ ]", "", word.lower())


def usual_spelling(word: str, choices: Iterable[str]) -> str | None:
    """The choice that `word` means, whatever its case and separators."""
    choices = list(choices)
    if word in choices:
        return word
    bare = _bare(word)
    by_name = (choice for choice in choices if _bare(choice) == bare)
    by_alias = (choice for choice in choices if bare in _ALIASES.get(choice, ()))
    return next(by_name, None) or next(by_alias, None)
