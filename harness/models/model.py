"""A model as planning knows it. Its source gives the weights and examples only when they are needed."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import msgspec

from harness.contract.forms import GRAPH, Dataset
from harness.contract.graph import Graph
from harness.frozen import Frozen
from harness.system.hashing import hash_data
from harness.system.locations import cache_root

if TYPE_CHECKING:
    from harness.contract.tensors import Examples
    from harness.environments.environment import Environment

# How many examples are timed and checked: of made-up ones, and of the user's own at most.
DISTINCT_EXAMPLES, CHECKED_EXAMPLES = 4, 16
# How an output is scored: by its best class, by the softmax of each of its rows, or as it is.
CLASSES, DISTRIBUTIONS, VALUES = "classes", "distributions", "values"
# In one tensor, for one example.
MOST_VALUES = 2**30
# Raise this when the same model would now give other files.
_CACHE_REVISION = 3


def cache_folder(name: str, identity: str) -> Path:
    """Returns the folder for all that is cached of one model."""
    return cache_root() / "networks" / f"{name}-{hash_data([_CACHE_REVISION, identity])[:12]}"


def size_of(graph: Graph) -> tuple[int, int]:
    """Returns how many values a graph holds as parameters, and how many it computes."""
    return sum(math.prod(each.shape) for each in graph.parameters), sum(math.prod(each.shape) for each in graph.nodes)


class UnsupportedOpsError(Exception):
    """The neutral graph can't express an operator, or this form of it. The text says which."""


class NoReferenceError(Exception):
    """The truth can't be computed. The text says why, as a sentence."""


class InputFacts(Frozen):
    """The type and the shape of one of a model's inputs."""

    dtype: str
    # At the batch that the file has baked in, or else at 1.
    shape: tuple[int, ...]
    batch_axis: int | None

    def shape_at(self, batch: int) -> list[int]:
        return [batch if axis == self.batch_axis else size for axis, size in enumerate(self.shape)]


class OutputFacts(Frozen):
    """What the checks need to know of one of a model's outputs."""

    # None for what is no tensor, such as a list of maps.
    dtype: str | None
    # The input that may mark some positions of this output as padding.
    mask: str | None = None
    # Why it differs from one call to the next, if it does.
    varies_by: str | None = None
    is_sigmoid: bool = False


def batch_axes_of(inputs: Mapping[str, InputFacts]) -> dict[str, int]:
    """Returns the batch's axis in each input that has one."""
    return {name: each.batch_axis for name, each in inputs.items() if each.batch_axis is not None}


def may_be_a_padding_mask(name: str, facts: InputFacts) -> bool:
    """Tells whether an input's name and shape are those of a padding mask."""
    return len(facts.shape) == 2 and facts.dtype != "str" and any(word in name.lower() for word in ("mask", "pad"))


class LayerCounts(Frozen):
    """How many layers a model has of the kinds that decide how it is best quantised."""

    convolutions: int = 0
    attentions: int = 0

    @classmethod
    def of(cls, operators: Iterable[str]) -> "LayerCounts":
        """Counts among the names of ONNX's or PyTorch's operators, in the order in which they run."""
        convolutions = attentions = softmaxes = 0
        for name in map(str.lower, operators):
            convolutions += name in ("conv", "convtranspose", "convolution")
            attentions += "attention" in name or "transformer" in name
            softmaxes += name.endswith("softmax")
            # A classifier's softmax has no product after it.
            if name in ("matmul", "bmm", "einsum"):
                attentions, softmaxes = attentions + bool(softmaxes), 0
        return cls(convolutions, attentions)

    @property
    def is_convolutional(self) -> bool:
        """Whether convolutions do most of the work. ViT and Whisper only begin with one or two."""
        return self.convolutions > 2 * self.attentions


class Scoring(Frozen):
    """All of the user's examples, and how the answers to them are scored."""

    dataset: Dataset
    # The outputs that count, each with CLASSES, DISTRIBUTIONS or VALUES.
    kinds: dict[str, str]
    # Each example's class.
    labels: list[int] | None = None
    # How the model makes one vector of its tokens: mean, max, first or last.
    pooling: str | None = None
    has_unused_labels: bool = False

    @property
    def chosen(self) -> list[object]:
        """What the labels and the model's configs add to the scoring, and so to the model's hash."""
        return [each for each in (self.labels, self.pooling) if each]


class Translation(Frozen):
    """A model's neutral graph, with its parameters' values."""

    graph: Graph
    # Makes a parameter's values.
    values: Callable[[str], Any]
    # The parameters that are the same at every size, and a hash of their values.
    weights: frozenset[str]
    weights_sha256: str


