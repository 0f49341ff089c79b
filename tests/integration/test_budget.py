"""Preparing a model and its reference has a budget, and what is too large is refused at once."""

import contextlib
import os
import signal
import sys
import time

import psutil
import pytest

from harness.config.spec import LimitsSpec
from harness.models.budget import Budget, allowing_mappings, run_in_own_process
from harness.system import memory
from harness.system.supervise import supervise
from tests.calls import BRIEF, ROOT, write

MIB = 2**20
BUDGET = 4096 * MIB
WITHIN_THE_BUDGET = f"limits.preparation_memory={BUDGET}"
LAYERS = {
    "dense": "shape: [3, 224, 224]\nlayers: [{dense: 1000}]",
    "wide": "shape: [3, 2048, 2048]\nlayers: [{conv: 16, kernel: 7}, {avg_pool: 256}, {dense: 10}]",
}
pytestmark = [pytest.mark.linux, pytest.mark.usefixtures("cache_of_models")]


def resident(processes):
    total = 0
    for process in processes:
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def capped(harness, *arguments, most_bytes, most_seconds=900):
    """The call, the peak of its own process, and that of its whole tree. It is killed at either cap."""
    process, deadline = harness.start(*arguments), time.monotonic() + most_seconds
    parent, own, whole = psutil.Process(process.pid), 0, 0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            own, whole = max(own, resident([parent])), max(whole, resident([parent, *parent.children(recursive=True)]))
        if whole > most_bytes or time.monotonic() > deadline:
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate(timeout=60)
            pytest.fail(f"it passed a cap, at {whole // MIB} MiB")
        time.sleep(0.05)
    return harness.finish(process), own, whole


def own_model(harness, text):
    # A new name each time, so that nothing of it is cached.
    name = f"net{os.urandom(4).hex()}"
    write(harness.folder / f"conf/model/{name}.yaml", f"name: {name}\n{text}\n")
    return "-cd", "conf", f"model={name}", *BRIEF


@pytest.mark.parametrize(("gibibytes", "minutes"), [(2, 10), (5, 10), (20, 40), (160, 320)])
def test_the_default_budget_follows_the_machine(monkeypatch, gibibytes, minutes):
    monkeypatch.setattr(memory, "usable_bytes", lambda: gibibytes * 1024 * MIB)
    assert Budget.of(LimitsSpec()) == Budget(int(0.8 * gibibytes * 1024 * MIB), 60 * minutes)
    assert Budget.of(LimitsSpec(preparation_memory=MIB, preparation_timeout=3.0)) == Budget(MIB, 3)


# As safetensors does, it maps the file privately. It then waits for the supervisor's looks.
MAPPING = """
import mmap, sys, time
with open(sys.argv[1], "rb") as file:
    mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
for at in range(0, len(mapped), mmap.PAGESIZE):
    if sys.argv[2] == "writes":
        mapped[at] = 1
    mapped[at]
time.sleep(float(sys.argv[3]))
"""


def map_in_a_further_process(budget, file):
    with allowing_mappings():
        ended = supervise([sys.executable, "-c", MAPPING, file, "reads", "0.5"], limits=budget.limits)
    return ended.returncode, ended.stopped_for


def test_a_budget_counts_anonymous_memory_and_no_mapped_file(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    os.truncate(file := write(tmp_path / "weights", ""), 400 * MIB)
    budget = Budget(300 * MIB, 600)
    assert run_in_own_process(budget, map_in_a_further_process, budget, file) == (0, None)
    writing = [sys.executable, "-c", MAPPING, file, "writes", "600"]
    assert supervise(writing, limits=budget.limits).stopped_for == "memory"


@pytest.mark.thorough
def test_large_weights_are_written_outside_the_parent_and_within_the_budget(harness):
    job = (*own_model(harness, LAYERS["dense"]), "limits.memory=256M")
    call, own, _ = capped(harness, *job, most_bytes=2200 * MIB)
    assert (call.statuses, own < 200 * MIB) == (["oom"], True)


def test_a_preparation_that_passes_its_budget_is_recorded_and_the_sweep_goes_on(harness):
    job = (*own_model(harness, LAYERS["dense"]), "limits.preparation_memory=400M", "batch=1,2")
    call, _, _ = capped(harness, *job, most_bytes=700 * MIB)
    assert call.statuses == ["oom", "oom"]
    assert "Raise limits.preparation_memory" in call.records[0]["reason"]


def test_a_reference_that_passes_its_budget_leaves_the_run_unchecked(harness):
    job = (*own_model(harness, LAYERS["wide"]), "limits.preparation_memory=500M", "algo=guess_once,time_once")
    call, _, _ = capped(harness, *job, most_bytes=2000 * MIB)
    assert [(each["status"], each["correctness"]["passed"]) for each in call.records] == [("ok", None)] * 2
    assert "Raise limits.preparation_memory" in call.records[1]["correctness"]["note"]


@pytest.mark.slow
def test_the_reference_of_a_2048_pixel_convolution_stays_within_the_budget(harness):
    call, _, whole = capped(harness, *own_model(harness, LAYERS["wide"]), WITHIN_THE_BUDGET, most_bytes=BUDGET)
    print(f"peak of the tree: {whole // MIB} MiB")
    assert call.record["correctness"]["passed"]


@pytest.mark.slow
def test_the_reference_of_vggs_backward_pass_stays_within_the_budget(harness):
    job = ("framework=torch", "model=vgg", "workload=forward_backward", "batch=4", "measure.steps=1", BRIEF[1])
    call, _, whole = capped(harness, *job, WITHIN_THE_BUDGET, most_bytes=BUDGET)
    print(f"peak of the tree: {whole // MIB} MiB")
    assert (call.record["correctness"]["passed"], call.record["correctness"]["gradients"]["passed"]) == (True, True)


ANCHORS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}]\n" for n in range(1, 12))


@pytest.mark.parametrize(
    ("text", "setting", "limit"),
    [
        ("shape: [8]\nlayers: [{dense: 2}]", "batch=1000000000", "16,777,216"),
        ("shape: [3, 224, 224]\nlayers: [{dense: 100000}]", "batch=1", "268,435,456"),
        ("shape: [8]\nblocks: {none: []}\nlayers: [{none: null, repeat: 1000000000}]", "batch=1", "50,000"),
        ("shape: [3, 100000, 100000]\nlayers: [{conv: 1}]", "batch=1", "1,073,741,824"),
        (ANCHORS, "batch=1", "20,000"),
        ("layers: " + "[" * 60 + "]" * 60, "batch=1", "deeper than 50"),
        ("# " + "x" * 5 * MIB, "batch=1", "4 MiB"),
    ],
    ids=["batch", "dense", "empty block", "input", "anchors", "nesting", "file"],
)
def test_what_is_too_large_is_refused_by_a_stated_limit(harness, text, setting, limit):
    call, _, _ = capped(harness, *own_model(harness, text), setting, most_bytes=300 * MIB, most_seconds=60)
    assert (call.status, limit in call.stderr) == (2, True), call.stderr
