"""Installs what a pack needs beyond the run's environment: light libraries, and those that the host has lent it."""

from collections.abc import Collection, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.environments.installers import Installers
from harness.environments.lock import Lock
from harness.environments.targets import Target
from harness.packing.packages import NEVER_NEEDED_BY
from harness.system.cache import Announce, fill_once
from harness.system.hashing import hash_data
from harness.system.locations import cache_root

# Wheels for Linux count on the host for C++'s library, which a bare root need not have.
_CXX = "libstdcxx"


def obtain_additions(lock: Lock, requirements: Sequence[str], present: Collection[str], announce: Announce) -> Path:
    """Returns a prefix with those of the requirements and libraries that are not `present`."""
    target, versions = Target.named(lock.target), lock.packages
    wanted = sorted(each for each in requirements if canonicalize_name(Requirement(each).name) not in present)
    libraries = [f"{_CXX} =={versions['libgcc']}"] if "libgcc" in versions and _CXX not in present else []

    def fill(folder: Path) -> None:
        installers, prefix = Installers(target, lock.system_version), folder / "prefix"
        if wanted or libraries:
            announce(f"Installing {', '.join([*wanted, *libraries])} for the pack; later packs reuse it")
        if libraries:
            installers.install_conda([x for x in installers.solve_conda(libraries) if x.name == _CXX], prefix)
        skipped = [name for names in NEVER_NEEDED_BY.values() for name in names]
        pins = [f"{each.name}=={each.version}" for each in lock.wheels]
        # An old Python may have only an older release, which the proof then holds against the model's own library.
        names = [Requirement(each).name for each in wanted]
        wheels = installers.solve_wheels(names, lock.python, (), pins=pins, preferred=wanted, skipped=skipped)
        added = lock.replace(wheels=[each for each in wheels if each.name not in present])
        installers.install_wheels(added, prefix)

    key = hash_data([wanted, libraries, lock.target, lock.python, lock.system_version, sorted(present) * bool(wanted)])
    return (
        fill_once(cache_root() / "tools" / f"for-packs-{key[:10]}", fill, announce, what="pack's libraries") / "prefix"
    )
