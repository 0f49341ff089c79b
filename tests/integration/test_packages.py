"""framework.packages: more requirements, locked together with the recipe's."""

import json

import pytest

from harness.environments.lock import read_lock
from harness.system.locations import RECIPES
from tests.calls import BRIEF, write


@pytest.mark.thorough
def test_they_are_locked_and_replayed_and_move_nothing_else(harness, tmp_path):
    write(tmp_path / "mine.py", "import six, tabulate\ndef step(): pass")
    call = harness("workload.path=mine.py", "framework.packages=[tabulate>=0.8,<0.9, Six]", *BRIEF)
    record = call.record
    assert (record["status"], record["request"]["params"]["framework.packages"]) == (
        "ok",
        ["six", "tabulate<0.9,>=0.8"],
    )
    target = "{platform}-{arch}".format(**record["request"])
    shipped = read_lock(RECIPES / f"onnxruntime/locks/{record['request']['version']}-{target}.lock").packages
    packages = record["environment"]["packages"]
    assert {name: version for name, version in packages.items() if name in shipped} == shipped
    assert packages["tabulate"].startswith("0.8.")
    replayed = harness("replay", call.folders[0], "--trust")
    assert "tabulate 0.8." in replayed.stderr
    assert (replayed.records[-1]["status"], replayed.records[-1]["point_id"]) == ("ok", record["point_id"])
    assert "'framework.packages=[six,tabulate<0.9,>=0.8]'" in harness("report", "--json").stdout


@pytest.mark.linux
def test_over_condas_pytorch_nothing_is_there_twice_and_no_cuda_comes(plan):
    (run,) = plan("framework=torch", "framework.packages=[timm,pandas]")
    conda, wheels = ({each.name for each in kind} for kind in (run.install.lock.conda, run.install.lock.wheels))
    assert {"pytorch", "torchvision", "numpy"} <= conda
    assert {"timm", "pandas"} <= wheels
    assert not wheels & {"torch", "torchvision", "numpy", "triton"}
    assert not any(name.startswith(("nvidia", "cuda")) for name in conda | wheels)


@pytest.mark.slow
def test_a_package_that_is_linked_to_pytorch_works(harness, tmp_path):
    script = "import timm, torch, torchvision\ndef step(): torchvision.ops.nms(torch.rand(2, 4), torch.rand(2), 0.5)"
    write(tmp_path / "mine.py", script)
    call = harness("framework=torch", "framework.packages=timm", "workload.path=mine.py", *BRIEF)
    assert call.statuses == ["ok"], json.dumps(call.record["reason"])
    assert "-plus-" in call.record["environment"]["path"]


@pytest.mark.parametrize(
    ("packages", "words"),
    [
        ("[six<0.1]", "Correct framework.packages"),
        ("[onnxruntime<1.20]", "Choose it with framework.version"),
        pytest.param("[torch]", "gigabytes of CUDA", marks=pytest.mark.linux),
    ],
)
def test_what_cannot_be_added_is_named(plan, packages, words):
    (run,) = plan(f"framework.packages={packages}")
    assert words in run.install.refusal.reason


def test_lists_sweep_and_their_order_makes_no_difference(points):
    found = points("framework.packages=[b,a[x,y]>1],[a[y,x] >1, B],[]")
    assert [each.spec.framework.packages for each in found] == [("a[x,y]>1", "b")] * 2 + [None]
