"""Slowdowns that a typical step doesn't show, on real workers. Each is far larger than any noise."""

import json

import numpy as np
import pytest

from tests.calls import write
from tests.onnx_models import Sketch
from tests.support.slowdowns import PREFETCH, RARE_WAITS, RARE_WORK, SHARDS


def gated(harness, script, values, *more):
    path = write(harness.folder / "bench.py", script)
    call = harness("versus", f"workload.params.{values}", f"workload.path={path}", "threads=1", "--json", *more)
    return call.status, json.loads(call.stdout)


@pytest.mark.parametrize(("script", "cause"), [(RARE_WORK, "do more work"), (RARE_WAITS, "wait")], ids=["work", "wait"])
def test_rare_slow_steps_fail_the_gate_and_are_named(harness, script, cause):
    status, found = gated(harness, script, "loss=0,3", "--fail-slower=10")
    assert (status, found["verdict"]) == (1, "slower")
    assert f"Rare slow steps of workload.params.loss=3, which {cause}, are the cause" in found["answer"]


@pytest.mark.thorough
def test_rare_slow_steps_fail_a_gate_on_rounds_too(harness):
    write(harness.folder / "bench.py", RARE_WORK)
    harness("-m", "workload.params.loss=0,9", "workload.path=bench.py", "threads=1", "rounds=6")
    call = harness("compare", "--by", "workload.params.loss=0,9", "--fail-slower=10")
    assert (call.status, "Rare slow steps" in call.stdout.splitlines()[0]) == (1, True)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("script", "job"), [(PREFETCH, "loss=0,1 measure.steps=12"), (SHARDS, "loss=0,5")], ids=["batch", "shard"]
)
def test_a_wait_that_turns_would_hide_is_measured_without_them(harness, script, job):
    status, found = gated(harness, script, *job.split(), "--fail-slower=30", "--budget=1m")
    assert (status, found["in_turns"]) == (1, False)
    assert "side B waits for something that goes on while it is stopped" in " ".join(found["notes"])


def test_a_model_that_became_nan_fails_the_gate(harness, tmp_path):
    for name, weight in (("sound", 1), ("nan", np.nan)):
        sketch = Sketch(["batch", 8])
        product = sketch.MatMul("x", (weight * np.eye(8)).astype(np.float32))
        (tmp_path / f"{name}.onnx").write_bytes(sketch.model(product).SerializeToString())
    call = harness("versus", "model.path=sound.onnx,nan.onnx", "threads=1", "--fail-slower=10")
    answer, gate = call.stdout.splitlines()[:2]
    assert (call.status, gate) == (1, "Failed: 1 point no longer checked.")
    assert "model.path=nan.onnx has lost a check" in answer
