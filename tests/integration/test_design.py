"""What it takes to extend Rigbench: each test adds only the files that the docs name."""

import re
import shutil
import subprocess
from pathlib import Path

import onnx
import pytest

from tests.calls import ADAPTERS, BRIEF, ROOT, write
from tests.onnx_models import Sketch, small_classifier

OPENCV = ("--config-dir", ROOT / "examples/conf", "framework=opencv", *BRIEF)
DENSE = """\
import torch
def build():
    return torch.nn.Sequential(torch.nn.Linear(6, 5), torch.nn.ReLU()), torch.randn(2, 6)
"""
BURST = """\
aliases: [salvo]
check: outputs
runs_with: forward
keys:
  calls: {type: count, default: 2, meaning: the calls in one step}
metrics:
  call_s: {unit: s, heading: one call, meaning: The time of one call.}
"""
BURST_STEPS = """\
from harness.worker.model_steps import compile_steps, hand_over


def run(session):
    steps, calls = compile_steps(session, backward=False), session.job.workload_options["calls"]
    once = steps[session.job.batch].run
    samples = session.measure([lambda: [once() for _ in range(calls)]])
    session.events.send(metrics={"call_s": min(samples) / calls, "calls": calls})
    hand_over(session, steps)
"""


@pytest.mark.thorough
def test_a_framework_that_reads_onnx_takes_under_sixty_lines(harness, tmp_path):
    files = [ROOT / "examples/conf/framework/opencv.yaml", *(ROOT / "examples/recipes/opencv").glob("[!.]*.*")]
    assert len(files) == 3
    assert sum(len(file.read_text().splitlines()) for file in files) < 60
    sketch, output = small_classifier()
    # OpenCV needs the outputs' shapes, which exporters write.
    onnx.save(onnx.shape_inference.infer_shapes(sketch.model(output)), tmp_path / "mine.onnx")
    harness(*OPENCV, "model=tiny", "batch=1,3")
    records = harness(*OPENCV, "model.path=mine.onnx", "batch=3").records
    assert [record["correctness"]["passed"] for record in records] == [True] * 3


def test_a_runtime_with_its_own_file_format_is_a_recipe_an_adapter_and_a_conversion(harness, tmp_path, cache_of_models):
    write(tmp_path / "conf/framework/toy.yaml", "")
    # The recipe and its locks are those of a runtime that needs only NumPy.
    recipe = shutil.copytree(ROOT / "tests/released/work/recipes/plain", tmp_path / "recipes/toy")
    shutil.copy(ADAPTERS / "toy.py", recipe / "adapter.py")
    write(tmp_path / "conf/model/dense.yaml", "{shape: [3, 8, 8], layers: [{dense: 16}, {dense: 4}]}")
    sketch = Sketch(["batch", 6])
    sketch.save(sketch.Relu(sketch.Gemm("x", sketch.drawn(5, 6), sketch.drawn(5), transB=1)), tmp_path / "dense.onnx")
    for model in ("model=dense", "model.path=dense.onnx", "model.path=dense.py"):
        write(tmp_path / "dense.py", DENSE)
        call = harness("-cd", "conf", "framework=toy", model, "batch=2,3", *BRIEF)
    assert [each["correctness"]["passed"] for each in call.records] == [True] * 6
    routes = [["convert"], ["translate", "convert"], ["export", "translate", "convert"]]
    assert [each["model"]["conversions"] for each in call.records[::2]] == routes
    assert ["Writing a .toy" in (each / "worker.log").read_text() for each in call.folders] == [True, False] * 3


@pytest.mark.thorough
def test_a_conversion_is_not_shared_with_a_patched_install(harness, tmp_path, cache_of_models):
    prefix = harness("model=tiny", *BRIEF).record["environment"]["path"]
    (own := tmp_path / "own").mkdir()
    subprocess.run([f"{prefix}/bin/python", "-m", "venv", "--without-pip", own], check=True, timeout=60)
    site, theirs = (next(Path(each).glob("lib/*/site-packages")) for each in (own, prefix))
    write(site / "base.pth", str(theirs))
    shutil.copytree(theirs / "onnxruntime", site / "onnxruntime")
    for _ in range(2):
        harness("model=tiny", "dtype=int8", f"framework.python={own}", *BRIEF)
    (site / "onnxruntime/__init__.py").touch()
    call = harness("model=tiny", "dtype=int8", f"framework.python={own}", *BRIEF)
    first, again, patched = (each["metrics"]["model_file"] for each in call.records[1:])
    assert first == again != patched


