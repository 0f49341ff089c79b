"""A user's PyTorch module, a model from the hub or a GGUF file, as a Model. PyTorch's Python reads them all."""

import dataclasses
import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from harness.config.spec import ModelSpec, RunSpec
from harness.contract.forms import FROM_A_FILE, GGUF, MODULE, ModuleOrigin
from harness.errors import UsageError, suggest
from harness.models.model import (
    MOST_VALUES,
    Dependencies,
    InputFacts,
    LayerCounts,
    Model,
    OutputFacts,
    may_be_a_padding_mask,
)
from harness.models.sources import module_description
from harness.models.sources.hub_files import HubFiles, borrowed_code, hub_files
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.model_packages import packages_for
from harness.models.sources.module_description import Description, Input, hashes_of, obtain_description
from harness.models.sources.module_source import ModuleSource
from harness.system.credentials import mask_variables
from harness.system.hashing import hash_data
from harness.system.users_files import UsersFiles

if TYPE_CHECKING:
    from harness.models.data.arrays import UsersData


def describe_module(
    run: RunSpec,
    files: UsersFiles,
    environment_with: Callable[[tuple[str, ...]], ModelEnvironment],
    announce: Callable[[str], None],
) -> Model:
    """Describes a run's module. It is loaded in the environment that `environment_with` gives for some packages."""
    spec = run.model
    name, origin, content, commit, hashes, repositories = _locate(run, files, announce)
    name = re.sub(r"[^\w.+-]", "_", name)[:64] if spec.name in ("hub", "module", "onnx", "gguf") else spec.name
    packages = packages_for(origin.library, run.framework.packages or (), repositories)
    environment = environment_with(packages)
    generates = run.workload.check == "generation" or spec.is_gguf
    description, folder = obtain_description(name, origin, content, environment, announce, generates=generates)
    further = dict(sorted(hashes_of(description.reads.files).items()))
    variables = module_description.own_variables(description.reads, environment)
    language = description.language if generates else None
    shown, data, tokens, original = description, None, None, None
    origin = dataclasses.replace(
        origin,
        drawn_weights=str(folder / "drawn"),
        changed_inputs=tuple(description.changed_inputs),
        keeps_state=description.keeps_state,
        config_folder=str(folder) if spec.is_gguf else None,
    )
    if language or spec.input:
        # Only these need NumPy so early.
        from harness.models.sources import language_model, module_data
    if language:
        if spec.reference:
            original = describe_module(language_model.run_of_original(run), files, environment_with, announce)
        shown, data, tokens = language_model.for_generation(
            name, run, files, origin, description, environment, repositories, original, announce
        )
    elif spec.input and not generates:
        data = module_data.read_data(run, files, origin, description, environment, repositories, announce)
        data = data.replace(files={each: data.files[each] for each in shown.inputs if each in data.files})
    dims = {} if language else _dims(name, spec, description, data)
    inputs = {each: _input_facts(each, shown.inputs[each], dims) for each in shown.inputs}
    source = ModuleSource(
        name=name,
        users_data=data,
        origin=origin,
        environment=environment,
        description=description,
        described=folder,
        inputs=inputs,
        dims=dims,
        generates=bool(language),
        file_names=repositories[0].names if repositories else (),
        tokens=tokens,
    )
    mask = next((each for each, facts in inputs.items() if may_be_a_padding_mask(each, facts)), None)
    outputs = {each: OutputFacts(facts.dtype, mask, facts.varies_by) for each, facts in shown.outputs.items()}
    scoring = module_data.require_fitting(source, outputs) if data else None
    given = [data.sha256, *(scoring.chosen if scoring else [])] if data else []
    given += [each for each in (tokens and tokens.prompt, original and original.sha256) if each]
    made_from = [content, list(further.values()), spec.params, [each.as_dict() for each in inputs.values()], given]
    synthetic = tuple(each for each in inputs if not (tokens and tokens.prompt) and not (data and each in data.files))
    return Model(
        name=name,
        form=GGUF if spec.is_gguf else MODULE,
        source_format=GGUF if spec.is_gguf else "hub" if spec.id else "module",
        producer=None if origin.library in (FROM_A_FILE, GGUF) else origin.library,
        dtype=language.stored_as if language and spec.is_gguf else None,
        original=original,
        inputs=inputs,
        outputs=outputs,
        scoring=scoring,
        dims=dims,
        parameter_count=description.parameter_count,
        layer_counts=LayerCounts.of(description.operators),
        graph_size=None,
        sha256=hash_data([*made_from, mask_variables(variables)] if variables else made_from),
        part=description.part,
        zeros_mark_padding=bool(spec.id),
        synthetic_inputs=synthetic,
        work_deciding_inputs=synthetic if description.values_decide_work else (),
        source=source,
        dependencies=Dependencies(
            files=hashes | further | ((original and original.dependencies.files) or {}),
            folders=[folder, *_folders_read(origin, [*hashes, *further], is_in_the_hubs_cache=bool(commit))],
            variables=variables,
            imports=description.reads.packages,
            packages=packages,
            commit=commit,
            code_commit=origin.code_commit,
            environment=environment.install,
        ),
        generates=bool(language),
        is_trainable=description.learns,
        is_training=origin.training,
        has_fast_path=description.has_fast_path,
        answers_from_state=description.answers_from_state,
    )


