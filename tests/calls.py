"""Calls the harness as a user does, and reads what it leaves."""

import json
import os
import re
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.forked import can_fork, run_forked

ROOT = Path(__file__).resolve().parent.parent
ADAPTERS = ROOT / "tests" / "adapters"
BRIEF = ("measure.steps=2", "measure.warmup=0")
# The slow tests train whole networks on Theano.
_LONGEST_CALL_S = 3600
# Whether these lines come depends on the machine's speed.
HEARTBEAT = re.compile(r"^\.\.\. still going after .*\n", re.MULTILINE)


@dataclass
class Call:
    status: int
    stdout: str
    stderr: str
    store: Path

    @property
    def folders(self):
        """In the order in which the runs started, whichever call made them."""
        files = self.store.rglob("result.json")
        return [file.parent for file in sorted(files, key=lambda file: json.loads(file.read_text())["started_at"])]

    @property
    def records(self):
        return [json.loads((folder / "result.json").read_text()) for folder in self.folders]

    @property
    def record(self):
        assert len(self.records) == 1, self.stderr
        return self.records[0]

    @property
    def statuses(self):
        return [record["status"] for record in self.records]

    @property
    def log(self):
        return (self.folders[0] / "worker.log").read_text()


class Harness:
    """Works in one folder, so records go to its outputs/."""

    def __init__(self, folder, python=sys.executable):
        self.folder, self.python = folder, python

    def start(self, *arguments, env=None, wrapper=()):
        return subprocess.Popen(
            [*wrapper, self.python, "-m", "harness", *map(str, arguments)],
            cwd=self.folder,
            env=_variables(env),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self, process):
        try:
            stdout, stderr = process.communicate(timeout=_LONGEST_CALL_S)
        except subprocess.TimeoutExpired:
            process.kill()
            raise
        return self._call(process.returncode, stdout, stderr)

    def __call__(self, *arguments, env=None, wrapper=()):
        has_its_own_copy = (self.folder / "harness").exists()
        if has_its_own_copy or wrapper or self.python != sys.executable or not can_fork(_variables(env)):
            return self.finish(self.start(*arguments, env=env, wrapper=wrapper))
        return self._call(*run_forked(list(map(str, arguments)), self.folder, _variables(env), _LONGEST_CALL_S))

    def _call(self, status, stdout, stderr):
        assert "Traceback" not in stderr, stderr
        return Call(status, stdout, HEARTBEAT.sub("", stderr), self.folder / "outputs")


def _variables(added):
    return os.environ | {name: str(value) for name, value in (added or {}).items()}


def wait_until(condition, seconds=600):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def write(file, text):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text)
    return file
