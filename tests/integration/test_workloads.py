import pytest

from tests.calls import BRIEF, write


def test_the_dataloader_uses_its_workers_and_reports_the_wait(harness):
    sizes = ("workload.items=16", "batch=4", "workload.item_cost=20ms", "workload.consumer_time=10ms")
    alone, helped = harness("framework=torch", "workload=dataloader", "workload.workers=0,2", *sizes).records
    assert (alone["status"], helped["status"], alone["request"]["model"]) == ("ok", "ok", None)
    assert (alone["metrics"]["workers_used"], helped["metrics"]["workers_used"]) == (0, 2)
    # Sleeps set a floor that no machine's speed can lower.
    assert alone["metrics"]["waiting_s"] >= 16 * 0.02
    assert helped["metrics"]["waiting_s"] >= 4 * 0.02
    assert 0 < helped["metrics"]["waiting_share"] < 1
    assert alone["timings"]["batch_fps"] == pytest.approx(16 / alone["timings"]["median_s"])


@pytest.mark.linux
@pytest.mark.parametrize("framework", ["nnabla", "onnxruntime"])
def test_the_largest_batch_fits_and_the_next_does_not(harness, framework):
    job = (f"framework={framework}", "model=tiny", "limits.memory=300M", "threads=1", *BRIEF)
    record = harness(*job, "workload=max_batch", "batch=512", "workload.resolution=10%").record
    largest, too_large = record["metrics"]["max_batch"], record["metrics"]["smallest_too_large"]
    assert (record["status"], record["model"]["input_shape"][0]) == ("ok", largest)
    assert largest < too_large <= largest * 1.1
    probes = {probe["batch"]: probe["status"] for probe in record["metrics"]["probes"]}
    assert probes[too_large] == "oom"
    # At the boundary itself a run can go either way, and an arena may reserve twice what it needs.
    assert harness(*job, f"batch={largest // 4},{too_large * 5 // 2}").statuses[1:] == ["ok", "oom"]


@pytest.mark.linux
def test_when_not_even_one_example_fits(harness):
    record = harness("workload=max_batch", "limits.memory=150M", "batch=2").record
    assert (record["status"], record["metrics"]["max_batch"], record["metrics"]["smallest_too_large"]) == (
        "oom",
        None,
        1,
    )


def test_a_script_runs_in_the_recipes_environment(harness, tmp_path):
    write(tmp_path / "bench" / "sibling.py", "SIZE = 7")
    script = """
import sys, nnabla, sibling
def setup(job):
    assert not any(name in sys.modules for name in ("hydra", "psutil"))
    return [job.batch * sibling.SIZE]
def step(state):
    print("step", state[0])
"""
    write(tmp_path / "bench" / "mine.py", script)
    call = harness("framework=nnabla", "workload.path=bench/mine.py", "batch=3", "measure.steps=4", "measure.warmup=2")
    assert (call.record["status"], call.record["correctness"]["passed"]) == ("ok", None)
    assert call.log.count("step 21") == 1 + 2 + 4
    assert "workload.path.sha256" in call.record["request"]["params"]


def test_a_script_that_raises_shows_its_own_traceback(harness, tmp_path):
    write(tmp_path / "mine.py", "def inner():\n    return 1 / 0\ndef step():\n    inner()\n")
    call = harness("workload=script", "workload.path=mine.py")
    assert (call.status, call.record["status"]) == (1, "crashed")
    assert "ZeroDivisionError" in call.record["reason"]
    assert "mine.py, line 2, in inner" in call.record["reason"]
    assert "return 1 / 0" in call.log
    assert "harness" not in call.record["metrics"]["traceback"]


@pytest.mark.parametrize(
    ("script", "status"),
    [
        ("def step():\n    print('Resource temporarily unavailable')\n    raise KeyError('out of memory')", "crashed"),
        ("async def step(): pass", "crashed"),
        ("def step(): yield", "crashed"),
        ("def step(count=3): range(count)", "ok"),
        (
            "import multiprocessing\ndef task(): return 1\n"
            "def step():\n    with multiprocessing.get_context('spawn').Pool(1) as pool: assert pool.apply(task)",
            "ok",
        ),
    ],
)
def test_the_forms_that_scripts_take(harness, tmp_path, script, status):
    write(tmp_path / "mine.py", script)
    assert harness("workload.path=mine.py", "limits.memory=2g", "limits.timeout=120", *BRIEF).statuses == [status]
