import json
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from harness.environments.installers import conda_tool
from harness.environments.sources import wheel_folder
from tests.calls import BRIEF, ROOT
from tests.support.conda_tools import cached_folder
from tests.support.regressions import commit, git

SCALER = ("--config-dir", "examples/conf", "framework=scaler", "workload.path=examples/doubling.py", *BRIEF)


@pytest.fixture
def theano_sdist():
    python = conda_tool("python 3.10.*") / "bin" / "python"
    fetch = [sys.executable, "-m", "pip", "--python", python, "download", "--no-deps", "theano==1.0.5", "--dest"]
    return next(
        cached_folder("theano-sdist", lambda folder: subprocess.run([*fetch, folder], check=True, timeout=900)).glob(
            "*.tar.gz"
        )
    )


@pytest.fixture
def example(tmp_path):
    return shutil.copytree(ROOT / "examples", tmp_path / "examples") / "recipes" / "scaler"


@pytest.mark.slow
def test_two_refs_of_theano_and_a_branch_that_moves(harness, tmp_path, theano_sdist):
    with tarfile.open(theano_sdist) as contents:
        contents.extractall(tmp_path, filter="data")
    repository = tmp_path / "Theano-1.0.5"
    git(repository, "init", "--quiet", "--initial-branch", "main")
    commits = [commit(repository, str(tmp_path))]
    git(repository, "checkout", "--quiet", "-b", "feature/faster")
    with (repository / "theano" / "__init__.py").open("a") as file:
        file.write("print('on the branch')\n")
    commits.append(commit(repository, "Speak"))

    url = f"git+{repository.as_uri()}"
    # A script spares each new environment half a minute of compiling.
    (tmp_path / "mine.py").write_text("import theano\ndef step(): theano.tensor.constant(1)")
    job = (
        "-m",
        "framework=theano",
        f"framework.source={url}@main,{url}@feature/faster#egg=Theano",
        "workload.path=mine.py",
        *BRIEF,
    )
    call = harness(*job)
    assert call.statuses == ["ok", "ok"]
    assert [record["environment"]["source"]["commit"] for record in call.records] == commits
    assert ["on the branch" in (folder / "worker.log").read_text() for folder in call.folders] == [False, True]
    assert "Building" not in harness(*job).stderr

    moved = commit(repository, "Move")
    call = harness(*job)
    assert call.stderr.count("Building Theano from") == 1
    assert [record["environment"]["source"]["commit"] for record in call.records[-2:]] == [commits[0], moved]


@pytest.mark.xdist_group("passing environments")
@pytest.mark.usefixtures("throwaway_caches")
def test_the_cmake_example_is_built_mended_and_runs_without_its_build_tree(harness, example, tmp_path):
    call = harness(*SCALER)
    record = call.record
    assert (record["status"], record["environment"]["source"]["kind"]) == ("ok", "folder")
    assert "vendored" in {fix["kind"] for fix in record["environment"]["fixes"]}
    built = wheel_folder(json.loads((call.folders[0] / "lock.json").read_text())["source"]["build"])
    assert not (built / "work").exists()
    assert not list(example.rglob("*.so")), "the user's folder is not built in"

    zipfile.ZipFile(next(built.glob("unmended/*.whl"))).extractall(tmp_path / "unmended")
    python = Path(record["environment"]["path"], "bin", "python")
    unmended = subprocess.run(
        [python, "-c", "import scaler"], cwd=tmp_path / "unmended", capture_output=True, text=True, timeout=900
    )
    assert "libscale" in unmended.stderr

    wheel = harness(*SCALER, f"framework.source={next(built.glob('*.whl'))}").records[-1]
    assert (wheel["status"], wheel["environment"]["source"]["kind"]) == ("ok", "wheel")


@pytest.mark.thorough
def test_a_compile_error_is_build_failed_with_the_compilers_lines(harness, example):
    (example / "project" / "scale.c").write_text("double doubled(double value) { return 2 * valeu; }")
    call = harness(*SCALER)
    assert (call.status, call.record["status"]) == (1, "build_failed")
    assert "scale.c:1:" in call.record["reason"]
    assert "return 2 * valeu" in call.log


def test_a_source_for_another_platform_is_unsupported(harness, example):
    record = harness(*SCALER, f"platform={'linux' if sys.platform == 'darwin' else 'mac'}").record
    assert (record["status"], "only on such a machine" in record["reason"]) == ("unsupported", True)


@pytest.mark.parametrize("ref", ["main", "0" * 40])
def test_credentials_reach_no_file_and_no_message(harness, closed_port, ref):
    url = closed_port.replace("//", "//someone:hush-hush@")
    call = harness("framework=theano", f"framework.source=git+{url}/Theano.git@{ref}")
    assert call.record["status"] == "build_failed"
    assert call.record["environment"]["source"]["location"].endswith(
        f"{closed_port}/Theano.git" + "@main" * (ref == "main")
    )
    assert "hush-hush" not in call.stdout + call.stderr + "".join(
        file.read_text() for file in call.folders[0].iterdir()
    )
