"""The record of one run, as it is written to result.json and read from it. docs/record.md defines each field.

Reading checks a file against these annotations. So a field that an earlier release didn't write needs a default, and
one whose value an adapter or a script chooses is `Any`.
"""

import json
import re
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, Meta, UnsetType

from harness.frozen import Frozen

SCHEMA_VERSION = 1
Seconds = Annotated[float, Meta(ge=0, lt=1e12)]
Count = Annotated[int, Meta(ge=0, le=2**62)]
Interval = Annotated[list[float], Meta(min_length=2, max_length=2)]
STATUSES = (
    "ok",
    "wrong",
    "oom",
    "timeout",
    "crashed",
    "unsupported",
    "prepared",
    "build_failed",
    "load_failed",
    "interrupted",
)
SUCCESSFUL = ("ok", "prepared")
# These have timings.
TIMED = ("ok", "wrong")
# These say nothing about the point itself, so `resume` tries them again.
UNFINISHED = ("interrupted", "build_failed", "load_failed")
# The last sentence of a `wrong` run's reason.
# It holds no path, since stores get moved, and reports group the runs that have the same reason.
TRY_BLAME = "To find the layer, run `rigbench blame` on this run's folder."
IF_WRONG = "Don't rely on these timings; try another framework.version, algo or device."
_LARGEST = 1e100
AT_CHANCE = (
    "The original is right hardly more often than by chance, so its accuracy can't show a loss. "
    "Check the labels' numbers, and how the examples become inputs."
)


class Request(Frozen, kw_only=True, eq=False):
    """What was asked for. The point's id is a hash of it."""

    platform: str
    arch: str
    framework: str
    version: str | None
    dtype: str
    algo: str
    device: str
    # None where the workload runs no network.
    model: str | None
    workload: str
    runtime: str
    batch: int
    threads: int
    seed: int
    round: int
    params: dict[str, Any]
    # The defaults that have changed its work since an earlier release.
    changed_defaults: list[str] = []


class ModelFacts(Frozen, kw_only=True, eq=False):
    """What is known of the model that ran."""

    source_format: str | None = None
    opset: int | None = None
    producer: str | None = None
    input_shape: list[int] | None = None
    parameter_count: int | None = None
    dtype: str | None = None
    inputs: dict[str, dict[str, Any]] | UnsetType | None = UNSET
    files: dict[str, str] | None = None
    part: str | None = None
    work_deciding_inputs: list[str] | None = None
    conversions: list[str] | None = None


class Timings(Frozen, kw_only=True, eq=False):
    """The times of one process's phases and steps."""

    import_s: float | None
    load_s: float | None
    compile_s: float | None
    warmup_s: float
    median_s: Seconds
    ci95_s: Annotated[list[Seconds], Meta(min_length=2, max_length=2)] | None
    p90_s: float | None = None
    p95_s: float | None = None
    p99_s: float | None = None
    cpu_s: float | None = None
    # Like the interval, this holds within one process only.
    precision: float | None
    steady: bool | None
    mean_s: float
    sd_s: float
    fps: float | None
    batch_fps: float | None
    warmup_samples_s: list[float]
    samples_s: Annotated[list[Seconds], Meta(min_length=1)]


class EffectiveFacts(Frozen, kw_only=True, eq=False):
    """What ran, as the adapter reports it."""

    device: Any = None
    dtype: Any = None
    algo: Any = None
    threads: Any = None
    options: Any = {}


class Kernels(Frozen, kw_only=True, eq=False):
    """Who chose the convolutions' kernels, and which they were."""

    chosen_by: str
    switches: Any = None
    note: str | None = None
    choose_s: float | None = None
    choices: list[dict[str, Any]] | None = None


class Memory(Frozen, kw_only=True, eq=False):
    """The peaks and the limits of memory, and where it ran out."""

    peak_rss_bytes: Count | None = None
    limit_bytes: int | None = None
    device_peak_bytes: Any = None
    device_limit_bytes: int | None = None
    # The rest is known on `oom` alone.
    phase: str | None = None
    where: str | None = None
    requested_bytes: int | None = None
    operator: str | None = None
    shapes: list[list[Any]] | None = None


class Energy(Frozen, kw_only=True, eq=False):
    """The energy that one step took."""

    device_j: float | None
    cpu_j: float | None
    window_s: float
    # Why a counter that exists gave no figure.
    note: str | None


class ProfiledOperator(Frozen, kw_only=True, eq=False):
    """One layer's time in a step."""

    type: str
    name: str
    seconds: float
    share: float


