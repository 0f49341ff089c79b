"""What an adapter implements. Everything in `__all__` is public: users' own adapters import it from here."""

from __future__ import annotations

import abc
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Mapping

from harness.worker.graph import Node, UnsupportedError
from harness.worker.job import Job
from harness.worker.network import Array, Network

__all__ = ["Adapter", "Array", "Effective", "Job", "Network", "Node", "Outputs", "Step", "UnsupportedError"]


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
    def compile(self, inputs: Array, labels: Array | None) -> Step:
        """A step on these inputs. With labels, it also finds the gradients of the mean softmax cross-entropy."""

    @abc.abstractmethod
    def effective(self) -> Effective:
        """Called after the steps have run."""
