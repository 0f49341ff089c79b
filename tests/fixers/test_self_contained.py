"""Folders are judged as if they had moved to a bare host, and the real loader on such a host agrees."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fixers
from tests.support.agreement import bare_debian
from tests.support.apple import rpaths, signature_states, unreached_libraries
from tests.support.binaries import elf, macho, run, versioned_elf
from tests.support.conda_tools import conda_prefix, install_conda_packages
from tests.support.faulty import extension, kinds
from tests.support.installs import make_venv, pack_wheel, site_packages, snapshot, uv, write_metadata

MAIN = "int f(void); int main(void) { return f() - 1; }"
MOVED = "/moved here"


def check(folder, **options):
    return fixers.check(folder, self_contained=True, **options)


def script(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def shell(top, lines):
    script(top / "run", f"#!/bin/sh\n{lines}\n")


def program(top, path="run", **options):
    """A program that needs lib/libf.so.1."""
    return elf(top / path, MAIN, needs=[elf(top / "lib/libf.so.1")], **options)


def with_host_library(top, name):
    elf(top / "run", "int main(void) { return 0; }", needs=[f"-l:{name}"])


def with_linked_library(top, target):
    program(top, runpath="$ORIGIN/lib")
    (top / "lib/libf.so.1").rename(top / "lib" / target)
    (top / "lib/libf.so.1").symlink_to(target)


def with_library_beside(top):
    program(top, runpath="$ORIGIN/../lib")
    (top / "lib").rename(top.parent / "lib")


def with_own_loader(top):
    loader = shutil.copy(next(Path("/lib").glob("*/ld-linux*.so.?")), top / "ld.so")
    program(top, runpath="$ORIGIN/lib", flags=[f"-Wl,--dynamic-linker={loader}"])


def with_launcher(top, lines, **options):
    program(top, "bin/tool", **options)
    script(top / "run", f'#!/bin/sh\n{lines}\nexec "${{0%/*}}/bin/tool"\n')


# How to make the folder, the kind of its one error, and what that names.
CASES = {
    "origin": (lambda top: program(top, runpath="$ORIGIN/lib"), None, ""),
    "dead rpath": (lambda top: program(top, runpath="/build/lib:$ORIGIN/lib"), None, ""),
    "libm": (lambda top: with_host_library(top, "libm.so.6"), None, ""),
    "libstdc++": (lambda top: with_host_library(top, "libstdc++.so.6"), "missing-library", "libstdc++.so.6"),
    "libz": (lambda top: with_host_library(top, "libz.so.1"), "missing-library", "libz.so.1"),
    "libcrypt": (lambda top: with_host_library(top, "libcrypt.so.1"), "missing-library", "libcrypt.so.1"),
    "absolute rpath": (lambda top: program(top, runpath=top / "lib"), "stale-path", "libf.so.1"),
    "absolute name": (
        lambda top: elf(top / "run", MAIN, needs=[elf(top / "lib/libf.so.1", soname=False)]),
        "stale-path",
        "libf.so.1",
    ),
    "out and back": (lambda top: program(top, runpath=f"$ORIGIN/../{top.name}/lib"), "stale-path", "libf.so.1"),
    "beside": (with_library_beside, "missing-library", "libf.so.1"),
    "own loader": (with_own_loader, "missing-library", "ld.so"),
    "relative link": (lambda top: with_linked_library(top, "libf.so.1.0"), None, ""),
    "absolute link": (lambda top: with_linked_library(top, top / "lib/f.so"), "outside-link", "f.so"),
    "leaving link": (lambda top: with_linked_library(top, "../../f.so"), "outside-link", "../../f.so"),
    "bash": (lambda top: script(top / "run", "#!/bin/bash\n"), "outside-script", "/bin/bash"),
    "env sh": (lambda top: script(top / "run", "#!/usr/bin/env sh\n"), None, ""),
    "env python": (lambda top: script(top / "run", "#!/usr/bin/env python3\n"), "outside-script", "python3"),
    "exec": (lambda top: script(top / "run", "#!/bin/sh\nexec /bin/true\n"), "outside-script", "/bin/true"),
    "own path": (lambda top: script(top / "run", f'#!/bin/sh\ncd "{top}"\n'), "outside-script", "app"),
    "through env": (lambda top: shell(top, "exec /usr/bin/env python3 -V"), "outside-script", "python3"),
    "variable": (lambda top: shell(top, 'PY=/usr/bin/python3\n"$PY" -V'), "outside-script", "/usr/bin/python3"),
    "climbs out": (lambda top: shell(top, 'exec "$(dirname "$0")/../m"'), "outside-script", "/m"),
    "late export": (
        lambda top: with_launcher(top, '"${0%/*}/bin/tool" || exit\nexport LD_LIBRARY_PATH="${0%/*}/lib"'),
        "missing-rpath",
        "libf.so.1",
    ),
    "function": (
        lambda top: with_launcher(top, 'go() { exec "${0%/*}/bin/tool"; }\nexport LD_LIBRARY_PATH="${0%/*}/lib"; go'),
        None,
        "",
    ),
    "no launcher": (lambda top: with_launcher(top, ""), "missing-rpath", "libf.so.1"),
    "launcher": (lambda top: with_launcher(top, 'export LD_LIBRARY_PATH="${0%/*}/lib"'), None, ""),
    "dirname": (
        lambda top: with_launcher(
            top,
            'here="$(dirname "$(readlink -f "$0")")"\n'
            'LD_LIBRARY_PATH="$here/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"; export LD_LIBRARY_PATH',
        ),
        None,
        "",
    ),
    "cd": (
        lambda top: with_launcher(top, 'up=$(cd "$(dirname "$0")/bin" && pwd)\nexport LD_LIBRARY_PATH=${up}/../lib'),
        None,
        "",
    ),
    "working folder": (
        lambda top: with_launcher(top, 'cd "`dirname "$0"`" # it\'s here\nexport LD_LIBRARY_PATH=./lib'),
        None,
        "",
    ),
    "wrong folder": (
        lambda top: with_launcher(top, 'export LD_LIBRARY_PATH="${0%/*}/bin"'),
        "missing-rpath",
        "libf.so.1",
    ),
    "not exported": (lambda top: with_launcher(top, 'LD_LIBRARY_PATH="${0%/*}/lib"'), "missing-rpath", "libf.so.1"),
}


@pytest.fixture
def top(tmp_path):
    (tmp_path / "app").mkdir()
    return tmp_path / "app"


@pytest.fixture(scope="module")
def glibc_alone():
    """The mounts for a root that holds this machine's glibc, a shell, and three small programs."""
    folder = Path(run("cc", "-print-file-name=libc.so.6").strip()).resolve().parent
    names = ("libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libutil.so.1")
    paths = [*(folder / name for name in names), *Path("/").glob("lib*/ld-linux*")]
    paths += ["/bin/sh", "/usr/bin/env", "/usr/bin/dirname", "/usr/bin/readlink"]
    return [word for path in paths for word in ("--ro-bind", path, path)]


