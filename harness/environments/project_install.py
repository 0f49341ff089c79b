"""Builds a project's wheel as pip would, and installs it over a framework's environment, which stays as it is.

One layer holds the requirements, and serves every commit that has the same. Another holds the project's wheel.
"""

import ast
import contextlib
import email
import re
import shutil
import tomllib
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from uv import find_uv_bin

from harness.environments.environment import ENVIRONMENTS, Environment, InstalledProject
from harness.environments.layers import STARTUP, Base, examine_base, join_to_base
from harness.environments.lock import Lock
from harness.environments.project_requirements import lock_requirements
from harness.environments.projects import PROJECT_FILES, Project, no_project
from harness.environments.recipe import Recipe
from harness.environments.source_builds import run_build_step
from harness.environments.sources import HOOK_VARIABLES, wheel_folder, wheel_in
from harness.environments.verification import verify_import
from harness.errors import BuildError, LoadError, UsageError
from harness.frozen import Frozen
from harness.system.cache import Announce, fill_once, hold
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root

_MODULE = re.compile(r"(\w+/)*\w+(\.pyc?|(\.[\w-]+)?\.so)")


class ProjectWheel(Frozen):
    """A project's wheel, with what its metadata says."""

    file: Path
    name: str
    version: str
    requires: list[str]
    # The checksum of each file that can be imported, by its path in site-packages.
    modules: dict[str, int]

    @property
    def top_level(self) -> list[str]:
        return sorted({re.split(r"[/.]", each)[0] for each in self.modules})


def install_project(
    project: Project,
    recipe: Recipe,
    environment: Environment,
    announce: Announce,
    given: Lock | None = None,
    *,
    thorough: bool = False,
) -> Environment:
    """Returns the environment with the project's layers over it. `given` is a replay's lock of the requirements."""
    base = examine_base(recipe, environment)
    wheel = _obtain_wheel(project, base, announce)
    lock = lock_requirements(wheel.name, wheel.requires, base, announce, given)

    def layer(name: str, content: object, fill: Callable[[Path], None]) -> Path:
        key = hash_data([base.identity, lock.sha256, hash_file(STARTUP), content])[:10]
        hold(folder := cache_root() / ENVIRONMENTS / f"project-{wheel.name}-{name}-{key}")
        return fill_once(folder, fill, announce, what=f"install of {project.label}", thorough=thorough)

    def fill_requirements(folder: Path) -> None:
        announce(f"Installing the requirements of {wheel.name}; later runs reuse them")
        _install_requirements(folder, lock, base, wheel.name)

    under = [layer("requirements", None, fill_requirements)] if lock.wheels else []
    own = layer(project.identity[:12], hash_file(wheel.file), lambda at: _install_wheel(at, wheel, lock, base, under))
    return environment.replace(
        python=own / "bin" / "python",
        packages=environment.packages | lock.packages | {wheel.name: wheel.version},
        project=InstalledProject(wheel.name, wheel.version, lock, (own, *under), wheel.modules),
    )


def _install_requirements(folder: Path, lock: Lock, base: Base, project: str) -> None:
    installers = base.installers()
    python = base.make_layer(folder, installers)
    installers.install_wheels(lock, folder)
    join_to_base(folder, base)
    if covered := [f"{each.name} {each.version}" for each in lock.wheels if each.name in base.installed]:
        remedy = f"{project} needs {', '.join(covered)}. Change its requirements, or the build of {base.recipe.title}."
        try:
            verify_import(base.recipe, python, base.variables, [remedy], installers.log)
        except LoadError as error:
            raise BuildError(str(error), error.log) from None


def _install_wheel(folder: Path, wheel: ProjectWheel, lock: Lock, base: Base, under: Sequence[Path]) -> None:
    installers = base.installers()
    base.make_layer(folder, installers)
    installers.install_wheels(lock.replace(wheels=[]), folder, wheel.file)
    join_to_base(folder, base, under, wheel.top_level)


def _obtain_wheel(project: Project, base: Base, announce: Announce) -> ProjectWheel:
    """Returns the project's wheel for this base, and builds it if the cache lacks it."""

    def fill(folder: Path) -> None:
        announce(f"Building {project.label} ({project.identity[:12]})")
        _build_wheel(project, base, folder)

    folder = wheel_folder(hash_data(["project", project.identity, base.identity])[:16])
    wheel = _read_wheel(wheel_in(fill_once(folder, fill, announce, what=f"build of {project.label}")))
    if not wheel.modules:
        raise BuildError(
            f"The wheel of {project.label} holds no module, so nothing of it would be measured. "
            "List its packages in pyproject.toml."
        )
    return wheel


def _build_wheel(project: Project, base: Base, folder: Path) -> None:
    work, installers = folder / "work", base.installers()
    try:
        project.copy_to(work / "source")
    except UsageError as error:
        raise BuildError(str(error)) from None
    tree, prefix, python = work / "source" / project.subfolder, base.environment.prefix, base.environment.python
    if not any((tree / name).is_file() for name in PROJECT_FILES):
        raise BuildError(no_project(project.label))
    options = []
    if (tools := _tools_beside_the_framework(tree, base)) is not None:
        # An extension must be compiled against the very build of the framework that will load it.
        prefix, options = work / "tools", ["--no-build-isolation"]
        python = base.make_layer(prefix, installers)
        installers.add_wheels(tools, python, pins=())
        join_to_base(prefix, base)
    command = [find_uv_bin(), "build", "--wheel", "--python", str(python), "--out-dir", str(folder), *options]
    variables: dict[str, str | None] = {"PYTHONDONTWRITEBYTECODE": "1", **dict.fromkeys(HOOK_VARIABLES)}
    run_build_step(command, tree, prefix, variables, installers, project.label)
    shutil.rmtree(work, ignore_errors=True)
    (folder / "build.log").write_text(installers.log, encoding="utf-8")


def _tools_beside_the_framework(tree: Path, base: Base) -> list[str] | None:
    """Returns the build's other requirements if it needs the framework, and None if it can run in isolation."""
    declared = [Requirement("setuptools")]
    # uv says best what is wrong with the file.
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        listed = tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8-sig"))["build-system"]["requires"]
        declared = [Requirement(each) for each in listed]
    others = [str(each) for each in declared if canonicalize_name(each.name) not in base.recipe.package]
    return others if len(others) < len(declared) or base.recipe.module in _imports_of(tree / "setup.py") else None


def _imports_of(file: Path) -> set[str]:
    names = []
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [each.name for each in node.names]
            elif isinstance(node, ast.ImportFrom):
                names.append(node.module or "")
    return {name.partition(".")[0] for name in names}


def _read_wheel(file: Path) -> ProjectWheel:
    with zipfile.ZipFile(file) as archive:
        checksums = {each.filename: each.CRC for each in archive.infolist()}
        listing = next(name for name in checksums if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
        metadata = email.message_from_string(archive.read(listing).decode(errors="replace"))
    files = {re.sub(r"^[^/]+\.data/(pure|plat)lib/", "", name): each for name, each in checksums.items()}
    return ProjectWheel(
        file=file,
        name=canonicalize_name(metadata["Name"]),
        version=metadata["Version"],
        requires=metadata.get_all("Requires-Dist", []),
        modules={path: each for path, each in files.items() if _MODULE.fullmatch(path)},
    )
