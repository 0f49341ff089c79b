"""Repairs of Mach-O files, judged by Apple's tools."""

import logging
import shutil
import sys

import pytest

import fixers
from fixers.formats.binary import read_binary
from fixers.repairs import rewrite
from tests.support import apple
from tests.support.binaries import elf, macho
from tests.support.faulty import kinds, mac_package, with_duplicate_rpath
from tests.support.installs import false_record_lines, pack_wheel, snapshot, write_metadata

FAT = ("arm64", "x86_64")


def mend(folder, file, **options):
    """Fix, and hold the file to all that must be true of any repair."""
    sections, was_signed = apple.section_bytes(file), set(apple.signature_states(file)) != {"unsigned"}
    before = snapshot(folder)
    planned = fixers.fix(folder, dry_run=True, **options)
    assert snapshot(folder) == before
    result = fixers.fix(folder, **options)
    assert (result.remaining.errors, result.refusals) == ((), ())
    assert (planned.repairs, planned.remaining) == (result.repairs, result.remaining)
    assert apple.section_bytes(file) == sections
    archs = apple.run_apple_tool("lipo", "-archs", file).split()
    assert set(apple.signature_states(file)) == {"valid" if was_signed or "arm64" in archs else "unsigned"}
    assert [apple.unreached_libraries(file, arch) for arch in archs] == [[]] * len(archs)
    # Apple's editor checks a file's layout far more strictly than otool does.
    apple.run_apple_tool("install_name_tool", "-change", "none", "none", shutil.copy(file, folder.parent / "scratch"))
    assert fixers.fix(folder, **options).repairs == ()
    return result


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.mark.parametrize("absolute", [False, True])
@pytest.mark.parametrize("arch", ["arm64", "x86_64", FAT])
def test_thin_fat_signed_and_unsigned_files(site, arch, absolute):
    core = mac_package(site, arch=arch)
    before = snapshot(site)
    mend(site, core, absolute=absolute)
    library = site / "demo/lib/libdemo.dylib"
    assert (str(library) in apple.linked_libraries(core)) == absolute
    assert apple.otool("-D", library).splitlines()[1] == (str(library) if absolute else "@rpath/libdemo.dylib")
    assert false_record_lines(site) == []
    fixers.undo(site)
    assert snapshot(site) == before


def test_a_stale_install_name_becomes_relative(site):
    library = macho(site / "demo/lib/liba.dylib", name="/Users/builder/lib/liba.dylib")
    core = macho(site / "demo/core.so", "bundle", needs=[library])
    assert kinds(mend(site, core).found.errors) == ["stale-path"]
    assert "@loader_path/lib/liba.dylib" in apple.linked_libraries(core)


def test_a_framework_gets_the_rpath_of_its_bundle(site):
    name = "Kit.framework/Versions/A/Kit"
    core = macho(site / "demo/core.so", "bundle", needs=[macho(site / "demo/lib" / name, name=f"@rpath/{name}")])
    mend(site, core)
    assert apple.rpaths(core) == ["@loader_path/lib"]


def test_the_systems_libcxx_serves_a_file_that_was_built_in_conda(site, tmp_path):
    core = macho(site / "core.so", "bundle", needs=[macho(tmp_path / "libc++.1.dylib")], rpaths=["/conda/lib"])
    assert fixers.fix(site).remaining.ok
    assert apple.rpaths(core) == ["/conda/lib", "/usr/lib"]


def test_a_slice_that_the_install_is_not_for_may_lack_its_libraries(site):
    mac_package(site, arch=FAT, rpaths=["@loader_path/lib"])
    macho(site / "demo/lib/libdemo.dylib")
    assert kinds(fixers.check(site).errors) == ["wrong-arch"]
    write_metadata(site, "demo", tag="cp311-abi3-macosx_11_0_arm64")
    assert fixers.check(site).ok


def test_slices_may_need_different_copies(site):
    core = mac_package(site, arch=FAT)
    (site / "demo/lib/libdemo.dylib").unlink()
    for arch in FAT:
        macho(site / f"demo/{arch}/libdemo.dylib", arch=arch)
    mend(site, core)
    assert [apple.rpaths(core, arch) for arch in FAT] == [[f"@loader_path/{arch}"] for arch in FAT]


