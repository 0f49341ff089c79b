"""Real projects, installed from real repositories."""

import json
import shlex

import pytest

from tests.calls import BRIEF, Harness, write
from tests.support.projects import (
    BENCH,
    QUICK,
    clone_as_ci_does,
    make_project,
    pyproject,
    set_work,
    venv_with,
)
from tests.support.regressions import commit, git

ONCE = ("workload.path=bench.py", "threads=1", *BRIEF)


def works(call):
    assert set(call.statuses) == {"ok"}, [each["reason"] for each in call.records]
    return [record["metrics"]["work"] for record in call.records]


@pytest.mark.thorough
@pytest.mark.parametrize("layout", ["src", "extension"])
def test_a_project_is_gated_and_bisected_from_a_fresh_clone(tmp_path, layout):
    origin = make_project(tmp_path / "origin", layout, requires=["numpy", "einops"])
    git(origin, "checkout", "--quiet", "-b", "change")
    before = commit(origin, "Change nothing")
    set_work(origin, 10, layout)
    culprit = commit(origin, "Do more")
    harness = Harness(clone_as_ci_does(origin, tmp_path / "proj"))

    gate = harness("versus", "project=.@main,.", "workload.path=bench.py", *QUICK, "--fail-slower=3", "--markdown=a.md")
    assert (gate.status, gate.stdout.startswith("slower")) == (1, True), gate.stdout + gate.stderr
    sides = {each["request"]["params"]["project"]: each for each in gate.records}
    assert {name: each["metrics"]["work"] for name, each in sides.items()} == {"proj@main": 1, "proj": 10}
    assert sides["proj"]["request"]["params"]["project.identity"] == culprit
    assert {"einops", "myproj", "onnxruntime"} <= sides["proj"]["environment"]["packages"].keys()

    search = harness("bisect", "project=.@main..HEAD", "workload.path=bench.py", *QUICK, "--within=90", "--json")
    found = json.loads(search.stdout)
    assert [(each["before"], each["after"]) for each in found["changes"]] == [(before, culprit)]
    assert found["answer"].startswith(f"proj from {before[:12]} to {culprit[:12]}")
    # Only the wheel of the one new commit: no framework, and no requirements.
    built = [line.split()[1] for line in search.stderr.splitlines() if line.startswith(("Building", "Installing"))]
    assert built == [f"proj@{before[:12]}"]
    assert len({each["environment"]["path"] for each in search.records}) == 1
    if layout == "src":
        again = harness(*shlex.split(found["changes"][0]["command"])[1:], "resume=true")
        assert again.stdout.startswith(f"proj from {before[:12]} to {culprit[:12]}")


CHILDREN = """
import multiprocessing, os, subprocess

import helper, myproj


def work():
    return myproj.WORK


def step():
    pass


def step_metrics():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.apply(work)
    asked = ["python", "-c", "import myproj; print(myproj.WORK)"]
    started = subprocess.check_output(asked, env={"PATH": os.environ["PATH"], "PYTHONPATH": os.path.dirname(__file__)})
    return {"work": f"{myproj.WORK} {spawned} {int(started)} {helper.NAME}"}
"""


def test_each_side_imports_its_install_though_the_package_lies_beside_the_script(tmp_path):
    """The project lies in a subfolder, and takes its version from git."""
    metadata = {"tools": ["setuptools", "setuptools-scm"], "version": 'dynamic = ["version"]'}
    folder = make_project(tmp_path / "repository", "flat", "python", **metadata)
    write(folder / "pyproject.toml", pyproject(**metadata) + '[tool.setuptools_scm]\nroot = ".."\n')
    commit(folder, "Change")
    git(folder, "tag", "v1.2")
    set_work(folder, 2, "flat")
    write(folder / "bench.py", CHILDREN)
    write(folder / "helper.py", "NAME = 'helper'")
    harness = Harness(folder)
    job = ("project=.@v1.2,.", *ONCE, f"framework.env.PYTHONPATH={folder}")
    call = harness(*job)
    assert works(call) == ["1 1 1 helper", "2 2 2 helper"]
    old, new = (each["environment"]["project"] for each in call.records)
    assert (old["version"], new["version"].startswith("1.3.dev0"), new["changed_files"]) == ("1.2", True, 3)
    assert len(harness(*job, "resume=true").records) == 2

    assert "project=python@v1.2" in harness("compare", "outputs", "--by", "project=python@v1.2,python").stdout
    refused = harness("replay", call.folders[0])
    assert (refused.status, f"the project {folder}@{old['commit']}" in refused.stderr) == (2, True)
    replayed = harness("replay", call.folders[0], "--trust")
    assert (works(replayed)[-1], "Settings: the same" in replayed.stdout) == ("1 1 1 helper", True)
    set_work(folder, 3, "flat")
    assert "has changed since that run" in harness("replay", call.folders[1], "--trust").stderr


