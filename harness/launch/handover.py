"""A built run on its way to another process, which one of Hydra's launchers starts."""

import dataclasses
import os
import pickle
import signal
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.plugins import Plugins
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext
from omegaconf import DictConfig

from harness.cache import hold, hold_shared_kinds
from harness.launch.local import execute
from harness.results.store import load_record
from harness.stages import Built, Conclusion, Planned, Refused

FOLDER = ".launcher"


@dataclass(frozen=True)
class _RunFromFile:
    """Hydra's task function. A job carries only a number, so no user's text has to survive Hydra's grammar."""

    folder: Path

    def __call__(self, config: DictConfig) -> None:
        file = self.folder / f"{config.planned_run}.pickle"
        # submitit ignores the signal that cancels a job, which would leave the run without a record.
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            run = pickle.loads(file.read_bytes())
            hold_shared_kinds()
            if run.planned.install.lock:
                hold(run.site.environment.prefix.parent)
            execute(run, lambda line: None)
        finally:
            signal.signal(signal.SIGTERM, before)
            file.unlink(missing_ok=True)


def hand_over(runs: Sequence[Built], context: HydraContext, config: DictConfig) -> tuple[Launcher, list[list[str]]]:
    """The launcher, and each run's overrides for it."""
    folder = runs[0].planned.folder.parent / FOLDER
    folder.mkdir(parents=True, exist_ok=True)
    for number, run in enumerate(runs):
        # Only ours to read, since framework.env may hold a secret.
        with os.fdopen(os.open(folder / f"{number}.pickle", os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
            pickle.dump(_without_source_credentials(run), file)
    config.hydra.sweep.dir = str(folder).replace("${", r"\${")
    escaped = config.hydra.sweep._get_node("dir")._value().replace("'", r"\'")
    config.hydra.overrides.hydra.append(f"hydra.sweep.dir='{escaped}'")
    launcher = Plugins.instance().instantiate_launcher(context, _RunFromFile(folder), config)
    return launcher, [[f"+planned_run={number}"] for number in range(len(runs))]


def _without_source_credentials(built: Built) -> Built:
    """The source is built by now."""
    run, source = built.planned, built.planned.install.source
    if not source:
        return built
    spec = dataclasses.replace(run.spec, framework=dataclasses.replace(run.spec.framework, source=source.pinned))
    install = dataclasses.replace(run.install, source=dataclasses.replace(source, location=source.shown))
    return Built(dataclasses.replace(run, spec=spec, install=install), built.site)


def record_if_vanished(run: Planned, detail: str = "") -> None:
    if load_record(run.folder) is None:
        reason = f"Its job ended without a record.{detail} Run the same command with resume=true."
        execute(Refused(run, Conclusion("interrupted", reason)), lambda line: None)