def start(mounts, folder, *command):
    """Run a folder's program under another path, with nothing else of this machine."""
    bwrap = [conda_prefix("bubblewrap 0.11.*") / "bin/bwrap", "--unshare-net", *mounts, "--proc", "/proc"]
    bwrap += ["--dev", "/dev", "--ro-bind", folder, MOVED, f"{MOVED}/{command[0]}", *command[1:]]
    return subprocess.run(bwrap, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True, timeout=120)


@pytest.mark.linux
def test_a_library_that_only_the_host_has(top, cli):
    with_host_library(top, "libz.so.1")
    assert cli("check", top).returncode == 0
    done = cli("check", top, "--self-contained")
    assert (done.returncode, "run can't load libz.so.1: the folder has no copy" in done.words) == (1, True)

    (top / "lib").mkdir()
    shutil.copy(run("cc", "-print-file-name=libz.so.1").strip(), top / "lib")
    assert "fix --self-contained" in cli("check", top, "--self-contained", LD_LIBRARY_PATH=top / "lib").words
    assert "add the rpath $ORIGIN/lib" in cli("fix", top, "--self-contained").words
    report = json.loads(cli("check", top, "--self-contained", "--json").stdout)
    assert (report["errors"], report["host_needs"][0][:8]) == ([], "glibc 2.")
    assert (fixers.undo(top).restored, check(top).ok) == (("run",), False)


