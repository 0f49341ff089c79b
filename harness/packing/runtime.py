"""Copies a Python and its packages into a pack, without what only building needed, and mends them there."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement

import fixers
from harness.environments.environment import Environment
from harness.environments.lock import Lock
from harness.environments.recipe import Recipe
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.errors import RigbenchError
from harness.packed.manifest import PYTHON
from harness.packing.additions import obtain_additions
from harness.packing.packages import Package, installed_packages, needed_packages
from harness.packing.privacy import unpin_from_cache
from harness.packing.support import imports_in, own_sources
from harness.stages import Planned
from harness.system.cache import Announce
from harness.system.supervise import run_tool

_LEFT_OUT = re.compile(
    r"""
    (bin|sbin)/(?!python3\.\d\d$|python3\.[89]$|torch_shm_manager$).*
    | (include|compiler_compat|man|\w+-conda-linux-gnu)/.*
    | share/(doc|info|man|gdb|terminfo|aclocal|cmake|pkgconfig|locale)/.*
    | (lib/cmake|lib/pkgconfig|etc/conda|ssl/misc)/.*
    | .*\.(a|la|pyc|pyi|pxd|pyx|h|hpp|cuh|cmake) | lib/[^/]*\.sh | lib/python3\.1
    | lib/lib(python3|itm|mkl_(blacs|scalapack|cdft)|omptarget|archer|ompd|protoc)[^/]*
    | lib/lib(mkl_(gf_|intel_ilp64|tbb_thread)|protobuf-lite|sleef(quad|gnuabi|scalar))[^/]*
    | lib/python[\d.]+/(
        (config-[^/]*|ensurepip|idlelib|lib2to3|test|tkinter|turtledemo|curses|pydoc_data)/.* | turtle\.py
        | _sysconfigdata[^/]*\.orig | lib-dynload/(_test|_xx|xx|_ctypes_test|_tkinter|_curses|readline)[^/]*
        | site-packages/(bin/.* | conda-site\.pth | .*/tests/.* | [^/]*\.dist-info/(direct_url|uv_cache|uv_build)\.json)
    )
    """,
    re.VERBOSE,
)
_COMPILE = """
import py_compile, sys
for name in open(sys.argv[1], encoding="utf-8").read().splitlines():
    py_compile.compile(name, dfile=name, invalidation_mode=py_compile.PycInvalidationMode.CHECKED_HASH)
"""


def fill_runtime(
    run: Planned, environment: Environment, requirements: Sequence[str], pack: Path, announce: Announce
) -> list[Package]:
    """Fills the pack's python/ with those of an environment's packages that its code needs, and returns them."""
    lock, recipe = environment.lock, run.recipe
    assert lock
    target = Target.named(lock.target)
    prefixes = [*(environment.project.layers if environment.project else ()), *environment.prefixes]
    present = {each.name for each in installed_packages(prefixes)}
    prefixes.append(obtain_additions(lock, requirements, present, announce))
    announce(f"Copying Python {lock.python} and {recipe.title} {lock.version} for {target}")
    own = select(recipe, target, lock.version, run.spec.device.name).wheels
    wanted = [each for each in own if Requirement(each).name not in recipe.packs_without]
    wanted += [*requirements, *recipe.package, *(run.spec.framework.packages or ())]
    modules = {each.partition(".")[0] for each in imports_in(own_sources(pack), only_at_the_top=True)}
    packages = needed_packages(installed_packages(prefixes), wanted, {"numpy", *modules}, target, lock.python)
    _copy_and_mend(packages, recipe, pack)
    return packages


def _copy_and_mend(packages: Sequence[Package], recipe: Recipe, pack: Path) -> None:
    shutil.rmtree(prefix := pack / PYTHON, ignore_errors=True)
    for package in packages:
        kept = [name for name in package.files if not (_LEFT_OUT.fullmatch(name) or _is_left_out(name, recipe))]
        for name in kept:
            _copy(package.prefix, name, prefix / name)
        for record in (name for name in kept if name.endswith(".dist-info/RECORD")):
            _shorten_record(prefix / record)
    _remove_dead_links(prefix)
    (site,) = prefix.glob("lib/python*/site-packages")
    # This lets a user's own code import inference.py.
    (site / "pack.pth").write_text(os.path.relpath(pack, site) + "\n")
    (python,) = prefix.glob("bin/python3.*")
    python.rename(python.with_name("python3"))
    try:
        fixers.fix(pack, allow=recipe.allow_fixes, env={}, self_contained=True, journal=False)
    except fixers.FixersError as error:
        raise RigbenchError(f"Nothing was packed, since mending {recipe.title} failed: {error}") from None


def _is_left_out(name: str, recipe: Recipe) -> bool:
    inside = name.partition("site-packages/")[2]
    return any(inside.startswith(each) for each in recipe.packs_without if "/" in each)


def _copy(prefix: Path, name: str, target: Path) -> None:
    source = prefix / name
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if source.is_symlink():
        target.symlink_to(source.readlink())
    elif source.is_file():
        shutil.copy(source, target)
        target.chmod(target.stat().st_mode | 0o600)
        unpin_from_cache(target, prefix)


def _shorten_record(file: Path) -> None:
    """Takes the files that were left out off a package's list. Its scripts' hashes would tell where it was built."""
    site = file.parent.parent
    rows = file.read_text(encoding="utf-8").splitlines(keepends=True)
    kept = [row for row in rows if (site / row.rsplit(",", 2)[0].strip('"')).exists()]
    file.write_text("".join(sorted(kept)), encoding="utf-8")


def _remove_dead_links(prefix: Path) -> None:
    for parent, folders, names in os.walk(prefix):
        for path in (Path(parent, name) for name in (*folders, *names)):
            if path.is_symlink() and not path.exists():
                path.unlink()


def require_self_contained(pack: Path) -> None:
    """Refuses a pack in which a library, a link or a script reaches outside."""
    if errors := fixers.check(pack, env={}, self_contained=True).errors:
        said = f"{errors[0].message} {errors[0].remedy}".replace(f"{pack}/", "")
        raise RigbenchError(f"Nothing was packed, since it would not be self-contained. {said}")


def compile_modules(stand_in: Environment, lock: Lock, modules: Sequence[Path], pack: Path) -> None:
    """Writes the bytecode of the modules that the pack loads, since it may not be able to where it lands."""
    if not str(stand_in.python_version).startswith(f"{lock.python}."):
        return
    names = [str(each.relative_to(pack)) for each in modules if each.exists()]
    (listing := pack.with_name("modules.txt")).write_text("\n".join(names), encoding="utf-8")
    # With a fixed seed, sets are written in the same order each time.
    variables = {"PYTHONHASHSEED": "0"}
    run_tool([stand_in.python, "-s", "-S", "-B", "-c", _COMPILE, listing], variables=variables, folder=pack)
