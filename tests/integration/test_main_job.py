import json
import re
import statistics

import pytest
import yaml

from harness.config.schema import build
from harness.config.spec import RunSpec
from tests.calls import BRIEF


def test_the_default_job_gives_a_checked_timing(harness):
    call = harness()
    record, timings = call.record, call.record["timings"]
    assert (call.status, record["status"], record["reason"]) == (0, "ok", None)
    assert (record["request"]["framework"], record["request"]["model"]) == ("onnxruntime", "alexnet")
    assert record["correctness"]["passed"] is True
    assert record["model"] == {
        "source_format": "rigbench-yaml",
        "files": None,
        "conversions": ["write", "convert"],
        "part": None,
        "work_deciding_inputs": [],
        "opset": None,
        "producer": None,
        "input_shape": [1, 3, 227, 227],
        "parameter_count": 61_100_840,
        "dtype": None,
        "inputs": {"input": {"dtype": "float32", "shape": [1, 3, 227, 227], "batch_axis": 0}},
    }
    assert timings["median_s"] == statistics.median(timings["samples_s"])
    assert min(timings["import_s"], timings["compile_s"], timings["warmup_s"]) > 0
    assert record["memory"]["peak_rss_bytes"] > 4 * 61_100_840
    assert record["effective"]["threads"] == record["request"]["threads"]
    assert re.search(r"^ok .* pass$", call.stdout, re.MULTILINE)

    folder = call.folders[0]
    assert json.loads((folder / "lock.json").read_text())["version"] == record["request"]["version"]
    assert build(RunSpec, yaml.safe_load((folder / "config.yaml").read_text())).model.name == "alexnet"


def test_three_frameworks_in_two_dtypes(harness):
    call = harness("-m", "framework=nnabla,theano,onnxruntime", "dtype=float32,float64", "batch=2", *BRIEF)
    assert call.status == 0
    assert call.statuses == ["ok", "unsupported", "ok", "ok", "ok", "unsupported"]
    for record in call.records:
        if record["status"] == "ok":
            assert record["effective"]["dtype"] == record["request"]["dtype"]
        else:
            assert "float64" in record["reason"]
            assert record["timings"] is None
    assert len(re.findall(r"^\[\d/6\] ", call.stderr, re.MULTILINE)) == 6


@pytest.mark.xdist_group("passing environments")
def test_jax_is_built_and_learns(harness, throwaway_caches):
    record = harness("framework=jax", "model=tiny", "workload=forward_backward", *BRIEF).record
    assert (record["status"], record["correctness"]["gradients"]["passed"]) == ("ok", True)


def test_the_log_ends_with_the_convnet_line(harness):
    call = harness("framework=nnabla", "model=tiny", "workload=forward_backward", "batch=64", "measure.steps=7")
    samples = call.record["timings"]["samples_s"]
    figures = f"{statistics.fmean(samples):.3f} +/- {statistics.pstdev(samples):.3f}"
    when, _, line = call.log.splitlines()[-1].partition(": ")
    assert re.fullmatch(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{6}", when)
    assert line == f"Forward-Backward across 7 steps, {figures} sec / batch"
    assert call.record["correctness"]["gradients"]["checked"] == 8


@pytest.mark.linux
@pytest.mark.slow
def test_one_memory_limit_parts_float32_from_float64(harness):
    # In float64 the weights and their gradients alone take 2,027 MiB. In float32 they leave half of the limit free.
    vgg = ("framework=theano", "model=vgg", "workload=forward_backward", "limits.memory=2000MiB", "threads=2")
    call = harness("-m", *vgg, "dtype=float64,float32", "measure.steps=1", "measure.warmup=0")
    assert (call.status, call.statuses) == (0, ["oom", "ok"])
    memory = call.records[0]["memory"]
    assert (memory["phase"], memory["where"], memory["limit_bytes"]) == ("compile", "host", 2000 * 2**20)
    assert memory["shapes"]


@pytest.mark.linux
def test_theano_names_the_operator_that_ran_out(harness):
    memory = harness("framework=theano", "batch=768", "limits.memory=1200M", "threads=1", *BRIEF).record["memory"]
    assert memory["operator"] == "CorrMM"
    assert memory["shapes"][0] == [768, 3, 227, 227]


@pytest.mark.linux
@pytest.mark.parametrize("framework", ["nnabla", "onnxruntime"])
def test_other_frameworks_run_out_of_memory_too(harness, framework):
    call = harness(f"framework={framework}", "model=tiny", "batch=30000", "limits.memory=1g", "threads=1", *BRIEF)
    assert call.record["status"] == "oom"
    assert call.status == 1, "no run ended well"


@pytest.mark.linux
def test_a_limit_too_tight_for_the_import_is_oom(harness):
    call = harness("framework=nnabla,theano,onnxruntime", "model=tiny", "limits.memory=40M", "limits.timeout=60")
    assert call.statuses == ["oom"] * 3


def test_expectations_and_fail_on_decide_the_exit_status(harness, tmp_path):
    sweep = ("model=tiny", "dtype=float32,float64", *BRIEF)
    assert harness(*sweep, "fail_on=[unsupported]").status == 1
    (tmp_path / "conf" / "experiment").mkdir(parents=True)
    for expected, status in (("unsupported", 0), ("[ok, oom]", 1), ("unsupported, because: the weather", 1)):
        (tmp_path / "conf/experiment/mine.yaml").write_text(f"cases:\n- {{dtype: float64, expect: {expected}}}")
        assert harness("--config-dir", "conf", "experiment=mine").status == status


def test_variables_reach_the_worker_and_secrets_no_file(harness):
    flags = "framework.env.THEANO_FLAGS=print_active_device=False,cxx="
    secrets = {"MY_TOKEN": "hush-hush", "PYTHONPATH": "/nowhere"}
    call = harness("framework=theano", "model=tiny", flags, "framework.env.API_KEY=hush-hush", *BRIEF, env=secrets)
    assert (call.record["status"], "no C++ compiler" in call.record["reason"]) == ("unsupported", True)
    assert call.record["environment"]["variables"]["THEANO_FLAGS"].startswith("blas.ldflags=,")
    assert not [file for file in call.folders[0].iterdir() if "hush-hush" in file.read_text()]


def test_hydras_basic_launcher_and_callbacks(harness):
    callback = "+hydra.callbacks.log._target_=hydra.experimental.callbacks.PickleJobInfoCallback"
    call = harness("model=tiny", "batch=1,2", callback, *BRIEF)
    assert (call.status, call.statuses) == (0, ["ok", "ok"])
    assert len(list(call.store.rglob("job_return.pickle"))) == 2
