"""Finds this machine's compilers, for a build that is made for its own CPU."""

import functools
import os
import shlex
import shutil

from harness.environments.selection import Selection
from harness.environments.targets import Target
from harness.errors import BuildError, UnsupportedError
from harness.frozen import Frozen
from harness.system import machine

# By language: the variable that names a compiler, and the usual programs.
_COMPILERS = {
    "c": ("CC", ("cc", "gcc", "clang")),
    "c++": ("CXX", ("c++", "g++", "clang++")),
    "cuda": ("CUDACXX", ("$CUDA_HOME/bin/nvcc", "$CUDA_PATH/bin/nvcc", "nvcc", "/usr/local/cuda/bin/nvcc")),
}


class Compiler(Frozen):
    """A compiler that runs."""

    variable: str
    command: str
    # What it prints for --version.
    version: str


def require_compilers(selection: Selection) -> list[Compiler]:
    """Returns the compilers that a selection's build needs. Raises unless this machine can make that build."""
    recipe, target = selection.recipe, selection.target
    if recipe.build.compilers and target != Target.host():
        raise UnsupportedError(
            f"{recipe.title} is compiled for the CPU that runs it, so it can't be prepared for {target} here. "
            "Start Rigbench on such a machine."
        )
    found = []
    for language in selection.compilers:
        variable, programs = _COMPILERS[language]
        if not (compiler := _find(variable, os.environ.get(variable), programs)):
            raise BuildError(f"{recipe.title} is built from source, and {_advice(language, variable)}")
        found.append(compiler)
    return found


@functools.cache
def _find(variable: str, named: str | None, programs: tuple[str, ...]) -> Compiler | None:
    try:
        commands = [shlex.split(named)] if named and named.strip() else [[os.path.expandvars(x)] for x in programs]
    except ValueError:
        return None
    for program, *flags in commands:
        # A Mac has stand-ins that only offer to install a compiler.
        if (path := shutil.which(program)) and (version := machine.output_of(path, *flags, "--version")):
            return Compiler(variable, shlex.join([os.path.abspath(path), *flags]), version)  # noqa: PTH100
    return None


def _advice(language: str, variable: str) -> str:
    if named := os.environ.get(variable, "").strip():
        return f"the compiler {variable}={named} doesn't run. Correct that variable, or unset it."
    if language == "cuda":
        return "device=cuda needs nvcc, which is missing. Install the CUDA toolkit, or name its folder in CUDA_HOME."
    how = "`xcode-select --install`" if machine.host_platform() == "mac" else "`apt install g++` or its like"
    return f"this machine has no {language.upper()} compiler. Install one with {how}, or name yours in {variable}."


def cpu_identity() -> object:
    """Returns what tells this CPU from those that a compiler would write other code for."""
    if machine.host_platform() == "mac":
        return machine.output_of("/usr/sbin/sysctl", "-n", "machdep.cpu.brand_string")
    return machine.cpu_features()
