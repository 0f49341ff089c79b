"""Describes the points' ONNX files, which may lie on the hub, and reads the user's examples for them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.config.spec import ModelSpec
from harness.contract.forms import ModuleOrigin
from harness.errors import UsageError
from harness.models.budget import Budget, PreparationError, run_in_own_process
from harness.models.data.items import IMAGE, kind_of
from harness.models.model import Dependencies, Model
from harness.models.sources.hub_files import further_files, hub_files
from harness.plan.expand import RequestedPoint
from harness.system.cache import Announce
from harness.system.users_files import UsersFiles

if TYPE_CHECKING:
    from harness.models.data.arrays import UsersData
    from harness.models.sources.processors import Processor


def describe_files(points: Sequence[RequestedPoint], files: UsersFiles, announce: Announce) -> dict[str, Model]:
    """Describes each point's ONNX file, by the repr of its keys. All are read in one process, under a budget."""
    distinct = {repr(point.spec.model): point for point in points}
    budget = max((Budget.of(point.spec.limits) for point in points), key=lambda each: (each.memory_bytes, each.seconds))
    arguments, commits = [], []
    try:
        for point in distinct.values():
            spec = point.spec.model
            spec, home, commit = locate(spec, kind_of(spec.input) if spec.input else None, files, announce)
            arguments.append((spec, files, _encode(point, spec, home, files, announce), home))
            commits.append(commit)
        models = run_in_own_process(budget, _describe_all, arguments)
    except PreparationError as failure:
        names = " or ".join(dict.fromkeys(str(each.spec.model.path or each.spec.model.file) for each in points))
        raise UsageError(f"Reading {names} at these sizes {failure}") from None
    pinned = [
        model.replace(dependencies=Dependencies(commit=commit)) if commit else model
        for model, commit in zip(models, commits, strict=True)
    ]
    return dict(zip(distinct, pinned, strict=True))


def _describe_all(arguments: list[Any]) -> list[Model]:
    from harness.models.sources.onnx_model import describe_file

    return [describe_file(*each) for each in arguments]


def locate(
    spec: ModelSpec, kind: str | None, files: UsersFiles, announce: Announce
) -> tuple[ModelSpec, Path, str | None]:
    """Returns the keys with the file's path on this machine, the folder of its config, and its commit on the hub.

    From the hub it also gets the tokenizer or processor for this kind of example.
    """
    if spec.path:
        # Exporters leave the config beside the file, or above a folder named onnx.
        folder = spec.path.parent
        return spec, folder.parent if folder.name == "onnx" and not (folder / "config.json").exists() else folder, None
    hub = hub_files(spec, announce)
    if kind:
        from harness.models.sources.processors import FILES

        further_files(spec, hub, FILES[kind], announce)
    files.pin(path := hub.folder / hub.names[0])
    name = re.sub(r"[^\w.+-]", "_", Path(str(spec.id)).name)[:64] if spec.name == "hub" else spec.name
    return spec.replace(name=name, path=path, id=None, file=None, revision=None), hub.folder, hub.commit


def _encode(
    point: RequestedPoint, spec: ModelSpec, home: Path, files: UsersFiles, announce: Announce
) -> "UsersData | None":
    """Returns the arrays for the user's texts, images or sounds, if model.input holds such."""
    if not (spec.input and (kind := kind_of(spec.input))):
        return None
    from harness.models.data.encoded import encode_data
    from harness.models.data.plain import plain_encoder

    sizes, dtype, _ = first_input_of(point, spec)
    processor = processor_beside(point, home, kind, sizes, announce) if dtype != "str" else None
    encoder = processor.encoder() if processor else plain_encoder(sizes, dtype, kind)
    return encode_data(spec, kind, files, encoder, announce)


def first_input_of(point: RequestedPoint, spec: ModelSpec) -> tuple[Sequence[int | None], str, bool]:
    """Returns one example's sizes in a file's first input, its type, and whether the file leaves its length free."""
    from harness.models.sources.onnx_model import first_input

    shape, dtype = run_in_own_process(Budget.of(point.spec.limits), first_input, spec.path)
    sizes = spec.shape or [size if isinstance(size, int) else spec.dims.get(size) for size in (shape or [])[1:]]
    return sizes, dtype, not (shape and isinstance(shape[-1], int))


def processor_beside(
    point: RequestedPoint, home: Path, kind: str, sizes: Sequence[int | None], announce: Announce
) -> "Processor | None":
    """Returns the tokenizer or processor in a file's folder, if there is one, for examples of these sizes."""
    from harness.models.sources.model_packages import packages_for
    from harness.models.sources.processors import Processor, has_processor
    from harness.resolve.modules import obtain_model_environment

    if not has_processor(home, kind):
        return None
    environment = obtain_model_environment(point, None, None, announce, packages_for("transformers", ()))
    origin = ModuleOrigin("transformers", str(home), {}, 0, False, trusts_code=bool(point.spec.model.trust_remote_code))
    is_image = kind == IMAGE and len(sizes) == 3
    channels_last = is_image and sizes[0] not in (1, 3) and sizes[2] in (1, 3)
    return Processor(origin, kind, environment, sizes[1] if is_image else None, channels_last)
