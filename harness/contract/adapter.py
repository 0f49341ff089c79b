"""What an adapter implements. Everything in `__all__` is public: adapters import it from here."""

from __future__ import annotations

import abc
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, ClassVar, Iterable, Mapping, NamedTuple

from harness.contract.decoder import Precision
from harness.contract.forms import file_metrics
from harness.contract.graph import Graph, Node
from harness.contract.job import Effective, Job, Optimizer, Quantising
from harness.contract.model_files import ModelFiles
from harness.contract.quantised import PRODUCT, TABLE, save_quantised
from harness.contract.tensors import Array
from harness.errors import UnsupportedError

__all__ = [
    "PRODUCT",
    "TABLE",
    "Adapter",
    "Answer",
    "Array",
    "Convolution",
    "Decoder",
    "Effective",
    "Feed",
    "Graph",
    "Job",
    "ModelFiles",
    "Node",
    "OperatorTime",
    "Optimizer",
    "Precision",
    "Quantising",
    "Step",
    "UnsupportedError",
    "file_metrics",
    "save_quantised",
]


@dataclass(frozen=True)
class Feed:
    """The inputs that one step works on, and the way in which it is to be computed."""

    batch: int
    inputs: dict[str, Array]
    # For a backward pass, by output. The loss is the sum of each one's mean softmax cross-entropy, with the output cut
    # into as many rows as it has labels.
    labels: dict[str, Array]
    # The kernel for each convolution, by its node's name.
    kernels: Mapping[str, str]
    # With one, each step also updates the trainable parameters.
    optimizer: Optimizer | None = None


@dataclass(frozen=True)
class Answer:
    """What one step computed, as arrays on the host."""

    outputs: Mapping[str, Array]
    # By parameter name, in the graph's layout.
    gradients: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """A compiled step, as the functions that run it and read its answer."""

    # This is what is timed. It returns only when the device has finished.
    run: Callable[[], Any]
    # Brings what `run` returned to the host, as an Answer.
    read: Callable[[Any], Any]
    # For a step that is meant to change state: puts it back, before each step that is checked.
    reset: Callable[[], None] | None = None
    # With an optimizer: brings the trainable parameters to the host, as they are now.
    weights: Callable[[], Mapping[str, Array]] | None = None
    # Makes `run` work on other inputs, of the same shapes and types. Without it, the step is compiled again for them.
    set_inputs: Callable[[Mapping[str, Array]], None] | None = None


@dataclass(frozen=True)
class Decoder:
    """A causal language model, with its cache of keys and values."""

    # Empties the cache.
    start: Callable[[], None]
    # Takes tokens as [batch, new] and the position of the first. Returns the last one's logits, on the host.
    advance: Callable[[Array, int], Array]
    precision: Precision = field(default_factory=Precision)


@dataclass(frozen=True)
class Convolution:
    """One convolution layer, for which a kernel is to be chosen."""

    node: Node
    batch: int
    backward: bool
    needs_input_gradient: bool

    @property
    def shapes(self) -> list[list[int]]:
        """The shapes of the input, the filters, and the bias if there is one."""
        return self.node.input_shapes


class OperatorTime(NamedTuple):
    """The time that a profiler saw one operator take."""

    # In the framework's own words, such as Conv.
    type: str
    # The layer.
    name: str
    seconds: float


class Adapter(abc.ABC):
    """Runs models on one framework. Its file imports the framework at the top, and names its subclass `ADAPTER`."""

    # The composite operators that its table has whole.
    whole_operators: ClassVar[tuple[str, ...]] = ()
    # Whether the framework computes a value only when it is asked for. Its adapter then needs `evaluate`.
    is_lazy: ClassVar[bool] = False

    def __init__(self, job: Job) -> None:
        """Selects the device, or raises UnsupportedError."""
        self.job = job

    def algo_switches(self) -> dict[str, Any] | None:
        """Returns the framework's own switches for `job.algo` on this device. With None, Rigbench chooses."""
        return None

    def kernels_for(self, convolution: Convolution) -> list[str]:
        """Lists the kernels that can do this layer. The first is the guess from its shapes."""
        return ["default"]

    def kernel_trial(self, convolution: Convolution, kernel: str) -> Callable[[], Any]:
        """Returns a function that does this layer once with this kernel."""
        raise NotImplementedError("An adapter with several kernels needs a kernel_trial method.")

    def synchronise(self) -> None:
        """Waits for the device. It is also called after each step of a user's script."""
        return

    def evaluate(self, *values: Any) -> None:
        """Computes the arrays in what a script's step returned, and in its state, if the framework `is_lazy`."""
        raise NotImplementedError("The adapter of a lazy framework needs an evaluate method.")

    def device_peak_bytes(self) -> int | None:
        """Returns the peak memory on the device. With None, the device's driver is asked."""
        return None

    def metrics(self) -> dict[str, Any]:
        """Returns further measurements for the record."""
        return {}

    def profile(self, take_steps: Callable[[], None], trace: Path) -> Iterable[OperatorTime]:
        """Calls `take_steps` once under the framework's profiler, and returns the operators' times.

        Those of the same type and name are added up. A trace in Chrome's format may be written to `trace`.
        """
        raise UnsupportedError("Its adapter has no profiler. Use another framework, or leave profile out.")

    def convert(self, model: ModelFiles, folder: Path) -> None:
        """Writes the framework's own model file once, untimed, if the recipe `converts` or the job quantises."""
        raise NotImplementedError("The recipe says `converts`, so its adapter needs a convert method.")

    def pack(self, folder: Path) -> dict[str, Any] | None:
        """Writes the model that has just run into a pack's folder, and returns settings for the recipe's `code`.

        With None, the pack gets the file that `metrics` names in `model_file`.
        """
        return None

    @abc.abstractmethod
    def load(self, model: ModelFiles) -> None:
        """Puts the weights on the device."""

    def compile(self, feed: Feed) -> Step:
        """Returns a step that computes every output, and with labels every trainable parameter's gradient."""
        raise UnsupportedError("Its adapter has no compile method. Write one, or use workload=generate.")

    def decoder(self, batch: int, length: int) -> Decoder:
        """Returns the decoder that `generate` uses in place of a step. No text grows beyond `length` tokens."""
        raise UnsupportedError("Its adapter has no decoder method. Use workload=forward.")

    @abc.abstractmethod
    def effective(self) -> Effective:
        """Returns what really ran. It is called after the steps."""