class Profile(Frozen, kw_only=True, eq=False):
    """Where a step's time goes, by operator."""

    operators: list[ProfiledOperator] = []
    accounted_share: float | None = None
    # Under the profiler.
    step_s: float | None = None
    steps: int | None = None
    trace: str | None = None
    # Why it has no operators.
    note: str | None = None


class Gpu(Frozen, kw_only=True, eq=False):
    """The GPU, and its state around the timed steps."""

    name: str | None = None
    driver: str | None = None
    driver_cuda: str | None = None
    cuda: str | None = None
    cudnn: str | None = None
    clock_mhz: int | None = None
    max_clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    temperature_c: int | None = None
    power_limit_w: float | None = None
    throttled_by: list[str] | None = None
    busy_share: float | None = None
    other_processes: int | None = None
    other_bytes: int | None = None


class GradientCheck(Frozen, kw_only=True, eq=False):
    """How the gradients, or the updated weights, compare with the reference."""

    passed: bool
    max_error: float | None
    tolerance: float
    checked: int
    worst: str | None
    failing: list[str]


class OutputCheck(Frozen, kw_only=True, eq=False):
    """How one output compares with the reference."""

    passed: bool | None = None
    note: str | None = None
    against: str | None = None
    # The mask whose padding was left out.
    padding: str | None = None
    # Which error decides, its value, and the most that it may be.
    measure: str | None = None
    error: float | None = None
    tolerance: float | None = None
    logit_error: float | None = None
    max_abs_error: float | None = None
    relative_l2: float | None = None
    cosine: float | None = None
    top_k_agreement: float | None = None


class Correctness(Frozen, kw_only=True, eq=False):
    """Whether a run's answers were right, and by how much they were off."""

    passed: bool | None = None
    # Why a network's outputs went unchecked.
    note: str | None = None
    examples: Count | None = None
    against: str | None = None
    logit_error: float | None = None
    tolerance: float | None = None
    max_error: float | None = None
    max_abs_error: float | None = None
    fail_ratio: float | None = None
    cosine: float | None = None
    outputs: dict[str, OutputCheck] = {}
    gradients: GradientCheck | None = None
    updates: GradientCheck | None = None
    output_sha256: str | None = None
    output_sketch: list[float] | None = None


class Quality(Frozen, kw_only=True, eq=False):
    """What a run loses against the original model on the user's examples. docs/quality.md defines each field."""

    examples: Count = 0
    loss: float | None = None
    interval: Interval | None = None
    # Which of the figures below the loss comes from.
    measure: str | None = None
    accuracy: float | None = None
    reference_accuracy: float | None = None
    agreement: float | None = None
    cosine: float | None = None
    kl: float | None = None
    # Of a language model. The intervals are at 95%, like that of the loss.
    perplexity: float | None = None
    reference_perplexity: float | None = None
    kl_interval: Interval | None = None
    perplexity_interval: Interval | None = None
    agreement_interval: Interval | None = None
    # By their indices from 0, the furthest off first.
    worst_examples: list[Count] = []
    # Those that are not among the scored ones.
    calibration_examples: list[Count] = []
    # These two are set under a limit: whether the whole interval lies within it, and if not, what would prove it.
    proved: bool | None = None
    examples_needed: Count | None = None
    # Why the loss is unknown, or what it leaves out.
    note: str | None = None

    @property
    def unit(self) -> str:
        """What `examples` counts."""
        return "example" if self.perplexity is None else "scored token"

    @property
    def counted(self) -> str:
        """What was scored, as in "200 examples"."""
        return f"{self.examples:,} {self.unit}{'s' * (self.examples != 1)}"


class ProjectFacts(Frozen, kw_only=True, eq=False):
    """The user's own project, and once it is installed, its package."""

    location: str
    ref: str | None
    commit: str | None
    changed_files: int
    left_out: list[str] = []
    name: str | None
    version: str | None
    path: str | None
    lock_sha256: str | None


class EnvironmentFacts(Frozen, kw_only=True, eq=False):
    """The install of the framework, and the user's code that ran in it."""

    path: str | None = None
    python: str | None = None
    lock_sha256: str | None = None
    packages: dict[str, Any] | None = None
    fixes: list[dict[str, Any]] = []
    variables: dict[str, str] | None = None
    source: dict[str, str | None] | None = None
    project: ProjectFacts | None = None
    modules: dict[str, dict[str, str]] = {}


class RunWarning(Frozen):
    """A sign that a run's timings can't be trusted, with its remedy."""

    kind: str
    message: str
    remedy: str


class ContainerFacts(Frozen, kw_only=True):
    """The container that the worker ran in."""

    engine: str | None = None
    image: str
    os: str | None = None
    libc: str | None = None