@pytest.mark.thorough
def test_requirements_that_differ_from_the_frameworks_and_projects_that_do_not_install(tmp_path):
    folder = make_project(tmp_path / "proj", requires=["numpy<2.4", "onnxruntime", "absent; python_version < '3'"])
    write(folder / "bench.py", BENCH.replace("myproj.WORK", "__import__('numpy').__version__"))
    commits = [commit(folder, "Change")]
    write(folder / "pyproject.toml", pyproject(["onnxruntime<1.20"]))
    commits.append(commit(folder, "Change"))
    write(folder / "pyproject.toml", pyproject(["einops>999"]))
    commits.append(commit(folder, "Change"))
    write(folder / "pyproject.toml", "[project\n")
    commits.append(commit(folder, "Change"))
    write(folder / "pyproject.toml", pyproject())
    set_work(folder, "undeclared", "extension")
    call = Harness(folder)("project=" + ",".join([*(f".@{each}" for each in commits), "."]), *ONCE)
    assert call.statuses == ["ok", "unsupported", "build_failed", "build_failed", "build_failed"]
    pinned, *failed = call.records
    assert pinned["metrics"]["work"] == pinned["environment"]["packages"]["numpy"] < "2.4"
    for record, said in zip(failed, ("framework.version", "einops>999", "TOML", "undeclared"), strict=True):
        assert said in record["reason"]


@pytest.mark.thorough
def test_an_install_of_your_own_stays_as_it_is_and_its_editable_is_not_used(tmp_path):
    folder = make_project(tmp_path / "proj", requires=["einops"])
    venv = venv_with(tmp_path / "venv", "--editable", folder)
    set_work(folder, 2)
    before = sorted(venv.rglob("*"))
    assert works(Harness(folder)("project=.@main,.", f"framework.python={venv}", *ONCE)) == [1, 2]
    assert sorted(venv.rglob("*")) == before


NET = """
import torch
import myproj


def build():
    return torch.nn.Linear(4, myproj.WORK), torch.zeros(1, 4)
"""


@pytest.mark.thorough
def test_a_module_is_described_from_each_sides_install(tmp_path):
    folder = make_project(tmp_path / "proj", "flat", requires=["torch"])
    write(folder / "net.py", NET)
    set_work(folder, 2, "flat")
    call = Harness(folder)("project=.@main,.", "model.path=net.py", "framework=torch", "threads=1", *BRIEF)
    assert [(each["status"], each["model"]["parameter_count"]) for each in call.records] == [("ok", 5), ("ok", 10)]


def test_a_module_whose_project_does_not_install_ends_only_its_own_run(tmp_path):
    folder = make_project(tmp_path / "proj", requires=["einops>999"])
    write(folder / "net.py", NET)
    record = Harness(folder)("project=.", "model.path=net.py", "framework=torch", *BRIEF).record
    assert (record["status"], "einops>999" in record["reason"]) == ("build_failed", True)


@pytest.mark.system
@pytest.mark.linux
def test_a_container_gets_the_layers(tmp_path):
    folder = make_project(tmp_path / "proj", "flat", requires=["einops"])
    write(folder / "bench.py", f"import einops\n{BENCH}")
    set_work(folder, 2, "flat")
    assert works(Harness(folder)("project=.@main,.", "runtime=container", "runtime.engine=bubblewrap", *ONCE)) == [1, 2]
