"""The readers against macholib and pyelftools, and against garbage."""

import ctypes
import os
import random
import shutil
import struct
import subprocess
import sys
import sysconfig
import time
import tracemalloc
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from macholib import mach_o
from macholib.MachO import MachO

import fixers
from fixers.formats.binary import read_binary
from fixers.formats.ld_cache import read_ld_cache
from fixers.formats.symbols import Symbols
from fixers.repairs.programs import patchelf
from tests.support import apple
from tests.support.binaries import elf, macho, run, versioned_elf
from tests.support.faulty import kinds
from tests.support.installs import install_for_mac, pack_wheel


def by_pyelftools(path):
    with path.open("rb") as stream:
        file = ELFFile(stream)
        tags = list(file.get_section_by_name(".dynamic").iter_tags())
        needs, defines = (file.get_section_by_name(f".gnu.version_{kind}") for kind in "rd")
        wanted = {
            need.name: tuple(each.name for each in aux if not each["vna_flags"] & 2)
            for need, aux in (needs.iter_versions() if needs else ())
        }
        paths = {tag.entry.d_tag: getattr(tag, "rpath", None) or getattr(tag, "runpath", None) for tag in tags}
        return (
            next((tag.soname for tag in tags if tag.entry.d_tag == "DT_SONAME"), None),
            [(tag.needed, wanted.get(tag.needed, ())) for tag in tags if tag.entry.d_tag == "DT_NEEDED"],
            paths.get("DT_RUNPATH") or paths.get("DT_RPATH") or "",
            "DT_RUNPATH" in paths,
            {next(aux).name for _, aux in (defines.iter_versions() if defines else ())},
        )


def as_read(path):
    [image] = read_binary(str(path)).images
    needs = [(need.name, need.versions) for need in image.needs]
    return image.name, needs, ":".join(image.rpaths), image.is_runpath, image.versions


@pytest.mark.linux
def test_elf_headers_agree_with_pyelftools():
    folders = [apple.toolchain().parent / "lib", Path(sysconfig.get_config_var("DESTSHARED"))]
    files = [path for folder in folders for path in folder.glob("*.so*") if not path.is_symlink()]
    files = [path for path in files if read_binary(str(path)).content == "elf"]
    assert len(files) > 20
    for path in [*files, Path(sys.executable).resolve()]:
        assert as_read(path) == by_pyelftools(path), path


@pytest.mark.parametrize(
    ("target", "arch"),
    [("i686-linux-gnu", "i686"), ("aarch64-linux-gnu", "aarch64"), ("powerpc64-linux-gnu", "ppc64")],
)
def test_elf_files_of_either_word_size_and_byte_order(tmp_path, target, arch):
    def link(name, source, *options):
        run(
            apple.toolchain() / "clang-19",
            f"--target={target}",
            "-fPIC",
            "-c",
            "-xc",
            "-",
            "-o",
            tmp_path / "o",
            input=source,
        )
        run(apple.toolchain() / "ld.lld", "-shared", "-soname", name, tmp_path / "o", *options, "-o", tmp_path / name)
        return tmp_path / name

    (tmp_path / "map").write_text("V1 { global: f; };")
    library = link("liba.so", "void f(void) {}", f"--version-script={tmp_path}/map")
    user = link("libb.so", "void f(void); void g(void) { f(); }", library, "-rpath", "$ORIGIN")
    assert [as_read(library), as_read(user)] == [by_pyelftools(library), by_pyelftools(user)]
    [image] = read_binary(str(user)).images
    assert (image.arch, image.needs[0].versions) == (arch, ("V1",))
    assert Symbols(str(user), image).imports == {"f"}
    assert Symbols(str(user), image).exported_among({"f", "g"}) == {"g"}


def test_macho_headers_agree_with_macholib(tmp_path):
    install_for_mac(tmp_path, "x86_64", "nnabla==1.35.1", python="3.10")
    fat = macho(tmp_path / "fat.dylib", arch=("arm64", "x86_64"), rpaths=["@loader_path/é"])
    files = [fat, *tmp_path.glob("nnabla/*.so"), *tmp_path.glob("nnabla/bin/*")]
    assert len(files) > 30
    for path in files:
        for image, header in zip(read_binary(str(path)).images, MachO(str(path)).headers, strict=True):
            rpaths = [
                data.rstrip(b"\0").decode() for command, _, data in header.commands if command.cmd == mach_o.LC_RPATH
            ]
            assert [need.name for need in image.needs] == [name for _, _, name in header.walkRelocatables()]
            assert (list(image.rpaths), image.offset, image.size) == (rpaths, header.offset, header.size)
            assert image.room == header.low_offset - header.total_size


@pytest.mark.linux
def test_the_cache_agrees_with_ldconfig():
    listing = run(shutil.which("ldconfig", path="/sbin:/usr/sbin:/usr/bin"), "-p").splitlines()
    expected = {(line.split()[0], line.split(" => ")[1]) for line in listing if " => " in line and "hwcap" not in line}
    assert expected == {(name, path) for name, paths in read_ld_cache("/etc/ld.so.cache").items() for path in paths}


def test_what_only_looks_like_a_library_is_passed_over(tmp_path):
    (tmp_path / "Main.class").write_bytes(b"\xca\xfe\xba\xbe\0\0\0\x34" + bytes(100))
    (tmp_path / "libc.so").write_text("GROUP ( libc.so.6 )\n")
    run("cc", "-c", "-xc", "-", "-o", tmp_path / "object", input="int f;")
    run("objcopy", "--only-keep-debug", elf(tmp_path / "libgone.so"), tmp_path / "symbols")
    (tmp_path / "libgone.so").unlink()
    os.mkfifo(tmp_path / "libpipe.so")
    report = fixers.check(tmp_path)
    assert (report.errors, report.warnings, report.files_checked) == ((), (), 0)