class _Located(NamedTuple):
    """Where a module comes from."""

    name: str
    origin: ModuleOrigin
    # What tells it from any other.
    content: list[object]
    commit: str | None
    # Of a folder's files.
    hashes: dict[str, str]
    # Those that hold it and its code.
    repositories: list[HubFiles]


def _locate(run: RunSpec, files: UsersFiles, announce: Callable[[str], None]) -> _Located:
    """Finds the files of a run's module, and downloads those that are missing."""
    spec, commit = run.model, None
    repositories: list[HubFiles] = []
    content: list[object]
    if spec.is_gguf:
        file, commit = _locate_gguf(spec, announce)
        origin, hashes = ModuleOrigin(GGUF, str(file), {}, 0, False), {}
        name, content = file.stem, [commit, spec.file] if commit else [files.pin(file)]
    elif spec.id:
        hub = hub_files(spec, announce)
        code = borrowed_code(spec, hub, announce)
        repositories = [hub, *filter(None, [code])]
        origin = ModuleOrigin(hub.library, str(hub.folder), spec.params, 0, bool(spec.training))
        origin = dataclasses.replace(
            origin,
            trusts_code=bool(spec.trust_remote_code),
            code_commit=code.commit if code else None,
            allows_pickles=bool(spec.allow_pickles),
        )
        commit, hashes = hub.commit, {} if hub.commit else hashes_of(hub.folder / name for name in hub.names)
        name, content = Path(spec.id).name, [commit or list(hashes.values()), origin.trusts_code]
        content += [str(code.commit)] if code else []
    elif spec.path:
        copy, axis = str(files.copy_of(spec.path)), _batch_axis(spec)
        origin = ModuleOrigin(FROM_A_FILE, str(spec.path), spec.params, run.seed, bool(spec.training), copy, axis)
        name, content, hashes = spec.path.stem, [files.sha256(spec.path)], {}
    else:
        remedy = "model.id=ORG/NAME" if spec.name == "hub" else "model.path=FILE.py"
        raise UsageError(f"model={spec.name} needs to be told which model. Name it with {remedy}.")
    return _Located(name, origin, content, commit, hashes, repositories)


def _locate_gguf(spec: ModelSpec, announce: Callable[[str], None]) -> tuple[Path, str | None]:
    """Returns where a GGUF file lies, and its commit if it comes from the hub."""
    if spec.path:
        return spec.path, None
    if not spec.file:
        raise UsageError("model=gguf needs a file. Name it with model.path=FILE.gguf.")
    hub = hub_files(spec, announce)
    return hub.folder / hub.names[0], hub.commit


def _folders_read(origin: ModuleOrigin, files: list[str], *, is_in_the_hubs_cache: bool) -> list[Path]:
    """Lists the folders that building a module reads. In the hub's cache, files are links to two folders above."""
    path = Path(origin.path)
    own = path.parent if origin.library in (FROM_A_FILE, GGUF) else path
    if is_in_the_hubs_cache:
        own = next(each.parent for each in path.parents if each.name == "snapshots")
    return [own, *(Path(each).parent for each in (*files, origin.copy) if each)]


def _batch_axis(spec: ModelSpec) -> int | None:
    if not re.fullmatch(r"\d|none", written := (spec.batch_dim or "0").lower()):
        raise UsageError(f"model.batch_dim={spec.batch_dim} is not valid. For a module, give an axis from 0, or none.")
    return None if written == "none" else int(written)


def _dims(name: str, spec: ModelSpec, description: Description, data: "UsersData | None") -> dict[str, int]:
    """Returns each named size: from `model.dims`, or else from `model.input`, or else the usual one."""
    sizes = description.sizes
    if unknown := [each for each in spec.dims if each not in sizes]:
        hint = suggest(unknown[0], sizes) if sizes else "Its sizes are fixed."
        if not spec.id:
            hint = "Its sizes are those of the examples from build(), which model.params.NAME can set."
        raise UsageError(f"{name} has no dimension '{unknown[0]}'. {hint}")
    usual = {each: size.usual for each, size in sizes.items()}
    dims = usual | (_sizes_in(data, description) if data else {}) | spec.dims
    for each, size in dims.items():
        if not 0 < size <= (most := sizes[each].most or MOST_VALUES):
            raise UsageError(f"model.dims.{each}={size} is not valid. {name} takes from 1 to {most:,}.")
    return dims


def _sizes_in(data: "UsersData", description: Description) -> dict[str, int]:
    return {
        declared: size
        for name, array in data.arrays().items()
        # From the end, since a single example may lack the batch's axis.
        for declared, size in zip(description.inputs[name].shape[::-1], array.shape[::-1], strict=False)
        if isinstance(declared, str)
    }


def _input_facts(name: str, declared: Input, dims: dict[str, int]) -> InputFacts:
    shape = [size if isinstance(size, int) else dims[size] for size in declared.shape]
    shape = [1 if axis == declared.batch_axis else size for axis, size in enumerate(shape)]
    if math.prod(shape) > MOST_VALUES:
        raise UsageError(f"{name} {shape} has more than {MOST_VALUES:,} values, the most for one tensor. Give less.")
    return InputFacts(declared.dtype, tuple(shape), declared.batch_axis)
