"""Editable installs are followed, and what can't be judged is said."""

import json
import shlex
import zipfile

import pytest

import fixers
from tests.support.binaries import elf
from tests.support.faulty import extension, kinds, the_error
from tests.support.installs import pack_wheel, run_python, snapshot, uv, write_metadata


def broken_project(folder, packages):
    extension(folder / packages, "demo.core", "f", needs=[elf(folder / "lib/libengine.so")], rpath="/gone/build")
    return folder / packages


def follow_the_remedy(env, cli):
    error = the_error(env)
    before = snapshot(env)
    assert (error.kind, error.mendable, fixers.fix(env).repairs, snapshot(env)) == ("stale-path", False, (), before)
    assert fixers.check(env, module="demo.core").errors == (error,)
    assert cli(*shlex.split(error.remedy.split("`")[1])[3:]).returncode == 0
    report = fixers.check(env, python=env / "bin/python")
    assert (report.errors, report.warnings, [each.error for each in report.imports]) == ((), (), [None, None])


def test_a_pth_file_is_followed(env, site, tmp_path, cli):
    (site / "demo.pth").write_text(f"# a comment\n/gone\n{broken_project(tmp_path / 'my project', 'src')}\r\n")
    follow_the_remedy(env, cli)


def test_setuptools_finder_is_followed_to_the_package_alone(env, site, tmp_path, cli):
    project = broken_project(tmp_path / "project", "")
    extension(project / "build", "stale.core", needs=[elf(tmp_path / "libabsent.so")])
    (project / "pyproject.toml").write_text(
        '[build-system]\nrequires = ["setuptools==80.9.0"]\nbuild-backend = "setuptools.build_meta"\n'
        '[project]\nname = "demo"\nversion = "1"\n[tool.setuptools]\npackages = ["demo"]\n'
    )
    uv("pip", "install", "--python", env / "bin/python", "--editable", project)
    assert list(site.glob("__editable___demo*finder.py"))
    assert the_error(env).files == (str(project / "demo/core.abi3.so"),)


def test_an_environment_inside_its_project(tmp_path, env, site):
    broken_project(tmp_path, "")
    (tmp_path / "pyproject.toml").touch()
    (site / "demo.pth").write_text(str(tmp_path))
    assert the_error(env).kind == "stale-path"


def test_an_editable_leans_on_what_it_imports_from_the_environment(env, site, tmp_path):
    library = elf(site / "base/libbase.so")
    extension(site, "base.core", needs=[library], runpath="$ORIGIN")
    extension(tmp_path / "src", "demo.core", needs=[library])
    (tmp_path / "src/demo/__init__.py").write_text("import base.core\n")
    (site / "demo.pth").write_text(str(tmp_path / "src"))
    report = fixers.check(env)
    assert (run_python(env, "import demo.core").stderr, report.errors, report.files_checked) == ("", (), 3)


def test_an_import_hook_that_cannot_be_followed_is_named(env, site, tmp_path, cli):
    record = write_metadata(site, "demo", tag="cp311-cp311-linux_x86_64")
    origin = {"url": (tmp_path / "my project").as_uri(), "dir_info": {"editable": True}}
    record.with_name("direct_url.json").write_text(json.dumps(origin))
    (site / "demo-editable.pth").write_text("import _demo_editable_loader\n")
    [warning] = fixers.check(env).warnings
    assert (warning.kind, f"{tmp_path}/my project" in warning.message) == ("not-judged", True)
    assert "no errors" not in cli("check", env).words


def test_the_packages_of_the_base_python_are_named_as_not_judged(env):
    settings = env / "pyvenv.cfg"
    settings.write_text(settings.read_text().replace("packages = false", "packages = true"))
    assert kinds(fixers.check(env).warnings) == ["not-judged"]


@pytest.mark.parametrize("form", ["wheel", "folder"])
def test_files_for_windows_are_not_judged(tmp_path, cli, form):
    (tmp_path / "site/demo").mkdir(parents=True)
    (tmp_path / "site/demo/core.cp311-win_amd64.pyd").write_bytes(b"MZ" + bytes(100))
    path = pack_wheel(tmp_path / "site", "demo", "win_amd64") if form == "wheel" else tmp_path / "site"
    [warning] = fixers.check(path).warnings
    assert (warning.kind, "built for Windows" in warning.message) == ("not-judged", True)
    done = cli("check", path)
    assert (done.returncode, "no errors" in done.words, "not all of it could be judged" in done.words) == (
        0,
        False,
        True,
    )


def test_a_windows_file_beside_one_for_this_machine_is_a_spare(env, site):
    extension(site, "demo.core")
    (site / "demo/helper.dll").write_bytes(b"MZ")
    assert fixers.check(env).warnings == ()


def test_a_wheel_for_the_browser_is_not_called_damaged(tmp_path):
    with zipfile.ZipFile(wheel := tmp_path / "demo-1-cp312-cp312-pyodide_2024_0_wasm32.whl", "w") as archive:
        archive.writestr("demo/core.cpython-312-wasm32-emscripten.so", b"\0asm" + bytes(100))
    report = fixers.check(wheel)
    assert (report.errors, kinds(report.warnings)) == ((), ["not-judged"])
