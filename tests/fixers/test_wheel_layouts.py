"""`wheel` on layouts that auditwheel and delocate get wrong by themselves.

A Linux wheel is installed and run with the build's libraries gone. A macOS wheel is installed, and read by otool.
"""

import os
import shutil
from pathlib import Path

import pytest

import fixers
from tests.support import apple
from tests.support.binaries import elf, macho, run
from tests.support.faulty import extension, kinds
from tests.support.installs import false_record_lines, make_venv, run_python, site_packages, uv, write_metadata

LINUX = f"linux_{os.uname().machine}"
MAC = "macosx_11_0_arm64"
DATA = "demo-1.0.data"
PRINTS_F = 'int printf(const char *, ...); int f(void); int main(int n, char **v) { printf("%d %s", f(), v[1]); }'


@pytest.fixture
def site(tmp_path):
    return tmp_path / "site"


@pytest.fixture
def build(tmp_path):
    return tmp_path / "build"


def returning(number, name="f"):
    return f"int {name}(void) {{ return {number}; }}"


def passing_on(name, inner="f"):
    return f"int {inner}(void); int {name}(void) {{ return {inner}(); }}"


def packed(site, platform):
    """A wheel whose RECORD lists the .data folder too: auditwheel looks at no other files."""
    record = write_metadata(site, "demo", tag=f"py3-none-{platform}")
    with record.open("a") as file:
        file.writelines(f"{path.relative_to(site)},,\n" for path in (site / DATA).rglob("*") if path.is_file())
    return Path(shutil.make_archive(site, "zip", site)).rename(site.parent / f"demo-1.0-py3-none-{platform}.whl")


def repaired(site, platform, **options):
    """Repairs the wheel of `site`, and deletes all that it was made from."""
    result = fixers.repair_wheel(packed(site, platform), site.parent / "out", **options)
    assert (result.remaining.errors, result.remaining.warnings) == ((), ())
    shutil.rmtree(site)
    shutil.rmtree(site.parent / "build", ignore_errors=True)
    unzipped = site.parent / "unzipped"
    shutil.unpack_archive(result.wheel, unzipped, "zip")
    assert false_record_lines(unzipped) == []
    assert all((unzipped / name).is_file() for name in result.vendored)
    return result


def installed(result, *options):
    env = make_venv(Path(result.wheel).parents[1] / "env")
    uv("pip", "install", "--no-cache", "--no-deps", "--python", env / "bin/python", *options, result.wheel)
    return env


def installed_for_mac(result):
    """Returns the native files, once otool has shown that each reaches its libraries inside the environment."""
    env = installed(result, "--python-platform", "aarch64-apple-darwin")
    # The links lead to Python, which on a Mac is such a file too.
    own = [path for path in env.rglob("*") if path.is_file() and not path.is_symlink()]
    files = [path for path in own if path.read_bytes()[:4] == b"\xcf\xfa\xed\xfe"]
    for path in files:
        assert apple.unreached_libraries(path) == []
        assert apple.signature_states(path) == ["valid"]
        # The name of the folder has Python's version in it, and the wheel is for any.
        assert "site-packages" not in " ".join(apple.linked_libraries(path) + apple.rpaths(path))
    return {path.name: path for path in files}


def called(env, library, function):
    done = run_python(env, f"import ctypes; print(ctypes.CDLL({str(library)!r}).{function}())")
    assert done.stderr == ""
    return int(done.stdout)


def library_of(path):
    """The one library that a Mach-O file links, apart from the system's."""
    [name] = [name for name in apple.linked_libraries(path) if not name.startswith("/usr/lib/")]
    return Path(name.replace("@loader_path", str(path.parent))).resolve()


@pytest.mark.parametrize("scheme", ["platlib", "purelib"])
def test_a_linux_module_under_data(site, build, scheme):
    extension(site / DATA / scheme, "demo.core", "f", needs=[elf(build / "libwork.so.1")], runpath=build)
    assert run_python(installed(repaired(site, LINUX)), "import demo.core").stderr == ""


def test_a_macos_module_under_data(site, build):
    work = macho(build / "libwork.dylib", name=str(build / "libwork.dylib"))
    macho(site / DATA / "platlib/demo/core.abi3.so", "bundle", needs=[work])
    assert set(installed_for_mac(repaired(site, MAC))) == {"core.abi3.so", "libwork.dylib"}


@pytest.mark.parametrize("folder", ["scripts", "data/bin"])
@pytest.mark.parametrize("is_own", [False, True])
def test_a_linux_program_runs_from_bin(site, build, folder, is_own):
    work = elf((site / "demo" if is_own else build) / "libwork.so.1", returning(7))
    elf(site / DATA / folder / "tool", PRINTS_F, needs=[work], runpath=build)
    assert run(installed(repaired(site, LINUX)) / "bin/tool", "a b") == "7 a b"


def test_a_program_that_needs_nothing_stays_where_it_is(site):
    elf(site / DATA / "scripts/tool", "int main(void) { return 0; }")
    assert (installed(repaired(site, LINUX)) / "bin/tool").read_bytes()[:4] == b"\x7fELF"


