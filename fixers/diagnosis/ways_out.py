"""Finds what ties a bundle to its host besides libraries: symlinks, scripts, and the ways to Python and packages."""

import os
import re
from collections.abc import Iterator

from fixers.diagnosis.faults import Fault
from fixers.install.bundle import Bundle
from fixers.install.context import InstallContext
from fixers.install.interpreter import is_libpython, venv_settings
from fixers.install.inventory import is_tagged_extension
from fixers.install.launchers import Script
from fixers.install.pth_files import preloads_in
from fixers.install.shell_commands import Command
from fixers.install.shell_syntax import UNKNOWN
from fixers.loaders.filesystem import is_within, names_in, text_of

_SHELLS = {"elf": ("sh",), "macho": ("sh", "bash", "zsh")}
_ENV = "/usr/bin/env"
_INTERPRETER = re.compile(r"(python|pypy|pip|perl|ruby|node|java|php|lua|tclsh|wish|Rscript|bash|zsh|conda|uv)[\d.]*")
_BRING_A_PYTHON = (
    "Put a Python that can be moved into the folder, such as conda-forge's, and install the packages into it."
)


def ways_out(context: InstallContext, bundle: Bundle) -> Iterator[Fault]:
    """Find a part's ways out of its bundle. Links and scripts go with the outermost part."""
    layout = context.layout
    if layout.home in bundle.pythons:
        yield from _python_from_outside(context)
    paths = [path for path in bundle.path_files if os.path.dirname(path) in layout.sites]
    yield from filter(None, (_path_file_fault(context, path) for path in paths))
    if layout.home != bundle.folder or context.conditions.modules:
        return
    yield from filter(None, (_link_fault(context, link) for link in bundle.links))
    for script in bundle.scripts:
        yield from _script_faults(context, bundle, script)
    yield from _frozen_without_python(context, bundle)
    if not bundle.pythons and not any(launcher.libpython for launcher in bundle.launchers):
        yield from _modules_without_python(context)


def _link_fault(context: InstallContext, link: str) -> Fault | None:
    if context.files.real(link):
        return None
    target, folder = os.readlink(link), context.layout.root
    is_inside = is_within(os.path.realpath(link), folder)
    if is_inside and not os.path.exists(link):
        why, remedy = "there is no such file", "Put the file back, or delete the symlink."
    elif is_inside and (os.path.isabs(target) or not _is_passed_on(context, link, target)):
        why, remedy = "that holds only until the folder is moved", "Make the symlink relative, and keep it inside."
    elif _is_passed_on(context, link, target):
        return None
    else:
        why, remedy = "that is outside the folder", "Put a copy in place of the symlink, or delete it."
    return Fault("outside-link", link, "won't lead to", remedy, target, tail=f": {why}")


def _is_passed_on(context: InstallContext, link: str, target: str) -> bool:
    """Tell whether a sound symlink leads to another one, which is reported in its place."""
    folder, leaf = os.path.split(os.path.join(os.path.dirname(link), target))
    real = None if os.path.isabs(target) else context.files.real(folder)
    return real is not None and os.path.islink(f"{real}/{leaf}") and os.path.exists(link)


def _script_faults(context: InstallContext, bundle: Bundle, script: Script) -> Iterator[Fault]:
    shells = _SHELLS[context.python_loader.platform[0]]
    promised = {_ENV, *(f"/bin/{shell}" for shell in shells)}
    program, *words = script.command or ("/bin/sh",)
    if program == _ENV:
        program = next((word for word in words if not word.startswith("-") and "=" not in word), "sh")
        program = f"/bin/{program}" if program in shells else program
    needed, doubtful = [program], []
    if program in promised:
        unmet = [each for each in script.commands(bundle.folder) if not _is_there(each, {*promised, *shells})]
        own_path = re.search(rf"(?<![\w./}})-]){re.escape(bundle.folder)}(?![\w.-])[^\s\"':;]*", script.text)
        needed = [each.program for each in unmet if _is_surely_needed(each)] or ([own_path[0]] if own_path else [])
        doubtful = [] if needed else [each.program for each in unmet]
    folder = os.path.dirname(script.path)
    must_work = os.path.basename(folder) in ("bin", "sbin") or (
        bundle.is_loose(script.path) and not _is_data(bundle, script)
    )
    remedy = 'Start the script with `#!/bin/sh`, and have it find its program from "$0". If nobody runs it, delete it.'
    optional = "It lies among a package's files, so it may never be run."
    for program in dict.fromkeys(needed):
        tail = f": {_why_lacking(program, bundle.folder)}"
        fault = Fault("outside-script", script.path, "can't start without", remedy, program, tail=tail)
        yield fault if must_work else fault._replace(severity="warning", why_optional=optional)
    for program in dict.fromkeys(doubtful if must_work else ()):
        what = "a command that can't be worked out" if UNKNOWN in program else f"{program}, which the folder lacks"
        remedy = 'Have the script find each program from "$0", or try it on a bare host.'
        yield Fault("not-judged", script.path, f"may run {what}", remedy, severity="warning")


