"""The PyTorch environment in which a module is described, exported and evaluated."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.contract.forms import ModuleOrigin
from harness.environments.environment import Environment
from harness.environments.variables import with_inherited
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.budget import Budget, ModuleFailedError, PreparationError, allowing_mappings
from harness.system.locations import WORKER_ENTRY_POINT
from harness.system.supervise import supervise


class ModelEnvironment(Frozen):
    """A built PyTorch environment, with the variables and the budget for its tasks."""

    install: Environment
    # What Rigbench sets, and no variable of the shell's.
    variables: dict[str, str]
    # Those of them that come from framework.env.
    users_variables: Mapping[str, str]
    # Changes with any of its packages.
    identity: str
    budget: Budget
    # Where the module's relative paths start.
    working_folder: Path

    def run_task(self, task: str, origin: ModuleOrigin, folder: Path, **arguments: Any) -> None:
        """Runs one of harness.torch_tasks.tasks. Raises PreparationError, or UsageError for a mistake."""
        with tempfile.TemporaryDirectory(prefix="rigbench-") as local, allowing_mappings():
            task_file, reply_file = Path(local, "task.json"), Path(local, "outcome.json")
            asked = {"name": task, "origin": vars(origin), "folder": str(folder), "arguments": arguments}
            task_file.write_text(json.dumps(asked), encoding="utf-8")
            process_exit = supervise(
                [self.install.python, WORKER_ENTRY_POINT, task_file, "harness.torch_tasks.tasks"],
                limits=self.budget.limits,
                variables=with_inherited(self.variables, self.install.prefix),
                folder=self.working_folder,
            )
            reply = json.loads(reply_file.read_text(encoding="utf-8")) if reply_file.exists() else None
        if process_exit.stopped_for == "interrupt":
            raise KeyboardInterrupt
        if process_exit.stopped_for or (reply is None and process_exit.kernel_ran_out):
            raise self.budget.exceeded(process_exit.stopped_for or "memory")
        if reply is None:
            raise PreparationError(
                f"ended with status {process_exit.returncode} before it had finished.", process_exit.output
            )
        if "refusal" in reply:
            raise UsageError(reply["refusal"])
        if "failure" in reply:
            if "can't allocate memory" in process_exit.output or "MemoryError" in reply["failure"]:
                raise self.budget.exceeded("memory")
            raise ModuleFailedError(reply["failure"], process_exit.output)
