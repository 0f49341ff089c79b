"""Rigbench's sweeper. Every Hydra app in this Python imports it, so it loads the harness only when it sweeps."""

from typing import Any

from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


class RigbenchSweeper(Sweeper):
    def __init__(self, params: Any = None) -> None:
        """`params` is read with the experiment's cases."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self.hydra_context, self.config = hydra_context, config

    def sweep(self, arguments: list[str]) -> Any:
        from harness.execution.sweep import SweepContext, run_sweep

        if not isinstance(self.hydra_context, SweepContext) or self.config is None:
            raise TypeError("The rigbench sweeper runs only under `python -m harness`.")
        return run_sweep(self.hydra_context, self.config)
