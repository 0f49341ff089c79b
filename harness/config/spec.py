"""Declares every key of a run, in one schema for each group. Later stages read keys only from these."""

import functools
import operator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.config import values
from harness.config.schema import Key, Role, Schema, Syntax, key, keys_of, require_known, section
from harness.config.workloads import declared_workloads
from harness.contract.job import QUANTISED, float_type_of
from harness.contract.medians import SAMPLES_FOR_PERCENTILE
from harness.errors import UsageError
from harness.records.record import STATUSES

MOST_BATCH = 2**24
DTYPES = ("float32", "float64", "float16", "bfloat16", "tf32", *QUANTISED)
METHODS = ("dynamic", "static", "weights")
NO_PACKAGES_IN_AN_OWN_INSTALL = (
    "Rigbench installs nothing into framework.python. Drop framework.packages, and use pip there."
)
statuses = values.list_of(values.one_of(*STATUSES))


class PlatformSpec(Schema):
    """The system that a framework is built for."""

    name: str = key(values.one_of("auto", "linux", "mac"), "the operating system to build for")
    arch: str = key(values.one_of("auto", "x86_64", "arm64"), "auto, x86_64 or arm64", "auto", is_parameter=False)


class FrameworkSpec(Schema):
    """Which build of which framework runs, and with which settings."""

    name: str = key(values.name, "the framework's name")
    version: str | None = key(
        values.version,
        "a version such as 1.16; default: the recipe's first",
        None,
        syntax=Syntax.TEXT,
        is_parameter=False,
    )
    python: Path | None = key(
        values.interpreter, "measure this install of your own, and build nothing", None, Role.CODE, is_parameter=False
    )
    source: str | None = key(
        values.source,
        "build from a git URL with @REF, a folder, an sdist or a wheel",
        None,
        Role.CODE,
        is_parameter=False,
    )
    recipe: str | None = key(
        values.text,
        "a recipe's name or folder; default: the framework's name",
        None,
        Role.CODE,
        Syntax.PATH,
        is_parameter=False,
    )
    adapter: Path | None = key(values.existing_file, "your own adapter file, in place of the recipe's", None, Role.CODE)
    packages: tuple[str, ...] | None = key(
        values.requirements, "more requirements, as [timm,einops>=0.8]", None, syntax=Syntax.LIST
    )
    env: dict[str, str] = key(values.variables, "variables for the worker, as framework.env.NAME=value", {})
    options: dict[str, Any] = key(
        values.mapping_of(values.as_written), "the framework's own, as framework.options.NAME=value", {}
    )


class DtypeSpec(Schema):
    """The type of number that a model computes in, and how far its answers may be off."""

    name: str = key(values.one_of(*DTYPES), "the type that the network computes in")
    mixed: bool | None = key(
        values.boolean, "keep the weights in float32, and let the framework narrow each operator", None
    )
    method: str | None = key(
        values.one_of("auto", *METHODS), "how it is quantised: auto, dynamic, static or weights", None
    )
    keep: tuple[str, ...] | None = key(
        values.list_of(values.text), "the layers that stay in floats, as [NAME,NAME]", None, syntax=Syntax.LIST
    )
    logit_tolerance: float | None = key(
        values.fraction, "the largest error of an output, over its standard deviation", None
    )
    gradient_tolerance: float | None = key(values.fraction, "the largest relative L2 error of a gradient", None)

    def __post_init__(self) -> None:
        # Only float16 and bfloat16 can be mixed; a sweep's other dtypes ignore it. None stays out of a point's id.
        object.__setattr__(self, "mixed", (self.mixed and self.name in ("float16", "bfloat16")) or None)
        # Likewise for quantising. Resolving puts the method that suits the model in the place of `auto`.
        object.__setattr__(self, "method", self.method if self.is_quantised and self.method != "auto" else None)
        object.__setattr__(self, "keep", tuple(sorted(set(self.keep))) if self.is_quantised and self.keep else None)
        if self.logit_tolerance is None and not self.is_small:
            raise UsageError(f"dtype.logit_tolerance is missing, and {self.name} needs one. Set it, or leave it out.")

    @property
    def is_quantised(self) -> bool:
        return self.name in QUANTISED

    @property
    def is_small(self) -> bool:
        """Tells whether it is less precise than float32. Its tolerance then follows the model, unless one is given."""
        return self.name not in ("float32", "float64")

    @property
    def float_type(self) -> str:
        """The type of float that the weights and the examples are stored in."""
        return float_type_of(self.name, mixed=bool(self.mixed))


