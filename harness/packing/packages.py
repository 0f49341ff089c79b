"""Lists the packages of an environment, and chooses those that a pack needs."""

import fnmatch
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.environments.targets import Target
from harness.frozen import Frozen

# conda's packages that serve only compilers, terminals and windows.
_NEEDLESS_CONDA = ("ld_impl_*", "libpython", "ncurses", "pip", "pybind11*", "readline", "tk")
# tokenizers needs it only to download.
NEVER_NEEDED_BY = {"tokenizers": ("huggingface-hub",)}


class Package(Frozen):
    """An installed package of conda's, or a wheel."""

    name: str
    version: str
    prefix: Path
    # Relative to the prefix.
    files: list[str]
    # A wheel's metadata, or conda's record.
    distribution: metadata.Distribution | None = None
    conda: dict[str, Any] | None = None

    @property
    def modules(self) -> set[str]:
        """The names of its top-level modules."""
        inside = (each.partition("site-packages/")[2] for each in self.files if each.endswith((".py", ".so")))
        return {each.partition("/")[0].partition(".")[0] for each in inside}


def installed_packages(prefixes: Sequence[Path]) -> list[Package]:
    """Lists the packages in some prefixes. One in an earlier prefix hides its namesakes in the later ones."""
    found: dict[tuple[bool, str], Package] = {}
    for prefix in prefixes:
        conda = list(_conda_packages(prefix))
        owned = {file for each in conda for file in each.files}
        wheels = (each for each in _wheels(prefix) if owned.isdisjoint(each.files))
        found = {(bool(each.conda), each.name): each for each in (*conda, *wheels)} | found
    return [found[key] for key in sorted(found)]


def _conda_packages(prefix: Path) -> Iterator[Package]:
    for file in prefix.glob("conda-meta/*.json"):
        record = json.loads(file.read_bytes())
        yield Package(record["name"], record["version"], prefix, record["files"], conda=record)


def _wheels(prefix: Path) -> Iterator[Package]:
    # conda links lib/python3.1 to the real folder.
    for site in {each.resolve() for each in prefix.glob("lib/python*/site-packages")}:
        inside = site.relative_to(prefix.resolve())
        for each in map(metadata.PathDistribution, site.glob("*.dist-info")):
            rows = [line.rsplit(",", 2)[0].strip('"') for line in (each.read_text("RECORD") or "").splitlines()]
            if files := [os.path.normpath(f"{inside}/{row}") for row in rows]:
                yield Package(canonicalize_name(each.name), each.version, prefix, files, distribution=each)


def needed_packages(
    packages: Sequence[Package], requirements: Iterable[str], modules: Iterable[str], target: Target, python: str
) -> list[Package]:
    """Keeps the wheels that these requirements and imports lead to, and conda's packages but for the needless."""
    wheels = {each.name: each for each in packages if each.distribution}
    imported = [name for name, each in wheels.items() if not each.modules.isdisjoint(modules)]
    markers = {
        "sys_platform": "darwin" if target.platform == "mac" else "linux",
        "platform_system": "Darwin" if target.platform == "mac" else "Linux",
        "platform_machine": "aarch64" if str(target) == "linux-arm64" else target.arch,
        "python_version": python,
        "python_full_version": f"{python}.99",
    }
    wanted, seen = [Requirement(each) for each in (*requirements, *imported)], set()
    while wanted:
        name = canonicalize_name((requirement := wanted.pop()).name)
        for extra in {"", *requirement.extras} if name in wheels else ():
            if (name, extra) not in seen and (distribution := wheels[name].distribution):
                seen.add((name, extra))
                wanted += [
                    each
                    for each in map(Requirement, distribution.requires or ())
                    if (not each.marker or each.marker.evaluate(markers | {"extra": extra}))
                    and canonicalize_name(each.name) not in NEVER_NEEDED_BY.get(name, ())
                ]
    return [each for each in packages if (_is_needed(each) if each.conda else (each.name, "") in seen)]


def _is_needed(package: Package) -> bool:
    return not any(fnmatch.fnmatch(package.name, pattern) for pattern in _NEEDLESS_CONDA)
