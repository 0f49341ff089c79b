"""Calls py-rattler and uv, and keeps what they print."""

import contextlib
import functools
import json
import os
import re
import sys
import tempfile
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path

from uv import find_uv_bin

from harness.environments.download_failures import CHANNEL_SETTING, INDEX_SETTING, explain_download
from harness.environments.lock import CondaPackage, Lock, Wheel
from harness.environments.mirrors import PipSettings, ask_pip, download_variables
from harness.environments.targets import Target, hosts_version
from harness.errors import BuildError, DownloadError
from harness.system.cache import fill_once
from harness.system.credentials import without_credentials
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import PACKAGE, cache_root
from harness.system.supervise import run_tool, stall_advice

_REASON_LENGTH = 400


class Installers:
    """Resolves and installs packages for one target. `log` gathers what the installers print."""

    def __init__(self, target: Target, system_version: str) -> None:
        self._target, self._system_version = target, system_version
        self.log = ""

    @functools.cached_property
    def pip_settings(self) -> PipSettings:
        return ask_pip()

    def solve_conda(self, specs: Sequence[str]) -> list[CondaPackage]:
        """Resolves conda's specs to packages."""
        with tempfile.TemporaryDirectory() as scratch:
            result = Path(scratch, "solved.json")
            self._conda("solve", result, self._system_version, *specs, doing=f"Resolving {', '.join(specs)}")
            return [CondaPackage(**package) for package in json.loads(result.read_text())]

    def install_conda(self, packages: Sequence[CondaPackage], prefix: Path) -> None:
        """Installs exactly these packages from conda-forge."""
        self._with_packages("install", packages, prefix, "Installing from conda-forge")

    def unpack_conda(self, packages: Sequence[CondaPackage], folder: Path) -> None:
        """Downloads these packages from conda-forge, and unpacks all of each into a subfolder of its name."""
        self._with_packages("unpack", packages, folder, "Downloading from conda-forge")

    def _with_packages(self, action: str, packages: Sequence[CondaPackage], folder: Path, doing: str) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            listing = Path(scratch, "packages.json")
            listing.write_text(json.dumps([package.as_dict() for package in packages]))
            self._conda(action, listing, str(folder), doing=doing)

    def solve_wheels(
        self,
        requirements: Sequence[str],
        python: str,
        build_constraints: Sequence[str],
        *,
        own: bool = False,
        pins: Sequence[str] = (),
        preferred: Sequence[str] = (),
        skipped: Sequence[str] = (),
        interpreter: Path | None = None,
    ) -> list[Wheel]:
        """Resolves requirements to wheels. With `own`, one is a wheel that was built here, and is not listed.

        `pins` hold a package to a version if it is needed at all, and so do the `preferred` ones unless they conflict.
        What is `skipped` brings nothing with it. An `interpreter` of that version saves installing one.
        """
        if not requirements:
            return []
        named = ", ".join(each.rpartition("/")[2] for each in requirements)

        def solve(constraints: Sequence[str]) -> str:
            with tempfile.TemporaryDirectory() as scratch:
                wanted, result = Path(scratch, "wanted.in"), Path(scratch, "pylock.toml")
                wanted.write_text("\n".join(requirements))
                options = _file_option(scratch, "constraints", constraints)
                options += _file_option(scratch, "overrides", [f"{name}; os_name == 'none'" for name in skipped])
                self._uv(
                    ["compile", "--quiet", wanted, "--output-file", result, "--python-version", python, *options],
                    interpreter or _host_python(python),
                    build_constraints,
                    doing=f"Resolving {named} for Python {python} on {self._target}",
                    built_here=own,
                )
                return result.read_text()

        try:
            solved = solve([*pins, *preferred])
        except BuildError as error:
            if isinstance(error, DownloadError) or not preferred:
                raise
            solved = solve(pins)
        return [
            Wheel(
                name=package["name"],
                version=package["version"],
                sha256=sorted(file["hashes"]["sha256"] for file in package.get("wheels") or [package["sdist"]]),
                sdist=not package.get("wheels"),
            )
            for package in tomllib.loads(solved).get("packages", [])
            if "archive" not in package
        ]

    def make_venv(self, python: Path, prefix: Path) -> Path:
        """Makes an empty venv, and returns its Python."""
        options = ("--quiet", "--no-project", "--allow-existing")
        self._run([find_uv_bin(), "venv", *options, "--python", python, prefix], {}, f"Making a venv of {python}")
        return prefix / "bin" / "python"

    def add_wheels(self, wanted: Sequence[str], python: Path, pins: Sequence[str], target: Path | None = None) -> None:
        """Installs tools for a build or a test suite, which no lock holds."""
        if not wanted:
            return
        with tempfile.TemporaryDirectory() as scratch:
            options = [*_file_option(scratch, "constraints", pins), *([f"--target={target}"] if target else [])]
            command: list[str | Path] = [find_uv_bin(), "pip", "install", "--python", python, *options, "--", *wanted]
            self._run(command, {}, f"Installing {', '.join(wanted)}")

    def install_wheels(self, lock: Lock, prefix: Path, own: Path | None = None) -> None:
        """Installs a lock's wheels by their hashes, and the `own` wheel that was built from its source."""
        if not (lock.wheels or own):
            return
        # Copies, since an edit to a hard link would reach uv's cache and every later environment.
        arguments: list[str | Path] = ["--link-mode", "clone" if sys.platform == "darwin" else "copy"]
        if self._target.runs_here and (python := prefix / "bin" / "python").exists():
            arguments += [] if "UV_COMPILE_BYTECODE" in os.environ else ["--compile-bytecode"]
        else:
            builds = any(wheel.sdist for wheel in lock.wheels)
            python = _host_python(lock.python) if builds else Path(sys.executable)
            site_packages = prefix / "lib" / f"python{lock.python}" / "site-packages"
            arguments += ["--target", site_packages, "--python-version", lock.python]
        with tempfile.TemporaryDirectory() as scratch:
            pinned = Path(scratch, "pinned.txt")
            built = f"{own.name.partition('-')[0]} @ {own.as_uri()} --hash=sha256:{hash_file(own)}" if own else ""
            pinned.write_text("".join(_requirement_line(wheel) for wheel in lock.wheels) + built)
            self._uv(
                ["install", "--no-deps", "--require-hashes", "--requirements", pinned, *arguments],
                python,
                lock.build_constraints,
                doing="Installing wheels",
                built_here=bool(own),
            )

    def _conda(self, action: str, file: Path, *arguments: str, doing: str) -> None:
        command: list[str | Path] = [sys.executable, "-m", "harness.environments.conda_process", action, file]
        search_path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(PACKAGE.parent)]))
        command += [self._target.conda_subdir, *arguments]
        self._run(command, {"PYTHONPATH": search_path}, doing, CHANNEL_SETTING)

    def _uv(
        self,
        arguments: list[str | Path],
        python: Path,
        build_constraints: Sequence[str],
        doing: str,
        built_here: bool,
    ) -> None:
        system_version = (hosts_version(self._target) if built_here else None) or self._system_version
        variables = {"MACOSX_DEPLOYMENT_TARGET": system_version} if self._target.platform == "mac" else {}
        with tempfile.TemporaryDirectory() as scratch:
            options = _file_option(scratch, "build-constraints", build_constraints)
            options += ["--python", str(python), "--python-platform", self._target.uv_platform(system_version)]
            self._run([find_uv_bin(), "pip", *arguments, *options], variables, doing)

    def _run(
        self, command: Sequence[str | Path], variables: dict[str, str], doing: str, setting: str = INDEX_SETTING
    ) -> None:
        with download_variables(self.pip_settings) as mirrored:
            process_exit = run_tool(command, variables=os.environ | mirrored | variables, downloads=True)
        output = without_credentials(process_exit.output)
        self.log += f"== {doing}\n{output}"
        if process_exit.stopped_for == "stall":
            raise BuildError(f"{doing} failed: {stall_advice()}", self.log)
        if process_exit.returncode != 0:
            if explained := explain_download(output, setting):
                raise DownloadError(f"{doing} failed: {explained}", self.log)
            raise BuildError(f"{doing} failed: {complaint_in(output)}", self.log)


