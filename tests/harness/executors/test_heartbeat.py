"""A call that has been silent for some seconds says that it goes on."""

import os
import sys
import threading

import pytest

from harness.executors import heartbeat
from harness.executors.progress import Listener, Messages
from harness.system.activity import counting
from tests.calls import HEARTBEAT, wait_until, write
from tests.terminal import on_a_terminal

# The step lasts until the heartbeat has asked three times how far it is.
SCRIPT = """
import pathlib, time
def step():
    while not pathlib.Path(__file__).with_name("heard").exists():
        time.sleep(0.01)
"""
CALL = """
import pathlib, sys
from harness.cli.main import main
from harness.executors import heartbeat
from harness.system.activity import counting
heartbeat.SILENCE_S, beats = 0.05, []
def done():
    if list(pathlib.Path().rglob("worker.log")):
        beats.append(1)
    if len(beats) > 2:
        pathlib.Path("heard").touch()
    return "in the run" if beats else ""
with counting(done):
    sys.exit(main(["workload.path=script.py", "measure.steps=2", "measure.warmup=0"]))
"""


@pytest.fixture(autouse=True)
def _short_silence(monkeypatch):
    monkeypatch.setattr(heartbeat, "SILENCE_S", 0.01)


def test_a_log_gets_short_lines_with_what_is_done_and_none_afterwards(capsys):
    listener, asked, threads = Messages(), [], threading.active_count()
    with counting(lambda: asked.append(1) or "3 of 9 examples"), listener.working(), listener.working():
        listener.say("Scoring")
        wait_until(lambda: len(asked) > 1)
    printed = capsys.readouterr().err
    assert (HEARTBEAT.sub("", printed), threading.active_count()) == ("Scoring\n", threads)
    assert printed.count(" s, 3 of 9 examples\n") == len(asked)


def test_the_silent_listener_starts_no_heartbeat():
    threads = threading.active_count()
    with Listener().working():
        assert threading.active_count() == threads


def test_a_terminal_has_the_line_rewritten_in_place_also_during_the_timed_run(tmp_path):
    write(tmp_path / "script.py", SCRIPT)
    variables = os.environ | {"TERM": "xterm"}
    status, shown = on_a_terminal([sys.executable, "-c", CALL], cwd=tmp_path, env=variables)
    assert (status, shown.count("in the run") > 2) == (0, True), shown
    left = [line.rstrip("\r").rpartition("\r")[2] for line in shown.split("\n")]
    # The bar's last drawing is followed by the order to go up and clear it.
    assert sum("still going" in line for line in left) <= 1, shown