def without_padding(path, **options):
    macho(path, "bundle", padding=0, **options)
    assert read_binary(str(path)).images[0].room < 16
    return path


@pytest.mark.parametrize("arch", ["arm64", "x86_64"])
def test_without_padding_a_dead_rpath_makes_room(site, arch):
    library = macho(site / "demo/lib/liba.dylib", arch=arch)
    core = without_padding(site / "demo/core.so", arch=arch, needs=[library], rpaths=["/Users/builder/work/lib"])
    mend(site, core)
    assert apple.rpaths(core) == ["@loader_path/lib"]


def test_without_padding_a_name_is_shortened(site):
    library = macho(site / "demo/a/long/way/down/liba.dylib", name="/opt/build/liba.dylib")
    sibling = macho(library.with_name("libb.dylib"))
    core = without_padding(site / "demo/core.so", needs=[library, sibling], rpaths=["@loader_path/a/long/way/down"])
    mend(site, core)
    assert "@rpath/liba.dylib" in apple.linked_libraries(core)


@pytest.mark.parametrize(("rpaths", "link"), [(["@loader_path"], "liba.dylib"), ([], ".0")])
def test_without_padding_a_symlink_is_added(site, rpaths, link):
    core = without_padding(site / "demo/core.so", needs=[macho(site / "demo/far/away/liba.dylib")], rpaths=rpaths)
    record = write_metadata(site, "demo")
    before = snapshot(site)
    mend(site, core)
    assert str((site / "demo" / link).readlink()) == "far/away/liba.dylib"
    assert f"demo/{link},," in record.read_text()
    fixers.undo(site)
    assert snapshot(site) == before


def test_absolute_names_that_do_not_fit_give_way_to_relative_ones(site):
    core = without_padding(site / "demo/core.so", needs=[macho(site / "demo/liba.dylib")], rpaths=["/build/it/in/here"])
    apple.run_apple_tool("install_name_tool", "-rpath", "/build/it/in/here", "/b", core)
    repair = next(repair for repair in mend(site, core, absolute=True).repairs if repair.file == "demo/core.so")
    assert "don't fit" in repair.warning


@pytest.mark.parametrize("packed", [False, True])
def test_an_edit_that_cannot_fit_is_refused(site, tmp_path, packed):
    # A wheel can't hold a symlink, and for a folder the name is too short even for one.
    library = macho(site / "demo/far/away/a.so", name="@rpath/a.so" if packed else "a.so")
    for filler in ("", "/usr/lib"):  # The linker aligns its code, which may leave eight bytes.
        core = macho(site / "demo/core.so", "bundle", padding=0, needs=[library], rpaths=[f"/usr/lib{filler}"])
        if read_binary(str(core)).images[0].room == 0:
            break
    target = pack_wheel(site, "demo", "macosx_11_0_arm64") if packed else site
    before = snapshot(tmp_path)
    result = fixers.fix(target)
    assert (result.repairs, result.remaining.ok, snapshot(tmp_path)) == ((), False, before)
    assert "-headerpad_max_install_names" in result.refusals[0].reason


def test_a_fat_file_with_no_room_to_sign_its_other_slice_is_refused(site):
    core = mac_package(site, arch=FAT, padding=0, rpaths=["@loader_path/lib"])
    spoil(core, read_binary(str(core)).image_for(("macho", "arm64")))
    before = snapshot(site)
    assert "no room for a signature" in fixers.fix(site).refusals[0].reason
    assert snapshot(site) == before


@pytest.mark.parametrize("arch", ["arm64", "x86_64", FAT])
def test_a_duplicate_rpath_is_dropped(site, arch):
    core = with_duplicate_rpath(site / "core.so", arch=arch)
    mend(site, core)
    assert apple.rpaths(core, "arm64" if arch == FAT else arch) == ["/same", "/other"]


def spoil(path, image):
    content = bytearray(path.read_bytes())
    content[image.offset + image.signature[0] - 1] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize("fault", ["changed", "unsigned", "garbled"])
