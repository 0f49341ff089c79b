"""Whatever happens to `fix`, each file is wholly old or wholly new, and `undo` brings everything back."""

import os
import random
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import fixers
from tests.support.conda_tools import conda_prefix
from tests.support.faulty import extension, linux_package, mac_package
from tests.support.installs import false_record_lines, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def without_journal(folder):
    return {name: state for name, state in snapshot(folder).items() if not name.startswith(".rigbench")}


class Broken:
    """A folder with faults of both formats, and what it looks like before and after a whole `fix`."""

    def __init__(self, folder):
        self.folder = folder
        linux_package(folder, "first", modules=4)
        mac_package(folder, "second")
        mac_package(folder, "third", padding=0)
        self.old = snapshot(folder)
        assert fixers.fix(folder).remaining.ok
        self.new = without_journal(folder)
        fixers.undo(folder)

    def progress(self):
        """Asserts that every file is whole. Returns "old", "new" or "mixed"."""
        now = without_journal(self.folder)
        for name in {*now, *self.old}:
            assert now.get(name) in (self.old.get(name), self.new.get(name)), name
        return "old" if now == self.old else "new" if now == self.new else "mixed"

    def recover(self, *, fix_first):
        if fix_first:
            assert fixers.fix(self.folder).remaining.ok
            assert self.progress() == "new"
        assert fixers.undo(self.folder).refusals == ()
        assert snapshot(self.folder) == self.old


@pytest.fixture
def broken(tmp_path):
    return Broken(tmp_path / "site")


def in_child(work):
    """A forked child starts in no time, so that a kill lands in the work and not in Python's start."""
    if child := os.fork():
        os.setpgid(child, child)
        return child
    try:
        work()
        os._exit(0)
    finally:
        os._exit(1)


def test_killed_at_100_random_moments(broken):
    durations = []
    for _ in range(3):  # The shortest, as a kill that comes too late is a round wasted.
        started = time.monotonic()
        os.waitpid(in_child(lambda: fixers.fix(broken.folder)), 0)
        durations.append(time.monotonic() - started)
        broken.recover(fix_first=False)
    chance, outcomes = random.Random(5), []
    while len(outcomes) < 100:
        child = in_child(lambda: fixers.fix(broken.folder))
        time.sleep(chance.uniform(0, min(durations)))
        os.killpg(child, signal.SIGKILL)
        was_killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        progress = broken.progress()
        outcomes += [progress] if was_killed else []
        broken.recover(fix_first=chance.random() < 0.2)
    print({outcome: outcomes.count(outcome) for outcome in set(outcomes)})


@pytest.mark.thorough
@pytest.mark.parametrize("command", ["fix", "undo"])
def test_killed_before_each_single_change_to_the_disk(broken, command):
    def die_at(step):
        left = [step]

        def hook(event, arguments):
            if event in ("os.rename", "os.link", "os.remove", "os.symlink", "shutil.rmtree"):
                left[0] -= 1
                if left[0] < 0:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        getattr(fixers, command)(broken.folder)

    outcomes = []
    status = None
    while status != 0:
        if command == "undo":
            fixers.fix(broken.folder)
        status = os.waitpid(in_child(lambda: die_at(len(outcomes))), 0)[1]
        assert status == 0 or os.WIFSIGNALED(status)
        outcomes.append(broken.progress())
        broken.recover(fix_first=len(outcomes) % 2)
    assert outcomes.count("mixed") > 5


def test_a_write_that_fails_changes_nothing(broken):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        with pytest.raises(fixers.RepairError, match="Nothing was changed"):
            fixers.fix(broken.folder)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(broken.folder) == broken.old


ON_A_FULL_DISK = """
import os, pathlib, shutil, sys
import fixers
from tests.fixers.test_journal import Broken

broken, filler = Broken(pathlib.Path(sys.argv[1], "site")), pathlib.Path(sys.argv[1], "filler")
for free in range(0, 400 << 10, 8 << 10):
    filler.write_bytes(bytes(shutil.disk_usage(sys.argv[1]).free - free))
    try:
        assert fixers.fix(broken.folder).remaining.ok
    except fixers.RepairError as error:
        assert "No space left" in str(error), error
    print(broken.progress())
    with filler.open("ab") as file:  # Not a byte is left for undo.
        file.write(bytes(shutil.disk_usage(sys.argv[1]).free))
    broken.recover(fix_first=False)
    filler.unlink()
"""


@pytest.mark.system
@pytest.mark.linux
def test_on_a_full_disk(tmp_path):
    bubblewrap = conda_prefix("bubblewrap 0.11.*") / "bin/bwrap"
    small_disk = [bubblewrap, "--dev-bind", "/", "/", "--size", str(2 << 20), "--tmpfs", tmp_path]
    command = [*small_disk, sys.executable, "-c", ON_A_FULL_DISK, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], timeout=900)
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) == {"old", "new"}


def test_several_at_once_do_not_collide(broken):
    children = [in_child(lambda: fixers.fix(broken.folder)) for _ in range(4)]
    assert [os.waitpid(child, 0)[1] for child in children] == [0] * 4
    assert broken.progress() == "new"
    assert len(list((broken.folder / ".rigbench/fixes").iterdir())) == 1
    broken.recover(fix_first=False)