class AlgoSpec(Schema):
    """How convolutions are computed."""

    name: str = key(values.name, "a policy for choosing convolution kernels, or a kernel's name")


class DeviceSpec(Schema):
    """The processor that the steps run on."""

    name: str = key(values.name, "the kind of device")
    index: int = key(values.whole_number(0), "which device of that kind, from 0", 0)

    @property
    def is_cpu(self) -> bool:
        return self.name in ("cpu", "opencl_cpu")


class ModelSpec(Schema):
    """The model that runs: a built-in network, an ONNX or GGUF file, a PyTorch module or a hub model."""

    name: str = key(values.name, "the network's name", role=Role.WORK)
    path: Path | None = key(
        values.existing_file, "an ONNX or GGUF file, or a Python file that builds a PyTorch module", None, Role.WORK
    )
    id: str | None = key(
        values.hub_id, "a model on Hugging Face, as ORG/NAME, or a folder in that layout", None, Role.WORK
    )
    file: str | None = key(values.text, "an ONNX or GGUF file inside that repository", None, Role.WORK, Syntax.TEXT)
    revision: str | None = key(values.text, "its branch, tag or commit; default: main", None, Role.WORK, Syntax.TEXT)
    trust_remote_code: bool | None = key(values.boolean, "run the code that comes with it", None)
    code_revision: str | None = key(
        values.text, "the revision of that code, if it lies in another repository", None, Role.WORK, Syntax.TEXT
    )
    allow_pickles: bool | None = key(values.boolean, "load weights that are not in safetensors", None)
    params: dict[str, Any] = key(
        values.mapping_of(values.parameter),
        "arguments of build(), or of a hub model's config: model.params.NAME=3",
        {},
        Role.WORK,
    )
    training: bool | None = key(
        values.boolean, "put a module in training mode, with dropout and batch statistics", None, Role.WORK
    )
    input: Path | None = key(
        values.file_or_folder, "your examples: a table or file of texts, a folder of images or sounds, or arrays", None
    )
    text_column: str | None = key(values.text, "the column that holds the texts", None, syntax=Syntax.TEXT)
    label_column: str | None = key(values.text, "the column that holds the labels, or none", None, syntax=Syntax.TEXT)
    expected: Path | None = key(values.existing_file, "its outputs for them; default: the reference's", None)
    reference: Path | str | None = key(
        values.file_or_hub_id, "the original to check it against: a file, or for a GGUF file also a hub model", None
    )
    dims: dict[str, int] = key(
        values.mapping_of(values.whole_number(0)),
        "named dimensions, as model.dims.sequence_length=128",
        {},
        Role.WORK,
        is_parameter=False,
    )
    batch_dim: str | None = key(values.text, "the batch's dimension, by name or index; or none", None, Role.WORK)
    shape: tuple[int, ...] | None = key(
        values.list_of(values.whole_number(1)), "one example's shape", None, Role.WORK, Syntax.LIST, is_parameter=False
    )
    layers: Any = key(values.as_written, "the network's layers", None, Role.WORK, Syntax.LIST, is_parameter=False)
    blocks: Any = key(values.as_written, "named groups of layers", None, Role.WORK, is_parameter=False)

    def __post_init__(self) -> None:
        for name in ("trust_remote_code", "allow_pickles", "training"):
            # Unset, it stays out of a point's id.
            object.__setattr__(self, name, getattr(self, name) or None)
        if self.file and not self.id:
            raise UsageError(
                "model.file lies in a repository. Name that with model.id, or a file here with model.path."
            )
        foreign = ["expected", "reference", "shape"] if self.is_module else ["params", "training"]
        foreign += ["batch_dim"] if self.is_module and self.id else []
        foreign += ["expected", "shape", "batch_dim", "dims"] if self.is_gguf else []
        if given := [name for name in foreign if getattr(self, name)]:
            kind = "a PyTorch module or a hub model" if given[0] in ("params", "training") else "an ONNX file"
            raise UsageError(f"model.{given[0]} has no meaning here. It goes with {kind}.")
        if isinstance(self.reference, str) and not self.is_gguf:
            raise UsageError(f"model.reference={self.reference} is no file. Give the path of the original ONNX file.")

    @property
    def is_gguf(self) -> bool:
        return self.name == "gguf" or str(self.file or self.path).lower().endswith(".gguf")

    @property
    def is_module(self) -> bool:
        """Tells whether it is a PyTorch module: the user's own, or one from the hub."""
        is_code = bool(self.id) or self.name in ("module", "hub") or bool(self.path and self.path.suffix == ".py")
        return is_code and not (self.file or self.is_gguf)


