import collections
import json
import random
import signal
import subprocess
import time

import psutil
import pytest

from tests.calls import BRIEF, wait_until, write

JOB = ("model=tiny", "resume=true", *BRIEF)


def test_a_sweep_killed_twenty_times_ends_with_one_record_a_point(harness, tmp_path):
    assert harness(*JOB, f"output={tmp_path / 'warm'}").status == 0
    draw, mark = random.Random(0), {"KILLED_BY": str(tmp_path)}

    def count(pattern):
        return len(list(tmp_path.glob(pattern)))

    # The moments fall while it starts, within a run, and around the writing of a record.
    for sign in ["", "outputs/*/*", "outputs/*/*", "outputs/*/*/lock.json", "outputs/*/*/result.json"] * 4:
        before = count(sign) if sign else -1
        # So many points that no machine gets to their end before the kill.
        process = harness.start(*JOB, "batch=range(1,301)", env=mark)
        wait_until(lambda: not sign or count(sign) > before or process.poll() is not None)  # noqa: B023
        time.sleep(draw.uniform(0, 0.1 if sign else 0.5) * draw.choice([0, 1, 1]))
        process.kill()
        killed = harness.finish(process)
        assert killed.status == -signal.SIGKILL
    total = len(killed.records) + 3
    assert total >= 4 + 3
    call = harness(*JOB, f"batch=range(1,{total + 1})")
    assert (call.status, call.statuses) == (0, ["ok"] * total)
    assert sorted(record["request"]["batch"] for record in call.records) == list(range(1, total + 1))
    assert f"{total} ok" in call.stdout

    def strays():
        every = psutil.process_iter(["environ"])
        return [each for each in every if (each.info["environ"] or {}).get("KILLED_BY") == str(tmp_path)]

    wait_until(lambda: not strays(), seconds=30)


def test_two_sweeps_share_a_store(harness):
    calls = [
        harness.finish(each) for each in [harness.start("model=tiny", "batch=1,2,3", "rounds=2", *BRIEF) for _ in "ab"]
    ]
    assert [call.status for call in calls] == [0, 0]
    assert sorted(collections.Counter(record["sweep_id"] for record in calls[1].records).values()) == [6, 6]
    assert calls[0].stdout.count("2 ok") == 3


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("change", "redone", "exit_status"),
    [
        ({"status": "interrupted"}, True, 0),
        ({"status": "build_failed"}, True, 0),
        ({"status": "load_failed"}, True, 0),
        ({"environment": {"lock_sha256": "another"}}, True, 0),
        ({"status": "crashed"}, False, 1),
        ({}, False, 0),
    ],
)
def test_what_is_redone_and_what_counts(harness, change, redone, exit_status):
    file = harness(*JOB).folders[0] / "result.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    call = harness(*JOB)
    assert (len(call.records), call.status) == (1 + redone, exit_status)


def test_more_rounds_a_changed_file_and_a_changed_limit_are_new_work(harness, tmp_path):
    script = write(tmp_path / "mine.py", "def step(): pass")
    job = ("workload.path=mine.py", "resume=true", *BRIEF)
    assert [len(harness(*job, more).records) for more in ("rounds=1", "rounds=2", "limits.timeout=1m")] == [1, 2, 3]
    script.write_text("def step(): return 1")
    assert len(harness(*job).records) == 4


def test_a_real_run_measures_adaptively_and_warns_when_it_falls_short(harness):
    call = harness("model=tiny", "measure.precision=1e-9", "measure.max_time=0.05s")
    timings = call.record["timings"]
    assert sum(timings["samples_s"]) >= 0.05 > sum(timings["samples_s"][:-1])
    assert "imprecise" in [warning["kind"] for warning in call.record["warnings"]]
    assert "measure.max_time" in call.stderr


@pytest.mark.system
@pytest.mark.linux
def test_a_full_disk_gives_one_message_and_loses_nothing(harness, tmp_path):
    (store := tmp_path / "outputs").mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=100k", "tmpfs", store], check=True, timeout=900)
    try:
        call = harness(*JOB, "batch=range(1,9)")
        earlier = call.records
        assert (call.status, call.stderr.count("The disk is full")) == (1, 1)
        assert 0 < len(earlier) < 8
        subprocess.run(["mount", "-o", "remount,size=10m", store], check=True, timeout=900)
        call = harness(*JOB, "batch=range(1,9)")
        assert (call.records[: len(earlier)], call.statuses) == (earlier, ["ok"] * 8)
    finally:
        subprocess.run(["umount", store], check=True, timeout=900)
