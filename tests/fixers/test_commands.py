"""The command line and the public interface."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import fixers
from tests.support.binaries import run
from tests.support.faulty import kinds, linux_package, mac_package
from tests.support.installs import false_record_lines, make_venv, site_packages, snapshot, write_metadata
from tests.terminal import on_a_terminal


def test_the_way_through_and_its_exit_statuses(tmp_path, cli):
    env = make_venv(tmp_path / "env")
    linux_package(site_packages(env))
    before = snapshot(env)
    steps = [
        (
            ["check"],
            1,
            "error [missing-rpath]: demo/core.abi3.so can't load libdemo.so.1: no rpath leads to demo/lib/.",
        ),
        (["check", "--env", f"LD_LIBRARY_PATH={site_packages(env)}/demo/lib"], 0, "no errors"),
        (["fix", "--dry-run"], 1, "would mend [missing-rpath]: add the rpath $ORIGIN/lib"),
        (["undo"], 0, "Nothing to undo"),
        (["fix"], 0, "Changed 1 file"),
        (["check"], 0, "no errors"),
        (["fix"], 0, "Changed no files"),
        (["undo"], 0, "Restored 2 files"),
    ]
    for arguments, status, words in steps:
        done = cli(*arguments, VIRTUAL_ENV=str(env))
        assert (done.returncode, done.stderr, words in done.words) == (status, "", True), done.words
        assert "\x1b" not in done.stdout
        assert all(
            len(line) <= 80 or str(tmp_path) in line or "site-packages" in line for line in done.stdout.splitlines()
        )
    assert snapshot(env) == before


def test_json_keeps_its_fields(tmp_path, cli):
    mac_package(tmp_path)
    report = json.loads(cli("check", tmp_path, "--json").stdout)
    assert report == {
        "schema_version": 1,
        "path": str(tmp_path),
        "files_checked": 2,
        "errors": [
            {
                "kind": "missing-rpath",
                "severity": "error",
                "message": "demo/core.abi3.so can't load @rpath/libdemo.dylib: no rpath leads to demo/lib/.",
                "remedy": "Run `python -m fixers fix`, which adds a path to demo/lib/.",
                "files": ["demo/core.abi3.so"],
                "libraries": ["@rpath/libdemo.dylib"],
                "architectures": ["arm64"],
                "tried": ["nothing: no rpath says what @rpath/libdemo.dylib means"],
                "mendable": True,
            }
        ],
        "warnings": [],
        "imports": [],
        "host_needs": [],
    }
    change = "add the rpath @loader_path/lib; sign ad hoc"
    assert json.loads(cli("fix", tmp_path, "--json").stdout) == {
        "schema_version": 1,
        "dry_run": False,
        "found": report,
        "repairs": [{"kind": "missing-rpath", "file": "demo/core.abi3.so", "change": change, "warning": None}],
        "refusals": [],
        "remaining": report | {"errors": []},
        "proof_command": None,
    }
    assert json.loads(cli("undo", tmp_path, "--json").stdout).keys() == {
        "schema_version",
        "path",
        "restored",
        "refusals",
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "--help"),
        (["chekc"], "invalid choice"),
        (["check", "nowhere"], "No such file"),
        (["check", ""], "No such file"),
        (["check", "notes.txt"], "neither ELF nor Mach-O"),
        (["check", "pipe"], "neither ELF nor Mach-O"),
        (["check", "loop"], "symbolic links"),
        (["check", "x-1-py3-none-any.whl"], "not a zip file"),
        (["check", ".", "--env", "NAME"], "NAME=VALUE"),
        (["check", ".", "--macos", "Sonoma"], "like 13"),
        (["check", ".", "--sysroot", "."], "root file system"),
        (["check", ".", "--python", "notes.txt"], "not a program"),
        (["check", ".", "--python", "true"], "doesn't start as a Python"),
        (["fix", ".", "--allow", "all"], "execstack, managed"),
        (["fix", ".", "--search", "nowhere"], "not a folder"),
        (["fix", "x-1-py3-none-any.whl", "--absolute"], "no absolute place"),
        (["undo", "nowhere"], "No such file"),
        (["explain", "hello"], "Paste the whole message"),
        (["wheel", "notes.txt", "-w", "out"], "not a wheel"),
        (["wheel", "x-1-py3-none-any.whl", "-w", "notes.txt"], "Give a folder"),
    ],
)
def test_a_bad_call_gets_one_message_and_status_2(tmp_path, cli, monkeypatch, arguments, words):
    monkeypatch.chdir(tmp_path)
    for name in ("notes.txt", "x-1-py3-none-any.whl"):
        (tmp_path / name).write_text("some words")
    os.mkfifo("pipe")
    (tmp_path / "loop").symlink_to("loop")
    before = snapshot(tmp_path)
    done = cli(*arguments)
    assert (done.returncode, done.stdout, done.stderr.count("error: "), words in done.words) == (2, "", 1, True)
    assert snapshot(tmp_path) == before


# A Mac's file system refuses such a name.
NO_UTF_8 = pytest.param(os.fsdecode(b"\xff\xfe"), marks=pytest.mark.linux)


@pytest.mark.thorough
@pytest.mark.parametrize("build", [linux_package, mac_package])
@pytest.mark.parametrize(
    "name", ["a b,c", "-rf", "é\x1b[31m'\"", "two\nlines", NO_UTF_8, "{x}%s*[", "n" * 240], ids=ascii
)
def test_odd_names(tmp_path, cli, build, name):
    core = build(tmp_path / "site")
    folder = (tmp_path / "site").rename(tmp_path / name)
    (folder / "demo/lib").rename(folder / "demo" / name)
    (folder / "demo" / core.name).rename(folder / "demo" / f"{name}.so")
    write_metadata(folder, "demo")
    before = snapshot(tmp_path)
    done = cli("fix", folder, PYTHONIOENCODING="ascii")
    assert (done.returncode, "Changed 1 file" in done.words, "\x1b" in done.stdout) == (0, True, False)
    assert json.loads(cli("undo", folder, "--json").stdout)["restored"][-1] == f"demo/{name}.so"
    assert snapshot(tmp_path) == before


def test_a_name_with_a_comma_keeps_its_line_in_record(tmp_path):
    linux_package(tmp_path).rename(tmp_path / 'demo/a,"b".so')
    write_metadata(tmp_path, "demo")
    assert fixers.fix(tmp_path).repairs
    assert false_record_lines(tmp_path) == []


def test_a_folder_that_no_rpath_can_name_is_refused(tmp_path):
    linux_package(tmp_path)
    (tmp_path / "demo/lib").rename(tmp_path / "demo/a:b")
    assert "rename the folder" in fixers.fix(tmp_path).refusals[0].reason


def test_symlink_loops_and_other_environments_are_named_and_not_entered(tmp_path):
    linux_package(tmp_path)
    (tmp_path / "demo/again").symlink_to(tmp_path)
    (tmp_path / "demo/libdemo.so.1").symlink_to("libdemo.so.1")
    linux_package(site_packages(make_venv(tmp_path / ".venv")))
    result = fixers.fix(tmp_path)
    assert (len(result.repairs), result.remaining.errors) == (1, ())
    assert kinds(result.remaining.warnings) == ["damaged", "not-judged"]


@pytest.mark.parametrize(("variables", "is_coloured"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_on_a_terminal(tmp_path, variables, is_coloured):
    mac_package(tmp_path)
    env = os.environ | {"TERM": "xterm", "NO_COLOR": ""} | variables
    _, shown = on_a_terminal([sys.executable, "-m", "fixers", "check", tmp_path], streams=["stdout"], env=env)
    assert ("missing-rpath" in shown, "\x1b[" in shown) == (True, is_coloured)


def test_a_reader_that_leaves_early_causes_no_noise(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run(
        [sys.executable, "-m", "fixers", "check", tmp_path], stdout=writing, stderr=subprocess.PIPE, timeout=900
    )
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"")


def test_importing_the_package_loads_nothing_and_check_no_other_package(tmp_path):
    mac_package(tmp_path)
    code = """
