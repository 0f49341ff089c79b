"""Defines the lock format: names, versions and hashes. A lock holds no URL, so it works behind any mirror."""

import functools
import hashlib
import json
import re
from pathlib import Path

import msgspec

from harness.environments.targets import TARGET_NAMES
from harness.errors import UsageError
from harness.frozen import Frozen

LOCK_VERSION = 1


class CondaPackage(Frozen):
    """One file of conda-forge's."""

    name: str
    version: str
    build: str
    subdir: str
    file: str
    sha256: str
    noarch: str | None = None


class Wheel(Frozen):
    """One release on the Python index, with the hashes of its wheels, or of its sdist if it has none."""

    name: str
    version: str
    sha256: list[str]
    sdist: bool = False


class Lock(Frozen, dict=True):
    """All the packages of one environment. `fingerprint` is that of the selection that it was resolved from."""

    recipe: str
    version: str
    target: str
    python: str
    system_version: str
    fingerprint: str
    build_constraints: list[str]
    conda: list[CondaPackage]
    wheels: list[Wheel]
    # For a framework that is built from source: its kind, its identity, and the build's key.
    source: dict[str, str] | None = None

    @functools.cached_property
    def text(self) -> str:
        """The lock as JSON with one package a line, which keeps a diff readable."""
        lines = []
        for name, value in {"lock_version": LOCK_VERSION, **msgspec.to_builtins(self)}.items():
            if name in ("conda", "wheels") and value:
                packages = ",\n".join(f"    {json.dumps(package)}" for package in value)
                lines.append(f'  "{name}": [\n{packages}\n  ]')
            elif value is not None:
                lines.append(f'  "{name}": {json.dumps(value)}')
        return "{\n" + ",\n".join(lines) + "\n}\n"

    @functools.cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()

    @property
    def entries(self) -> list[CondaPackage | Wheel]:
        """Its conda packages and its wheels."""
        return [*self.conda, *self.wheels]

    @property
    def content(self) -> "Lock":
        """The lock without its fingerprint, which tells how it was asked for and not what it installs."""
        return self.replace(fingerprint="")

    @property
    def packages(self) -> dict[str, str]:
        locked = {each.name: each.version for each in self.entries}
        return locked | ({self.recipe: self.version} if self.source else {})


def read_lock(file: Path) -> Lock:
    """Reads and checks a lock file."""
    try:
        tree = json.loads(file.read_bytes())
        if tree["lock_version"] > LOCK_VERSION:
            raise UsageError(f"{file} was written by a newer Rigbench. Upgrade to use it.")
        lock = msgspec.convert(tree, Lock)
        # These become parts of paths and of a requirements file.
        words = [lock.recipe, lock.version, lock.python, lock.system_version, *(lock.source or {}).values()]
        words += [word for each in lock.wheels for word in (each.name, each.version, *each.sha256)]
        words += [word for each in lock.conda for word in (each.name, each.version, each.build, each.subdir, each.file)]
        odd = [word for word in words if not re.fullmatch(r"\w[\w.+!-]*", word)]
        if odd or lock.target not in TARGET_NAMES:
            raise ValueError(f"it can't hold {[*odd, lock.target][0]!r}")
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UsageError(f"{file} is not a readable lock ({error}). Restore it from where it came.") from None
    return lock
