"""Finds out whether the two sides of a comparison really ran their own code."""

import contextlib
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from urllib.parse import unquote, urlsplit

from harness.environments.checkouts import work_tree_of
from harness.environments.projects import PROJECT_FILES, is_source
from harness.environments.sources import source_files
from harness.plan.trees import PYTHONPATH, SCRIPT_KEYS, USE_PROJECT, trees_of
from harness.stages import Planned, RunResult
from harness.system.hashing import hash_file

_MODULES = (".py", ".so")
_CODE = {*_MODULES, ".pyx", ".pxd", ".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".cu", ".rs", ".f90", ".toml", ".cfg"}
# Where a project keeps its packages.
_LAYOUTS = ("", "src", "lib", "python")
_PROJECT_UNUSED = (
    "Neither side imported the project, so both ran the same code. Give a script that imports it, as in "
    "workload.path=bench.py. If only its child processes use the project, import it in the script too."
)


class _Side:
    """Where the code that one side ran came from."""

    def __init__(self, name: str, run: Planned, result: RunResult) -> None:
        self.name, self.run = name, run
        self.scripts = [file.resolve() for key, file in run.spec.users_files().items() if key in SCRIPT_KEYS]
        files = [each["file"] for each in result.modules.values()]
        # A framework that gets a module's export imports none of it, so what the module read counts too.
        model = run.model_dependencies
        files += [each for each in model.files or () if each.endswith(_MODULES)]
        # The files of the modules that it imported from outside its environment.
        self.files = [Path(each).resolve() for each in files]
        # For each top-level name that it imported, a file of that package, wherever it lies.
        self.packages = {package: Path(file).resolve() for package, file in (model.imports | result.packages).items()}
        project = model.environment.project if model.environment else None
        # The checksum of each module in its project's wheel.
        self.wheel = result.project_modules or (project.modules if project else {})


def why_not_apart(sides: Sequence[Planned], results: Sequence[RunResult]) -> str | None:
    """Says which file makes the comparison one of a thing against itself, and the remedy. A comes before B."""
    first, second = map(_Side, "AB", sides, results)
    key = sides[0].versus.key if sides[0].versus else ""
    if key == "project":
        objections = [*_around_the_install(first, second), *_beside_the_install(first, second)]
        if all(each.timings for each in results) and not any(map(_imported_its_project, (first, second))):
            objections.append(_PROJECT_UNUSED)
        return next(iter(objections), None)
    folders = [_folder_named_by(key, run) for run in sides]
    if not (folders[0] and folders[1] and (trees := trees_of(folders[0], folders[1]))):
        return None
    scripts = {*first.scripts, *second.scripts}
    if key not in SCRIPT_KEYS:
        # The script is shared then, and so are the helpers beside it that the other tree lacks.
        return next(_from_the_other_tree(first, second, trees, only_changed=True), None)
    objections = [
        *_from_the_other_tree(first, second, trees, only_changed=False),
        *_from_one_install(first, second, trees),
    ]
    if objections and _code_in(trees[0], trees[1], scripts) == _code_in(trees[1], trees[0], scripts):
        # Either tree stands for both, but for what git ignores, such as an extension that was built in place.
        return next(_from_the_other_tree(first, second, trees, only_changed=True), None)
    return next(iter(objections), None)


def _folder_named_by(key: str, run: Planned) -> Path | None:
    """Returns the folder with the code that the compared key gives this side."""
    framework = run.spec.framework
    if key in SCRIPT_KEYS:
        script = run.spec.users_files().get(key)
        return script.parent if script and (key == "workload.path" or script.suffix == ".py") else None
    if key == PYTHONPATH and (listed := framework.env.get("PYTHONPATH")):
        return Path(listed.split(os.pathsep)[0])
    if key == "framework.python" and framework.python:
        return work_tree_of(framework.python.parent.resolve())
    if key == "framework.source" and run.install.source and run.install.source.kind == "folder":
        return Path(run.install.source.location)
    return None


def _owner(file: Path, trees: Sequence[Path]) -> Path | None:
    """Returns the innermost tree that holds the file, since one may lie inside the other."""
    return max((tree for tree in trees if file.is_relative_to(tree)), key=lambda tree: len(tree.parts), default=None)


def _from_the_other_tree(first: _Side, second: _Side, trees: tuple[Path, Path], *, only_changed: bool) -> Iterator[str]:
    for side, other, (own, others) in ((first, second, trees), (second, first, trees[::-1])):
        # A mere subfolder may use what lies above it, unless it has a copy of its own.
        is_part = own.is_relative_to(others) and not (own / ".git").exists()
        for file in side.files:
            if _owner(file, trees) != others or not is_source(others, file.relative_to(others)):
                continue
            twin = own / file.relative_to(others)
            if only_changed:
                is_crossed = _content(twin) != _content(file) and (twin.exists() or file.suffix == ".so")
            else:
                is_crossed = twin.exists() or not is_part
            if is_crossed:
                yield (
                    f"{side.name} imported {file}, which belongs to {other.name}, so both sides ran that code. "
                    + USE_PROJECT
                )


def _from_one_install(first: _Side, second: _Side, trees: tuple[Path, Path]) -> Iterator[str]:
    """Yields an objection for each package that both trees have, and that a side took from somewhere else."""
    projects = [_projects_in(tree, trees) for tree in trees]
    for side in (first, second):
        for name, file in side.packages.items():
            is_installed = not {"site-packages", "dist-packages"}.isdisjoint(file.parts)
            if _owner(file, trees) and not is_installed:
                continue
            in_both = all(any(_has_package(folder, name) for folder in folders) for folders in projects)
            if in_both or (is_installed and _was_built_from(file, name, projects)):
                yield (
                    f"{side.name} imported {name} from {file} and not from its own tree, so both sides ran one copy. "
                    + USE_PROJECT
                )


def _projects_in(tree: Path, trees: Sequence[Path]) -> list[Path]:
    """Lists the tree, and the folders near its top that hold a Python project."""
    found = (file.parent for name in PROJECT_FILES for depth in ("*", "*/*") for file in tree.glob(f"{depth}/{name}"))
    return [tree, *(folder for folder in found if _owner(folder, trees) == tree)]


def _has_package(project: Path, name: str) -> bool:
    paths = [project / layout / name for layout in _LAYOUTS]
    # In src/, a folder needs no __init__.py to be meant as a package.
    return (project / "src" / name).is_dir() or any(
        (path / "__init__.py").is_file() or path.with_suffix(".py").is_file() for path in paths
    )


def _was_built_from(file: Path, name: str, projects: Sequence[Sequence[Path]]) -> bool:
    """Tells whether a package's installer names a project as its origin. That finds an extension, which has no .py."""
    site = next(folder for folder in file.parents if folder.name.endswith("-packages"))
    for origin in site.glob("*.dist-info/direct_url.json"):
        with contextlib.suppress(OSError, ValueError, KeyError):
            folder = Path(unquote(urlsplit(json.loads(origin.read_bytes())["url"]).path)).resolve()
            listed = origin.with_name("RECORD").read_text(encoding="utf-8").splitlines()
            if any(folder in each for each in projects) and any(n.startswith((f"{name}/", f"{name}.")) for n in listed):
                return True
    return False


def _code_in(tree: Path, other: Path, scripts: set[Path]) -> dict[Path, str | None]:
    """Returns the hash of each source file and of each file in a package, but for the scripts, which may differ."""

    def is_code(file: Path) -> bool:
        in_a_package = any((tree / folder / "__init__.py").exists() for folder in file.parents)
        return (file.suffix in _CODE or in_a_package) and is_source(tree, file)

    own = (file for file in source_files(tree) if _owner(tree / file, (tree, other)) == tree)
    return {file: _content(tree / file) for file in own if tree / file not in scripts and is_code(file)}


def _content(file: Path) -> str | None:
    try:
        return hash_file(file)
    except OSError:
        return None


def _around_the_install(first: _Side, second: _Side) -> Iterator[str]:
    """Yields an objection for each of the project's files that a side took from a working tree."""
    projects = [side.run.project for side in (first, second) if side.run.project]
    if len(projects) < 2 or projects[0].identity == projects[1].identity:
        return
    for side, other in ((first, second), (second, first)):
        for file in side.files:
            if not (module := _module_at(file, [each.folder for each in projects], side.wheel | other.wheel)):
                continue
            # Many wheels hold the benchmarks too, and an unchanged helper is the same from anywhere.
            is_helper = any(file.parent == script.parent for script in side.scripts)
            if is_helper and side.wheel.get(module) == other.wheel.get(module):
                continue
            remedy = (
                "Import it by the name that it has once it is installed."
                if module in side.wheel
                else f"Only the project of {other.name} has that module, so use what both sides have."
            )
            yield f"{side.name} imported {file} from the working tree, and not from its own install. {remedy}"


def _beside_the_install(first: _Side, second: _Side) -> Iterator[str]:
    """Yields an objection for each file that a side took from the other's working tree, though its own differs."""
    for side, other in ((first, second), (second, first)):
        own, others = side.run.project, other.run.project
        if not (own and others) or others.ref:
            continue
        for file in side.files:
            if file in side.scripts or _owner(file, [own.root, others.root]) != others.root:
                continue
            if own.has_another_version(file.relative_to(others.root), file):
                yield (
                    f"{side.name} imported {file} as {other.name} has it, and not its own version, since no install "
                    "holds that file. If it is to be measured, add it to the project's packages. If it only serves "
                    "the benchmark, put the change into the script, or into a new file."
                )


def _imported_its_project(side: _Side) -> bool:
    return any(path.partition("/")[0].partition(".")[0] in side.packages for path in side.wheel)


def _module_at(file: Path, projects: Sequence[Path], wheel: dict[str, int]) -> str | None:
    """Returns the path in the wheel of the module whose source this is."""
    if not (project := _owner(file, projects)):
        return None
    parts = file.relative_to(project).parts
    # A name as plain as tools.py counts only where a project keeps its modules.
    starts = range(len(parts) if "/".join(parts[:-1]) in _LAYOUTS else len(parts) - 1)
    return next((path for start in starts if (path := "/".join(parts[start:])) in wheel), None)