def test_a_bad_signature_is_replaced_on_a_new_inode(site, fault):
    core = macho(site / "core.so", "bundle", flags=["-no_adhoc_codesign"] if fault == "unsigned" else [])
    [image] = read_binary(str(core)).images
    if fault == "changed":
        spoil(core, image)
    elif fault == "garbled":
        core.write_bytes(core.read_bytes()[: image.signature[0]].ljust(image.size, b"\0"))
    inode = core.stat().st_ino
    assert kinds(mend(site, core).found.errors) == ["bad-signature"]
    assert core.stat().st_ino != inode


@pytest.mark.parametrize("flags", [[], ["-no_adhoc_codesign"]])
def test_bytes_after_the_last_segment_are_never_lost_to_a_signature(site, flags):
    core = mac_package(site, flags=flags)
    core.write_bytes(core.read_bytes() + b"a payload that the program reads from its own end" * 100)
    before = snapshot(site)
    assert fixers.fix(site).refusals
    assert snapshot(site) == before


def test_there_is_a_warning_before_a_developers_signature_is_replaced(site, caplog, monkeypatch):
    core = mac_package(site)
    content = bytearray(core.read_bytes())
    content[content.rindex(b"\xfa\xde\x0c\x02") + 15] = 0  # the code directory's flags: no longer ad hoc
    core.write_bytes(content)
    unchanged_when_warned = []
    monkeypatch.setattr(caplog.handler, "filters", [])  # Later tests share this handler.
    caplog.handler.addFilter(lambda record: unchanged_when_warned.append(core.read_bytes() == content) or True)
    with caplog.at_level(logging.WARNING, "fixers"):
        [repair] = fixers.fix(site).repairs
    assert "developer's" in repair.warning
    assert "developer's" in caplog.text
    assert unchanged_when_warned == [True]


def test_on_a_mac_codesign_signs(site, tmp_path, monkeypatch):
    """Only the host is mocked, and codesign with it: this shows the call, not that Apple's tool accepts it."""
    codesign = tmp_path / "codesign"
    codesign.write_text(
        f"#!{sys.executable}\nimport sys, pathlib\nfrom repairwheel.macos.machosign import ad_hoc_sign\n"
        "pathlib.Path(sys.argv[0] + '.log').write_text(' '.join(sys.argv[1:4]))\nad_hoc_sign(sys.argv[-1])\n"
    )
    codesign.chmod(0o755)
    core = mac_package(site)
    monkeypatch.setattr(rewrite, "_CODESIGN", str(codesign))
    monkeypatch.setattr(rewrite, "_IS_MAC", True)
    mend(site, core)
    assert (tmp_path / "codesign.log").read_text() == "--force --sign -"


def test_too_new_for_a_version_of_macos(site):
    macho(site / "tool", "execute", min_os="14.0")
    macho(site / "liba.dylib", min_os="14.0")
    report = fixers.check(site, macos="13")
    assert (kinds(report.errors), kinds(report.warnings)) == (["too-new"], ["too-new"])
    assert fixers.check(site, macos="14.1").warnings == ()


@pytest.mark.parametrize("build", [lambda path: macho(path, "bundle", arch="x86_64"), elf])
def test_a_module_for_another_python(site, build):
    macho(site / "bin/python", "execute")
    (site / "pyvenv.cfg").touch()
    build(site / "lib/python3.12/site-packages/demo/core.abi3.so")
    [error] = fixers.check(site).errors
    assert (error.kind, "this Python is macOS arm64" in error.message) == ("wrong-arch", True)


def test_shadowed_by_dyld_library_path(site, tmp_path):
    library = macho(site / "liba.dylib", source="int newer(void) { return 2; }")
    source = "int newer(void); int g(void) { return newer(); }"
    macho(site / "core.so", "bundle", source=source, needs=[library], rpaths=["@loader_path"])
    [error] = fixers.check(site, env={"DYLD_LIBRARY_PATH": str(macho(tmp_path / "old/liba.dylib").parent)}).errors
    assert (error.kind, "_newer: DYLD_LIBRARY_PATH" in error.message) == ("shadowed", True)
