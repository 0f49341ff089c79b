"""Describes a built environment, and says where it lies in the cache."""

import contextlib
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

from harness.environments.lock import Lock, read_lock
from harness.environments.recipe import Recipe
from harness.environments.targets import Target
from harness.frozen import Frozen
from harness.system.atomic_files import write_atomically
from harness.system.cache import Announce, make_folder, remove, sizes_in
from harness.system.hashing import hash_data
from harness.system.locations import cache_root
from harness.system.machine import cpu_features

# Raise this when the same lock would now be built or mended differently.
_BUILD_REVISION = 2
ENVIRONMENTS, MANIFEST, COMPILED = "environments", "environment.json", "compiled"
_SIZES = "sizes.json"


class InstalledProject(NamedTuple):
    """The user's project, in layers over an environment."""

    name: str
    version: str
    # Of the requirements that the environment itself doesn't meet.
    lock: Lock
    # The wheel's, and then that of those requirements.
    layers: tuple[Path, ...]
    # The checksum of each of the wheel's modules, by its path in site-packages.
    modules: dict[str, int]


class Environment(Frozen):
    """An install of a framework that is ready to run: one that Rigbench built, or the user's own."""

    prefix: Path
    python: Path
    compile_cache: Path
    python_version: str | None
    # None for an install of the user's own.
    lock: Lock | None
    packages: dict[str, str]
    fixes: list[dict[str, Any]]
    verification: dict[str, Any]
    # With one, `python` is its layer's.
    project: InstalledProject | None = None
    # Where the framework lies if `prefix` is only a layer, which holds what framework.packages adds.
    base_prefix: Path | None = None
    # For an install of the user's own: a hash that changes when they build or patch its framework again.
    own_files: str | None = None

    @property
    def prefixes(self) -> list[Path]:
        """The prefixes that hold its lock's packages. The framework is in the last."""
        return [self.prefix, self.base_prefix] if self.base_prefix else [self.prefix]

    @property
    def cache_entries(self) -> list[Path]:
        """The folders in the cache that it consists of."""
        built = [prefix.parent for prefix in self.prefixes] if self.lock else []
        return [*built, *(self.project.layers if self.project else [])]

    def compiled_for(self, system: str | None) -> Path:
        """Returns its folder for compiled code in the container with this identity, or on the host."""
        return compiled_for(self.compile_cache, system)


def compiled_for(compile_cache: Path, system: str | None) -> Path:
    """Returns the subfolder for this CPU, libc and user, since a cluster's nodes and users share the cache."""
    return compile_cache / hash_data([cpu_features(), system, os.getuid()])[:12]


def folder_for(recipe: Recipe, lock: Lock, mended_for: str | None = None) -> Path:
    """Returns the folder of a lock's whole environment, which is named by what it holds and how it is mended."""
    # A recipe's own lock lends its hash to every lock with the same content.
    committed = map(read_lock, sorted(recipe.folder.glob(f"locks/{lock.version}-{lock.target}*.lock")))
    named_by = next((each for each in committed if each.content == lock.content), lock.content)
    how = [recipe.verify.quick or recipe.module, recipe.allow_fixes, str(Target.host()), *filter(None, [mended_for])]
    content = hash_data([_BUILD_REVISION, named_by.sha256, *how])
    return cache_root() / ENVIRONMENTS / f"{recipe.name}-{lock.version}-{lock.target}-{content[:10]}"


def read_environment(folder: Path, lock: Lock) -> Environment:
    """Reads the whole environment that was built in `folder`."""
    manifest = json.loads((folder / MANIFEST).read_text(encoding="utf-8"))
    return Environment(
        prefix=folder / "prefix",
        python=folder / "prefix" / "bin" / "python",
        compile_cache=folder / COMPILED,
        python_version=lock.packages["python"],
        lock=lock,
        packages=lock.packages,
        fixes=manifest["fixes"],
        verification=manifest["verification"],
    )


def clear_if_truncated(folder: Path, announce: Announce) -> None:
    """Removes the folder if a file in it was truncated. One that is gone is no harm, and is compiled again."""
    make_folder(folder.parent)
    with contextlib.suppress(OSError, ValueError, TypeError):
        now = sizes_in(folder)
        for name, size in dict(json.loads((folder / _SIZES).read_bytes())).items():
            if now.get(name, size) < size:
                announce(f"The cache is damaged: {name} is cut short. Compiling again")
                remove(folder)
                return


def note_sizes(folder: Path) -> None:
    """Stores the sizes of the compiled files. A framework's own indices are left out, since they may shrink."""
    if sizes := {name: size for name, size in sizes_in(folder).items() if name.endswith(".so")}:
        write_atomically(folder / _SIZES, json.dumps(sizes))
