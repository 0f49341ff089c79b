"""`--python`: real imports, before and after."""

import pytest

import fixers
from fixers.proof import imports
from tests.support.binaries import elf
from tests.support.faulty import extension, kinds, linux_package
from tests.support.installs import run_python, site_packages, snapshot


def outcomes(report):
    return {result.module: result.error is None for result in report.imports}


def test_check_runs_nothing_unless_given_a_python(env, tmp_path):
    source = f'int creat(); __attribute__((constructor)) void f(void) {{ creat("{tmp_path}/ran", 0600); }}'
    extension(
        site_packages(env), "demo.core", needs=[elf(site_packages(env) / "demo/liba.so", source)], rpath="$ORIGIN"
    )
    (site_packages(env) / "demo/__init__.py").write_text(f"open('{tmp_path}/ran', 'w')")
    before = snapshot(env)
    fixers.check(env)
    fixers.fix(env)
    assert not (tmp_path / "ran").exists()
    assert outcomes(fixers.check(python=env / "bin/python")) == {"demo": True, "demo.core": True}
    assert (tmp_path / "ran").exists()
    assert snapshot(env) == before


@pytest.mark.parametrize("in_folder", [False, True])
def test_a_repair_is_proved(env, tmp_path, in_folder):
    linux_package(tmp_path / "target" if in_folder else site_packages(env))
    result = fixers.fix(tmp_path / "target" if in_folder else env, python=env / "bin/python")
    assert (kinds(result.found.errors), outcomes(result.found)) == (["missing-rpath"], {"demo": False})
    assert (result.remaining.ok, outcomes(result.remaining)) == (True, {"demo": True, "demo.core": True})


def test_a_repair_that_makes_things_worse_is_taken_back(env, cli):
    site = site_packages(env)
    fatal = elf(site / "demo/lib/liba.so", "__attribute__((constructor)) void f(void) { __builtin_trap(); }")
    extension(site, "demo.core", needs=[fatal])
    (site / "demo/__init__.py").write_text("try:\n    from . import core\nexcept ImportError:\n    core = None\n")
    before = snapshot(env)
    done = cli("fix", env, "--python", env / "bin/python")
    assert ("taken back" in done.words, "died of signal" in done.words) == (True, True)
    assert snapshot(env) == before
    assert run_python(env, "import demo").returncode == 0


@pytest.mark.parametrize(
    ("source", "kind", "words"),
    [
        ("import ctypes; ctypes.CDLL('lib' + 'odd.so')", "dlopen-only", "libodd.so"),
        ("print('noise' * 10**5); raise RuntimeError('no GPU')", "import-failed", "RuntimeError: no GPU"),
        ("import os; os._exit(0)", "import-failed", "exited with 0"),
        ("import time; time.sleep(60)", "import-failed", "still importing"),
    ],
)
def test_what_no_header_shows(env, monkeypatch, source, kind, words):
    monkeypatch.setattr(imports, "SECONDS_A_PACKAGE", 3 if "sleep" in source else 60)
    elf(site_packages(env) / "demo/lib/libodd.so")
    (site_packages(env) / "demo/__init__.py").write_text(source)
    assert fixers.check(env).ok
    [error] = fixers.check(env, python=env / "bin/python").errors
    assert (error.kind, words in error.message) == (kind, True)


def test_imports_run_under_the_given_variables(env):
    linux_package(site_packages(env))
    report = fixers.check(env, python=env / "bin/python", env={"LD_LIBRARY_PATH": str(site_packages(env) / "demo/lib")})
    assert (report.ok, outcomes(report)) == (True, {"demo": True, "demo.core": True})
