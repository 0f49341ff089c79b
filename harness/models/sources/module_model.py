"""A user's PyTorch module, or a model from the hub, as a Model."""

import dataclasses
import math
import re
from collections.abc import Callable
from pathlib import Path

from harness.config.spec import ModelSpec, RunSpec
from harness.contract.forms import FROM_A_FILE, MODULE, ModuleOrigin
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
from harness.models.sources.hub_files import hub_files
from harness.models.sources.model_environment import ModelEnvironment
from harness.models.sources.module_description import Description, Input, Output, hashes_of, obtain_description
from harness.models.sources.module_source import ModuleSource
from harness.system.credentials import mask_variables
from harness.system.hashing import hash_data
from harness.system.users_files import UsersFiles

# The code of harness.torch_tasks is tested with these. A requirement in framework.packages takes the place of its pin.
_EXPORTER = ("onnx==1.24.*", "onnxscript==0.7.2")
_LIBRARIES = {FROM_A_FILE: (), "transformers": ("transformers==5.27.1",), "timm": ("timm==1.0.32",)}


def describe_module(
    run: RunSpec,
    files: UsersFiles,
    environment_with: Callable[[tuple[str, ...]], ModelEnvironment],
    announce: Callable[[str], None],
) -> Model:
    """Describes a run's module. It is loaded in the environment that `environment_with` gives for some packages."""
    spec, commit = run.model, None
    if spec.id:
        hub = hub_files(spec, announce)
        origin = ModuleOrigin(hub.library, str(hub.folder), spec.params, 0, bool(spec.training))
        origin = dataclasses.replace(
            origin, trusts_code=bool(spec.trust_remote_code), allows_pickles=bool(spec.allow_pickles)
        )
        commit, hashes = hub.commit, {} if hub.commit else hashes_of(hub.folder / name for name in hub.names)
        name, content = Path(spec.id).name, [commit or list(hashes.values()), origin.trusts_code]
    elif spec.path:
        copy, axis = str(files.copy_of(spec.path)), _batch_axis(spec)
        origin = ModuleOrigin(FROM_A_FILE, str(spec.path), spec.params, run.seed, bool(spec.training), copy, axis)
        name, content, hashes = spec.path.stem, [files.sha256(spec.path)], {}
    else:
        remedy = "model.id=ORG/NAME" if spec.name == "hub" else "model.path=FILE.py"
        raise UsageError(f"model={spec.name} needs to be told which model. Name it with {remedy}.")
    name = re.sub(r"[^\w.+-]", "_", name)[:64] if spec.name in ("hub", "module", "onnx") else spec.name
    packages = _packages(origin.library, run.framework.packages or ())
    environment = environment_with(packages)
    description, folder = obtain_description(name, origin, content, environment, announce)
    further = dict(sorted(hashes_of(description.reads.files).items()))
    variables = module_description.own_variables(description.reads, environment)
    generates = run.workload.check == "generation" and description.language is not None
    if generates:
        shown, dims = _for_generation(name, description, run), {}
    else:
        shown, dims = description, _dims(name, spec, description, files)
    inputs = {each: _input_facts(each, shown.inputs[each], dims) for each in shown.inputs}
    source = ModuleSource(
        name=name,
        spec=spec,
        users_files=files,
        origin=dataclasses.replace(
            origin,
            drawn_weights=str(folder / "drawn"),
            changed_inputs=tuple(description.changed_inputs),
            keeps_state=description.keeps_state,
        ),
        environment=environment,
        description=description,
        described=folder,
        inputs=inputs,
        dims=dims,
        generates=generates,
    )
    if spec.input:
        # This finds what is wrong with the user's data before any run.
        _require_fitting(spec, source)
    given = [files.sha256(spec.input)] if spec.input else []
    made_from = [content, list(further.values()), spec.params, [each.as_dict() for each in inputs.values()], given]
    mask = next((each for each, facts in inputs.items() if may_be_a_padding_mask(each, facts)), None)
    synthetic = tuple(each for each in inputs if each not in source.given_inputs())
    return Model(
        name=name,
        form=MODULE,
        source_format="hub" if spec.id else "module",
        producer=None if origin.library == FROM_A_FILE else origin.library,
        inputs=inputs,
        outputs={each: OutputFacts(facts.dtype, mask, facts.varies_by) for each, facts in shown.outputs.items()},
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
            files=hashes | further,
            folders=[folder, *_folders_read(origin, [*hashes, *further], is_in_the_hubs_cache=bool(commit))],
            variables=variables,
            imports=description.reads.packages,
            packages=packages,
            commit=commit,
            environment=environment.install,
        ),
        generates=generates,
        is_trainable=description.learns,
        is_training=origin.training,
        has_fast_path=description.has_fast_path,
        answers_from_state=description.answers_from_state,
    )


