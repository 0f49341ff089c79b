"""`repair_wheel`."""

import fnmatch
import os
import re
import shutil
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import replace
from tempfile import TemporaryDirectory, mkdtemp

from fixers import arguments
from fixers.arguments import StrPath
from fixers.diagnosis.diagnose import find_faults, report_on
from fixers.diagnosis.faults import Fault
from fixers.errors import InputError, RepairError
from fixers.fixing import mend
from fixers.formats.image import Format
from fixers.install.layout import existing_path
from fixers.install.scene import Conditions, Scene
from fixers.loaders.filesystem import is_within
from fixers.reports import Report, WheelResult
from fixers.wheels.archive import unpacked
from fixers.wheels.vendoring import require_tool, vendor

_WHEEL_NAME = re.compile(r"[\w.]+-[\w.!+]+(-\d[\w.]*)?(-[\w.]+){3}\.whl")


def repair_wheel(
    wheel: StrPath,
    output: StrPath,
    *,
    search: Iterable[StrPath] = (),
    allow: Iterable[str] = (),
    exclude: Iterable[str] = (),
    platform_tag: str | None = None,
    env: Mapping[str, str] | None = None,
) -> WheelResult:
    """Write a self-contained copy of `wheel` into the folder `output`: paths mended, libraries vendored, tag set.

    Args:
        search: Folders in which to look for the libraries to vendor.
        allow: As for `fix`.
        exclude: File names of libraries to leave out, with wildcards. Those of required packages always are.
        platform_tag: For Linux, the tag to aim for. By default the widest that holds.
        env: The loader's variables, in place of this process's own.
    """
    source, kinds, patterns = _wheel_at(wheel), arguments.allowed(allow), arguments.words(exclude)
    conditions = replace(arguments.conditions(env, search, None, None), macos=(), each_alone=True)
    if os.path.exists(output) and not os.path.isdir(output):
        raise InputError(f"{os.fspath(output)} is a file. Give a folder to write the wheel to.")

    with unpacked(source) as contents, TemporaryDirectory(prefix="rigbench-") as scratch:
        scene = Scene(contents.layout, conditions)
        file_format = _format_of(scene, platform_tag)
        fixed, changed = mend(scene, kinds)
        scene = Scene(contents.layout, conditions)
        faults = _without_excluded(find_faults(scene), patterns)
        left = report_on(scene, [fault for fault in faults if not _outside_folder(scene, fault)])
        result = WheelResult(wheel=None, repairs=fixed.repairs, refusals=fixed.refusals, vendored=(), remaining=left)
        if not left.ok:
            return result

        made = source
        if file_format:
            mended = f"{scratch}/{_without_manylinux(os.path.basename(source))}"
            contents.pack(mended, [*changed, *_drop_manylinux_tags(scene)])
            # A library that is absent and no error is optional, or comes with a required package.
            absent = {os.path.basename(fault.library) for fault in faults if fault.is_miss and not fault.reach}
            made = vendor(
                mended,
                mkdtemp(dir=scratch),
                file_format,
                folders=dict.fromkeys(filter(None, (_outside_folder(scene, fault) for fault in faults))),
                excluded=[*patterns, *sorted(absent)],
                platform_tag=platform_tag,
                env=conditions.env,
            )
        remaining = _judged_elsewhere(made, patterns)
        if not remaining.ok:
            return replace(result, remaining=replace(remaining, path=source))
        written = _deliver(made, os.path.realpath(output), source)
        added = tuple(sorted(name for name in _files_in(made) - _files_in(source) if ".dist-info/" not in name))
        return replace(result, wheel=written, refusals=(), vendored=added, remaining=replace(remaining, path=written))


def _wheel_at(path: StrPath) -> str:
    source = existing_path(path)
    if not (os.path.isfile(source) and _WHEEL_NAME.fullmatch(os.path.basename(source))):
        raise InputError(f"{source} is not a wheel. Give a file named like name-1.0-cp311-cp311-linux_x86_64.whl.")
    return source


def _format_of(scene: Scene, platform_tag: str | None) -> Format | None:
    """None for a wheel without native files, which needs no work."""
    if not scene.inventory.natives:
        return None
    if not scene.promised:
        raise InputError(f"{scene.layout.unpacked_from} has native files, and no tag for Linux or macOS. Give it one.")
    file_format = scene.platforms[0][0]
    if platform_tag and file_format == "macho":
        raise InputError(
            "A macOS wheel's tag follows from its files. To demand a version, set MACOSX_DEPLOYMENT_TARGET."
        )
    require_tool(file_format)
    return file_format


def _outside_folder(scene: Scene, fault: Fault) -> str | None:
    """A library that lies outside the wheel is left to the vendoring tool, which only has to be told where."""
    copy = fault.reach and fault.reach.copy
    return os.path.dirname(copy) if copy and not is_within(copy, scene.layout.home) else None


def _without_manylinux(text: str) -> str:
    return re.sub(r"-(\w+\.)*manylinux(\d+|_\d+_\d+)_(\w+)(\.(?!whl)\w+)*(?=\.whl$|\s*$)", r"-linux_\3", text)


def _drop_manylinux_tags(scene: Scene) -> list[str]:
    """auditwheel keeps the tags that it finds, even if what it vendors makes them untrue. Returns the changed files."""
    files = [path for folder in scene.inventory.metadata if os.path.isfile(path := f"{folder}/WHEEL")]
    for path in files:
        with open(path, "r+", encoding="utf-8", errors="surrogateescape") as file:
            lines = dict.fromkeys(_without_manylinux(line) if line.startswith("Tag:") else line for line in file)
            file.seek(0)
            file.writelines(lines)
            file.truncate()
    return files


def _without_excluded(faults: list[Fault], patterns: list[str]) -> list[Fault]:
    return [
        fault
        for fault in faults
        if not (fault.tried and any(fnmatch.fnmatchcase(os.path.basename(fault.library), each) for each in patterns))
    ]


def _judged_elsewhere(wheel: str, patterns: list[str]) -> Report:
    """Check the result without the variables and folders that helped to make it."""
    with unpacked(wheel) as contents:
        scene = Scene(contents.layout, Conditions(env={}))
        return report_on(scene, _without_excluded(find_faults(scene), patterns))


def _files_in(wheel: str) -> set[str]:
    with zipfile.ZipFile(wheel) as archive:
        return {name for name in archive.namelist() if not name.endswith("/")}


def _deliver(made: str, folder: str, source: str) -> str:
    destination = os.path.join(folder, os.path.basename(made))
    if destination == source:
        raise InputError(f"The result would replace {source}, which is never changed. Give another folder.")
    try:
        os.makedirs(folder, exist_ok=True)
        with TemporaryDirectory(prefix=".rigbench-", dir=folder) as beside:
            os.replace(shutil.copyfile(made, f"{beside}/wheel"), destination)
    except OSError as error:
        raise RepairError(f"Can't write {destination}: {error.strerror}. Give another folder.") from error
    return destination