@pytest.mark.system
@pytest.mark.linux
@pytest.mark.parametrize("case", CASES)
def test_the_verdict_is_the_real_loaders(top, glibc_alone, case):
    make, kind, named = CASES[case]
    make(top)
    report = check(top)
    assert (start(glibc_alone, top, "run").returncode == 0) == report.ok == (kind is None)
    assert kind is None or any(each.kind == kind and each.libraries[0].endswith(named) for each in report.errors)
    if report.errors and all(error.mendable for error in report.errors):
        assert fixers.fix(top, self_contained=True).remaining.ok
        assert start(glibc_alone, top, "run").returncode == 0
        assert str(top).encode() not in run("readelf", "-d", (top / report.errors[0].files[0])).encode()


@pytest.mark.linux
def test_a_launcher_serves_only_the_programs_that_it_starts(top):
    CASES["launcher"][0](top)
    program(top, "bin/other")
    assert [error.files for error in check(top).errors] == [("bin/other",)]


def test_no_text_stops_the_reading_of_a_script(top):
    chance = random.Random(0)
    parts = [*"$(){}`'\"\\\n ;#=:", "$0", "$(", "${", "dirname ", "cd ", "export LD_LIBRARY_PATH="]
    for index in range(300):
        script(top / str(index), "#!/bin/sh\n" + "".join(chance.choices(parts, k=40)))
    script(top / "deep", "#!/bin/sh\nLD_LIBRARY_PATH=" + "$(" * 5000)
    script(top / "endless", "#!/bin/sh\nf() { f; f; }; f")
    script(top / "long", "#!/bin/sh\n" + "# filler\n" * 8000 + "python3")
    unjudged = {file for each in check(top).warnings if each.kind == "not-judged" for file in each.files}
    assert unjudged >= {"deep", "endless", "long"}


@pytest.mark.linux
def test_a_gpu_driver_is_the_hosts_part(top, tmp_path):
    elf(top / "run", MAIN, needs=[elf(tmp_path / "libcuda.so.1")])
    report = check(top)
    assert (report.ok, kinds(report.warnings), report.host_needs[1:]) == (True, ["host-library"], ("libcuda.so.1",))
    elf(top / "run", MAIN, needs=[tmp_path / "libcuda.so.1", elf(tmp_path / "libcudart.so.12")])
    assert [error.libraries for error in check(top).errors] == [("libcudart.so.12",)]


@pytest.mark.linux
def test_the_oldest_glibc_is_the_newest_version_that_a_file_asks_for(top):
    elf(top / "liba.so.1", "long getrandom(void *, long, int); long f(void) { return getrandom(0, 0, 0); }")
    assert check(top).host_needs == ("glibc 2.25",)


@pytest.mark.system
@pytest.mark.linux
def test_musl_promises_only_itself(top, tmp_path):
    program(top, runpath="$ORIGIN/lib", compiler="musl-gcc")
    elf(top / "lib/libf.so.1", compiler="musl-gcc")
    assert (check(top).errors, check(top).host_needs) == ((), ("musl",))
    elf(top / "run", MAIN, needs=[elf(tmp_path / "libz.so.1", compiler="musl-gcc")], compiler="musl-gcc")
    assert [error.libraries for error in check(top).errors] == [("libz.so.1",)]


@pytest.mark.system
@pytest.mark.linux
def test_only_the_glibc_of_a_sysroot_counts(top):
    with_host_library(top, "libz.so.1")
    assert fixers.check(top, sysroot=bare_debian()).ok
    assert [error.libraries for error in check(top, sysroot=bare_debian()).errors] == [("libz.so.1",)]
    (top / "run").unlink()
    newer = versioned_elf(top.parent / "libm.so.6", "GLIBC_2.41")
    elf(top / "liba.so.1", "int v1(void); int f(void) { return v1(); }", needs=[newer])
    # Debian 13 has that version, so the check gets as far as the symbol.
    assert kinds(check(top, sysroot=bare_debian()).errors) == ["missing-symbol"]


@pytest.mark.linux
def test_an_executable_stack_is_an_error_on_any_machine(top):
    elf(top / "liba.so.1", flags=["-Wl,-z,execstack"])
    assert kinds(check(top).errors) == ["execstack"]


def test_symlinks(top):
    (top / "file").touch()
    targets = {"sound": "file", "gone": "nothing", "loop": "loop", "up": "..", "host": "/usr", "second": "host"}
    for name, target in targets.items():
        (top / name).symlink_to(target)
    assert sorted(file for error in check(top).errors for file in error.files) == ["gone", "host", "loop", "up"]