def test_a_macos_program_gets_a_launcher(site, build):
    work = macho(build / "libwork.dylib", name=str(build / "libwork.dylib"))
    macho(site / DATA / "scripts/tool", "execute", needs=[work])
    files = installed_for_mac(repaired(site, MAC))
    assert (library_of(files["tool"]), os.access(files["tool"], os.X_OK)) == (files["libwork.dylib"], True)
    # The launcher is the same on every system, so it can be run here with a stand-in for the program.
    files["tool"].write_text("#!/bin/sh\necho started $1\n")
    assert run(site.parent / "env/bin/tool", "it") == "started it\n"


def test_a_linux_library_under_data_that_needs_one_from_outside(site, build):
    work = elf(build / "libwork.so.1", returning(7))
    own = elf(site / DATA / "data/lib/libown.so", passing_on("own"), needs=[work], runpath=build)
    extension(site, "demo.core", "own", needs=[own], runpath="$ORIGIN/../../..")
    env = installed(repaired(site, LINUX))
    assert run_python(env, "import demo.core").stderr == ""
    assert called(env, env / "lib/libown.so", "own") == 7


def test_a_macos_library_under_data_that_needs_one_from_outside(site, build):
    work = macho(build / "libwork.dylib", name=str(build / "libwork.dylib"))
    own = macho(site / DATA / "data/lib/libown.dylib", needs=[work])
    macho(site / "demo/core.abi3.so", "bundle", needs=[own], rpaths=["@loader_path/../../.."])
    assert set(installed_for_mac(repaired(site, MAC))) == {"core.abi3.so", "libown.dylib", "libwork.dylib"}


def test_a_path_that_holds_for_one_python_only_is_refused(site, tmp_path):
    elf(site / DATA / "data/lib/libouter.so", passing_on("outer"), needs=[elf(site / "demo/libwork.so")])
    result = fixers.repair_wheel(packed(site, LINUX), tmp_path / "out")
    [error] = result.remaining.errors
    assert (result.wheel, "version of Python" in error.message) == (None, True)


@pytest.mark.parametrize("inside", ["none", "mid", "leaf"])
def test_a_linux_library_that_inherits_its_rpath(site, build, inside):
    folder = {name: site / "demo/lib" if name == inside else build for name in ("mid", "leaf")}
    leaf = elf(folder["leaf"] / "libleaf.so.1", returning(7))
    mid = elf(folder["mid"] / "libmid.so.1", passing_on("mid"), needs=[leaf])
    extension(site, "demo.core", "mid", needs=[mid], rpath=f"$ORIGIN/lib:{build}")
    result = repaired(site, LINUX)
    assert len(result.vendored) == (2 if inside == "none" else 1)
    assert run_python(installed(result), "import demo.core").stderr == ""


@pytest.mark.parametrize("inside", ["none", "mid", "leaf"])
def test_a_macos_library_that_inherits_its_rpath(site, build, inside):
    folder = {name: site / "demo/lib" if name == inside else build for name in ("mid", "leaf")}
    mid = macho(folder["mid"] / "libmid.dylib", needs=[macho(folder["leaf"] / "libleaf.dylib")])
    macho(site / "demo/core.abi3.so", "bundle", needs=[mid], rpaths=["@loader_path/lib", str(build)])
    result = repaired(site, MAC)
    assert len(result.vendored) == (2 if inside == "none" else 1)
    assert set(installed_for_mac(result)) == {"core.abi3.so", "libmid.dylib", "libleaf.dylib"}


@pytest.mark.parametrize("through_another", [False, True])
def test_two_linux_libraries_of_one_name(site, build, through_another):
    for number, name in enumerate("ab", 1):
        needed = elf(build / name / "libwork.so.1", returning(number))
        if through_another:
            needed = elf(build / name / "libmid.so.1", passing_on("mid"), needs=[needed], runpath="$ORIGIN")
        source = passing_on("ask", "mid" if through_another else "f")
        elf(site / f"demo/lib{name}.so", source, needs=[needed], runpath=build / name)
    env = installed(repaired(site, LINUX))
    both = f"import ctypes; print([ctypes.CDLL(f'{site_packages(env)}/demo/lib{{name}}.so').ask() for name in 'ab'])"
    assert run_python(env, both).stdout == "[1, 2]\n"


def test_two_macos_libraries_of_one_name_behind_two_with_the_same_bytes(site, build):
    code = {}
    for number, name in enumerate("ab"):
        work = macho(build / name / "libwork.dylib", source=returning(number), name="@loader_path/libwork.dylib")
        code[name] = apple.section_bytes(work)
        mid = macho(build / name / "libmid.dylib", needs=[work])
        macho(site / f"demo/{name}.abi3.so", "bundle", needs=[mid], rpaths=[str(build / name)])
    files = installed_for_mac(repaired(site, MAC))
    assert {name: apple.section_bytes(library_of(library_of(files[f"{name}.abi3.so"]))) for name in "ab"} == code


