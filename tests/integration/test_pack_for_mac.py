"""Packs for another platform hold its real packages. Apple's own otool reads those for a Mac."""

import json
import os
from pathlib import Path

import pytest

import fixers
from harness.system.locations import cache_root
from tests.calls import BRIEF
from tests.support import apple
from tests.support.packs import Pack, files_with

pytestmark = pytest.mark.linux
_MACH_O = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")


def starts(file):
    with file.open("rb") as stream:
        return stream.read(4)


def reaches(file, name, arch, python):
    """Tells whether a load command leads to the system, or to a file by the rpaths of this binary or of Python."""
    if name.startswith(("/usr/lib/", "/System/")):
        return True
    rpaths = [each.replace("@loader_path", str(x.parent)) for x in (file, python) for each in apple.rpaths(x, arch)]
    places = [name.replace("@rpath", each) for each in rpaths] if "@rpath" in name else [name]
    places = [Path(os.path.normpath(each.replace("@loader_path", str(file.parent)))) for each in places]
    return any(each.is_file() and each.is_relative_to(python.parents[1]) for each in places)


@pytest.mark.parametrize(
    ("run_keys", "pack_keys", "target"),
    [
        pytest.param("framework=onnxruntime", "platform=mac", "mac-arm64", marks=pytest.mark.thorough),
        pytest.param(
            "framework=onnxruntime", "platform=mac platform.arch=x86_64", "mac-x86_64", marks=pytest.mark.slow
        ),
        pytest.param("framework=nnabla", "platform=mac", "mac-x86_64", marks=pytest.mark.slow),
        pytest.param("framework=nnabla platform=mac", "", "mac-x86_64", marks=pytest.mark.slow),
    ],
)
def test_a_pack_for_a_mac_reaches_nothing_outside(harness, tmp_path, run_keys, pack_keys, target):
    (run,) = harness("model=tiny", *run_keys.split(), *BRIEF).folders
    call = harness("pack", run, "--to", "made", "--json", *pack_keys.split())
    said, arch = json.loads(call.stdout), target.partition("-")[2]
    assert (said["target"], said["checked_here"]) == (target, False) and "has not run on" in said["notes"][0]
    pack = Pack((tmp_path / "made").rename(tmp_path / "my pack"))
    assert not fixers.check(pack.folder, self_contained=True).errors
    files = [each for each in pack.folder.rglob("*") if each.is_file() and not each.is_symlink()]
    binaries, python = [each for each in files if starts(each) in _MACH_O], pack.folder / "python/bin/python3"
    assert python in binaries and len(binaries) > 50 and b"\x7fELF" not in map(starts, files)
    for file in binaries:
        # A subpackage's module finds what its package has loaded already.
        above = [each for each in binaries if each.suffix == ".so" and each.parent in file.parents[1:]]
        for name in apple.linked_libraries(file, arch):
            loaders = (each for each in (file, *above) if each == file or name in apple.linked_libraries(each, arch))
            assert any(reaches(each, name, arch, python) for each in loaders), (file, name)
        states = apple.signature_states(file)
        assert "invalid" not in states and (arch != "arm64" or "valid" in states), file
    assert files_with(cache_root(), pack.folder) == []
    done = pack.run("check", wrapper=["/usr/bin/env", "PATH=/usr/bin:/bin"])
    assert (done.returncode, f"This pack is for {target}" in done.stderr) == (1, True)