@pytest.mark.parametrize(
    ("line", "is_fault"),
    [
        ("../../extra", False),
        ("import os", False),
        ("../../../..", True),
        ("/no/such/project", True),
        ("import __editable___demo_1_0_finder; __editable___demo_1_0_finder.install()", True),
        ("import _demo_editable_loader", True),
    ],
)
def test_a_venv_and_its_path_files(env, site, line, is_fault):
    (site / "demo.pth").write_text(f"{line}\n")
    named = {error.files[0].rpartition("/")[2] for error in check(env).errors if error.kind == "outside-python"}
    assert named == {"pyvenv.cfg", *(["demo.pth"] if is_fault else [])}


@pytest.mark.linux
def test_modules_need_a_python_and_a_python_its_library(top):
    extension(top, "demo.core")
    assert [(error.kind, error.files) for error in check(top).errors] == [("outside-python", ("demo/core.abi3.so",))]
    elf(top / "python/bin/python3.12", "int main(void) { return 0; }")
    assert [error.files for error in check(top).errors] == [("python/bin/python3.12",)]
    (top / "python/lib/python3.12").mkdir(parents=True)
    (top / "python/lib/python3.12/os.py").touch()
    assert check(top).ok


def test_what_is_refused(top, tmp_path, cli):
    (top / "demo.py").touch()
    write_metadata(top, "demo")
    wheel = pack_wheel(top, "demo", "any", folder=tmp_path)
    for words, *arguments in [
        ("takes a folder", "check", wheel),
        ("Give that folder", "check", os.path.realpath(sys.executable)),
        ("can't prove", "check", top, "--python", sys.executable),
        ("leave out --search", "fix", top, "--search", tmp_path),
        ("has to be movable", "fix", top, "--absolute"),
        ("can't count on LD_LIBRARY_PATH", "check", top, "--env", "LD_LIBRARY_PATH=/opt"),
    ]:
        done = cli(*arguments, "--self-contained")
        assert (done.returncode, words in done.words) == (2, True), done.words


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "is_shipped"),
    [
        ("/usr/lib/libc++.1.dylib", True),
        ("/System/Library/Frameworks/Accelerate.framework/Versions/A/Accelerate", True),
        ("/usr/lib/libomp.dylib", False),
        ("/usr/lib/libffi.8.dylib", False),
        ("/System/Library/Frameworks/Python.framework/Versions/2.7/Python", False),
        ("/opt/homebrew/lib/libomp.dylib", False),
    ],
)
def test_what_macos_ships(top, tmp_path, name, is_shipped):
    macho(top / "run", "execute", needs=[macho(tmp_path / "lib.dylib", name=name)], min_os="12.3")
    report = check(top)
    assert [error.libraries for error in report.errors] == ([] if is_shipped else [(name,)])
    assert report.host_needs == ("macOS 12.3",)


@pytest.mark.thorough
def test_an_apps_plug_in_is_judged_inside_the_app(tmp_path):
    contents = tmp_path / "Demo.app/Contents"
    library = macho(contents / "Frameworks/libf.dylib")
    macho(contents / "MacOS/Demo", "execute", rpaths=["@executable_path/../Frameworks"])
    macho(contents / "MacOS/Aid", "execute")
    macho(contents / "PlugIns/extra.dylib", needs=[library])
    script(contents / "Resources/setup", "#!/bin/bash\n")
    (contents / "Info.plist").write_text("<key>CFBundleExecutable</key>\n<string>Demo</string>")
    assert check(contents.parent).errors == ()
    library.rename(tmp_path / library.name)
    assert [error.libraries for error in check(contents.parent).errors] == [("@rpath/libf.dylib",)]


@pytest.mark.thorough
def test_mending_gives_the_same_bytes_anywhere(top, tmp_path):
    library = macho(top / "lib/libf.dylib", name=top / "lib/libf.dylib")
    macho(top / "bin/tool", "execute", needs=[library, macho(top / "other/libg.dylib")], rpaths=[top / "other"])
    if sys.platform == "linux":
        program(top)
    copies = [shutil.copytree(top, tmp_path / name) for name in ("one", "deeper/two")]
    shutil.rmtree(top)
    for seed, copy in enumerate(copies):
        code = f"import fixers; assert fixers.fix({str(copy)!r}, self_contained=True, journal=False).remaining.ok"
        run(sys.executable, "-c", code, env={**os.environ, "PYTHONHASHSEED": str(seed)})
    tool = copies[0] / "bin/tool"
    assert (snapshot(copies[0]) == snapshot(copies[1]), (copies[0] / ".rigbench").exists()) == (True, False)
    assert (unreached_libraries(tool), "@loader_path/../other" in rpaths(tool)) == ([], True)
    assert signature_states(tool) == ["valid"]


