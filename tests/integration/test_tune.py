"""Real setups, of which some are faster, some wrong and some too large."""

import json
import os
import subprocess

import onnx
import pytest

import harness as rigbench
from harness.packing.code import code_of
from tests.calls import write
from tests.onnx_models import Sketch
from tests.support.regressions import denormal, products

QUICK = ("threads=1", "measure.steps=12")
# With `short` it is quick and wrong, and with `table` it is quick and large.
SCRIPT = """
import numpy
def setup(job):
    way = job.params["way"]
    return way, numpy.ones(2**26 if way == "table" else 1)
def step(state):
    if state[0] == "loop":
        return numpy.array([sum(range(50_000)), 1.0])
    return numpy.array([50_000 * 49_999 // 2 if state[0] != "short" else 0, 1.0])
def step_expected():
    return numpy.array([sum(range(50_000)), 1.0])
"""


def test_the_recipes_options_are_tried_but_for_those_that_are_set(harness, tmp_path):
    call = harness(
        "tune", denormal(tmp_path), *QUICK, "framework.options.optimization_level=all", "--within=50", "--json"
    )
    found, flushing = json.loads(call.stdout), "framework.options.flush_denormals=true"
    steps = {" ".join(each["overrides"]): each["median_s"] for each in found["setups"]}
    assert set(steps) == {
        "",
        flushing,
        "framework.options.spinning=false",
        f"{flushing} framework.options.spinning=false",
    }
    # Recent AMD and ARM cores take no longer for a denormal.
    if steps[""] > 5 * steps[flushing]:
        assert flushing in found["winner"]
        assert any("set_denormal_as_zero" in line for line in found["code"])


def test_weights_that_are_listed_as_inputs_are_warned_of(harness, tmp_path):
    products(tmp_path, "clean")
    model = onnx.load(tmp_path / "clean.onnx")
    model.graph.input.extend(
        onnx.helper.make_tensor_value_info(w.name, w.data_type, w.dims) for w in model.graph.initializer
    )
    onnx.save(model, tmp_path / "listed.onnx")
    records = harness("model.path=clean.onnx,listed.onnx", *QUICK).records
    assert ["weights_as_inputs" in [each["kind"] for each in record["warnings"]] for record in records] == [False, True]


@pytest.mark.thorough
def test_a_wrong_setup_and_one_too_large_are_rejected(harness, tmp_path):
    write(tmp_path / "sums.py", SCRIPT)
    job = (
        "tune",
        "workload.path=sums.py",
        "workload.params.way=loop,short,table,formula",
        "limits.memory=400M",
        *QUICK,
    )
    call = harness(*job, "--json")
    found = json.loads(call.stdout)
    assert (call.status, found["winner"]) == (0, ["workload.params.way=formula"])
    assert found["interval"][0] <= found["ratio"] <= found["interval"][1] < 1
    assert [each["status"] for each in found["rejected"]] == ["wrong", "oom"]

    again = harness(*job, "resume=true")
    assert len(again.records) == len(call.records)
    assert again.stdout.startswith("workload.params.way=formula is ")
    assert "workload.params.way=short: wrong." in again.stdout


@pytest.mark.thorough
def test_a_setup_that_computes_something_else_does_not_win(harness, tmp_path):
    script = "def setup(job): return job.params['n']\ndef step(n): return [sum(range(n)), 1.0]\n"
    job = "tune", "workload.path=sums.py", "workload.params.n=100000,100", *QUICK
    write(tmp_path / "sums.py", script)
    assert "Nothing shows that the two do the same work" in harness(*job).stdout.splitlines()[0]
    write(tmp_path / "sums.py", script + "step_expected = step")
    found = json.loads(harness(*job, "--json").stdout)
    assert (found["winner"], [each["status"] for each in found["rejected"]]) == (None, ["other work"])


def test_a_spent_budget_leads_the_answer_and_warnings_are_shown(harness):
    call = harness(
        "tune", "model=tiny", f"threads={os.cpu_count() + 1}", "batch=1,2,3", "measure.steps=2", "--budget=1ms"
    )
    assert call.stdout.startswith("The budget ran out after 1 of 3 setups.")
    assert "too_many_threads, at the defaults:" in " ".join(call.stdout.split())


def test_sizes_of_an_open_dimension_are_refused(tmp_path, monkeypatch):
    sketch = Sketch(["batch", "length", 8])
    (tmp_path / "net.onnx").write_bytes(sketch.model(sketch.Relu("x")).SerializeToString())
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rigbench.UsageError, match=r"model\.dims\.length are different work"):
        rigbench.tune("model.path=net.onnx", "model.dims.length=2048,8")


@pytest.mark.thorough
def test_the_printed_code_opens_a_session_with_that_setup(harness, plan, tmp_path):
    options = ("flush_denormals=true", "optimization_level=basic", "entry.session.disable_prepacking=1")
    job = (denormal(tmp_path), "threads=3", *(f"framework.options.{each}" for each in options))
    read_back = [
        "used = session.get_session_options()",
        "entries = map(used.get_session_config_entry, ['session.set_denormal_as_zero', 'session.disable_prepacking'])",
        "print(used.intra_op_num_threads, used.graph_optimization_level, *entries)",
    ]
    code = "\n".join(["import onnxruntime", "path = 'denormal.onnx'", *code_of(*plan(*job)), *read_back])
    python = harness(*job, "measure.steps=1").record["environment"]["path"] + "/bin/python"
    shown = subprocess.check_output([python, "-c", code], env={"ORT_DISABLE_TELEMETRY": "1"}, text=True, timeout=60)
    assert shown == "3 GraphOptimizationLevel.ORT_ENABLE_BASIC 1 1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["framework=nnabla"], "NNabla has no further option that is worth trying"),
        (["framework.version=1.32,1.32.0"], "give the same setup"),
        (["workload=forward,forward_backward"], "workload are different work"),
        (["rounds=1,2"], "rounds is no part of a setup"),
        (["experiment=smoke"], "An experiment has points of its own"),
        (["workload=max_batch", "limits.memory=1G"], "a search of its own"),
        (["hydra/launcher=submitit_slurm"], "start the whole command with srun"),
    ],
)
def test_a_bad_call_gets_one_message(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rigbench.UsageError, match=message):
        rigbench.tune(*arguments, model="tiny")
