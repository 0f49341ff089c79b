"""Builds a pinned source into a repaired wheel and its lock, with tools that lie apart from the environment."""

import contextlib
import dataclasses
import json
import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from uv import find_uv_bin

import fixers
from harness.environments.build_keys import build_key, machine_key
from harness.environments.compilers import require_compilers
from harness.environments.download_failures import INDEX_SETTING, explain_download
from harness.environments.installers import Installers, complaint_in
from harness.environments.lock import Lock, read_lock
from harness.environments.mirrors import download_variables
from harness.environments.selection import Selection
from harness.environments.sources import FACTS, SOURCE_TREE, Source, wheel_folder, wheel_in
from harness.environments.variables import with_inherited
from harness.errors import BuildError, UnsupportedError
from harness.system.atomic_files import write_atomically
from harness.system.cache import Announce, fill_once, make_folder
from harness.system.credentials import without_credentials
from harness.system.locations import cache_root
from harness.system.machine import usable_cores
from harness.system.supervise import supervise

_COMPLAINT = re.compile(r"^.*(?:: (?:fatal )?error\b|undefined reference|CMake Error|^\s*\w*Error:).*$", re.MULTILINE)


def obtain_source_lock(selection: Selection, source: Source, announce: Announce, key: str | None = None) -> Lock:
    """Returns the lock of a source's build, which is made once. `key` names the build of an earlier lock."""
    recipe, target = selection.recipe, selection.target
    if source.kind != "wheel" and not target.runs_here:
        raise UnsupportedError(
            f"A source can be built for {target} only on such a machine. Run it there, or give a wheel."
        )
    key = key or build_key(selection, source.identity)

    def fill(folder: Path) -> None:
        announce(f"Building {recipe.title} from {source.label} ({source.identity[:12]})")
        _Build(selection, source, folder, announce).run(key)

    return read_lock(fill_once(wheel_folder(key), fill, announce, what=f"build of {source.label}") / "lock.json")


def compile_cache_of(selection: Selection) -> Path:
    """Returns the folder that this machine's builds share, for a tool such as ccache."""
    return make_folder(cache_root() / "compiled" / f"builds-{machine_key(selection)}")


def run_build_step(
    command: list[str],
    tree: Path,
    tools: Path,
    variables: Mapping[str, str | None],
    installers: Installers,
    label: str,
    listeners: Mapping[int, Callable[[bytes], None]] | None = None,
) -> None:
    """Runs a command in `tree`, and raises BuildError with its first errors. A variable that is None is unset."""
    with download_variables(installers.pip_settings) as mirrored:
        every = {**with_inherited(mirrored, tools), **variables}
        given = {name: value for name, value in every.items() if value is not None}
        process_exit = supervise(command, variables=given, folder=tree, listeners=listeners)
    if process_exit.stopped_for == "interrupt":
        raise KeyboardInterrupt
    output = without_credentials(process_exit.output)
    installers.log += f"== {shlex.join(command)}\n{output}"
    if process_exit.returncode != 0:
        # uv's own error runs over several lines, and ends with a hint that says nothing of the cause.
        own = [complaint_in(output)] if Path(command[0]).name == "uv" else output.strip().splitlines()[-1:]
        lines = _COMPLAINT.findall(output)[:3] or own
        said = " | ".join(line.strip().replace(f"{tree}{os.sep}", "").replace(str(tree), ".")[:400] for line in lines)
        if explained := explain_download(output, INDEX_SETTING):
            said = f"{said.rstrip('.')}. It may be that {explained}"
        program = shlex.join([Path(command[0]).name, *command[1:2]])
        raise BuildError(f"`{program}` failed for {label}: {said}", installers.log)


@contextlib.contextmanager
def _announcing(pipe: Path, announce: Announce) -> Iterator[dict[int, Callable[[bytes], None]]]:
    """Makes a named pipe, and yields the listener that announces each line which is written to it."""

    def tell(data: bytes) -> None:
        for line in data.decode(errors="replace").splitlines():
            announce(line)

    os.mkfifo(pipe)
    # Open for writing too, so that it doesn't end when a writer closes it.
    with pipe.open("r+b", buffering=0) as opened:
        yield {opened.fileno(): tell}


