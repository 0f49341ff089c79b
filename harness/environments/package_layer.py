"""Installs what framework.packages adds to a lock in a layer, over the environment of the lock without them."""

import contextlib
import os
import re
from pathlib import Path

import fixers
from harness.environments.environment import COMPILED, Environment
from harness.environments.layers import STARTUP, Base, examine_base, join_to_base, site_packages
from harness.environments.lock import Lock
from harness.environments.recipe import Recipe, Verify
from harness.environments.verification import verify_import
from harness.system.cache import Announce, fill_once, hold
from harness.system.hashing import hash_data, hash_file


class CannotShareError(Exception):
    """Says why a layer would not behave as a whole build does."""


def added_packages(lock: Lock, base: Lock) -> Lock:
    """Returns the lock of what `lock` adds to `base`. Raises CannotShareError unless a layer can hold that."""
    if lock.replace(conda=base.conda, wheels=base.wheels).content != base.content:
        raise CannotShareError("it was locked for another release or system")
    # The old version would stay in sight, and native libraries find each other by relative paths.
    if changed := [each.name for each in base.entries if each not in lock.entries]:
        raise CannotShareError(f"it changes {', '.join(changed)}")
    conda = [each for each in lock.conda if each not in base.conda]
    if noarch := [each.name for each in conda if each.noarch == "python"]:
        raise CannotShareError(f"conda installs {noarch[0]} only beside its own Python")
    return lock.replace(conda=conda, wheels=[each for each in lock.wheels if each not in base.wheels])


def edited_file(folder: Path) -> str | None:
    """Returns a file of the environment in `folder` that was written after its build. Bytecode doesn't count."""
    with contextlib.suppress(FileNotFoundError):
        # The time of change can't be set back, as `cp -p` does with the time of modification.
        built = (folder / "finished").stat().st_ctime
        for parent, _, names in os.walk(folder / "prefix"):
            for name in () if parent.endswith("__pycache__") else names:
                if os.lstat(file := f"{parent}/{name}").st_ctime > built:
                    return file
    return None


def obtain_layer(
    recipe: Recipe, lock: Lock, added: Lock, base: Environment, announce: Announce, *, thorough: bool
) -> Environment:
    """Returns the environment of `lock` as a layer of the `added` packages over `base`. It is built at most once."""
    title = f"{recipe.title} {lock.version}"
    if base.verification["unmended"]:
        raise CannotShareError(f"its packages may hold a library that {title} lacks")

    def fill(folder: Path) -> None:
        announce(f"Building a layer over {title} for the added packages; later runs reuse it")
        _install(added, examine_base(recipe, base), folder)

    # A layer holds its base's path, and one cache may be reached by several paths.
    key = hash_data([added.entries, hash_file(STARTUP), base.prefix])[:10]
    # By this name it is listed under its base, and pruned with it.
    hold(folder := Path(f"{base.prefix.parent}-plus-{key}"))
    fill_once(folder, fill, announce, what=f"layer over {title}", thorough=thorough)
    return base.replace(
        prefix=folder / "prefix",
        python=folder / "prefix" / "bin" / "python",
        compile_cache=folder / COMPILED,
        lock=lock,
        packages=lock.packages,
        base_prefix=base.prefix,
    )


def _install(added: Lock, base: Base, folder: Path) -> None:
    """Fills a layer, and checks that it works as it is. No repair is made, since one might reach into the base."""
    installers, prefix = base.installers(), folder / "prefix"
    if added.conda:
        # Their libraries find the base's through the search path of its Python, which runs the layer.
        installers.install_conda(added.conda, prefix)
    python = base.make_layer(prefix, installers)
    installers.install_wheels(added, prefix)
    if split := _split_package(site_packages(prefix), site_packages(base.environment.prefix)):
        raise CannotShareError(f"its packages write into {split}")
    if beside := _file_under_the_prefix(site_packages(prefix)):
        raise CannotShareError(f"its packages would look for {beside} under sys.prefix, which is the base's")
    join_to_base(prefix, base)
    recipe = base.recipe
    # The fixers see only the layer. A linked package uses what the framework has loaded, so its import decides.
    linked = [name for name in added.packages if name in recipe.linked_packages]
    plan = fixers.fix(prefix, allow=recipe.allow_fixes, env={}, dry_run=True)
    broken = [file for error in plan.found.errors for file in error.files if set(linked).isdisjoint(Path(file).parts)]
    if faulty := [*broken, *(repair.file for repair in plan.repairs)]:
        raise CannotShareError(f"{Path(faulty[0]).name} would not load in a layer")
    check = Verify(quick="\n".join([recipe.quick_check, *(f"import {name}" for name in linked)]))
    verify_import(recipe.replace(verify=check), python, base.variables, [], installers.log)
    (folder / "build.log").write_text(installers.log, encoding="utf-8")


def _file_under_the_prefix(site: Path) -> str | None:
    """Returns a library or a data file that a wheel has put outside site-packages. Manuals don't count."""
    records = "".join(each.read_text(encoding="utf-8") for each in site.glob("*.dist-info/RECORD"))
    found = re.search(
        r"^(?:\.\./){3}((?:lib|etc|share(?!/(?:man|doc|licenses)/))/[^,]+)|^\.\./\.\./([^./][^,]+)",
        records,
        re.MULTILINE,
    )
    return found and (found[1] or f"lib/{found[2]}")


def _split_package(layer: Path, base: Path) -> Path | None:
    """Returns a module or package of `base` that `layer` has files of too. Python joins only namespace packages."""
    for ours in layer.iterdir():
        if ours.name != "__pycache__" and (theirs := base / ours.name).exists():
            if theirs.is_file() or any((each / "__init__.py").exists() for each in (ours, theirs)):
                return theirs
            if inner := _split_package(ours, theirs):
                return inner
    return None