@dataclass(frozen=True)
class WorkloadSpec:
    """What a step does. Each workload declares its keys in its workload.yaml."""

    name: str
    # Those of its keys that are set, and not to their declared default.
    options: dict[str, Any]

    @property
    def is_search(self) -> bool:
        """Tells whether one run of it is a search over many workers, as with `max_batch`."""
        return self.name == "max_batch"

    @property
    def in_worker(self) -> str:
        """The workload that a worker carries out. `max_batch` is a search over workers that do another."""
        return str(self.options.get("step", self.name))

    @property
    def check(self) -> str | None:
        """What is checked of its answers, or None if it runs no model."""
        return declared_workloads()[self.in_worker].check

    @property
    def runs_a_model(self) -> bool:
        """Whether its steps are a model's, and not a script's or a data loader's."""
        return self.check is not None

    @property
    def has_backward_pass(self) -> bool:
        return self.check in ("gradients", "updates")

    def with_defaults(self) -> dict[str, Any]:
        """Returns its name and the value of each of its keys, set or not."""
        defaults = {name: each.default for name, each in _keys_of_workload(self.name).items()}
        return defaults | {"name": self.name} | self.options


_WORKLOAD_NAME = Key(values.one_of(*declared_workloads()), "what a step does", role=Role.WORK)


@functools.cache
def _keys_of_workload(name: str | None) -> dict[str, Key]:
    """Returns the keys of all workloads, since a config may set any. Where two declare one, this workload's holds."""
    every = sorted(declared_workloads().items(), key=lambda pair: pair[0] == name)
    return {
        each: option.as_key(Role.SETUP if each in workload.setup_keys else Role.WORK)
        for _, workload in every
        for each, option in workload.keys.items()
    }


def _read_workload(tree: Any) -> WorkloadSpec:
    if not isinstance(tree, dict) or tree.get("name") is None:
        raise UsageError("workload.name is missing. Set it to what a step does.")
    name = _WORKLOAD_NAME.value_of("workload.name", tree["name"])
    keys = _keys_of_workload(name)
    require_known(tree, ["name", *keys], "workload.")
    given = {each: keys[each].value_of(f"workload.{each}", tree[each]) for each in keys if tree.get(each) is not None}
    return WorkloadSpec(name, {each: value for each, value in given.items() if value != keys[each].default})