class _Build:
    """One build of a source, in its folder in the cache."""

    def __init__(self, selection: Selection, source: Source, folder: Path, announce: Announce) -> None:
        self._announce = announce
        self._selection, self._recipe, self._source, self._folder = selection, selection.recipe, source, folder
        self._installers = Installers(selection.target, selection.system_version)
        self._work = folder / "work"
        self._tools, self._tree = self._work / "tools", self._work / "source"

    def run(self, key: str) -> None:
        unmended = self._folder / "unmended"
        unmended.mkdir()
        if self._source.kind == "wheel":
            self._source.copy_file(unmended)
        else:
            self._work.mkdir()
            self._source.copy_to(self._tree)
            if self._recipe.verify.source_suite:
                shutil.copytree(
                    self._tree, self._folder / SOURCE_TREE, symlinks=True, ignore=shutil.ignore_patterns(".git")
                )
            self._compile(unmended)
        fixes = self._repair(wheel_in(unmended))
        shutil.rmtree(self._work, ignore_errors=True)
        write_atomically(self._folder / "lock.json", self._lock(key).text)
        write_atomically(self._folder / FACTS, json.dumps({"fixes": fixes}))
        (self._folder / "build.log").write_text(self._installers.log, encoding="utf-8")

    def _compile(self, out: Path) -> None:
        build, installers, python = self._recipe.build, self._installers, self._tools / "bin" / "python"
        installers.install_conda(
            installers.solve_conda([f"python {self._selection.release.python}.*", *build.tools]), self._tools
        )
        installers.add_wheels(build.wheels, python, self._recipe.build_constraints)
        paths = {"python": python, "tools": self._tools, "source": self._tree, "build": self._work / "build"}
        paths |= {"out": out, "files": self._work / "files", "progress": self._work / "progress"}
        if build.files:
            shutil.copytree(self._recipe.folder / build.files, paths["files"])
        if build.compilers:
            paths["cache"] = compile_cache_of(self._selection)
        others = {"jobs": usable_cores(), "variant": self._selection.variant or ""}
        words = {f"{{{name}}}": str(value) for name, value in (paths | others).items()}

        def filled(text: str) -> str:
            return re.sub(r"\{\w+\}", lambda found: words.get(found[0], found[0]), text)

        paths["build"].mkdir()
        variables = {each.variable: each.command for each in require_compilers(self._selection)}
        variables |= {name: filled(value) for name, value in build.variables.items()}

        def run(command: list[str], listeners: Mapping[int, Callable[[bytes], None]] | None = None) -> None:
            run_build_step(command, self._tree, self._tools, variables, installers, self._source.label, listeners)

        with _announcing(paths["progress"], self._announce) as listeners:
            for step in build.steps:
                run([filled(word) for word in step], listeners)
        if made := [file for pattern in build.makes for file in self._work.glob(pattern)]:
            shutil.copy(made[0], out)
        if not any(out.glob("*.whl")):
            (pins := self._work / "pins.txt").write_text("\n".join(self._recipe.build_constraints))
            # With the recipe's own build wheels installed, the backend is one of them.
            isolation = ["--no-build-isolation"] if build.wheels else ["--build-constraints", pins.as_uri()]
            run([find_uv_bin(), "build", "--wheel", "--python", str(python), "--out-dir", str(out), *isolation])

    def _repair(self, wheel: Path) -> list[dict[str, object]]:
        """Writes the repaired wheel into the build's folder, and returns the repairs."""
        # A build for this machine uses its libraries where they lie, as do those of CUDA.
        if wheel.name.endswith("-any.whl") or self._selection.compilers:
            shutil.copy(wheel, self._folder)
            return []
        search = [folder for folder in (self._work / "build", self._tree, self._tools / "lib") if folder.is_dir()]
        try:
            result = fixers.repair_wheel(wheel, self._folder, search=search, allow=self._recipe.allow_fixes, env={})
        except fixers.FixersError as error:
            raise BuildError(f"Repairing {wheel.name} failed: {error}", self._installers.log) from None
        if result.wheel is None:
            first = result.remaining.errors[0]
            raise BuildError(
                f"{wheel.name} can't be made to load. {first.message} {first.remedy}", self._installers.log
            )
        vendored = [{"kind": "vendored", "file": name, "change": "copy into the wheel"} for name in result.vendored]
        return [*(repair.to_json() for repair in result.repairs), *vendored]

    def _lock(self, key: str) -> Lock:
        selection, wheel = self._selection, wheel_in(self._folder)
        name, version = wheel.name.split("-")[:2]
        if not self._recipe.version_among({name: version}):
            raise BuildError(
                f"{self._source.label} gives the package {name}, not {self._recipe.title}. Check framework.source."
            )
        source = {"kind": self._source.kind, "identity": self._source.identity, "build": key}
        if self._recipe.build.sdist:
            # The recipe's own lock has all the other packages.
            return selection.lock_of(version, selection.release.python, [], []).replace(source=source)
        # The wheel takes the place of the framework's own release.
        selection = dataclasses.replace(selection, from_source=True)
        python, recipe, wanted = selection.release.python, self._recipe, [*selection.wheels, wheel.as_uri()]
        conda = self._installers.solve_conda([f"python {python}.*", *selection.conda])
        wheels = self._installers.solve_wheels(
            wanted, python, recipe.build_constraints, own=True, skipped=recipe.leaves_out
        )
        return selection.lock_of(version, python, conda, wheels).replace(source=source)