import sys
known = set(sys.modules)
import fixers
print(*(name for name in sys.modules if "fixers" in name))
fixers.check(sys.argv[1])
print(*{name.split(".")[0] for name in set(sys.modules) - known} - sys.stdlib_module_names)
"""
    assert run(sys.executable, "-c", code, tmp_path).splitlines() == ["fixers", "fixers"]


def test_the_commands_run_on_the_standard_library_alone(tmp_path):
    mac_package(tmp_path, arch="x86_64")
    write_metadata(tmp_path, "demo", requires=["engine>=2"], tag="cp311-abi3-macosx_11_0_x86_64")
    write_metadata(tmp_path, "engine")
    calls = [
        (["check", tmp_path], "a Python that has `packaging`"),
        (["fix", tmp_path], "Changed 1 file"),
        (["explain", "ImportError: libGL.so.1: cannot open shared object file"], "libgl1"),
        (["undo", tmp_path], "Restored 2 files"),
    ]
    for arguments, words in calls:
        command = [sys.executable, "-S", "-m", "fixers", *arguments]
        done = subprocess.run(
            command, capture_output=True, text=True, cwd=Path(fixers.__file__).parents[1], timeout=900
        )
        assert (done.stderr, words in " ".join(done.stdout.split())) == ("", True)


def test_every_public_name_is_there():
    assert all(getattr(fixers, name).__name__ == name for name in fixers.__all__)
    assert all(issubclass(getattr(fixers, name), fixers.FixersError) for name in fixers.__all__ if "Error" in name)
