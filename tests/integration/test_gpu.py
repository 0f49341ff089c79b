"""Whole runs through NVIDIA's own Python bindings, on a stand-in for the driver."""

import json
import shutil
import signal
import subprocess
from pathlib import Path

import pynvml
import pytest

from tests.calls import ADAPTERS, BRIEF, ROOT, Harness, wait_until, write
from tests.onnx_models import Sketch

pytestmark = pytest.mark.linux
MIB = 2**20


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    folder = tmp_path_factory.mktemp("driver")
    source, first = ROOT / "tests/data/nvidia_driver.c", folder / "libcuda.so.1"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", first, source], check=True, timeout=120)
    for name in ("libnvidia-ml.so.1", "libcudart.so.12", "libcudnn.so.9"):
        shutil.copy(first, folder / name)
    return {"LD_LIBRARY_PATH": folder}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    install = Harness(tmp_path_factory.mktemp("install"))("model=tiny", *BRIEF).record["environment"]["path"]
    adapter = ADAPTERS / "on_a_stand_in_gpu.py"
    return "model=tiny", "device=cuda", f"framework.python={install}", f"framework.adapter={adapter}"


def kinds(record):
    return {warning["kind"] for warning in record["warnings"]}


def test_the_record_describes_the_card_and_the_energy_of_a_step(harness, job, driver):
    call = harness(*job, "device.index=1", "measure.precision=50%", env=driver | {"WATTS": 700})
    record = call.record
    assert (record["status"], record["correctness"]["passed"]) == ("ok", True)
    assert record["gpu"] == {
        "name": "Stand-in at 3B",
        "driver": "580.65.06",
        "driver_cuda": "13.0",
        "cuda": "12.8",
        "cudnn": "9.10.2",
        "clock_mhz": 1980,
        "max_clock_mhz": 1980,
        "memory_clock_mhz": 3201,
        "temperature_c": 61,
        "power_limit_w": 700,
        "throttled_by": [],
        "busy_share": 0.99,
        "other_processes": 0,
        "other_bytes": 0,
    }
    assert not kinds(record) & {"launch_bound", "throttled", "shared_gpu"}
    # Ten steps would have been precise enough, but span only three moves of the counter.
    energy, steps = record["energy"], len(record["timings"]["samples_s"])
    assert energy["window_s"] >= sum(record["timings"]["samples_s"]) >= 3
    assert energy["device_j"] == pytest.approx(700 * energy["window_s"] / steps, rel=0.06)
    assert "device memory" in call.stdout
    assert " 100 " in call.stdout
    assert "GPU energy" in harness("report", "--values", "device_energy").stdout


def test_a_short_window_gives_no_energy(harness, job, driver):
    record = harness(*job, *BRIEF, env=driver | {"WATTS": 700, "BUSY": 5}).record
    assert (len(record["timings"]["samples_s"]), record["energy"]["device_j"]) == (2, None)
    assert "the counter needs 3" in record["energy"]["note"]
    assert record["gpu"]["busy_share"] is None


def test_what_spoils_a_timing_is_warned_of(harness, job, driver):
    troubles = {"BUSY": 38, "THROTTLES": 0x24, "CLOCK": 1410, "OTHER_BYTES": 2**30}
    record = harness(*job, "measure.steps=35", "measure.warmup=0", env=driver | troubles).record
    assert kinds(record) >= {"launch_bound", "throttled", "shared_gpu"}
    said = " ".join(f"{each['message']} {each['remedy']}" for each in record["warnings"])
    assert "only 38% of the time" in said
    assert "heat and power cap, to 1,410 of 1,980 MHz" in said
    assert "cool" not in said
    assert (record["gpu"]["other_bytes"], record["memory"]["device_peak_bytes"]) == (2**30, 100 * MIB)
    assert (record["energy"] or {}).get("device_j") is None


def test_in_a_container_one_of_the_listed_processes_is_ours(harness, job, driver):
    record = harness(*job, *BRIEF, env=driver | {"PID_OUTSIDE": 2**22 + 1}).record
    assert (record["gpu"]["other_processes"], record["memory"]["device_peak_bytes"]) == (0, 100 * MIB)


def test_in_a_container_a_neighbours_memory_is_not_ours(harness, job, driver):
    shared = driver | {"PID_OUTSIDE": 2**22 + 1, "OTHER_BYTES": 2**30}
    record = harness(*job, *BRIEF, "limits.device_memory=250M", env=shared).record
    assert (record["status"], record["memory"]["device_peak_bytes"]) == ("ok", 100 * MIB)
    assert (record["gpu"]["other_processes"], record["gpu"]["other_bytes"]) == (1, 2**30)


@pytest.mark.thorough
def test_memory_that_may_be_a_neighbours_is_no_oom(harness, job, driver):
    unknown = driver | {"PID_OUTSIDE": 2**22 + 1, "OTHER_BYTES": 2**30, "FULL": 1}
    beyond, within = harness(*job, *BRIEF, "limits.device_memory=250M,2G", env=unknown).records
    assert (beyond["status"], within["status"], within["memory"]["device_peak_bytes"]) == ("unsupported", "ok", None)
    assert "doesn't tell how many are this run's" in beyond["reason"]


