"""Exports a mended environment as a folder of wheels that plain pip installs with no network."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from harness.environments.environment import Environment
from harness.environments.export_readme import instructions
from harness.environments.export_variables import write_variables_wheel
from harness.environments.lock import Lock
from harness.environments.recipe import Recipe
from harness.environments.repacking import Installed
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.errors import UsageError
from harness.system.hashing import hash_file
from harness.system.locations import cache_root


def require_wheels_only(recipe: Recipe, lock: Lock, device: str) -> None:
    """Refuses an environment that has more from conda-forge than its Python, since pip can't install that."""
    specs = select(recipe, Target.named(lock.target), lock.version, device).conda
    asked = {re.split(r"[\s=<>!~\[]", spec)[0] for spec in specs}
    if names := [each.name for each in lock.conda if each.name in asked]:
        remedy = "Use `rigbench pack RUN --to DIR`, which carries Python and conda's packages."
        if any(len(each) == 1 for each in recipe.cannot_pack):
            remedy = "`rigbench pack` can't carry it either. Run `rigbench env build` on the other machine."
        raise UsageError(
            f"This build of {recipe.title} has {', '.join(sorted(names))} from conda-forge, and an export holds only "
            f"wheels. {remedy}"
        )


def require_unused(folder: Path) -> None:
    """Refuses a path that is neither new nor an empty folder."""
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is there already, and not an empty folder. Name a new one.")


def export_environment(recipe: Recipe, environment: Environment, folder: Path) -> None:
    """Writes an environment's wheels, its lock and instructions as a new or empty folder, whole or not at all."""
    lock = environment.lock
    assert lock
    installed = _installed_in(environment, lock)
    with _draft_of(folder) as draft:
        (wheels := draft / "wheels").mkdir()
        # Only what was compiled here can name this machine's folders.
        published = {each.name for each in lock.wheels if not each.sdist}
        files = [
            each.repack(wheels, recipe.leaves_out, () if each.name in published else _build_folders())
            for each in installed
        ]
        files.append(write_variables_wheel(recipe, lock, wheels))
        pins = ["{}=={}".format(*file.name.split("-")[:2]) + f" --hash=sha256:{hash_file(file)}\n" for file in files]
        (draft / "requirements.txt").write_text("".join(pins), encoding="utf-8")
        (draft / "lock.json").write_text(lock.text, encoding="utf-8")
        (draft / "README.txt").write_text(instructions(recipe, environment, lock, installed), encoding="utf-8")


@contextlib.contextmanager
def _draft_of(folder: Path) -> Iterator[Path]:
    """Yields a folder to write into, whose files become those of `folder` once all are written."""
    with tempfile.TemporaryDirectory(dir=folder.resolve().parent, prefix=".export-") as scratch:
        (draft := Path(scratch, "export")).mkdir()
        yield draft
        require_unused(folder)
        if not folder.exists():
            draft.rename(folder)
            return
        # An empty folder stays the one that it is, since it may be a mount point or a shell's working directory.
        names = [entry.name for entry in draft.iterdir()]
        try:
            for name in names:
                shutil.move(draft / name, folder)
        except BaseException:
            for name in names:
                shutil.rmtree(folder / name) if (folder / name).is_dir() else (folder / name).unlink(missing_ok=True)
            raise


def _installed_in(environment: Environment, lock: Lock) -> list[Installed]:
    """Lists the packages of an environment, and of its base if it is a layer."""
    found, is_flat = [], not Target.named(lock.target).runs_here
    for prefix in environment.prefixes:
        site = prefix / "lib" / f"python{lock.python}" / "site-packages"
        found += [Installed(each, prefix, site, is_flat) for each in metadata.distributions(path=[str(site)])]
    return sorted(found, key=lambda each: each.name)


def _build_folders() -> list[Path]:
    """Returns the folders under which Rigbench and uv compile packages."""
    users_cache = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    folders = [cache_root(), Path(os.environ.get("UV_CACHE_DIR") or Path(users_cache, "uv"))]
    return [*folders, *(each.resolve() for each in folders)]