def test_undo_goes_back_through_several_fixes_of_one_file(tmp_path):
    core = linux_package(tmp_path)
    extension(tmp_path, "demo.core", "f", needs=[tmp_path / "demo/lib/libdemo.so.1"], flags=["-Wl,-z,execstack"])
    before = snapshot(tmp_path)
    assert len(fixers.fix(tmp_path).repairs) == len(fixers.fix(tmp_path, allow="execstack").repairs) == 1
    assert false_record_lines(tmp_path) == []
    assert fixers.undo(tmp_path).restored == ("demo-1.0.dist-info/RECORD", str(core.relative_to(tmp_path)))
    assert snapshot(tmp_path) == before


def test_undo_refuses_a_file_that_has_changed_and_restores_the_rest(broken, cli):
    fixers.fix(broken.folder)
    victim = broken.folder / "first/core.abi3.so"
    mended = victim.read_bytes()
    victim.write_bytes(mended + b"mine")
    done = cli("undo", broken.folder)
    assert (done.returncode, "changed since the fix" in done.words) == (1, True)
    assert victim.read_bytes() == mended + b"mine"
    assert {name for name, state in without_journal(broken.folder).items() if state != broken.old[name]} == {
        "first/core.abi3.so"
    }
    victim.write_bytes(mended)
    broken.recover(fix_first=False)


def test_modes_owners_and_hard_links_are_respected(tmp_path):
    core = linux_package(tmp_path / "site")
    core.chmod(0o554)
    if os.geteuid() == 0:
        os.chown(core, 1234, 1234)
    (tmp_path / "cached").hardlink_to(core)
    content, status = core.read_bytes(), core.stat()
    assert fixers.fix(tmp_path / "site").remaining.ok
    assert (core.stat().st_mode, core.stat().st_uid) == (status.st_mode, status.st_uid)
    assert (tmp_path / "cached").read_bytes() == content != core.read_bytes()
    fixers.undo(tmp_path / "site")
    assert (core.stat().st_ino, core.stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)


def test_a_folder_that_may_not_be_written_is_refused(tmp_path):
    linux_package(site := tmp_path / "site")
    fixers.fix(site, dry_run=True)  # Import all that is needed, while we may still read it.
    (site / "demo").chmod(0o555)

    def as_ordinary_user():
        path = site
        if os.geteuid() == 0:
            tmp_path.chmod(0o755)
            os.chroot(tmp_path)  # The folders above it are closed to other users.
            os.setuid(65534)
            path = "/site"
        [refusal] = fixers.fix(path).refusals
        assert "may not write" in refusal.reason

    assert os.waitpid(in_child(as_ordinary_user), 0)[1] == 0


def test_a_file_behind_a_symlink_out_of_the_target_is_never_written(tmp_path):
    core = linux_package(tmp_path / "site")
    core.symlink_to(core.rename(tmp_path / "cached.so"))
    before = snapshot(tmp_path)
    assert "outside" in fixers.fix(tmp_path / "site").refusals[0].reason
    assert snapshot(tmp_path) == before


def test_a_copied_environment_can_be_undone(broken, tmp_path):
    fixers.fix(broken.folder)
    copy = shutil.copytree(broken.folder, tmp_path / "copy", symlinks=True)
    fixers.undo(copy)
    assert snapshot(copy) == broken.old


FORMAT_1 = """{"format": 1, "entries": [
 {"file": "liba.so", "before": "sha256:cba06b5736faf67e54b07b561eae94395e774c517a7d910a54369e1263ccfbd4",
  "after": "sha256:11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437"},
 {"file": "link", "before": null, "after": "link:liba.so"}]}"""


@pytest.fixture
def journal(tmp_path):
    """A journal written out in full. Every later release has to undo it."""
    fix = tmp_path / "site/.rigbench/fixes/1"
    (fix / "old").mkdir(parents=True)
    (fix / "old/0").write_text("old")
    (fix / "journal.json").write_text(FORMAT_1)
    (tmp_path / "site/liba.so").write_text("new")
    (tmp_path / "site/link").symlink_to("liba.so")
    return fix / "journal.json"


def test_format_1_is_read(tmp_path, journal):
    assert fixers.undo(tmp_path / "site").restored == ("liba.so", "link")
    assert [path.read_text() for path in (tmp_path / "site").iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (FORMAT_1[:50], "damaged"),
        ("[]", "damaged"),
        (FORMAT_1.replace('"format": 1', '"format": 2'), "later release"),
        (FORMAT_1.replace('"liba.so"', '"../victim"'), "outside"),
        (FORMAT_1.replace('"liba.so"', '"up/victim"'), "outside"),
        (FORMAT_1.replace('"liba.so"', "7"), "damaged"),
    ],
)
def test_a_bad_journal_changes_nothing(tmp_path, journal, content, words):
    journal.write_text(content)
    (tmp_path / "victim").write_text("new")
    (tmp_path / "site/up").symlink_to("..")
    before = snapshot(tmp_path)
    with pytest.raises(fixers.JournalError, match=words):
        fixers.undo(tmp_path / "site")
    assert snapshot(tmp_path) == before


def test_a_journal_folder_that_is_a_symlink_is_not_written_through(tmp_path):
    linux_package(tmp_path / "site")
    (tmp_path / "site/.rigbench").symlink_to(tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises(fixers.JournalError, match="symlink"):
        fixers.fix(tmp_path / "site")
    assert snapshot(tmp_path) == before
