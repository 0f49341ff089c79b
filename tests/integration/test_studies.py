import collections
import re

import pytest


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "read", "expected"),
    [
        (
            "convnet",
            lambda spec: (spec.model.name, spec.dtype.name, spec.batch, spec.measure.warmup, spec.measure.steps),
            {(model, "float32", 128, 10, 100): 4 for model in ("alexnet", "overfeat", "googlenet")}
            | {("vgg", "float32", 64, 10, 100): 4, ("vgg", "float64", 64, 10, 100): 1},
        ),
        ("plaidbench", lambda spec: (spec.model.name, spec.batch, spec.measure.steps), {("mobilenet", 1, 1024): 4}),
        (
            "dataloader",
            lambda spec: (spec.workload.options["items"], spec.batch, spec.workload.options["consumer_time"]),
            {(128, 32, 1): 4},
        ),
        ("onnxruntime", lambda spec: spec.model.name, {"alexnet": 16, "mobilenet": 16, "resnet50": 16}),
        ("nnabla_mac", lambda spec: (spec.platform.name, spec.verify), {("mac", "full"): 1}),
    ],
)
def test_the_full_sizes(points, name, read, expected):
    specs = {repr(point.spec): point.spec for point in points(f"experiment={name}", "size=full")}
    assert collections.Counter(map(read, specs.values())) == expected


def test_a_device_and_a_source_apply_to_every_case_of_convnet(points):
    found = points("experiment=convnet", "device=cuda", "framework.source=git+file:///theano@master")
    assert {(point.spec.device.name, point.spec.framework.source) for point in found} == {
        ("cuda", "git+file:///theano@master")
    }


def test_nnabla_mac_tells_what_was_broken_changed_and_proved(harness):
    call = harness("experiment=nnabla_mac")
    assert call.status == 0
    assert "libnnabla" in call.stdout.partition("What was changed")[0]
    assert "rpath @loader_path" in call.stdout.partition("What was proved")[0]


def test_an_experiment_ends_with_its_own_tables(harness):
    brief = ("workload.items=32", "workload.consumer_time=0", "measure.steps=1", "measure.warmup=0")
    call = harness("experiment=dataloader", *brief)
    assert (call.status, call.statuses) == (0, ["ok"] * 4)
    assert "too few rounds" in call.stdout
    assert "left out" not in call.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "statuses"),
    [
        # The first has a limit that is sized for Linux's rlimit, and the second counts on pocl and on no GPU.
        pytest.param("convnet", {"ok": 12, "wrong": 4, "oom": 1}, marks=pytest.mark.linux),
        pytest.param("plaidbench", {"ok": 2, "unsupported": 2}, marks=pytest.mark.linux),
        ("dataloader", {"ok": 4}),
    ],
)
def test_each_study(harness, name, statuses):
    call = harness(f"experiment={name}")
    assert (call.status, collections.Counter(call.statuses)) == (0, statuses)
    assert "left out" not in call.stderr


@pytest.mark.slow
@pytest.mark.linux
def test_the_quick_onnxruntime_study_says_whether_a_container_is_slower(harness):
    call = harness("experiment=onnxruntime")
    assert (call.status, set(call.statuses), len({record["point_id"] for record in call.records})) == (0, {"ok"}, 54)
    assert re.search(r"^runtime=container against runtime=host: .*(same|slower|faster)", call.stdout, re.MULTILINE)
