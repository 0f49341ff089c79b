"""Comparisons in which one side would run the other's code."""

import pytest

from harness.config.composer import Composer
from harness.config.overrides import read_arguments
from harness.errors import UsageError
from harness.plan.expand import expand
from harness.stages import Versus
from tests.calls import Harness, write
from tests.support.projects import BENCH, QUICK, make_project, set_work, venv_with
from tests.support.regressions import commit, git


def with_base(tmp_path, layout="src", base="../base", work=2):
    folder = make_project(tmp_path / "proj", layout)
    git(folder, "worktree", "add", "--quiet", "--detach", base)
    set_work(folder, work, layout)
    return folder


def refusal(folder, *job):
    """The budget allows one pair."""
    call = Harness(folder)("versus", *job, *QUICK, "--budget=1ms")
    assert call.statuses[-2:] == ["ok", "ok"], call.stdout + call.stderr
    said = call.records[-1]["pair"]["refusal"]
    if said:
        assert (call.status, call.stdout.startswith("not compared")) == (2, True)
    return said


@pytest.mark.thorough
def test_an_editable_install_is_refused_unless_the_trees_hold_the_same_code(tmp_path):
    folder = with_base(tmp_path, work=1)
    job = ("workload.path=../base/bench.py,bench.py", f"framework.python={venv_with(folder / '.venv', '-e', folder)}")
    assert refusal(folder, *job) is None
    changed = set_work(folder, 3)
    said = refusal(folder, *job)
    assert said.startswith(f"A imported {changed}, which belongs to B")
    assert "project=" in said


@pytest.mark.parametrize("layout", ["src", "extension"])
def test_a_plain_install_is_refused(tmp_path, layout):
    folder = with_base(tmp_path, layout)
    venv = venv_with(tmp_path / "venv", folder)
    said = refusal(folder, "workload.path=../base/bench.py,bench.py", f"framework.python={venv}")
    assert said.startswith(f"A imported myproj from {venv}")


def test_a_package_from_the_index_that_both_trees_have_is_refused(tmp_path):
    folder = with_base(tmp_path)
    for tree, text in ((folder, "new = 1"), (tmp_path / "base", "")):
        write(tree / "src/flatbuffers/__init__.py", text)
        write(tree / "bench.py", "import flatbuffers\ndef step(): pass")
    assert refusal(folder, "workload.path=../base/bench.py,bench.py").startswith("A imported flatbuffers from ")


@pytest.mark.parametrize(
    ("used", "said"), [("src", "A imported {}, which belongs to B"), ("base/src", "B imported {}")]
)
def test_pythonpath_in_either_direction_with_the_base_inside_the_tree(tmp_path, used, said):
    folder = with_base(tmp_path, base="base")
    found = refusal(folder, "workload.path=base/bench.py,bench.py", f"framework.env.PYTHONPATH={folder / used}")
    assert found.startswith(said.format(folder / used / "myproj/__init__.py"))


def test_a_package_beside_the_script_defeats_a_compared_pythonpath(tmp_path):
    folder = with_base(tmp_path, "flat")
    said = refusal(folder, f"framework.env.PYTHONPATH={tmp_path / 'base'},{folder}", "workload.path=bench.py")
    assert said.startswith(f"A imported {folder}/myproj/__init__.py")


def test_a_script_that_goes_round_the_projects_install_is_refused(tmp_path):
    folder = with_base(tmp_path)
    write(folder / "bench.py", BENCH.replace("import myproj", "from src import myproj"))
    said = refusal(folder, "project=.@main,.", "workload.path=bench.py")
    assert said.startswith(f"A imported {folder}/src/myproj/__init__.py from the working tree")


@pytest.mark.thorough
def test_a_module_that_imports_the_other_tree_is_refused(tmp_path):
    folder = with_base(tmp_path)
    net = "import torch, myproj\ndef build(): return torch.nn.Linear(4, myproj.WORK), torch.zeros(1, 4)"
    for tree in (folder, tmp_path / "base"):
        write(tree / "net.py", net)
    job = ("model.path=../base/net.py,net.py", "framework=torch", f"framework.env.PYTHONPATH={folder}/src")
    assert refusal(folder, *job).startswith(f"A imported {folder}/src/myproj/__init__.py")


def test_own_trees_shared_helpers_and_a_library_from_elsewhere_are_fine(tmp_path):
    folder = with_base(tmp_path, "flat", base="base")
    write(tmp_path / "elsewhere/library.py", "")
    for script in ("bench.py", "base/bench.py", "other.py", "more/third.py"):
        write(folder / script, f"import library\n{BENCH}")
    path = f"framework.env.PYTHONPATH={tmp_path}/elsewhere:{folder}"
    for scripts in ("base/bench.py,bench.py", "other.py,bench.py", "more/third.py,bench.py"):
        assert refusal(folder, f"workload.path={scripts}", path) is None


@pytest.mark.parametrize(
    ("call", "is_refused"),
    [
        ("workload.path=../base/bench.py,bench.py framework.python=/bin/sh,/bin/ls", True),
        ("framework.python=/bin/sh,/bin/ls workload.path=../base/bench.py,bench.py", True),
        ("workload.path=../base/bench.py,bench.py project=.@main,.", True),
        ("project=.@main,. workload.path=../base/bench.py,bench.py", True),
        ("workload.path=../base/bench.py,bench.py framework.source=../base,.", True),
        ("workload.path=../base/bench.py,bench.py framework.env.PYTHONPATH=../base/src,src", True),
        ("framework.python=/bin/sh,/bin/ls project=.@main,. workload.path=bench.py", True),
        ("workload.path=../base/bench.py,bench.py threads=1,2", False),
        ("project=.@main,. workload.path=bench.py,more/bench.py", False),
        ("project=.@main,. framework.python=/bin/sh,/bin/ls workload.path=bench.py", False),
        ("threads=1,2 project=.@main,. workload.path=bench.py", False),
    ],
)
def test_a_second_key_with_a_value_for_each_side(tmp_path, monkeypatch, call, is_refused):
    monkeypatch.chdir(folder := with_base(tmp_path))
    write(folder / "more/bench.py", BENCH)
    axes = read_arguments(call.split(), composer := Composer(), multirun=True)
    versus = Versus(next(iter(axes)), None)
    if is_refused:
        with pytest.raises(UsageError, match=r"both have two values.*`project="):
            expand(composer, axes, versus)
    else:
        assert len(expand(composer, axes, versus)) == 4


@pytest.mark.thorough
def test_a_project_that_is_not_used_or_a_change_that_no_install_holds_is_refused(tmp_path):
    folder = make_project(tmp_path / "repository")
    write(folder / "helper.py", "WORK = 1")
    commit(folder, "Add a helper")
    write(folder / "new.py", "")
    write(folder / "bench.py", "import helper, new\n" + BENCH)
    assert refusal(folder, "project=.@main,.", "workload.path=bench.py") is None
    assert "Neither side imported the project" in refusal(folder, "project=.@main,.", "model=tiny")
    write(folder / "helper.py", "WORK = 3")
    assert f"A imported {folder / 'helper.py'} as B has it" in refusal(
        folder, "project=.@main,.", "workload.path=bench.py"
    )
