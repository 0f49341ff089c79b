"""Apple's own tools and macholib: judges of Mach-O files that share no code with `fixers`."""

import functools
import hashlib
import os
import re
import struct
import subprocess
from pathlib import Path

from macholib import mach_o
from macholib.MachO import MachO

from tests.support.conda_tools import conda_prefix

ZERO_FILLED = {0x1, 0xC, 0x12}


@functools.cache
def toolchain() -> Path:
    """The folder with Apple's cctools, clang and ld64.lld."""
    return conda_prefix("cctools_osx-64 1030.6.3.*", "clang-19 19.1.7.*", "lld 19.1.7.*") / "bin"


def apple_tool(name) -> Path:
    [program] = toolchain().glob(f"x86_64-apple-darwin*-{name}")
    return program


def run_apple_tool(name, *args) -> str:
    done = subprocess.run(
        [apple_tool(name), *args], capture_output=True, text=True, errors="surrogateescape", timeout=900
    )
    assert done.returncode == 0, f"{name} failed: {done.stdout}{done.stderr}"
    return done.stdout


def otool(*args) -> str:
    return run_apple_tool("otool", *args)


def _load_command_strings(path, commands, arch):
    listing = otool(*(["-arch", arch] if arch else []), "-l", path)
    return re.findall(rf"cmd (?:{commands})\n.*\n +(?:name|path) (.*) \(offset \d+\)", listing)


def rpaths(path, arch=None) -> list[str]:
    return _load_command_strings(path, "LC_RPATH", arch)


def linked_libraries(path, arch=None) -> list[str]:
    return _load_command_strings(path, "LC_LOAD_DYLIB|LC_REEXPORT_DYLIB", arch)


def unreached_libraries(path, arch=None) -> list[str]:
    """The libraries that `path` can't find by its own load commands alone, as otool prints them."""
    folder = str(Path(path).resolve().parent)

    def exists(name):
        places = [name.replace("@rpath", rpath) for rpath in rpaths(path, arch)] if "@rpath" in name else [name]
        places = [place.replace("@loader_path", folder) for place in places]
        return any(Path(place).is_absolute() and Path(place).is_file() for place in places)

    names = linked_libraries(path, arch)
    return [name for name in names if not name.startswith(("/usr/lib/", "/System/")) and not exists(name)]


def section_bytes(path) -> dict[tuple[int, str, str], tuple[int, bytes]]:
    """(CPU type, segment, section) -> (address, bytes), for every slice."""
    content = Path(path).read_bytes()
    found = {}
    for header in MachO(os.fspath(path)).headers:
        for command, _, sections in header.commands:
            if command.cmd in (mach_o.LC_SEGMENT, mach_o.LC_SEGMENT_64):
                for section in sections:
                    start = header.offset + section.offset
                    data = b"" if section.flags & 0xFF in ZERO_FILLED else content[start : start + section.size]
                    names = (name.rstrip(b"\0").decode() for name in (section.segname, section.sectname))
                    found[int(header.header.cputype), *names] = (int(section.addr), data)
    assert found, f"{path} has no sections"
    return found


def signature_states(path) -> list[str]:
    """For each slice "unsigned", "valid" or "invalid", by recomputing the hash of every page."""
    content = Path(path).read_bytes()
    states = []
    for header in MachO(os.fspath(path)).headers:
        image = content[header.offset : header.offset + header.size]
        places = [body.dataoff for command, body, _ in header.commands if command.cmd == mach_o.LC_CODE_SIGNATURE]
        states.append("unsigned" if not places else "valid" if _pages_match(image, places[0]) else "invalid")
    return states


def _pages_match(image, signature_at):
    directory = image[signature_at + int.from_bytes(image[signature_at + 16 : signature_at + 20]) :]
    hashes_at, _, _, pages, limit, width, kind, _, shift = struct.unpack_from(">5I4B", directory, 16)
    covered = image[:limit]
    expected = b"".join(
        hashlib.new("sha1" if kind == 1 else "sha256", covered[at : at + (1 << shift)]).digest()
        for at in range(0, limit, 1 << shift)
    )
    return limit == signature_at and expected == directory[hashes_at : hashes_at + pages * width]