def _is_there(command: Command, promised: set[str]) -> bool:
    return os.path.isfile(command.program) if command.is_inside else command.program in promised


def _is_surely_needed(command: Command) -> bool:
    """Tell a fault from a doubt: along its way, a script may try for a tool or make a file."""
    is_outside = "/" in command.program and not command.is_inside
    return UNKNOWN not in command.program and (
        command.is_final or is_outside or _INTERPRETER.fullmatch(command.program) is not None
    )


def _why_lacking(program: str, folder: str) -> str:
    if not (os.path.isabs(program) and is_within(os.path.realpath(os.path.dirname(program)), folder)):
        return "the system doesn't promise that"
    return "that path holds only until the folder is moved" if os.path.exists(program) else "there is no such file"


def _is_data(bundle: Bundle, script: Script) -> bool:
    frozen = (each.contents for each in bundle.launchers if each.contents)
    return bundle.is_in_pythons_library(script.path) or any(is_within(script.path, each) for each in frozen)


def _python_from_outside(context: InstallContext) -> Iterator[Fault]:
    layout, version = context.layout, context.python_version
    if base := venv_settings(layout.home).get("home"):
        is_inside = os.path.isabs(base) and is_within(os.path.realpath(base), layout.root)
        why = "that path holds only until the folder is moved" if is_inside else "that is outside the folder"
        remedy = f"A venv holds no Python of its own. {_BRING_A_PYTHON}"
        yield Fault("outside-python", f"{layout.home}/pyvenv.cfg", "takes Python from", remedy, base, tail=f": {why}")
    elif layout.python and context.python is None and not context.files.real(layout.python):
        tail = ": it leads to no Python in the folder"
        yield Fault("outside-python", layout.python, "can't start", _BRING_A_PYTHON, tail=tail)
    elif context.python and not _has_standard_library(context, context.python.path, version):
        tail = ": the folder doesn't hold its standard library"
        yield Fault("outside-python", context.python.path, "can't start", _BRING_A_PYTHON, tail=tail)


def _has_standard_library(context: InstallContext, python: str, version: str | None) -> bool:
    """Look for the landmarks by which Python finds its standard library."""
    prefix = os.path.dirname(os.path.dirname(python))
    folders = (f"{prefix}/{lib}/{name}" for lib in ("lib", "lib64") for name in names_in(f"{prefix}/{lib}"))
    name = f"python{version}" if version else "python3"
    marks = (
        mark
        for folder in folders
        if os.path.basename(folder).replace(".", "").startswith(name.replace(".", ""))
        for mark in ([folder] if folder.endswith(".zip") else [f"{folder}/os.py", f"{folder}/os.pyc"])
    )
    return any(map(context.files.real, marks))


def _path_file_fault(context: InstallContext, path: str) -> Fault | None:
    site = os.path.dirname(path)
    remedy = (
        "Install the package itself into the folder, not as an editable, or write a relative path that stays inside."
    )
    lines = [line for line in map(str.rstrip, text_of(path).splitlines()) if line and not line.startswith("#")]
    for line in lines:
        if line.startswith(("import ", "import\t")):
            if re.match(r"import\s+\w*editable", line):
                lead = "imports an editable install by its absolute path"
                return Fault("outside-python", path, lead, remedy)
            places = [each for each in preloads_in(site, "") if os.path.isabs(each) and os.fsencode(each).hex() in line]
        else:
            places = [line]
        for place in places:
            if os.path.isabs(place) or _climbs_out(context, site, place):
                tail = ", which won't be there once the folder is moved"
                return Fault("outside-python", path, "leads Python to", remedy, place, tail=tail)
    return None


def _climbs_out(context: InstallContext, site: str, place: str) -> bool:
    inner = os.path.normpath(os.path.join(os.path.relpath(site, context.layout.root), place))
    return inner.partition("/")[0] == ".."


def _frozen_without_python(context: InstallContext, bundle: Bundle) -> Iterator[Fault]:
    for launcher in bundle.launchers:
        if launcher.libpython and launcher.contents is None:
            lead = "can't be judged, as no folder beside it has PyInstaller's base_library.zip"
            remedy = "A one-file build holds its libraries in an archive. Check a build that is made with `--onedir`."
            yield Fault("not-judged", launcher.path, lead, remedy, severity="warning")
        elif launcher.libpython and not context.files.binary(f"{launcher.contents}/{launcher.libpython}"):
            tail = ": the folder has no copy"
            yield Fault("missing-library", launcher.path, "can't load", "Build it again.", launcher.libpython, tail)


def _modules_without_python(context: InstallContext) -> Iterator[Fault]:
    natives = context.inventory.natives
    modules = list(filter(is_tagged_extension, natives))
    binaries = filter(None, map(context.files.binary, natives if modules else ()))
    hosts = ((each.path, image) for each in binaries for image in each.images if image.is_program)
    if any(map(is_libpython, natives)) or any(
        context.symbols(*host).exported_among({"Py_IncRef", "_Py_IncRef"}) for host in hosts
    ):
        return
    for path in modules:
        yield Fault("outside-python", path, "can't be imported", _BRING_A_PYTHON, tail=": the folder holds no Python")