def _folders_read(origin: ModuleOrigin, files: list[str], *, is_in_the_hubs_cache: bool) -> list[Path]:
    """Lists the folders that building a module reads. In the hub's cache, files are links to two folders above."""
    path = Path(origin.path)
    own = path.parent if origin.library == FROM_A_FILE else path.parents[1] if is_in_the_hubs_cache else path
    return [own, *(Path(each).parent for each in (*files, origin.copy) if each)]


def _batch_axis(spec: ModelSpec) -> int | None:
    if not re.fullmatch(r"\d|none", written := (spec.batch_dim or "0").lower()):
        raise UsageError(f"model.batch_dim={spec.batch_dim} is not valid. For a module, give an axis from 0, or none.")
    return None if written == "none" else int(written)


def _packages(library: str, users: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the requirements for a module's environment. The user's own take the place of our pins."""

    def name_in(requirement: str) -> str:
        return re.split(r"[^\w.-]", requirement)[0]

    ours = [each for each in (*_EXPORTER, *_LIBRARIES[library]) if name_in(each) not in map(name_in, users)]
    return tuple(sorted([*ours, *users]))


def _for_generation(name: str, description: Description, run: RunSpec) -> Description:
    """Returns the description as generating sees it: a prompt goes in, and logits come out."""
    settings, context = run.workload.with_defaults(), description.language and description.language.context
    prompt, new = settings["prompt_tokens"], settings["new_tokens"]
    if context and prompt + new > context:
        raise UsageError(
            f"{name} has a context of {context:,} tokens, and a prompt of {prompt:,} with {new:,} new ones is longer. "
            "Lower workload.prompt_tokens or workload.new_tokens."
        )
    logits = Output("float32", [], next(filter(None, (each.varies_by for each in description.outputs.values())), None))
    return description.replace(inputs={"input_ids": Input("int64", [1, prompt], 0)}, outputs={"logits": logits})


def _dims(name: str, spec: ModelSpec, description: Description, files: UsersFiles) -> dict[str, int]:
    """Returns each named size: from `model.dims`, or else from `model.input`, or else the usual one."""
    sizes = description.sizes
    if unknown := [each for each in spec.dims if each not in sizes]:
        hint = suggest(unknown[0], sizes) if sizes else "Its sizes are fixed."
        if not spec.id:
            hint = "Its sizes are those of the examples from build(), which model.params.NAME can set."
        raise UsageError(f"{name} has no dimension '{unknown[0]}'. {hint}")
    usual = {each: size.usual for each, size in sizes.items()}
    dims = usual | _sizes_in_the_input(spec, description, files) | spec.dims
    for each, size in dims.items():
        if not 0 < size <= (most := sizes[each].most or MOST_VALUES):
            raise UsageError(f"model.dims.{each}={size} is not valid. {name} takes from 1 to {most:,}.")
    return dims


def _sizes_in_the_input(spec: ModelSpec, description: Description, files: UsersFiles) -> dict[str, int]:
    if not spec.input:
        return {}
    from harness.models.sources.users_arrays import read_arrays

    return {
        declared: size
        for name, array in read_arrays(spec.input, "model.input", list(description.inputs), files).items()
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


def _require_fitting(spec: ModelSpec, source: ModuleSource) -> None:
    """Refuses a `model.input` whose shapes are not the run's."""
    examples, key = source.data(0).examples, "workload.prompt_tokens" if source.generates else "the run's sizes"
    for name, facts in source.inputs.items():
        if (found := list(examples.inputs[name].shape)) != (wanted := facts.shape_at(len(examples.labels))):
            raise UsageError(
                f"model.input: {name} in {spec.input} has the shape {found}, and the run needs {wanted}. "
                f"Give examples of that shape, or change {key}."
            )
