import os
import signal
import sys

import pytest

from harness.records.record import Record
from tests.calls import ADAPTERS, BRIEF, is_alive, wait_until

FIELDS = list(Record.__struct_fields__)
# The worker must reach its steps in this time, and a Mac may have to translate NNabla first.
SECONDS = 30 if sys.platform == "darwin" else 6


@pytest.fixture
def pids(tmp_path):
    return tmp_path / "pids"


@pytest.fixture
def job(pids):
    adapter = f"framework.adapter={ADAPTERS / 'misbehaving.py'}"
    return ("framework=nnabla", "model=tiny", "threads=1", adapter, f"framework.env.PIDS={pids}", *BRIEF)


def survivors(pids):
    return [pid for pid in map(int, pids.read_text().split()) if is_alive(pid)]


@pytest.mark.parametrize(
    ("fault", "limit", "status", "words"),
    [
        ("segfault", "seed=0", "crashed", "SIGSEGV during the timed steps"),
        ("killed", "limits.memory=2g", "crashed", "SIGKILL from outside"),
        ("quits", "seed=0", "crashed", "status 0 before it had finished"),
        ("raises", "seed=0", "crashed", "ValueError: the step's own words"),
        ("hangs", f"limits.timeout={SECONDS}s", "timeout", f"{SECONDS} s during the timed steps"),
        ("floods_forever", f"limits.timeout={SECONDS}s", "timeout", "limits.timeout"),
        pytest.param("allocates", "limits.memory=1g", "oom", "1,024 MiB", marks=pytest.mark.linux),
        ("gluttons", "limits.memory=1g", "oom", "during the timed steps"),
        ("floods", "limits.memory=2g", "ok", ""),
        ("leaves_children", "seed=0", "ok", ""),
    ],
)
def test_each_ending_gets_its_status_and_leaves_no_process(harness, job, pids, fault, limit, status, words):
    call = harness(*job, f"framework.env.FAULT={fault}", limit)
    assert call.record["status"] == status
    assert words in (call.record["reason"] or "")
    assert list(call.record) == FIELDS
    assert call.record["memory"]["peak_rss_bytes"] > 0
    assert call.status == (0 if status == "ok" else 1)
    assert len(call.log) < 3 * 2**20
    assert len(call.stdout) < 2000
    assert survivors(pids) == []


def test_a_failed_import_is_load_failed_and_the_sweep_goes_on(harness, job):
    call = harness("-m", *job, "framework.env.FAULT=import,none")
    assert call.statuses == ["load_failed", "ok"]
    assert "libgone.so.1" in call.records[0]["reason"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_records_the_run_and_stops_the_sweep(harness, job, pids, stop):
    process = harness.start(*job, "framework.env.FAULT=hangs", "seed=0,1")
    wait_until(pids.exists)
    os.killpg(process.pid, stop)
    call = harness.finish(process)
    assert (call.status, call.statuses) == (130, ["interrupted"])
    assert list(call.record) == FIELDS
    assert survivors(pids) == []


def test_workers_die_with_their_parent(harness, job, pids):
    process = harness.start(*job, "framework.env.FAULT=hangs")
    wait_until(pids.exists)
    assert survivors(pids)
    process.kill()
    harness.finish(process)
    wait_until(lambda: not survivors(pids), seconds=30)