class RuntimeSpec(Schema):
    """Where the worker runs: on the host, or in a container."""

    name: str = key(values.one_of("host", "container"), "where the worker runs")
    image: str | None = key(
        values.image, "container: an image's name, or a root file system's folder or tar", None, Role.CODE
    )
    engine: str | None = key(values.one_of("auto", "bubblewrap", "docker", "podman"), "container: what runs it", None)

    @property
    def local_image(self) -> Path | None:
        """The image's path, if it is a root file system on this machine."""
        return Path(self.image) if self.image and self.image.startswith("/") else None


class LimitsSpec(Schema):
    """The most memory and time that a run and its preparation may take."""

    memory: int | None = key(values.byte_size, "for the worker's whole process tree: 2GiB, 512M or bytes", None)
    device_memory: int | None = key(values.byte_size, "for the run's memory on a GPU", None)
    timeout: float | None = key(
        values.duration, "for one run: 90s, 10m or seconds; default 10m, 12h at full size", None
    )
    quality_loss: float | None = key(values.loss, "the most that a setup may lose on model.input, as 1%", None)
    preparation_memory: int | None = key(
        values.byte_size, "for the weights, a conversion or the reference; default 80% of the machine's", None
    )
    preparation_timeout: float | None = key(
        values.duration, "for each of those; default 10m for each 4GiB of that", None
    )


class MeasureSpec(Schema):
    """How many steps are timed."""

    steps: int | None = key(values.whole_number(1, 10**7), "a fixed count of timed steps; default: as needed", None)
    warmup: int | None = key(values.whole_number(0, 10**7), "a fixed count before them; default: until steady", None)
    precision: float = key(values.share, "stop when the median is known this well, within one process", 0.02)
    max_time: float = key(values.duration, "or when the steps have taken this long", 20.0)
    percentile: int | None = key(values.percentile, "but take the steps that this one needs: 90, 95 or 99", None)

    def __post_init__(self) -> None:
        if self.steps and self.percentile and self.steps < (needed := SAMPLES_FOR_PERCENTILE[self.percentile]):
            raise UsageError(
                f"measure.percentile={self.percentile} needs {needed} steps. Raise measure.steps, or drop it."
            )