@contextlib.contextmanager
def with_remedy(remedy: str) -> Iterator[None]:
    """Adds a remedy to a BuildError. A failed download has its own."""
    try:
        yield
    except DownloadError:
        raise
    except BuildError as error:
        raise BuildError(f"{error} {remedy}", error.log) from None


def _file_option(folder: str, name: str, lines: Sequence[str]) -> list[str]:
    """Writes the lines to a file, and returns uv's option that names it. Without lines there is none."""
    (file := Path(folder, f"{name}.txt")).write_text("\n".join(lines))
    return [f"--{name}", str(file)] if lines else []


def conda_tool(*specs: str) -> Path:
    """Returns the prefix of programs from conda-forge for this host, and installs them if need be."""

    def install(folder: Path) -> None:
        host = Installers(Target.host(), "2.28" if Target.host().platform == "linux" else "11.0")
        host.install_conda(host.solve_conda(specs), folder / "prefix")

    name = f"{specs[0].split()[0]}-{hash_data([specs, str(Target.host())])[:10]}"
    return fill_once(cache_root() / "tools" / name, install) / "prefix"


def _host_python(version: str) -> Path:
    """Returns a Python of this version for uv to build sdists with."""
    return conda_tool(f"python {version}.*") / "bin" / "python"


def _requirement_line(wheel: Wheel) -> str:
    return f"{wheel.name}=={wheel.version} " + " ".join(f"--hash=sha256:{each}" for each in wheel.sha256) + "\n"


def complaint_in(output: str) -> str:
    """Returns the installer's error on one line. It keeps both ends, which name the package and the cause."""
    start = re.search(r"^\s*(error:|\N{MULTIPLICATION SIGN})", output, re.MULTILINE)
    said = " ".join(re.sub(r"[\u2500-\u25ff]", " ", output[start.end() if start else 0 :]).split())
    if len(said) > _REASON_LENGTH:
        said = f"{said[: _REASON_LENGTH * 3 // 4]} ... {said[-_REASON_LENGTH // 4 :]}"
    return (said.rstrip(".") or "it ended without a message") + "."
