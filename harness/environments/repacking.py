"""Packs an installed package back into a wheel, with its files as they were mended."""

import base64
import csv
import functools
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from email import message_from_string
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from packaging.utils import canonicalize_name

from harness.frozen import Frozen

_INSTALLERS_OWN = ("RECORD", "INSTALLER", "REQUESTED", "direct_url.json", "uv_cache.json", "uv_build.json")
_DATA_FOLDERS = {"etc", "include", "lib", "man", "share"}
# An installer starts a script through the shell if its Python's path is long or has a space.
_SHEBANG = re.compile(rb"#!/bin/sh\n'''exec' .*python.*\n' '''\n|#!.*python.*\n")
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


class Member(NamedTuple):
    """One file of a wheel."""

    name: str
    content: bytes
    mode: int = 0o100644


class Installed(Frozen, dict=True):
    """A package, and where it lies."""

    package: metadata.Distribution
    prefix: Path
    site_packages: Path
    # For another platform, the installer puts scripts and data among the packages, and not under the prefix.
    is_flat: bool

    @property
    def name(self) -> str:
        return canonicalize_name(self.package.name)

    @functools.cached_property
    def files(self) -> dict[str, Path]:
        """Each file that its wheel would hold, by the name that it would have there."""
        listed = self.package.files or []
        data = f"{self._info.removesuffix('.dist-info')}.data"
        generated = {entry.name for entry in self.package.entry_points if entry.group.endswith("_scripts")}
        importable = {each.parts[0] for each in listed if each.name == "__init__.py"}
        found = {}
        for each in listed:
            file = Path(os.path.normpath(self.site_packages / each))
            if "__pycache__" in each.parts or (str(each.parent) == self._info and each.name in _INSTALLERS_OWN):
                continue
            if file.parent in (self.prefix / "bin", self.site_packages / "bin"):
                if file.name not in generated:
                    found[f"{data}/scripts/{file.name}"] = file
            elif not file.is_relative_to(self.site_packages):
                found[f"{data}/data/{file.relative_to(self.prefix).as_posix()}"] = file
            elif self.is_flat and each.parts[0] in _DATA_FOLDERS - importable:
                found[f"{data}/data/{each.as_posix()}"] = file
            else:
                found[each.as_posix()] = file
        return found

    def repack(self, folder: Path, left_out: Sequence[str], hidden: Sequence[Path]) -> Path:
        """Writes its wheel into `folder`. That asks for no package in `left_out`, and names no path in `hidden`."""

        def members() -> Iterator[Member]:
            for name, file in self.files.items():
                content = file.read_bytes()
                if ".data/scripts/" in name and (shebang := _SHEBANG.match(content)):
                    content = b"#!python\n" + content[shebang.end() :]
                elif name == f"{self._info}/METADATA":
                    content = _without_requirements(content, left_out)
                yield Member(name, _without_paths(content, hidden), file.stat().st_mode)

        listed = message_from_string(self.package.read_text("WHEEL") or "").get_all("Tag", [])
        parts = zip(*(tag.split("-") for tag in listed), strict=True)
        tags = "-".join(".".join(dict.fromkeys(".".join(part).split("."))) for part in parts)
        wheel = folder / f"{self.name.replace('-', '_')}-{self.package.version}-{tags}.whl"
        write_wheel(wheel, self._info, members())
        return wheel

    @functools.cached_property
    def _info(self) -> str:
        """The name of its own .dist-info folder. A package may hold others, of what it vendors."""
        files = self.package.files or []
        return next(each.parts[0] for each in files if each.match("*.dist-info/WHEEL") and len(each.parts) == 2)


def write_wheel(wheel: Path, info: str, members: Iterable[Member]) -> None:
    """Writes the members as a wheel, and lists them in the RECORD of the folder `info`."""
    listing = io.StringIO()
    rows = csv.writer(listing, lineterminator="\n")
    with zipfile.ZipFile(wheel, "w") as archive:

        def add(member: Member) -> None:
            entry = zipfile.ZipInfo(member.name)
            entry.external_attr = member.mode << 16
            archive.writestr(entry, member.content, zipfile.ZIP_DEFLATED, compresslevel=3)

        for member in members:
            add(member)
            digest = base64.urlsafe_b64encode(hashlib.sha256(member.content).digest()).rstrip(b"=").decode()
            rows.writerow([member.name, f"sha256={digest}", len(member.content)])
        rows.writerow([f"{info}/RECORD", "", ""])
        add(Member(f"{info}/RECORD", listing.getvalue().encode()))


def _without_requirements(content: bytes, names: Sequence[str]) -> bytes:
    """Returns METADATA without its requirements of these packages, so that no later install brings them either."""
    unwanted = set(map(canonicalize_name, names))
    return re.sub(
        rb"(?m)^Requires-Dist: *([\w.-]+).*\n",
        lambda line: b"" if canonicalize_name(line[1].decode()) in unwanted else line[0],
        content,
    )


def _without_paths(content: bytes, folders: Sequence[Path]) -> bytes:
    """Blanks the folders' paths, which a compiler writes into debug information and assertions. No offset moves."""
    # A change would void a Mach-O file's signature.
    for path in () if content.startswith(_MACH_O) else map(os.fsencode, folders):
        content = content.replace(path + b"/", b"/".ljust(len(path), b"_") + b"/")
    return content
