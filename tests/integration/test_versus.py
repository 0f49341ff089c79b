"""`versus` on real workers. The sides differ so much that no noise could change a verdict."""

import contextlib
import json
import os
import random
import signal
import subprocess
import sys
import time

import psutil
import pytest

import harness as api
from tests.calls import ADAPTERS, BRIEF, is_alive, wait_until, write
from tests.private_cgroups import memory_limited

WORK = """
def setup(job):
    if job.params.get("fails"):
        raise RuntimeError("broken")
    return job.params.get("n", 1), b"x" * (job.params.get("mib", 0) << 20)
def step(state):
    sum(range(20_000 * state[0]))
"""
# Each side has a child in a session of its own, and notes both their pids.
WITH_A_CHILD = """
import os, pathlib, subprocess, time
here = pathlib.Path(__file__).parent
def setup(job):
    child = subprocess.Popen(["sleep", "900"], start_new_session=not job.params.get("stays"))
    for pid in (os.getpid(), child.pid):
        (here / "pids" / str(pid)).touch()
    return job, {os.getpid(), child.pid}
"""
SEES_THE_OTHER = """
def step(state):
    others = {int(each.name) for each in (here / "pids").iterdir()} - state[1]
    time.sleep(0.002)
    with (here / "seen").open("a") as seen:
        seen.writelines(pathlib.Path(f"/proc/{pid}/stat").read_text().split()[2] for pid in others)
"""
QUICK = "threads=1", "measure.steps=60", "measure.warmup=5"


@pytest.fixture
def work(tmp_path):
    return f"workload.path={write(tmp_path / 'work.py', WORK)}", *QUICK


def with_a_child(tmp_path, step):
    (tmp_path / "pids").mkdir(exist_ok=True)
    return f"workload.path={write(tmp_path / 'work.py', WITH_A_CHILD + step)}"


def test_the_answer_comes_first_and_compare_and_resume_repeat_it(harness, work):
    asked = "versus", "workload.params.n=1,4", *work
    call = harness(*asked, "--markdown", "pr.md", "--fail-slower", "10")
    first = call.stdout.splitlines()[0]
    assert (call.status, first.split(" takes ")[0]) == (1, "slower: workload.params.n=4")
    assert (harness.folder / "pr.md").read_text().startswith(f"**{first}**\n\n**Failed: 1 point slower by")
    pairs = [record["pair"] for record in call.records]
    assert all(pair["turns"] > 1 for pair in pairs)
    assert {record["status"] for record in call.records} == {"ok"}

    again = json.loads(harness("compare", "--json").stdout)
    assert (again["answer"], again["pairs"]) == (first, len(pairs) / 2)
    (swapped,) = json.loads(harness("compare", "--by", "workload.params.n=4,1", "--json").stdout)["points"]
    assert (swapped["verdict"], swapped["ratio"] * again["ratio"]) == ("faster", pytest.approx(1))
    assert harness("compare", "--by", "workload.params.n=1,4", "--fail-slower", "10").status == 1

    resumed = harness(*asked, "resume=true")
    assert (resumed.status, resumed.stdout.splitlines()[0], len(resumed.records)) == (0, first, len(pairs))


