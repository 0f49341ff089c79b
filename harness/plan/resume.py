"""Finds the runs that a store already has: the same request, done under the same conditions."""

import collections
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.plan.inherited_env import recorded_variables
from harness.records.conditions import SHELL_PREFIX, conditions_of, describe_conditions, machine_of
from harness.records.host import describe_host, driver_versions
from harness.records.older_formats import could_record
from harness.records.reading import StoredRun, read_stores
from harness.records.record import UNFINISHED, EnvironmentFacts, Record
from harness.stages import Planned
from harness.system.hashing import hash_file

Slot = tuple[Path, str, int]
# Upgrading Rigbench doesn't invalidate a store. The other two follow from the request, or are known only afterwards.
_LEFT_ASIDE = ("rigbench", "build", "container")
_SET_BY_SLURM = ("usable_cores", "core_set", "driver", f"{SHELL_PREFIX}SLURM_", f"{SHELL_PREFIX}CUDA_VISIBLE_DEVICES")


def slot_of(run: Planned) -> Slot:
    """Returns the store, point and round that a run fills. A comparison has the slot of its side A."""
    return run.spec.output, run.point_id + " ".join(run.versus.values if run.versus else ()), run.request.round


class ResumableRuns:
    """The finished records of the stores that some runs resume."""

    def __init__(self, runs: Sequence[Planned], *, on_this_host: bool) -> None:
        self._on_this_host = on_this_host
        self._stored: dict[Slot, list[StoredRun]] = collections.defaultdict(list)
        # Thousands of runs share a few sets of conditions.
        self._now: dict[object, tuple[Any, dict[str, Any]]] = {}
        for store in {run.spec.output for run in runs if run.spec.resume}:
            for stored in read_stores([store]).runs:
                self._stored[store, stored.record.point_id, stored.record.request.round].append(stored)

    def folder_of(self, run: Planned) -> Path | None:
        """Returns the folder of the latest stored run that stands for this one, if it is to be resumed."""
        found = reversed(self._stored.get(slot_of(run), [])) if run.spec.resume else ()
        return next((stored.folder for stored in found if self.stands_for(run, stored.record)), None)

    def stands_for(self, run: Planned, record: Record) -> bool:
        """Tells whether a record of the same request makes the run needless."""
        lacks_profile = run.spec.profile and record.timings and not record.profile
        return record.status not in UNFINISHED and not lacks_profile and self.has_conditions_of(run, record)

    def has_conditions_of(self, run: Planned, record: Record) -> bool:
        """Tells whether a record was made with the modules, machine and conditions that the run would have."""
        modules = {Path(each.get("file", "")): each.get("sha256") for each in record.environment.modules.values()}
        if not all(file.is_file() and hash_file(file) == sha256 for file, sha256 in modules.items()):
            return False
        machine, now = self._conditions_now(run, tuple(modules))
        then = conditions_of(record)
        names = [name for name in {*now, *then} if name not in _LEFT_ASIDE and could_record(record.host, name)]
        if not self._on_this_host and record.host.slurm_job:
            # A node has its own cores and further variables, so only those that it inherits from us are compared.
            inherited = (name for name in names if name in now and not name.startswith(_SET_BY_SLURM))
            return all(then.get(name) == now[name] for name in inherited)
        if not self._on_this_host and record.timings:
            return False
        return machine_of(record.host) == machine and all(then.get(name) == now.get(name) for name in names)

    def _conditions_now(self, run: Planned, modules: tuple[Path, ...]) -> tuple[Any, dict[str, Any]]:
        lock, own, translated = run.install.lock, run.install.own, run.target.translated
        spec, code = run.spec, (*run.users_code, *modules)
        key = id(lock or own), translated, spec.device, spec.runtime.image, *spec.framework.env, *code
        if key not in self._now:
            host = describe_host([], None, None, recorded_variables(run, modules), translated=translated)
            packages = own.packages if own else None
            environment = EnvironmentFacts(lock_sha256=lock.sha256 if lock else None, packages=packages)
            driver = driver_versions().get("driver") if spec.device.name == "cuda" else None
            self._now[key] = machine_of(host), describe_conditions(host, environment, driver)
        return self._now[key]
