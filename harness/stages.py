"""A run on its way to its record: ResolvedPoint, Planned, Built, Prepared and RunResult. See runs/pipeline.py.

A build may give Refused instead, and a preparation that fails gives the RunResult at once.
"""

from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from harness.config.experiments import Closing, Expectation
from harness.config.spec import RunSpec
from harness.contract.forms import ModelForms
from harness.contract.job import Effective, Quantising
from harness.environments.containers.container import Container
from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.projects import Project
from harness.environments.recipe import Recipe
from harness.environments.sources import Source
from harness.environments.targets import Target
from harness.errors import RunStoppedError
from harness.frozen import Frozen
from harness.models.model import Dependencies, Model
from harness.records.record import Correctness, Energy, Kernels, Memory, Pair, Profile, Quality, Request, Timings
from harness.system.users_files import UsersFiles


class Status(Frozen):
    """How a run ended, and why."""

    name: str
    reason: str | None = None
    # What an installer or a compiler printed.
    log: str = ""

    @classmethod
    def of(cls, error: RunStoppedError) -> "Status":
        """Returns the status of a run that this error stopped."""
        return cls(error.status, str(error), error.log)


STOPPED_FROM_OUTSIDE = Status("interrupted", "It was stopped from outside. Run it again with resume=true.")


class Versus(NamedTuple):
    """Which key a comparison varies, how long it may measure, and what decides it."""

    key: str
    # The sides are the same if the whole interval lies within this fraction. None means the default.
    within: float | None
    # The time for each comparison. None leaves that to the search.
    budget_s: float | None = None
    # A gate's limits, in percent. Measuring goes on until it has passed or failed.
    fail_slower: float | None = None
    fail_memory: float | None = None
    # The two values as they were written, once the points are expanded.
    values: tuple[str, ...] = ()
    # The remaining fields serve searches. With edges, measuring stops once the ratio is on a known side of each.
    edges: tuple[float, ...] = ()
    most_pairs: int | None = None
    times_wrong_answers: bool = False
    # B's work over A's, by which each ratio is divided before it is judged.
    par: float = 1.0
    # How many starts in a row a side must fail before that counts. With more than one, other failures are passed over.
    tries: int = 1


class Install(Frozen, eq=False):
    """Which build of the framework a run gets, as far as that could be settled."""

    version: str | None
    lock: Lock | None = None
    source: Source | None = None
    # The user's own install, if they named one. Any other is built from the lock.
    own: Environment | None = None
    refusal: Status | None = None


class ResolvedPoint(Frozen, kw_only=True, eq=False):
    """A point with all that its keys refer to."""

    spec: RunSpec
    expect: Expectation | None
    # The closing commands of each experiment that has this point.
    closings: frozenset[Closing]
    # It is set for one side of a comparison, which stands for all that side's runs.
    versus: Versus | None
    recipe: Recipe
    model: Model | None
    target: Target
    install: Install
    files: UsersFiles
    project: Project | None
    # A replay's locks: of the framework, and of the project's requirements.
    lock_file: Path | None
    project_lock: Lock | None

    @property
    def model_dependencies(self) -> Dependencies:
        """What the run's model needs beside its own file."""
        return self.model.dependencies if self.model else Dependencies()

    @property
    def adapter_file(self) -> Path:
        """The adapter that the worker loads: the user's, or else the recipe's."""
        return self.spec.framework.adapter or self.recipe.adapter_file

    @property
    def users_code(self) -> list[Path]:
        """The user's files that the worker itself reads."""
        given = [file for key, file in self.spec.users_files().items() if not key.startswith("model.")]
        return [*given, *filter(None, [self.recipe.own_adapter])]


class Planned(ResolvedPoint, kw_only=True, eq=False):
    """One run of a point, with its identity and its folder. Nothing is built yet."""

    request: Request
    point_id: str
    sweep_id: str
    folder: Path
    # The commit of the repository that the call was made from.
    commit: str | None


class Site(Frozen, eq=False):
    """Where a worker runs: its environment, and its container if it has one."""

    environment: Environment
    container: Container | None = None
    suite_log: str | None = None


class Built(Frozen, eq=False):
    """A run whose environment is installed and verified."""

    planned: Planned
    site: Site

    @property
    def sides(self) -> "tuple[Built]":
        """The run alone, so that a launcher can treat it as it treats the sides of a ComparisonJob."""
        return (self,)


class Refused(Frozen, eq=False):
    """A run that ends without a worker."""

    planned: Planned
    status: Status
    site: Site | None = None


class Prepared(Frozen, eq=False):
    """A built run whose model is in the form that its framework takes. The status `prepared` is unrelated."""

    planned: Planned
    site: Site
    # These are there if the workload runs a model. `converted` holds what the adapter's own `convert` wrote.
    forms: ModelForms | None = None
    converted: Path | None = None
    quantising: Quantising | None = None
    # The names of the conversions that led to them.
    conversions: list[str] = []
    # What the record says of the form in which the model ran.
    metrics: dict[str, Any] = {}


class RunResult(Frozen, eq=False):
    """All that a run found, which its record is made from."""

    status: Status
    effective: Effective = msgspec.field(default_factory=Effective)
    timings: Timings | None = None
    kernels: Kernels | None = None
    conversions: list[str] | None = None
    metrics: dict[str, Any] = {}
    memory: Memory | None = None
    energy: Energy | None = None
    profile: Profile | None = None
    correctness: Correctness = msgspec.field(default_factory=Correctness)
    quality: Quality | None = None
    pair: Pair | None = None
    # What the worker observed of the machine.
    system: dict[str, str | None] = {}
    other_load: float | None = None
    gpu: dict[str, Any] = {}
    modules: dict[str, dict[str, str]] = {}
    # For one side of a comparison: a file of each top-level package that it imported, but for Python's own.
    packages: dict[str, str] = {}
    # The checksum of each module in its project's wheel.
    project_modules: dict[str, int] = {}