def test_a_users_onnx_file_is_cached_once(harness, tmp_path, cache_of_models):
    sketch = Sketch(["batch", 1024])
    size = sketch.save(sketch.MatMul("x", sketch.drawn(1024, 1024)), tmp_path / "wide.onnx").stat().st_size
    records = harness("model.path=wide.onnx", "batch=1,4", *BRIEF).records
    assert [(each["correctness"]["passed"], each["metrics"]["graph"]) for each in records] == [
        (True, "the user's file")
    ] * 2
    files = [file for kind in ("networks", "files") for file in (cache_of_models / kind).rglob("*") if file.is_file()]
    assert size <= sum(file.stat().st_size for file in files) < 1.1 * size


@pytest.mark.thorough
def test_an_option_is_one_entry_and_its_use(harness, tmp_path):
    recipe = shutil.copytree(ROOT / "examples/recipes/opencv", tmp_path / "opencv")
    with (recipe / "recipe.yaml").open("a") as file:
        file.write("  lanes: {type: count, default: 1, most: 4, meaning: threads after all}\n")
    adapter = recipe / "adapter.py"
    adapter.write_text(adapter.read_text().replace("self.job.threads", 'self.job.options["lanes"]'))
    job = (*OPENCV, f"framework.recipe={recipe}", "model=tiny")
    harness(*job)
    unset, default, other = harness(*job, "framework.options.lanes=1,3").records
    assert [each["effective"]["threads"] for each in (unset, default, other)] == [1, 1, 3]
    assert unset["point_id"] == default["point_id"] != other["point_id"]
    assert "framework.options.lanes=5 is not valid. Give at most 4" in harness(*job, "framework.options.lanes=5").stderr
    assert "Did you mean 'lanes'" in harness(*job, "framework.options.lane=2").stderr
    assert harness("replay", harness("report").folders[2], "--trust").records[-1]["point_id"] == other["point_id"]


@pytest.fixture
def checkout(tmp_path):
    """`python -m harness` finds this copy first, since it is called in its folder."""
    for name in ("harness", "conf", "recipes"):
        shutil.copytree(ROOT / name, tmp_path / name)
    return tmp_path


def test_a_workload_is_one_folder_and_one_config_file(harness, checkout):
    write(checkout / "conf/workload/burst.yaml", "name: burst\n")
    write(checkout / "harness/workloads/burst/workload.yaml", BURST)
    write(checkout / "harness/workloads/burst/steps.py", BURST_STEPS)
    call = harness("framework=onnxruntime,nnabla", "workload=salvo", "workload.calls=2,3", "model=tiny", *BRIEF)
    assert [(each["correctness"]["passed"], each["metrics"]["calls"]) for each in call.records] == [
        (True, 2),
        (True, 3),
    ] * 2
    assert ["workload.calls" in each["request"]["params"] for each in call.records[:2]] == [False, True]
    assert "one call" in call.stdout
    assert "The time of one call." in harness("report", "--explain").stdout
    assert "burst: the calls in one step" in harness("list", "keys").stdout


def test_a_key_is_declared_in_one_place(harness, checkout):
    spec = checkout / "harness/config/spec.py"
    keys = """
    flavour: int | None = key(values.whole_number(1), "a new setting", None)
    chatty: bool = key(values.boolean, "a new way to steer the call", False, role=Role.CALL)
    seed: int ="""
    spec.write_text(spec.read_text().replace("\n    seed: int =", keys))
    assert "a new setting" in harness("list", "keys").stdout
    call = harness("model=tiny", "flavour=1,2", "chatty=true,false", *BRIEF)
    assert [each["request"]["params"].keys() & {"flavour", "chatty"} for each in call.records] == [{"flavour"}] * 2
    assert "flavour=" in call.stdout.splitlines()[0]
    assert "chatty is no part of a setup" in harness("tune", "model=tiny", "chatty=true,false").stderr


@pytest.mark.parametrize(
    ("pattern", "home"),
    [
        (r"hydra\._internal|Singleton|_convert_value|_get_node|\._hydra\b", "config/hydra_internals.py"),
        (r"import submitit|mock\.patch", "executors/slurm/queue.py"),
    ],
)
def test_what_may_change_in_a_library_is_used_in_one_place(pattern, home):
    assert [file for file in (ROOT / "harness").rglob("*.py") if re.search(pattern, file.read_text())] == [
        ROOT / "harness" / home
    ]
