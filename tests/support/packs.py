"""Makes packs, and uses them as their users do: on this machine, or in a bare Debian root."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tests.support.agreement import bare_debian
from tests.support.conda_tools import conda_prefix

_NOBODY = 65534


@dataclass
class Pack:
    folder: Path

    def run(self, *arguments, wrapper=()):
        """With no program on the path, and no variable of ours."""
        command = [*wrapper, self.folder / "run", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, env={"PATH": "/absent"}, timeout=1800)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    def check(self):
        done = self.run("check", "--json", "--seconds", "0")
        found = json.loads(done.stdout)
        assert done.returncode == (not found["passed"]), done.stderr
        return found

    def predict(self, *arguments):
        done = self.run("predict", *arguments)
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.splitlines()]

    def copy(self, folder):
        """Shares python/, which is large, and which the copy's user must leave as it is."""
        shutil.copytree(self.folder, folder, ignore=lambda at, names: ["python"] * (Path(at) == self.folder))
        (folder / "python").symlink_to(self.folder / "python")
        return Pack(folder)

    def in_a_bare_root(self, *arguments, given=None):
        """As nobody, with no network, from a read-only path with a space. The folder `given` is at /tmp/given."""
        mounts = ["--ro-bind", bare_debian(), "/", "--dev", "/dev", "--proc", "/proc", "--ro-bind", "/sys", "/sys"]
        mounts += ["--perms", "1777", "--tmpfs", "/tmp", "--ro-bind", self.folder, "/tmp/my pack"]
        mounts += ["--ro-bind", given, "/tmp/given"] if given else []
        sandbox = [conda_prefix("bubblewrap 0.11.*") / "bin/bwrap", "--unshare-net", *mounts, "--chdir", "/"]
        as_nobody = ["setpriv", f"--reuid={_NOBODY}", f"--regid={_NOBODY}", "--clear-groups"]
        command = [*sandbox, "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID", *as_nobody, "/tmp/my pack/run"]
        variables = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent"}
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, env=variables, timeout=1800)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout


def pack_of(harness, *keys, flags=(), name="pack"):
    """Runs these keys, and packs that run."""
    call = harness(*keys)
    assert call.statuses[-1:] == ["ok"], call.stdout + call.stderr
    packed = harness("pack", call.folders[-1], "--to", name, *flags)
    assert packed.status == 0, packed.stderr
    return Pack(harness.folder / name)


def files_with(text, folder):
    needle = os.fsencode(text)
    files = (each for each in folder.rglob("*") if each.is_file() and not each.is_symlink())
    return [str(each.relative_to(folder)) for each in files if needle in each.read_bytes()]