def test_a_run_goes_on_without_nvml(harness, job, driver):
    record = harness(*job, *BRIEF, env=driver | {"NVML_FAILS": 18}).record
    assert (record["status"], record["gpu"]["driver"], record["memory"]["device_peak_bytes"]) == ("ok", None, None)


@pytest.mark.parametrize(
    ("version", "has_old_calls", "state"),
    [
        (580, False, (61, ["heat"])),
        pytest.param(525, True, (61, ["heat"]), marks=pytest.mark.thorough),
        pytest.param(525, False, (None, None), marks=pytest.mark.thorough),
    ],
)
def test_the_state_is_read_by_whichever_calls_nvml_has(harness, job, driver, tmp_path, version, has_old_calls, state):
    removal = "\ndel nvmlDeviceGetTemperature, nvmlDeviceGetCurrentClocksThrottleReasons\n"
    write(tmp_path / "nvml/pynvml.py", Path(pynvml.__file__).read_text() + ("" if has_old_calls else removal))
    variables = driver | {"PYTHONPATH": tmp_path / "nvml", "DRIVER": version, "THROTTLES": 0x20}
    record = harness(*job, *BRIEF, env=variables).record
    assert (record["status"], record["gpu"]["temperature_c"], record["gpu"]["throttled_by"]) == ("ok", *state)


def test_the_limit_parts_what_fits_on_the_device(harness, job, driver):
    fits, too_large = harness(*job, *BRIEF, "batch=2,3", "limits.device_memory=250M", env=driver).records
    assert (fits["status"], too_large["status"], too_large["gpu"]["driver"]) == ("ok", "oom", "580.65.06")
    memory = too_large["memory"]
    assert (memory["where"], memory["device_peak_bytes"], memory["device_limit_bytes"]) == (
        "device",
        300 * MIB,
        250 * MIB,
    )
    assert "under a limit of 250 MiB. Raise limits.device_memory" in too_large["reason"]


@pytest.mark.thorough
def test_another_driver_is_another_point(harness, job, driver):
    for version in (580, 580, 590):
        call = harness(*job, *BRIEF, "resume=true", env=driver | {"DRIVER": version})
    assert [record["gpu"]["driver"] for record in call.records] == ["580.65.06", "590.65.06"]
    assert "2 runs of 2 points" in harness("report").stdout


@pytest.mark.thorough
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_search_shows_keeps_and_resumes_its_probes(harness, job, driver, stop):
    search = (*job, *BRIEF, "workload=max_batch", "limits.device_memory=550M")
    process = harness.start(*search, env=driver)

    def kept():
        files = (harness.folder / "outputs").glob("*/*/search.json")
        return next((json.loads(file.read_text())["metrics"]["probes"] for file in files), [])

    wait_until(lambda: len(kept()) >= 2, 120)
    process.send_signal(stop)
    stopped, done = harness.finish(process), [probe["batch"] for probe in kept()]
    assert "batch 2: fits, in 200 MiB of device memory" in stopped.stderr
    if stop == signal.SIGINT:
        assert [probe["batch"] for probe in stopped.record["metrics"]["probes"]][: len(done)] == done
    call = harness(*search, "resume=true", env=driver)
    metrics = call.records[-1]["metrics"]
    assert [probe["batch"] for probe in metrics["probes"]] == [1, 2, 4, 8, 6, 5, 5]
    assert (metrics["max_batch"], metrics["smallest_too_large"]) == (5, 6)
    assert call.stderr.count("  batch ") == 7 - len(done)


def test_the_convnet_study_limits_the_memory_of_its_device(points):
    def limits(*arguments):
        (spec,) = (each.spec for each in points("experiment=convnet", *arguments) if each.spec.dtype.name == "float64")
        return spec.limits.memory, spec.limits.device_memory

    assert limits() == (1792 * MIB, None)
    host, device = limits("device=cuda", "size=full")
    assert host is None
    assert 5860 * MIB < device < 7427 * MIB


def test_onnx_runtime_leaves_only_shapes_to_the_cpu_and_says_that_it_profiles_launches(harness, job, driver, tmp_path):
    sketch = Sketch(["batch", 8])
    sketch.save(sketch.Add(sketch.Erf("x"), sketch.ConstantOfShape(sketch.Shape("x"))), tmp_path / "shapes.onnx")
    adapter = f"framework.adapter={ADAPTERS / 'with_a_stand_in_provider.py'}"
    run = "model.path=shapes.onnx", *job[1:3], adapter, *BRIEF
    record = harness(*run, "profile=true", env=driver | {"LEFT_TO_THE_CPU": "Shape"}).record
    assert (record["status"], record["effective"]["device"]) == ("ok", "cuda")
    assert (record["metrics"]["graph"], record["metrics"]["nodes_on_cpu"]) == ("the user's file", {"Shape": 1})
    assert "Erf launch" in {each["type"] for each in record["profile"]["operators"]}
    refused = harness(*run, env=driver | {"LEFT_TO_THE_CPU": "Shape Erf"}).records[-1]
    assert (refused["status"], "would leave Erf to the CPU" in refused["reason"]) == ("unsupported", True)