class Batching(Frozen):
    """How a model's graph follows the batch."""

    # Whether the graph at batch 1 holds for every batch.
    batch_scalable: bool
    # False if the user's file, with its batch freed, is known to compute something else than that graph.
    file_follows: bool = True


class ModelData(Frozen):
    """A model's examples, with what else the checks need of them."""

    examples: "Examples"
    # The user's own outputs for them, each with the axis that holds the examples.
    expected: dict[str, Any] = {}
    expected_axes: dict[str, int] = {}
    # Where the examples may all be the same: other inputs, to see whether the answer depends on them.
    contrast: dict[str, Any] = {}


class ModelSource(Protocol):
    """Where a model's forms come from."""

    @property
    def identity(self) -> str:
        """A name for the model's cache, which is the same for every size and seed."""

    def data(self, seed: int) -> ModelData:
        """Returns the model's examples, with what the user expects for them."""

    def smallest(self, seed: int) -> tuple[Translation, Batching]:
        """Translates it at batch 1 if it is batch-scalable, and else at its own. Raises UnsupportedOpsError."""

    def translation(self, batch: int) -> Translation:
        """Translates a model that is not batch-scalable at this batch. Raises UnsupportedOpsError."""


@dataclass(frozen=True, kw_only=True)
class Dependencies:
    """What a model that is code needs beside its own file. Other models need nothing."""

    # The user's further files with their hashes, and the folders that building it reads.
    files: dict[str, str] | None = None
    folders: Sequence[Path] = ()
    # The variables that the user's code reads, and that are set.
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    # A file of each top-level package that it imports.
    imports: dict[str, str] = field(default_factory=dict)
    # The requirements of an environment that runs it.
    packages: tuple[str, ...] | None = None
    # Of a hub model.
    commit: str | None = None
    # Of the other repository that holds its code.
    code_commit: str | None = None
    # In which it was read.
    environment: "Environment | None" = None


class Model(Frozen, kw_only=True):
    """What is known of a model without loading its weights."""

    name: str
    # The form in which the user gave it, and the record's name for that.
    form: str = GRAPH
    source_format: str
    opset: int | None = None
    producer: str | None = None
    inputs: Mapping[str, InputFacts]
    outputs: Mapping[str, OutputFacts]
    # The named dimensions but for the batch's, with their sizes.
    dims: Mapping[str, int]
    # The batch that its file has baked in.
    fixed_batch: int | None = None
    # What its file computes in. None for a description, and for a file without floats.
    dtype: str | None = None
    parameter_count: int
    layer_counts: LayerCounts
    # How many values its graph holds and computes for one example. None without a graph.
    graph_size: tuple[int, int] | None
    # Of the description or the files, and of the sizes. It is the same for every seed.
    sha256: str
    # The operators that keep a user's file from having a neutral graph.
    unsupported_ops: str | None = None
    source: ModelSource
    dependencies: Dependencies = msgspec.field(default_factory=Dependencies)
    # None unless the user has given every input, for two examples or more.
    scoring: Scoring | None = None
    # From model.reference.
    original: "Model | None" = None
    # Which part of it runs, where that is not the whole.
    part: str | None = None
    # Whether its mask is known to hold 0 for padding. Otherwise only the model's answers can tell.
    zeros_mark_padding: bool = False
    # The inputs whose values the user has not given, and those of them that decide how much work a step is.
    synthetic_inputs: tuple[str, ...] = ()
    work_deciding_inputs: tuple[str, ...] = ()
    # Whether it is run token by token, has parameters to train, and is in training mode.
    generates: bool = False
    is_trainable: bool = True
    is_training: bool = False
    # Whether PyTorch may take a fast path for it, which gives other values at padded positions.
    has_fast_path: bool = False
    # Whether a call's answer depends on earlier calls.
    answers_from_state: bool = False

    def working_bytes(self, batch: int) -> int | None:
        """Estimates the memory for its weights and reference. A convolution's windows hold each value many times."""
        if self.graph_size is None or self.original:
            return None
        parameters, computed = self.graph_size
        return 8 * (4 * parameters + 10 * computed * min(batch, 16))

    @property
    def folder(self) -> Path:
        """Where its forms and its references are cached."""
        return cache_folder(self.name, self.source.identity)

    @property
    def has_batch(self) -> bool:
        return bool(batch_axes_of(self.inputs))

    def changes_fixed_batch(self, batches: Sequence[int]) -> bool:
        """Tells whether these batches need the file to be freed from the one that it has baked in."""
        return bool(self.fixed_batch) and set(batches) != {self.fixed_batch}

    @property
    def smallest_batch(self) -> int:
        """The batch that it is known to take."""
        return self.fixed_batch or 1