def test_a_framework_is_vendored(site, build):
    work = macho(build / "Work.framework/Versions/A/Work", name="@rpath/Work.framework/Versions/A/Work")
    mid = macho(build / "libmid.dylib", needs=[work])
    macho(site / "demo/core.abi3.so", "bundle", needs=[mid], rpaths=[str(build)])
    assert set(installed_for_mac(repaired(site, MAC))) == {"core.abi3.so", "libmid.dylib", "Work"}


@pytest.mark.parametrize("fault", ["absent", "no room"])
def test_no_remedy_sends_the_user_to_fix(site, build, tmp_path, fault):
    work = macho((build if fault == "absent" else site / "demo" / ("deep/" * 20)) / "libwork.dylib")
    macho(site / "demo/core.abi3.so", "bundle", needs=[work], padding=0)
    result = fixers.repair_wheel(packed(site, MAC), tmp_path / "out")
    [error] = result.remaining.errors
    assert (result.wheel, "fixers fix" in error.remedy) == (None, False)
    assert ("fixers wheel --search" if fault == "absent" else "-headerpad") in error.remedy


@pytest.mark.parametrize("numbers", [(1, 2), (1, 1)])
def test_two_macos_libraries_of_one_name(site, build, numbers):
    code = {}
    for number, name in zip(numbers, "ab", strict=True):
        work = macho(build / name / "libwork.dylib", source=returning(number))
        code[name] = apple.section_bytes(work)
        macho(site / f"demo/{name}.abi3.so", "bundle", needs=[work], rpaths=[str(build / name)])
    result = repaired(site, MAC)
    files = installed_for_mac(result)
    assert len(result.vendored) == len(set(numbers))
    assert {name: apple.section_bytes(library_of(files[f"{name}.abi3.so"])) for name in "ab"} == code


def test_an_outside_library_with_the_name_of_one_of_the_wheels_own(site, build):
    for name, folder, number in (("a", site / "demo/lib", 1), ("b", build, 2)):
        work = elf(folder / "libwork.so.1", returning(number))
        elf(
            site / f"demo/lib{name}.so",
            passing_on("ask"),
            needs=[work],
            runpath="$ORIGIN/lib" if number == 1 else build,
        )
    env = installed(repaired(site, LINUX))
    assert [called(env, site_packages(env) / f"demo/lib{name}.so", "ask") for name in "ab"] == [1, 2]


def test_one_linux_library_under_two_names_is_vendored_once(site, build):
    work = elf(build / "libwork.so.1.2", soname="libwork.so.1")
    for name in "ab":
        (build / name).mkdir()
        (build / name / "libwork.so.1").symlink_to(work)
        extension(site, f"demo.{name}", "f", needs=[work], runpath=build / name)
    result = repaired(site, LINUX)
    assert (len(result.vendored), run_python(installed(result), "import demo.a, demo.b").stderr) == (1, "")


def test_one_macos_library_under_two_names_is_vendored_once(site, build):
    for name in "ab":
        work = macho(build / name / "libwork.dylib", name=str(build / name / "libwork.dylib"))
        macho(site / f"demo/{name}.abi3.so", "bundle", needs=[work])
    work.unlink()
    work.symlink_to("../a/libwork.dylib")
    assert set(installed_for_mac(repaired(site, MAC))) == {"a.abi3.so", "b.abi3.so", "libwork.dylib"}


def test_a_linux_library_that_is_linked_by_its_path(site, build):
    extension(site, "demo.core", "f", needs=[elf(build / "libwork.so", soname=False)])
    assert run_python(installed(repaired(site, LINUX)), "import demo.core").stderr == ""


def test_a_macos_library_that_is_not_beside_its_user_any_more(site, build):
    work = macho(build / "libwork.dylib", name="@loader_path/libwork.dylib")
    macho(site / "demo/core.abi3.so", "bundle", needs=[work])
    assert set(installed_for_mac(repaired(site, MAC, search=[build]))) == {"core.abi3.so", "libwork.dylib"}


@pytest.mark.parametrize("library", ["lib/libpython3.11.dylib", "Python.framework/Versions/3.11/Python"])
def test_pythons_own_library_is_never_vendored(site, build, tmp_path, library):
    macho(site / "demo/core.abi3.so", "bundle", needs=[macho(build / library, name=str(build / library))])
    result = fixers.repair_wheel(packed(site, MAC), tmp_path / "out")
    assert (Path(result.wheel).exists(), result.vendored) == (True, ())


@pytest.mark.parametrize(("platform", "words"), [("win_amd64", "Windows"), ("pyodide_2024_0_wasm32", "pyodide")])
def test_a_wheel_for_another_system_is_not_judged(site, tmp_path, cli, platform, words):
    (site / "demo").mkdir(parents=True)
    (site / "demo/core.pyd").write_bytes(b"MZ" + bytes(100))
    wheel = packed(site, platform)
    done = cli("wheel", wheel, "-w", tmp_path / "out")
    assert (done.returncode, "[not-judged]" in done.words, words in done.words) == (0, True, True)
    assert "no errors" not in done.words
    assert kinds(fixers.repair_wheel(wheel, tmp_path / "out").remaining.warnings) == ["not-judged"]
