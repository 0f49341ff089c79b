"""What is hashed is what runs, and different work is never one point."""

import json
import os
import shutil

import pytest

from harness.report import load
from tests.calls import BRIEF, wait_until, write
from tests.onnx_models import Sketch

# It keeps the sweep on its first run until the test has made its change.
WAITS = """\
import os, time
open("waiting", "w").close()
while not os.path.exists("go on"):
    time.sleep(0.02)
"""


def while_held(harness, change, *arguments):
    """Starts a sweep, and makes the change while its first worker is starting."""
    hook = write(harness.folder / "hook/sitecustomize.py", WAITS).parent
    process = harness.start(*arguments, f"framework.env.PYTHONPATH={hook}", *BRIEF)
    wait_until(lambda: (harness.folder / "waiting").exists() or process.poll() is not None)
    change()
    (harness.folder / "go on").touch()
    return harness.finish(process)


def dense(file, width):
    sketch = Sketch(["batch", 8])
    return sketch.save(sketch.MatMul("x", sketch.drawn(8, width) + int.from_bytes(os.urandom(2)) / 2**16), file)


@pytest.mark.thorough
def test_a_model_that_is_overwritten_during_the_sweep_runs_as_it_was(harness, tmp_path):
    dense(tmp_path / "a.onnx", 3)
    kept = shutil.copy(dense(tmp_path / "b.onnx", 4), tmp_path / "kept.onnx")
    call = while_held(harness, lambda: dense(tmp_path / "b.onnx", 5), "model.path=a.onnx,b.onnx")
    assert call.statuses == ["ok", "ok"]
    # By its content, the kept file is the same model. With other weights in the cache, these would differ.
    ran, again = call.records[1], harness(f"model.path={kept}", "seed=0", *BRIEF).records[-1]
    assert ran["request"]["params"]["model.sha256"] == again["request"]["params"]["model.sha256"]
    assert ran["correctness"]["output_sha256"] == again["correctness"]["output_sha256"]
    assert (ran["correctness"]["passed"], ran["model"]["parameter_count"]) == (True, 32)
    new = harness(f"model.path={shutil.copy(tmp_path / 'b.onnx', tmp_path / 'new.onnx')}", *BRIEF)
    assert new.records[-1]["correctness"]["output_sha256"] != ran["correctness"]["output_sha256"]


def test_a_script_that_is_edited_between_rounds_runs_as_it_was(harness, tmp_path):
    script = write(tmp_path / "mine.py", "print('the first text', __file__)\ndef step(): pass")
    call = while_held(
        harness, lambda: script.write_text("def step(): print('edited')"), "workload.path=mine.py", "rounds=2"
    )
    assert [f"the first text {script}" in (each / "worker.log").read_text() for each in call.folders] == [True, True]


def test_an_edited_module_makes_another_point(harness, tmp_path):
    write(tmp_path / "mine.py", "import helper\ndef step(): helper.work()")
    job = ("workload.path=mine.py", "resume=true", *BRIEF)
    write(tmp_path / "helper.py", "def work(): return 1")
    assert [len(harness(*job).records) for _ in "ab"] == [1, 1]
    write(tmp_path / "helper.py", "def work(): return 2")
    call = harness(*job)
    assert [list(each["environment"]["modules"]) for each in call.records] == [["helper"]] * 2
    assert len(load(call.store)) == 2


@pytest.mark.parametrize(("name", "value"), [("NPY_DISABLE_CPU_FEATURES", "AVX512F"), ("MY_SIZE", "9")])
def test_a_variable_that_can_steer_the_worker_makes_another_point(harness, tmp_path, name, value):
    write(tmp_path / "mine.py", "import os\ndef step(): os.environ.get('MY_SIZE')")
    job = ("workload.path=mine.py", "resume=true", *BRIEF)
    harness(*job)
    assert len(harness(*job, env={"NOTHING_READS_THIS": "1"}).records) == 1
    call = harness(*job, env={name: value})
    assert [each["host"]["variables"].get(name) for each in call.records] == [None, value]
    assert len(load(call.store)) == 2


@pytest.mark.parametrize(
    "change",
    [{"name": "elsewhere"}, {"cpu": "Another"}, {"variables": {"LD_PRELOAD": "libm.so.6"}}, {"core_set": [63]}],
    ids=lambda change: next(iter(change)),
)
def test_resume_redoes_what_the_report_keeps_apart(harness, change):
    job = ("model=tiny", "resume=true", *BRIEF)
    file = harness(*job).folders[0] / "result.json"
    record = json.loads(file.read_text())
    file.write_text(json.dumps(record | {"host": record["host"] | change}))
    call = harness(*job)
    assert (len(call.records), len(load(call.store))) == (2, 2)


@pytest.mark.linux
def test_another_core_makes_another_point(harness):
    first, second, *_ = sorted(os.sched_getaffinity(0))
    for core in (first, second, first):
        call = harness("model=tiny", "resume=true", *BRIEF, wrapper=["taskset", "--cpu-list", str(core)])
    assert (len(call.records), len(load(call.store))) == (2, 2)


def test_two_resumes_at_once_do_each_run_once(harness):
    processes = [harness.start("model=tiny", "batch=1,2,3,4", "resume=true", *BRIEF) for _ in "ab"]
    calls = list(map(harness.finish, processes))
    assert sorted(record["request"]["batch"] for record in calls[1].records) == [1, 2, 3, 4]
    assert [(call.status, "4 ok" in call.stdout) for call in calls] == [(0, True)] * 2