@pytest.fixture(params=["elf", "thin", "fat"])
def specimen(request, tmp_path):
    """A module that misses its library, so that whatever survives garbling is also repaired."""
    if request.param == "elf":
        library = versioned_elf(tmp_path / "lib/liba.so", "V1")
        return elf(tmp_path / "m.so", "int v1(void); int g(void) { return v1(); }", needs=[library], rpath="/gone")
    arch = "arm64" if request.param == "thin" else ("arm64", "x86_64")
    library = macho(tmp_path / "lib/liba.dylib", arch=arch)
    return macho(tmp_path / "m.so", "bundle", arch=arch, needs=[library], rpaths=["/gone"])


def test_a_file_cut_anywhere_in_what_is_loaded_is_damaged(specimen):
    content = specimen.read_bytes()
    for length in [*range(70), *range(70, len(content) * 3 // 4, 211)]:
        specimen.write_bytes(content[:length])
        assert kinds(fixers.check(specimen.parent).errors) == ["damaged"], length


def test_a_misaligned_segment_is_damage_to_the_real_loader_too(tmp_path):
    library = elf(tmp_path / "liba.so")
    content = bytearray(library.read_bytes())
    content[64 + 56 + 8] += 16  # the second segment's offset
    library.write_bytes(content)
    with pytest.raises(OSError, match="aligned"):
        ctypes.CDLL(str(library))
    [error] = fixers.check(library).errors
    assert "not page-aligned" in error.message


def test_a_dynamic_section_past_its_segments_end_but_on_its_page_is_no_damage(tmp_path):
    program = elf(tmp_path / "tool", "int main(void) { return 42; }", flags=["-no-pie"])
    run(patchelf(), "--set-rpath", "$ORIGIN", program)
    content = bytearray(program.read_bytes())
    with program.open("rb") as stream:
        file = ELFFile(stream)
        [dynamic] = (each["p_offset"] for each in file.iter_segments("PT_DYNAMIC"))
        for index, each in enumerate(file.iter_segments()):
            if each["p_type"] == "PT_LOAD" and 0 <= (size := dynamic - each["p_offset"]) < each["p_filesz"]:
                struct.pack_into("<QQ", content, file["e_phoff"] + 56 * index + 32, size, size)
    assert content != program.read_bytes()
    program.write_bytes(content)
    assert subprocess.run([program], timeout=900).returncode == 42
    report = fixers.check(program)
    assert (report.files_checked, report.errors) == (1, ())


def test_armv6_code_suits_a_wheel_for_armv6(tmp_path):
    (tmp_path / "site/demo").mkdir(parents=True)
    run(
        apple.toolchain() / "clang-19",
        "--target=armv6-linux-gnueabihf",
        "-c",
        "-xc",
        "-",
        "-o",
        tmp_path / "o",
        input="",
    )
    run(apple.toolchain() / "ld.lld", "-shared", tmp_path / "o", "-o", tmp_path / "site/demo/core.abi3.so")
    assert fixers.check(pack_wheel(tmp_path / "site", "demo", "linux_armv6l")).errors == ()
    assert kinds(fixers.check(pack_wheel(tmp_path / "site", "demo", "linux_aarch64")).errors) == ["wrong-arch"]


def test_a_slice_with_an_absurd_alignment_is_damage(tmp_path):
    # The signer would honour it, and write gigabytes.
    library = macho(tmp_path / "liba.dylib", arch=("arm64", "x86_64"))
    content = bytearray(library.read_bytes())
    content[47] = 34
    library.write_bytes(content)
    assert kinds(fixers.check(library).errors) == ["damaged"]


@pytest.mark.thorough
@pytest.mark.parametrize("rounds", [150, pytest.param(10_000, marks=pytest.mark.slow)])
def test_garbled_files_never_raise_or_hang(specimen, rounds):
    content, chance = specimen.read_bytes(), random.Random(rounds)
    busy = [at for at in range(0, len(content) - 4, 4) if any(content[at : at + 4])]
    extremes = [0, 1, 7, 8, 0x7FFFFFFF, 0xFFFFFFFF, len(content), len(content) - 1]
    verdicts = set()
    for _ in range(rounds):
        garbled = bytearray(content)
        for at in chance.sample(busy, chance.randint(1, 5)):
            if chance.random() < 0.5:
                struct.pack_into(chance.choice("<>") + "I", garbled, at, chance.choice(extremes))
            else:
                garbled[at + chance.randrange(4)] = chance.randrange(256)
        specimen.write_bytes(garbled)
        started = time.monotonic()
        verdicts.update(kinds(fixers.fix(specimen.parent).found.errors))
        assert time.monotonic() - started < 20
        fixers.undo(specimen.parent)
        assert specimen.read_bytes() == garbled
    assert {"damaged", "stale-path"} <= verdicts


@pytest.mark.parametrize("build", [elf, macho])
def test_memory_does_not_grow_with_a_librarys_size(tmp_path, build):
    peaks = []
    for megabytes in (1, 1, 40):  # The first run pays for the imports.
        build(tmp_path / "liba.so", source=f"const char data[{megabytes} << 20] = {{1}};")
        tracemalloc.start()
        assert fixers.check(tmp_path).files_checked == 1
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 100_000