@pytest.mark.system
@pytest.mark.linux
def test_a_python_inside_a_folder(top, glibc_alone):
    prefix = top / "python"
    install_conda_packages(prefix, "python 3.11.*")
    assert "outside-script" in kinds(check(top).errors)
    for path in (prefix / "bin").iterdir():
        if path.name != "python3.11":
            path.unlink()
    for name in ("conda-meta", "compiler_compat", *prefix.glob("*-conda*")):
        shutil.rmtree(prefix / name, ignore_errors=True)
    # A RUNPATH switches off Python's own RPATH, so the module gets the host's libgcc_s.
    extension(site_packages(prefix), "demo.core", needs=["-l:libgcc_s.so.1"], runpath="$ORIGIN")
    script(top / "run", '#!/bin/sh\nexec "${0%/*}/python/bin/python3.11" -B "${0%/*}/main.py"\n')
    (top / "main.py").write_text(
        "import ctypes, os, ssl, sys, demo.core\n"
        "ctypes.CDLL(os.path.join(sys.prefix, 'lib', 'libz.so.1'))\nctypes.CDLL('libgomp.so.1')\n"
    )
    assert fixers.check(prefix).ok
    assert "libgcc_s.so.1: cannot open" in start(glibc_alone, top, "run").stderr
    assert [error.libraries for error in check(top).errors] == [("libgcc_s.so.1",)]
    assert (check(top, module="ssl").ok, check(top, module="demo.core").ok) == (True, False)

    remaining = fixers.fix(top, self_contained=True).remaining
    assert (remaining.errors, "not-judged" in kinds(remaining.warnings)) == ((), False)
    assert start(glibc_alone, top, "run").stderr == ""

    for name, file in (("libgomp.so.1", "main.py"), ("libssl.so.3", "_ssl.cpython")):
        for library in (prefix / "lib").glob(f"{name[:-2]}*"):
            library.unlink()
        assert f"{name}: cannot open" in start(glibc_alone, top, "run").stderr
        assert any(error.libraries == (name,) and file in error.files[0] for error in check(top).errors)


@pytest.mark.slow
@pytest.mark.linux
def test_pyinstaller(tmp_path):
    env = make_venv(tmp_path / "env")
    uv("pip", "install", "--python", env / "bin/python", "pyinstaller==6.22.3", "pyinstaller-hooks-contrib==2026.11")
    (tmp_path / "app.py").write_text("import ssl; print(ssl.OPENSSL_VERSION)")
    flat = ["--contents-directory", ".", "--copy-metadata", "altgraph", "--name", "flat"]
    for options in (["--onedir"], flat, ["--onefile", "--name", "single", "--distpath", "packed"]):
        run(env / "bin/pyinstaller", *options, "app.py", cwd=tmp_path)
    assert "not-judged" in kinds(check(tmp_path / "packed").warnings)
    assert check(tmp_path / "dist/flat").errors == ()

    app, debian = tmp_path / "dist/app", bare_debian()
    mounts = [word for name in ("usr", "lib", "lib64", "etc") for word in ("--ro-bind", debian / name, f"/{name}")]
    # Debian's essential packages bring a libssl, which is hidden here.
    hidden = [f"/{path.relative_to(debian)}" for path in debian.glob("usr/lib/*/libssl.so*")]
    mounts += [word for path in hidden for each in (path, path[4:]) for word in ("--ro-bind", "/dev/null", each)]
    report = check(app)
    assert (report.errors, report.host_needs[1:]) == ((), ("libz.so.1",))
    assert start(mounts, app, "app").stdout.startswith("OpenSSL")

    for name in ("libssl.so", "libpython3"):
        [library] = (app / "_internal").glob(f"{name}*")
        library.unlink()
        assert name in start(mounts, app, "app").stderr
        assert (library.name,) in [error.libraries for error in check(app).errors]
