"""What an adapter implements. Everything in `__all__` is public: users' own adapters import it from here."""

from __future__ import annotations

import abc
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping

from harness.worker.cuda_memory import cuda_bytes_in_use
from harness.worker.graph import Node, UnsupportedError
from harness.worker.job import Job
from harness.worker.network import Array, Network

__all__ = [
    "Adapter",
    "Array",
    "Convolution",
    "Effective",
    "Job",
    "Network",
    "Node",
    "Outputs",
    "Step",
    "UnsupportedError",
]


@dataclass(frozen=True)
class Outputs:
    logits: Array
    # By parameter name, in the graph's layout.
    gradients: Mapping[str, Array] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    # This is what is timed. It returns only when the device has finished.
    run: Callable[[], Any]
    # Brings what `run` returned to the host.
    read: Callable[[Any], Outputs]


@dataclass(frozen=True)
class Effective:
    """What ran, as the framework itself reports it. None where it doesn't tell."""

    device: str | None
    dtype: str | None
    algo: str | None
    threads: int | None


@dataclass(frozen=True)
class Convolution:
    """One layer, as a kernel is chosen for it."""

    node: Node
    batch: int
    backward: bool
    needs_input_gradient: bool

    @property
    def shapes(self) -> list[list[int]]:
        """Of the input, the filters, and the bias if there is one."""
        data, *parameters = self.node.input_shapes
        return [[data[0] * self.batch, *data[1:]], *parameters]


class Adapter(abc.ABC):
    """An adapter's file imports its framework at the top, and names its subclass `ADAPTER`."""

    def __init__(self, job: Job) -> None:
        """Select the device here, or raise UnsupportedError."""
        self.job = job

    def convert(self, network: Network, folder: Path) -> None:
        """For a recipe with `converts`: write the framework's own model file. It runs once, apart from any timing."""
        raise NotImplementedError("The recipe says `converts`, so its adapter needs a convert method.")

    @abc.abstractmethod
    def load(self, network: Network) -> None:
        """Put the weights on the device."""

    @abc.abstractmethod
    def compile(self, inputs: Array, labels: Array | None, kernels: Mapping[str, str]) -> Step:
        """A step on these inputs. With labels, it also finds the gradients of the mean softmax cross-entropy.

        `kernels` names the kernel for each convolution, by its node's name.
        """

    @abc.abstractmethod
    def effective(self) -> Effective:
        """Called after the steps have run."""

    def algo_switches(self) -> dict[str, Any] | None:
        """The framework's own switches that carry out `job.algo` on this device. With None, Rigbench chooses."""
        return None

    def kernels_for(self, convolution: Convolution) -> list[str]:
        """The kernels that can do this layer. The first is the guess from its shapes."""
        return ["default"]

    def kernel_trial(self, convolution: Convolution, kernel: str) -> Callable[[], Any]:
        """A function that does this layer once with this kernel."""
        raise NotImplementedError("An adapter with several kernels needs a kernel_trial method.")

    def synchronise(self) -> None:
        """Wait for the device. A user's script is followed by this in each step."""
        return

    def device_peak_bytes(self) -> int | None:
        return cuda_bytes_in_use() if self.job.device == "cuda" else None

    def metrics(self) -> dict[str, Any]:
        """Further findings for the record."""
        return {}
