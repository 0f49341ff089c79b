"""The distribution, away from the checkout."""

import shutil
import subprocess
import zipfile

import pytest
from uv import find_uv_bin

from harness.environments.installers import conda_tool
from tests.calls import BRIEF, ROOT, Harness

SHIPPED = ("harness", "fixers", "conf", "recipes", "pyproject.toml", "README.md", ".gitignore")


def run(*command, cwd=None):
    subprocess.run(command, check=True, cwd=cwd, capture_output=True, timeout=900)


@pytest.fixture
def source(tmp_path):
    folder = tmp_path / "source"
    folder.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, folder / name)
    return folder


def runs_the_main_job(requirement, tmp_path, version):
    """Also packs a run, on one Python."""
    place, base = tmp_path / "my café", conda_tool(f"python {version}.*") / "bin" / "python"
    run(find_uv_bin(), "venv", "--python", base, place / "venv")
    python = place / "venv" / "bin" / "python"
    run(find_uv_bin(), "pip", "install", "--python", python, "--constraints", ROOT / "requirements.lock", requirement)
    shutil.rmtree(tmp_path / "source")
    # Root could write all the same, so the files are counted too. Only bytecode may come.
    run("chmod", "-R", "a-w", place / "venv")
    before = {file for file in (place / "venv").rglob("*") if "__pycache__" not in file.parts}
    harness = Harness(place, python)
    try:
        statuses = harness(*BRIEF).statuses
        assert (harness("--help").status, harness("report").status) == (0, 0)
        run(python.with_name("rigbench"), "model=tiny", *BRIEF, cwd=place)
        if version == "3.11":
            run(python.with_name("rigbench"), "pack", harness("--help").folders[-1], "--to", "pack", cwd=place)
            run(place / "pack" / "run", "check", "--seconds", "0")
        run(python.with_name("rigbench-fixers"), "check", next(place.glob("venv/lib/*/site-packages/msgspec")))
        assert before == {file for file in (place / "venv").rglob("*") if "__pycache__" not in file.parts}
    finally:
        run("chmod", "-R", "u+w", place / "venv")
    return statuses == ["ok"]


@pytest.mark.thorough
@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_from_a_wheel(source, tmp_path, version):
    run(find_uv_bin(), "build", "--out-dir", tmp_path / "dist", source)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"harness", "fixers"}
    assert runs_the_main_job(wheel, tmp_path, version)


@pytest.mark.thorough
@pytest.mark.parametrize("version", ["3.11", pytest.param("3.14", marks=pytest.mark.slow)])
def test_from_a_git_url(source, tmp_path, version):
    run("git", "init", cwd=source)
    run("git", "add", ".", cwd=source)
    run("git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "commit", "-m", "All", cwd=source)
    assert runs_the_main_job(f"git+{source.as_uri()}", tmp_path, version)