@pytest.mark.thorough
def test_equal_sides_stay_two_and_other_keys_sweep(harness, work, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = api.versus("workload.params.n=2,2", *work, seed=[1, 2], within="90%", budget="5m")
    assert (list(frame["seed"]), list(frame["verdict"])) == ([1, 2], ["same", "same"])
    later = json.loads(harness("compare", "--json").stdout)["comparisons"]
    assert [each["ratio"] for each in later] == list(frame["ratio"])


def test_a_pull_request_that_changes_only_what_the_script_imports(harness, tmp_path):
    for folder, n in (("base", 1), ("change", 4)):
        write(tmp_path / folder / "bench.py", "from library import step")
        write(tmp_path / folder / "library.py", f"def step(): sum(range({20_000 * n}))")
    call = harness("versus", "workload.path=base/bench.py,change/bench.py", *QUICK, "--fail-slower=3", "--markdown=-")
    assert (call.status, call.stdout.split(" takes")[0]) == (1, "**slower: workload.path=change/bench.py")
    assert "own_modules" not in call.stdout.replace("\\", "")
    assert call.stderr.endswith("Failed: 1 point slower by more than 3%.\n")
    assert harness("compare", "--fail-slower=3").status == 1
    assert "of 2 points" in harness("report").stdout


def test_a_crash_is_traced_to_the_module_that_the_pull_request_broke(harness, tmp_path):
    for folder, step in (("base", "pass"), ("change", "__import__('json').loads('')")):
        write(tmp_path / folder / "bench.py", "from package import work\ndef step(): work()")
        write(tmp_path / folder / "package/__init__.py", f"def work(): {step}")
    call = harness("versus", "workload.path=base/bench.py,change/bench.py", *QUICK, "--fail-slower=3")
    assert "at package/__init__.py, line 1, in work," in call.stdout.splitlines()[0]


def test_a_spent_budget_is_undecided_and_no_pass(harness, work):
    call = harness("versus", "workload.params.n=1,1", *work, "--budget=1ms", "--fail-slower=5", "--json")
    found = json.loads(call.stdout)
    assert (call.status, found["verdict"], found["pairs"], found["interval"]) == (2, "undecided", 1, None)
    assert "a higher limit with --fail-slower" in " ".join(found["notes"])


def test_a_pass_takes_ten_pairs_and_says_what_it_leaves_open(harness, work):
    call = harness("versus", "workload.params.n=4,1", *work, "--fail-slower=10")
    assert (call.status, call.stdout.splitlines()[1]) == (0, "Passed: no point is slower by more than 10%.")
    assert len(call.records) == 20
    assert "a slow state in under 37% of the processes" in " ".join(call.stdout.split())


@pytest.mark.thorough
def test_memory_can_be_gated(harness, work):
    call = harness("versus", "workload.params.mib=0,100", *work, "--fail-memory=50")
    assert (call.status, call.stdout.splitlines()[1]) == (1, "Failed: 1 point using over 50% more memory.")


@pytest.mark.parametrize(("values", "status"), [("false,true", 1), ("true,false", 2)])
def test_a_side_that_fails_is_not_compared_and_the_other_is_still_measured(harness, work, values, status):
    call = harness("versus", f"workload.params.fails={values}", *work, "--fail-slower=5")
    assert (call.status, sorted(call.statuses)) == (status, ["crashed", "ok"])
    assert call.stdout.startswith("not compared: workload.params.fails=true ended crashed.")
    assert ("side A, failed" in call.stdout.splitlines()[1]) == (status == 2)


def test_a_side_that_is_wrong_is_not_compared(harness):
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FRAMEWORK=onnxruntime"
    call = harness("versus", "framework.env.FAULT=none,nan", *faulty, "model=tiny", *BRIEF, "--json")
    found = json.loads(call.stdout)
    assert (call.status, found["verdict"], found["a"]["status"], found["b"]["status"]) == (
        1,
        "not compared",
        "ok",
        "wrong",
    )


@pytest.mark.linux
def test_the_waiting_side_is_stopped_with_all_its_processes(harness, tmp_path):
    call = harness("versus", "seed=0,1", with_a_child(tmp_path, SEES_THE_OTHER), *QUICK, "--budget=1ms")
    assert call.statuses == ["ok", "ok"]
    seen = (tmp_path / "seen").read_text()
    assert len(seen) > 200
    # A process needs a core to act on its signal, so on a busy machine it can still be seen waiting for one.
    assert set(seen) <= {"T", "R"}
    assert seen.count("T") > 0.8 * len(seen)


@pytest.mark.thorough
def test_stopped_time_is_no_part_of_the_time_limit(harness, tmp_path):
    slow_start = with_a_child(tmp_path, "def step(state): time.sleep(0.5)")
    call = harness(
        "versus", "seed=0,1", slow_start, "measure.steps=6", "measure.warmup=0", "limits.timeout=10", "--budget=1ms"
    )
    assert call.statuses == ["ok", "ok"]


def noted(tmp_path):
    return [int(each.name) for each in (tmp_path / "pids").iterdir()]


def stopped(pids):
    with contextlib.suppress(psutil.NoSuchProcess):
        return [pid for pid in pids if psutil.Process(pid).status() == psutil.STATUS_STOPPED]
    return []


@pytest.mark.thorough
def test_ctrl_z_leaves_no_side_stopped_and_fg_goes_on(harness, tmp_path):
    script = with_a_child(tmp_path, "def step(state): time.sleep(0.002)")
    command = [sys.executable, "-m", "harness", "versus", "seed=0,1", script, "measure.steps=1000", "--budget=1ms"]
    # In a group of its own and our session, as under a shell. The kernel ignores Ctrl-Z in an orphaned group.
    process = subprocess.Popen(
        command, cwd=tmp_path, process_group=0, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    try:
        wait_until(lambda: len(noted(tmp_path)) == 4 and stopped(noted(tmp_path)))
        process.send_signal(signal.SIGTSTP)
        wait_until(lambda: stopped([process.pid]))
        assert stopped(noted(tmp_path)) == []
    finally:
        process.send_signal(signal.SIGCONT)
    assert harness.finish(process).statuses == ["ok", "ok"]


@pytest.mark.thorough
@pytest.mark.parametrize("count", [5, pytest.param(50, marks=pytest.mark.slow)])
def test_no_kill_leaves_a_process_or_a_damaged_record(harness, tmp_path, count):
    chance, script = random.Random(count), with_a_child(tmp_path, "def step(state): time.sleep(0.001)")
    ways = ["kill the parent", "kill a worker", "kill a watchdog", "ctrl-c", "terminate"]
    for number in range(count):
        way, before = ways[number % len(ways)], len(noted(tmp_path))
        # Without its watchdog, nothing can find a child that has only just left the worker's group.
        stays = f"workload.params.stays={str(way == 'kill a watchdog').lower()}"
        process = harness.start("versus", "seed=0,1", script, stays, "threads=1", "measure.steps=100", "rounds=1000")
        wait_until(lambda before=before: len(noted(tmp_path)) > before)
        time.sleep(chance.uniform(0, 1.5))
        family = psutil.Process(process.pid).children(recursive=True)
        if way in ("kill a worker", "kill a watchdog"):
            kill_one_of(process, "worker" if way == "kill a worker" else "watchdog.py", chance)
        else:
            process.send_signal({"kill the parent": signal.SIGKILL, "ctrl-c": signal.SIGINT}.get(way, signal.SIGTERM))
        call = harness.finish(process)
        left = [*noted(tmp_path), *(each.pid for each in family)]
        wait_until(lambda left=left: not any(map(is_alive, left)), seconds=20)
        assert set(call.statuses) <= {"ok", "crashed"}, way
    # A pair that is interrupted leaves no record, but one whose worker was killed does.
    assert "crashed" in call.statuses
    report = harness("report")
    assert (report.status, "skipped" in report.stderr) == (0, False)


def kill_one_of(process, name, chance):
    """Again until it has ended, since the victim may have been about to end anyway."""
    while process.poll() is None:
        with contextlib.suppress(psutil.Error, IndexError):
            family = psutil.Process(process.pid).children(recursive=True)
            is_watchdog = {
                each: "watchdog.py" in " ".join(each.cmdline()) for each in family if "python" in each.name()
            }
            chance.choice([each for each in is_watchdog if is_watchdog[each] == (name == "watchdog.py")]).kill()
        time.sleep(0.5)


@pytest.mark.system
@pytest.mark.linux
@pytest.mark.parametrize("sizes", ["400,400", "200,500"])
def test_sides_that_do_not_fit_together_run_one_after_the_other(harness, work, sizes):
    with memory_limited(700 * 2**20) as limited:
        call = harness("versus", f"workload.params.mib={sizes}", *work, "--budget=1ms", wrapper=limited)
    assert [(record["status"], record["pair"]["turns"]) for record in call.records] == [("ok", None)] * 2
    assert "one after the other" in call.stdout


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name the key to compare"),
        (["batch=1,2,3"], "two values of its first key, and batch has 3"),
        (["model=tiny", "batch=1,2"], "put the key to compare first"),
        (["rounds=1,2"], "can't differ between the two sides"),
        (["batch=1,2", "--within=0"], "--within must lie between"),
        (["batch=1,2", "--budget=soon"], "'soon' won't do"),
        (["batch=1,2", "workload=max_batch", "limits.memory=1g"], "a search of its own"),
        (["batch=1,2", "--markdown=."], "is a folder"),
    ],
)
def test_a_mistake_gets_one_message(harness, arguments, words):
    call = harness("versus", *arguments)
    assert (call.status, call.records, words in call.stderr) == (2, [], True), call.stderr


def test_labels_part_rows_but_not_partners_and_the_commit_is_recorded(harness, work):
    identity = "-c", "user.name=Test", "-c", "user.email=test@example.invalid"
    for command in (["init", "--quiet"], [*identity, "commit", "--quiet", "--allow-empty", "--message=First"]):
        subprocess.run(["git", *command], cwd=harness.folder, check=True, timeout=60, env={"PATH": os.environ["PATH"]})
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=harness.folder, text=True, timeout=60).strip()
    first = harness(*work, "label.build=1.20", "output=outputs/a").record
    second = harness(*work, "label.build=a, b", "output=outputs/b").records[-1]
    assert (first["labels"], second["labels"]["build"]) == ({"commit": commit, "build": "1.20"}, "a, b")
    assert first["point_id"] != second["point_id"]
    compared = json.loads(harness("compare", "outputs/a", "outputs/b", "--json").stdout)
    assert [each["differences"] for each in compared["points"]] == [{"label.build": ["1.20", "a, b"]}]
