"""The reference of a PyTorch module is that module in float64."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.contract.tensors import Array
from harness.models.budget import ModuleFailedError
from harness.models.model import NoReferenceError
from harness.models.stored import StoredModel

MODULES = "module"


def evaluate_module(
    stored: StoredModel, task: str, feeds: Sequence[Mapping[str, Array]], folder: Path, **arguments: Any
) -> None:
    assert stored.model.module
    try:
        stored.model.module.evaluate(task, feeds, folder, **arguments)
    except ModuleFailedError as failure:
        raise NoReferenceError(f"In float64 the module {failure}.") from None