class Host(Frozen, kw_only=True, eq=False):
    """The machine that a run was on, and its load."""

    name: str
    cpu: str | None
    arch: str
    cores: Count | None
    usable_cores: Count
    physical_cores: Count | UnsetType = UNSET
    core_set: list[int] | UnsetType | None = UNSET
    memory_bytes: Count
    os: str
    kernel: str
    libc: str | None
    gpu: list[str] | None
    load: list[float]
    other_load: float | None
    translated: bool
    container: ContainerFacts | None
    slurm_job: str | None
    variables: dict[str, str]


class Pair(Frozen, kw_only=True, eq=False):
    """The comparison and the pair that a run was one side of. docs/versus.md defines each field."""

    versus: str
    id: str
    key: str
    values: list[Any]
    ratio: float | None
    typical_ratio: float | None = None
    steps: Count | None = None
    turns: int | None = None
    core: int | None = None
    note: str | None = None
    refusal: str | None = None
    within: float | None = None
    alpha: float | None = None
    side: str


class Record(Frozen, kw_only=True, eq=False):
    """All that is known of one run."""

    schema_version: int = SCHEMA_VERSION
    rigbench_version: str
    started_at: str
    sweep_id: str
    point_id: str
    status: str
    reason: str | None
    warnings: list[RunWarning] = []
    labels: dict[str, Any] = {}
    pair: Pair | None = None
    request: Request
    model: ModelFacts
    effective: EffectiveFacts = msgspec.field(default_factory=EffectiveFacts)
    timings: Timings | None = None
    kernels: Kernels | None = None
    metrics: dict[str, Any] = {}
    memory: Memory
    energy: Energy | None = None
    profile: Profile | None = None
    gpu: Gpu | None = None
    correctness: Correctness = msgspec.field(default_factory=Correctness)
    quality: Quality | None = None
    verification: dict[str, Any] | None = None
    environment: EnvironmentFacts
    host: Host
    seal: str | None = None

    def to_json(self) -> str:
        """Returns the text of result.json."""
        return json.dumps(self, default=Frozen.as_dict, indent=1, allow_nan=False) + "\n"

    def read_number(self, section: str, name: str) -> float | None:
        """Returns one field of a section, or None if the run has no such section or the value is no number."""
        part = getattr(self, section)
        return number(part.get(name) if section == "metrics" else part and getattr(part, name))


def number(value: Any) -> float | None:
    """Returns the value if it is a number of a sane size, and else None. A field that is `Any` may hold anything."""
    kind = type(value)
    return value if (kind is float or kind is int) and -_LARGEST < value < _LARGEST else None


def plain(value: Any) -> str | float | None:
    """Returns the value in a form that fits in one cell, and can be a dictionary's key."""
    if value is None or type(value) is str or number(value) is not None:
        return value  # type: ignore[no-any-return]
    if type(value) is list:
        return f"[{','.join(map(str, value))}]"
    return str(value).lower() if type(value) is bool else str(value)


class RecordParser:
    """Parses records. An environment is half of a record and the same in most, so they share one copy of it."""

    def __init__(self) -> None:
        self._environments: list[tuple[object, EnvironmentFacts]] = []

    def parse(self, content: bytes) -> Record:
        """Returns the record in a file's bytes. Raises ValueError, which says what is wrong with "it"."""
        try:
            # Unlike msgspec, json reads a byte order mark, and the lone surrogates of a file name's odd bytes.
            # JSON has no NaN or Infinity, and int() refuses both.
            data = json.loads(content, parse_constant=int)
        except (ValueError, RecursionError):
            raise ValueError("it is damaged, and no longer valid JSON") from None
        if not isinstance(data, dict) or type(version := data.get("schema_version")) is not int or version < 1:
            raise ValueError("it is not a Rigbench record")
        if version > SCHEMA_VERSION:
            raise ValueError(f"it has the newer schema {version}. Upgrade Rigbench to read it")
        written = data.get("environment")
        if known := next((facts for earlier, facts in self._environments if earlier == written), None):
            data["environment"] = known
        try:
            record = _convert(data)
        except ValueError as error:
            raise ValueError(f"it is damaged, or not a Rigbench record ({error} is missing or impossible)") from None
        if not known:
            self._environments = [(written, record.environment), *self._environments[:15]]
        return record


def _convert(data: dict[str, Any]) -> Record:
    """Checks parsed JSON against the types. Raises ValueError with the name of the faulty field."""
    try:
        record = msgspec.convert(data, Record)
    except (msgspec.ValidationError, UnicodeError, OverflowError) as error:
        names = re.findall(r" - at `\$\.([^`]*)`", str(error)) + re.findall(r"required field `(\w+)`", str(error))
        raise ValueError(".".join(names) or "a field") from None
    if record.status not in STATUSES:
        raise ValueError("status")
    return record
