"""framework=mlx, on its CPU backend: a tiny language model, scripts, and the build for Apple silicon."""

import json
import shutil
from pathlib import Path

import pytest

import fixers
from tests.calls import ADAPTERS, BRIEF, write
from tests.support.hub import save_language_model
from tests.support.language import GENERATING, UNSCORED, models_python, tiny_llama

pytestmark = pytest.mark.xdist_group("hub")
SCRIPT = """
import mlx.core as mx
import numpy as np

def setup(job):
    values = np.random.default_rng(0).standard_normal((64, 64))
    return {"values": values, "matrix": mx.array(values.astype("float32")).astype(getattr(mx, job.dtype))}

def step(state):
    state["kept"] = mx.arange(2**22) + state["matrix"][0, 0]
    return state["matrix"] @ state["matrix"]

def step_expected(state):
    return state["values"] @ state["values"]

def step_metrics(state):
    return {"held_bytes": mx.get_active_memory()}
"""
SAVING = """
import sys, transformers
sizes = dict(vocab_size=64, hidden_size={width}, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
transformers.{kind}ForCausalLM(transformers.{kind}Config(**sizes, pad_token_id=0)).save_pretrained(sys.argv[1])
"""


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return "framework=mlx", f"model.id={tiny_llama(tmp_path_factory)}", *GENERATING


def saved(tmp_path, kind, width):
    save_language_model(models_python(tmp_path), tmp_path / "small", SAVING.format(kind=kind, width=width))
    shutil.rmtree(tmp_path / "outputs")
    return "framework=mlx", "model.id=./small", *GENERATING, UNSCORED


def passed(call):
    return [record["correctness"]["passed"] for record in call.records]


def test_a_language_model_passes_in_float32_and_in_four_bits(harness, llama):
    call = harness(*llama, UNSCORED, "dtype=float32,int4")
    assert passed(call) == [True, True], call.stderr
    floats, four = call.records
    assert (four["effective"]["dtype"], four["effective"]["options"]) == ("int4", {"group_size": "64"})
    # A group of 64 has a scale and an offset of 16 bits each.
    assert [each["metrics"]["bits_per_weight"] for each in (floats, four)] == [32, pytest.approx(4.5, abs=0.02)]
    assert four["metrics"]["model_bytes"] == Path(four["metrics"]["model_file"]).stat().st_size
    assert 6.5 < floats["metrics"]["model_bytes"] / four["metrics"]["model_bytes"] < 7.2
    assert "slow_backend" in [warning["kind"] for warning in floats["warnings"]]


@pytest.mark.thorough
def test_a_position_that_is_off_by_one_is_wrong(harness, llama):
    fault = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FRAMEWORK=mlx"
    call = harness(*llama, UNSCORED, *fault, "framework.env.FAULT=position_off_by_one")
    assert (call.statuses, "logits are off" in call.record["reason"]) == (["wrong"], True)


@pytest.mark.thorough
def test_a_scripts_result_and_state_are_evaluated_in_its_step(harness, tmp_path):
    script = write(tmp_path / "script.py", SCRIPT)
    call = harness("framework=mlx", f"workload.path={script}", "dtype=float32,bfloat16", *BRIEF)
    assert passed(call) == [True, True], call.stderr
    # An array that has not been computed holds no memory.
    assert all(record["metrics"]["held_bytes"] >= 2**23 for record in call.records)


def test_an_intel_mac_is_refused(harness, tmp_path):
    script = write(tmp_path / "script.py", SCRIPT)
    call = harness("framework=mlx", f"workload.path={script}", "platform=mac", "platform.arch=x86_64")
    assert (call.statuses, "MLX has no build for mac-x86_64" in call.record["reason"]) == (["unsupported"], True)


@pytest.mark.slow
@pytest.mark.linux
def test_the_build_for_apple_silicon_is_prepared_and_clean(harness, llama):
    call = harness(*llama, UNSCORED, "platform=mac", "platform.arch=arm64", "device=metal")
    assert call.statuses == ["prepared"], call.stderr
    prefix = Path(call.record["environment"]["path"])
    report = fixers.check(prefix)
    assert (report.errors, report.files_checked > 50, any(prefix.rglob("mlx.metallib"))) == ((), True, True)


@pytest.mark.slow
def test_healthy_runs_pass_on_three_seeds(harness, llama):
    call = harness(*llama, UNSCORED, "dtype=float32,int4", "seed=1,2,3")
    assert passed(call) == [True] * 6, call.stderr


@pytest.mark.slow
def test_the_other_dtypes_pass_in_a_batch_and_fewer_bits_lose_more(harness, llama):
    keys = "dtype=float16,bfloat16,int8,int4", "batch=2", "framework.options.group_size=32"
    call = harness(*llama, *keys, "workload.scored_tokens=256")
    assert passed(call) == [True] * 4, call.stderr
    assert [round(record["metrics"]["bits_per_weight"]) for record in call.records] == [16, 16, 9, 5]
    assert 0 < 10 * call.records[2]["quality"]["kl"] < call.records[3]["quality"]["kl"]


@pytest.mark.slow
def test_a_width_that_the_group_does_not_divide_is_refused_with_one_that_does(harness, tmp_path):
    call = harness(*saved(tmp_path, "Llama", 96), "dtype=int4", "framework.options.group_size=64,32")
    assert (call.statuses, passed(call)[1]) == (["unsupported", "ok"], True), call.stderr
    assert call.records[0]["reason"].endswith("stay in floats. Use framework.options.group_size=32.")


@pytest.mark.slow
def test_an_architecture_that_it_lacks_is_named_and_the_models_own_code_does_not_run(harness, tmp_path):
    keys, config = saved(tmp_path, "Persimmon", 32), tmp_path / "small/config.json"
    write(tmp_path / "small/own.py", f"open({str(tmp_path / 'ran')!r}, 'w')")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"model_file": "own.py"}))
    call = harness(*keys)
    assert (call.statuses, (tmp_path / "ran").exists()) == (["unsupported"], False)
    assert "mlx-lm lacks the architecture persimmon" in call.record["reason"]
