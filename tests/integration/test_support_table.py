"""Holds the table that `list` prints against real runs."""

import itertools
import subprocess

import pytest

from harness.config.workloads import declared_workloads
from harness.plan.devices import found_devices
from tests.calls import BRIEF, write

FRAMEWORKS = ("jax", "nnabla", "onnxruntime", "openvino", "plaidml", "theano", "torch")
DEVICES = ("cpu", "opencl_cpu", "opencl_gpu", "metal", "cuda")
DTYPES = ("float32", "float64", "float16", "bfloat16", "tf32", "int8")
# max_batch takes a dozen workers for each cell, and generate needs a language model. They have tests of their own.
SWEPT = [name for name in declared_workloads() if name not in ("max_batch", "generate")]


def listed_cells(text, framework):
    rows = [line.split() for line in text.splitlines()]
    return {
        (row[1], dtype, workload)
        for row in rows
        if len(row) > 3 and row[0] == framework and row[1] in DEVICES
        for dtype, workload in itertools.product(set(row) & set(DTYPES), set(row) & set(SWEPT))
    }


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize(
    "framework", [pytest.param(each, marks=[pytest.mark.slow] if each == "plaidml" else []) for each in FRAMEWORKS]
)
def test_every_cell_runs_as_asked_or_is_unsupported(harness, tmp_path, framework):
    listed = listed_cells(harness("list", "support").stdout, framework)
    assert ("cpu", "float32", "forward") in listed
    script = write(tmp_path / "mine.py", "def step(): pass")
    axes = [f"device={','.join(DEVICES)}", f"dtype={','.join(DTYPES)}", f"workload={','.join(SWEPT)}"]
    call = harness(
        f"framework={framework}",
        "model=tiny",
        *axes,
        f"workload.path={script}",
        "workload.consumer_time=0",
        "workload.optimizer=sgd",
        "workload.learning_rate=0.1",
        *BRIEF,
    )
    assert len(call.records) == len(DEVICES) * len(DTYPES) * len(SWEPT)
    for record in call.records:
        device, dtype, workload = cell = tuple(record["request"][axis] for axis in ("device", "dtype", "workload"))
        runs = cell in listed and bool(found_devices()[device]) and (dtype, workload) != ("int8", "script")
        if framework == "openvino" and "fell back to" in (record["reason"] or ""):
            # Whether it has a half precision depends on the CPU.
            runs = dtype == "float32"
        assert record["status"] == ("ok" if runs else "unsupported"), (cell, record["reason"])
        if runs and workload != "script":
            assert (record["effective"]["device"], record["effective"]["dtype"]) == (device, dtype)
        if runs and workload.startswith(("forward", "optimizer")):
            assert record["correctness"]["passed"] is True


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize("framework", ["jax", "nnabla", "onnxruntime", "theano", "torch"])
def test_a_cpu_build_asked_for_cuda_does_not_fall_back(harness, tmp_path, framework):
    """The driver is a stand-in that reports a GPU, so that the run gets as far as the adapter."""
    environment = harness(f"framework={framework}", "model=tiny", *BRIEF).record["environment"]["path"]
    call = harness(
        f"framework={framework}",
        f"framework.python={environment}",
        "model=tiny",
        "device=cuda",
        env=fake_driver(tmp_path),
    )
    record = call.records[-1]
    assert (record["status"], record["timings"]) == ("unsupported", None)
    assert "can't run this" in record["reason"]


def fake_driver(folder):
    source = """
    int cuInit(int flags) { return 0; }
    int cuDeviceGetCount(int *count) { *count = 1; return 0; }
    int cuDeviceGetName(char *name, int size, int device) { name[0] = 'G'; return 0; }
    """
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", write(folder / "driver.c", source)],
        check=True,
        timeout=900,
    )
    return {"LD_LIBRARY_PATH": folder}