class RunSpec(Schema):
    """All keys of one point, validated."""

    platform: PlatformSpec = section(PlatformSpec)
    framework: FrameworkSpec = section(FrameworkSpec)
    dtype: DtypeSpec = section(DtypeSpec)
    algo: AlgoSpec = section(AlgoSpec)
    device: DeviceSpec = section(DeviceSpec)
    model: ModelSpec = section(ModelSpec)
    workload: WorkloadSpec = key(_read_workload, "what a step does")
    runtime: RuntimeSpec = section(RuntimeSpec)
    limits: LimitsSpec = section(LimitsSpec)
    measure: MeasureSpec = section(MeasureSpec)
    project: str | None = key(
        values.project, "your own Python project to install: a folder, or DIR@REF", None, Role.CODE, is_parameter=False
    )
    batch: int = key(values.whole_number(1, MOST_BATCH), "examples in a step", 1, is_parameter=False)
    threads: int | None = key(
        values.whole_number(1, 4096), "compute threads; default: the physical cores", None, is_parameter=False
    )
    seed: int = key(values.whole_number(0, 2**32 - 1), "seeds the weights and the examples", 0, is_parameter=False)
    rounds: int = key(values.whole_number(1, 100_000), "fresh processes for each point, interleaved", 1, Role.CALL)
    resume: bool = key(values.boolean, "skip the runs that the store already has", False, Role.CALL)
    profile: bool = key(values.boolean, "also find the time by operator, in a pass of its own", False, Role.CALL)
    verify: str = key(
        values.one_of("quick", "full"), "how a build is proved: quick, or full with a test suite", "quick"
    )
    size: str = key(values.one_of("quick", "full"), "an experiment's size: quick or full", "quick", Role.CALL)
    label: dict[str, str] = key(values.mapping_of(values.text), "free labels, as label.NAME=TEXT", {}, Role.LABEL)
    fail_on: tuple[str, ...] = key(
        statuses, "the statuses that make the exit status 1", role=Role.CALL, syntax=Syntax.LIST
    )
    output: Path = key(values.path, "the store: the folder that records go to", role=Role.CALL)

    def __post_init__(self) -> None:
        workload = self.workload
        # A list of batches takes the place of `batch`, which then must not tell points apart.
        object.__setattr__(self, "batch", self.batches[0])
        if self.device.is_cpu and self.limits.device_memory:
            # The limit applies only to GPUs, so the CPU points of a sweep drop it.
            object.__setattr__(self, "limits", self.limits.replace(device_memory=None))
        if max(self.batches) > MOST_BATCH:
            raise UsageError(f"workload.batches is not valid. Give at most {MOST_BATCH:,}.")
        if workload.name == "script" and "path" not in workload.options:
            raise UsageError("workload=script needs a file. Name it with workload.path=FILE.py.")
        if workload.is_search and self.device.is_cpu and not self.limits.memory:
            raise UsageError("On a CPU, workload=max_batch needs a limit to fill. Set one, as in limits.memory=2GiB.")
        if self.framework.python and self.framework.packages and not self.model.is_module:
            raise UsageError(NO_PACKAGES_IN_AN_OWN_INSTALL)
        given = [f"framework.{name}" for name in ("python", "source", "version") if getattr(self.framework, name)]
        if len(given) > 1:
            raise UsageError(f"{' and '.join(given)} each say which build to measure. Keep one.")

    def setting(self, dotted: str) -> Any:
        """Returns the value of a dotted key."""
        return operator.attrgetter(dotted)(self)

    @property
    def batches(self) -> tuple[int, ...]:
        """The batch of each step, in turn."""
        return tuple(self.workload.options.get("batches") or [self.batch])

    @property
    def needs_a_batch(self) -> bool:
        """Tells whether its model must take more than one example at once."""
        return set(self.batches) != {1} or self.workload.is_search

    def users_files(self) -> dict[str, Path]:
        """Returns the files whose content decides the result, by key."""
        fixed = {name: self.setting(name) for name in _FILE_KEYS}
        declared = {f"workload.{name}": value for name, value in self.workload.options.items()}
        declared |= {OPTION_PREFIX + name: value for name, value in self.framework.options.items()}
        return {name: value for name, value in (fixed | declared).items() if isinstance(value, Path)}

    @property
    def timeout_s(self) -> float:
        """The run's time limit, whose default depends on the experiment's size."""
        return self.limits.timeout or (12 * 3600.0 if self.size == "full" else 600.0)


_FIXED_KEYS = {name: each for name, each in keys_of(RunSpec) if name != "workload"}
_FILE_READERS = (values.existing_file, values.file_or_folder, values.file_or_hub_id)
_FILE_KEYS = [name for name, each in _FIXED_KEYS.items() if each.read in _FILE_READERS]
_WORKLOAD_KEYS = {f"workload.{name}": each for name, each in _keys_of_workload(None).items()}
KEYS = _FIXED_KEYS | {"workload.name": _WORKLOAD_NAME} | _WORKLOAD_KEYS
VARIABLE_PREFIX, OPTION_PREFIX = "framework.env.", "framework.options."
DIMS_PREFIX, LABEL_PREFIX = "model.dims.", "label."
OPEN_PREFIXES = tuple(f"{name}." for name, each in KEYS.items() if each.syntax is Syntax.OPEN)
PATH_KEYS = {name for name, each in KEYS.items() if each.syntax is Syntax.PATH}


@functools.cache
def role_of(name: str) -> Role:
    """Returns the role of a key, of a group, or of what a record derives from one, such as model.path.sha256."""
    if name == "experiment":
        return Role.CALL
    while name and name not in KEYS and f"{name}.name" not in KEYS:
        name = name.rpartition(".")[0]
    return (KEYS.get(name) or KEYS[f"{name}.name"]).role if name else Role.SETUP
