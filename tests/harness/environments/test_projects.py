"""Pins and copies projects in real repositories. Nothing is built."""

import pytest

from harness.config import values
from harness.environments.history import project_commits_between
from harness.environments.projects import pin_project
from harness.errors import UsageError
from harness.records.host import calling_commit
from tests.calls import write
from tests.support.projects import clone_as_ci_does, make_project, set_work
from tests.support.regressions import commit, git

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def project(tmp_path):
    return make_project(tmp_path / "proj@2")


def pin(written, *reports):
    return pin_project(values.project(str(written)), reports)


def copied(pinned, tmp_path):
    pinned.copy_to(tmp_path / "copy")
    return tmp_path / "copy"


def test_every_kind_of_ref_in_a_ci_checkout_and_a_worktree(project, tmp_path):
    first = git(project, "rev-parse", "HEAD")
    git(project, "tag", "--annotate", "--message", "One", "v1")
    git(project, "checkout", "--quiet", "-b", "change")
    second = commit(project, "Change")
    clone = clone_as_ci_does(project, tmp_path / "clone")
    git(clone, "worktree", "add", "--quiet", "--detach", tmp_path / "tree")
    for folder in (clone, tmp_path / "tree"):
        assert {pin(f"{folder}@{ref}").identity for ref in ("main", "origin/main", "HEAD~1", "v1", first[:7])} == {
            first
        }
        assert pin(folder).identity == second
    assert pin(f"{project}@HEAD@{{1}}").identity == first
    assert git(copied(pin(f"{tmp_path}/tree@main"), tmp_path), "describe", "--dirty") == "v1"


def test_a_copy_has_the_changes_as_they_were_when_it_was_pinned(project, tmp_path):
    write(project / ".gitignore", "ignored.py\n")
    write(project / "ignored.py", "")
    write(project / "src/myproj/new file.py", "new")
    (project / "bench.py").unlink()
    set_work(project, 2)
    pinned = pin(project)
    set_work(project, 3)
    copy = copied(pinned, tmp_path)
    assert "WORK = 2" in (copy / "src/myproj/__init__.py").read_text()
    assert [(copy / name).exists() for name in ("src/myproj/new file.py", "bench.py", "ignored.py")] == [1, 0, 0]
    assert pin(project).identity != pinned.identity


def test_what_runs_and_tools_leave_in_the_tree_is_no_change(project, monkeypatch):
    monkeypatch.setenv("RIGBENCH_CACHE", str(project / "cache"))
    before = pin(project).identity
    left = ("my/store/20260101-120000-abcdef/001-run/result.json", "my/store/.claims/1", "env/pyvenv.cfg", "env/a.py")
    for name in (*left, "src/myproj.egg-info/PKG-INFO", "build/lib/myproj/old.py", "__pycache__/a.pyc", "answer.md"):
        write(project / name, "")
    git(project, "worktree", "add", "--quiet", "--detach", "base")
    assert pin(project, project / "answer.md").identity == before != pin(project).identity


def test_a_partial_clone_and_a_submodule_are_copied_whole(project, tmp_path):
    library = make_project(tmp_path / "library")
    git(project, "-c", "protocol.file.allow=always", "submodule", "--quiet", "add", library, "vendor")
    set_work(project, 2)
    commit(project, "Change")
    assert (copied(pin(f"{project}@main"), tmp_path / "1") / "vendor/bench.py").exists()
    set_work(project / "vendor", 5)
    assert "WORK = 5" in (copied(pin(project), tmp_path / "2") / "vendor/src/myproj/__init__.py").read_text()
    git(project, "config", "uploadpack.allowFilter", "true")
    clone = clone_as_ci_does(project, tmp_path / "clone", "--filter=blob:none")
    assert "WORK = 1" in (copied(pin(f"{clone}@HEAD~1"), tmp_path / "3") / "src/myproj/__init__.py").read_text()


def test_a_folder_without_git(tmp_path):
    write(tmp_path / "plain/setup.py", "")
    assert (copied(pin(tmp_path / "plain"), tmp_path) / "setup.py").exists()
    with pytest.raises(UsageError, match="is in no git repository"):
        pin(f"{tmp_path}/plain@main")


def test_a_shallow_clone_says_how_to_get_the_rest(project, tmp_path):
    git(project, "checkout", "--quiet", "-b", "change")
    commit(project, "Change")
    clone = clone_as_ci_does(project, tmp_path / "clone", "--depth=1")
    assert (copied(pin(clone), tmp_path) / "bench.py").exists()
    with pytest.raises(UsageError, match=r"no branch, tag or commit 'main'.*--unshallow.*fetch-depth: 0"):
        pin(f"{clone}@main")
    git(clone, "fetch", "--quiet", "--depth=1", "origin", "main:refs/remotes/origin/main")
    with pytest.raises(UsageError, match="commits between main and HEAD are missing"):
        project_commits_between(f"{clone}@main", "HEAD")
    git(clone, "fetch", "--quiet", "--unshallow", "origin", "+refs/heads/*:refs/remotes/origin/*")
    assert len(project_commits_between(f"{clone}@main", "HEAD")) == 2


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("nowhere", "No such folder exists"),
        ("proj@2/bench.py", "No such folder exists"),
        ("proj@2/src", "is no Python project: it has neither pyproject.toml nor setup.py"),
        ("proj@2/src@main", "is no Python project"),
        ("proj@2@mian", "has no branch, tag or commit 'mian'"),
        ("proj@2@--all", "has no branch, tag or commit '--all'"),
        ("proj@2@", "Give one branch, tag or commit"),
        ("proj@2@a..b", "goes with `rigbench bisect`"),
    ],
)
def test_bad_input(project, plan, written, said):
    with pytest.raises(UsageError, match=said):
        plan(f"project={written}", "model=tiny")


def test_a_url_is_refused_without_its_password(harness):
    call = harness("project=https://me:hunter2hunter2@example.invalid/proj.git@main")
    assert (call.status, "Clone it" in call.stderr, "hunter2" in call.stderr) == (2, True, False)


def test_the_content_is_part_of_a_points_identity(project, plan):
    def point_id():
        return plan(f"project={project}", "model=tiny")[0].point_id

    before = point_id()
    assert point_id() == before != plan("model=tiny")[0].point_id
    set_work(project, 2)
    assert point_id() != before


def test_the_commits_label_marks_a_tree_with_changes(project, monkeypatch):
    monkeypatch.chdir(project)
    write(project / "outputs/result.json", "")
    assert calling_commit() == (head := git(project, "rev-parse", "HEAD"))
    set_work(project, 2)
    assert calling_commit() == f"{head}-dirty"


def test_a_range_of_commits_is_read_in_a_git_hook_of_another_repository(project, tmp_path, monkeypatch):
    commits = [git(project, "rev-parse", "HEAD"), commit(project, "Change")]
    git(tmp_path, "init", "--quiet", "other")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "other" / ".git"))
    assert [each.commit for each in project_commits_between(f"{project}@HEAD~1", "HEAD")] == commits
