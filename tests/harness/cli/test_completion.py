import contextlib
import os
import pty
import select
import subprocess
import sys
from pathlib import Path

import pytest

from harness.cli.completion import candidates
from tests.calls import write


@pytest.mark.parametrize(
    ("line", "found"),
    [
        ("rigbench re", ["replay", "report", "resume="]),
        ("rigbench framework=t", ["framework=theano", "framework=torch"]),
        ("rigbench -m dtype=int8,float6", ["dtype=int8,float64"]),
        ("rigbench model=tiny limits.m", ["limits.memory="]),
        ("rigbench model.di", ["model.dims."]),
        ("rigbench verify=", ["verify=full", "verify=quick"]),
        ("rigbench model.path=m", ["model.path=mine/", r"model.path=my\ net.onnx"]),
        ("rigbench -cd mine model=o", ["model=onnx", "model=overfeat", "model=own"]),
        ("rigbench report --ma", ["--markdown"]),
        ("rigbench report mi", ["mine/"]),
        ("rigbench --multi", ["--multirun"]),
        ("rigbench list ke", ["kernels", "keys"]),
        ("rigbench env p", ["prune"]),
        ("rigbench env prune --d", ["--dry-run"]),
        ("rigbench-fixers ch", ["check"]),
        ("rigbench-fixers fix --dr", ["--dry-run"]),
    ],
)
def test_what_is_offered(tmp_path, monkeypatch, line, found):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    write(tmp_path / "mine/model/own.yaml", "")
    write(tmp_path / "my net.onnx", "")
    *before, word = line.split(" ")
    assert candidates(before, word) == found


def test_a_real_bash_completes_a_key_and_its_value(tmp_path):
    ours, theirs = pty.openpty()
    env = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HISTFILE": os.devnull,
    }
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    with subprocess.Popen(["bash", "--norc", "-i"], cwd=tmp_path, env=env, start_new_session=True, **streams) as shell:
        os.close(theirs)
        os.write(
            ours,
            b'eval "$(rigbench -sc install=bash)"\n'
            b"rigbench seed=4 runt\t=cont\tplatform.ar\tarm\t--cfg job >shown\nexit\n",
        )
        with contextlib.suppress(OSError):
            while select.select([ours], [], [], 120)[0] and os.read(ours, 4096):
                pass
        shell.kill()
    os.close(ours)
    assert all(line in (tmp_path / "shown").read_text() for line in ("name: container", "arch: arm64", "seed: 4"))
