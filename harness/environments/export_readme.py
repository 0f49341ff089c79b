"""Writes an export's README.txt: what the machine needs, and the commands that install and check it."""

import contextlib
import re
import shlex
import textwrap
from collections import defaultdict
from collections.abc import Sequence

from harness.environments.compilers import cpu_identity
from harness.environments.environment import Environment
from harness.environments.export_variables import PACKAGE, secret_variables, shell_assignments, variables_set_by_python
from harness.environments.lock import Lock
from harness.environments.recipe import Recipe
from harness.environments.repacking import Installed
from harness.environments.targets import Target, host_system_version
from harness.system import machine

# The lock is whole, so pip has nothing to resolve. The user's pip.conf could only lead it elsewhere.
_PIP_OPTIONS = "--isolated --no-index --no-deps --find-links wheels --require-hashes -r requirements.txt"
_GLIBC = re.compile(r"ld-linux.*|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl)\.so\.\d")
# By adapter and platform: the frameworks that compile code as they run.
_NEEDS_A_COMPILER = {("theano", "linux"): "g++", ("theano", "mac"): "clang++", ("mlx", "linux"): "g++"}


def instructions(recipe: Recipe, environment: Environment, lock: Lock, installed: Sequence[Installed]) -> str:
    """Returns README.txt. Only its commands are indented."""
    count = len(environment.fixes)
    mended = f", with {count} repair{'s' * (count > 1)} to its native libraries" if count else ""
    check = recipe.quick_check if "\n" not in recipe.quick_check else f"exec({recipe.quick_check!r})"
    commands = [
        f"python{lock.python} -m venv env",
        f"env/bin/python -m pip install {_PIP_OPTIONS}",
        *shell_assignments(recipe),
        f"env/bin/python -c {shlex.quote(check)}",
    ]
    sections = [
        f"{recipe.title} {lock.version} for {lock.target}{mended}.",
        _listed("It needs:", _needs(recipe, lock, installed)),
        "To install and check it, run these commands in this folder. They need no network.",
        "\n".join(f"    {command}" for command in commands),
        _listed(
            f"The package {PACKAGE} sets these variables whenever that Python starts, unless they are set already. "
            "Some of them switch off telemetry.",
            [f"{name}={value}" for name, value in variables_set_by_python(recipe).items()],
        ),
        _listed("These variables are secret, so set them yourself:", secret_variables(recipe)),
        _listed("These packages are left out on purpose, and no wheel here asks for them:", recipe.leaves_out),
        textwrap.fill(
            "wheels/ holds each package as it was installed and mended, packed anew. So their hashes, in "
            "requirements.txt, differ from those of the published files, in lock.json.",
            100,
        ),
    ]
    return "\n\n".join(filter(None, sections)) + "\n"


def _listed(heading: str, entries: Sequence[str]) -> str:
    return "\n".join([textwrap.fill(heading, 100), *(f"- {each}" for each in entries)]) if entries else ""


def _needs(recipe: Recipe, lock: Lock, installed: Sequence[Installed]) -> list[str]:
    """Lists what the machine that installs the export must have."""
    target = Target.named(lock.target)
    is_compiled_here = bool(lock.source and lock.source["kind"] != "wheel")
    version = (host_system_version() if is_compiled_here else "") or lock.system_version
    rosetta = ", which Apple silicon runs through Rosetta" if lock.target == "mac-x86_64" else ""
    needs = [
        f"{'macOS' if target.platform == 'mac' else 'Linux with glibc'} {version} or newer",
        f"Python {lock.python} for {target.arch}{rosetta}",
    ]
    if is_compiled_here and recipe.build.compilers:
        needs.append(f"a CPU with all the instructions of the one that it was compiled for: {_describe_cpu()}")
    if compiler := _NEEDS_A_COMPILER.get((recipe.shipped_adapter or "", target.platform)):
        headers = " and Python's headers" if recipe.shipped_adapter == "theano" else ""
        needs.append(f"{compiler}{headers}, since it compiles code as it runs")
    for library, users in _system_libraries(installed).items():
        needs.append(f"the system's {library}, for {users[0]}" + f" and {len(users) - 1} more" * (len(users) > 1))
    return needs


def _describe_cpu() -> str:
    """Returns this CPU's name, and on Linux its vector instructions."""
    if machine.host_platform() == "mac":
        return str(cpu_identity())
    features = machine.cpu_features()
    vector = re.findall(
        r"\b(?:avx|amx|fma|f16c|asimd|sve|i8mm|bf16)\w*", features.get("flags", features.get("Features", ""))
    )
    return f"{features.get('model name', machine.host_arch())}, with {', '.join(vector) or 'no AVX'}"


def _system_libraries(installed: Sequence[Installed]) -> dict[str, list[str]]:
    """Returns the Linux libraries that the packages link and don't hold, but for glibc's, with the files that do."""
    from elftools.common.exceptions import ELFError
    from elftools.elf.dynamic import DynamicSegment
    from elftools.elf.elffile import ELFFile

    files = [file for each in installed for file in each.files.values()]
    held, linked = {file.name for file in files}, defaultdict(list)
    for file in files:
        with file.open("rb") as stream, contextlib.suppress(ELFError):
            for segment in ELFFile(stream).iter_segments("PT_DYNAMIC"):
                assert isinstance(segment, DynamicSegment)
                for tag in segment.iter_tags("DT_NEEDED"):
                    linked[tag.needed].append(file.name)  # type: ignore[attr-defined]
    return {name: linked[name] for name in sorted(linked) if name not in held and not _GLIBC.fullmatch(name)}
