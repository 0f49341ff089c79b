import itertools
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("argument", "read", "meant"),
    [
        ("framework.version=1.20", lambda spec: spec.framework.version, ["1.20"]),
        ("framework.version=1.10,1.20", lambda spec: spec.framework.version, ["1.10", "1.20"]),
        ("framework.version='1.20'", lambda spec: spec.framework.version, ["1.20"]),
        ("dtype=FP32,f64", lambda spec: spec.dtype.name, ["float32", "float64"]),
        ("platform=macOS", lambda spec: spec.platform.name, ["mac"]),
        ("platform.arch=aarch64", lambda spec: spec.platform.arch, ["arm64"]),
        ("framework=ORT", lambda spec: spec.framework.name, ["onnxruntime"]),
        ("framework=PyTorch", lambda spec: spec.framework.name, ["torch"]),
        ("workload.batches=1,8", lambda spec: spec.batches, [(1, 8)]),
        ("workload.batches=[1,2],[3]", lambda spec: spec.batches, [(1, 2), (3,)]),
        ("workload=forward-backward", lambda spec: spec.workload.name, ["forward_backward"]),
        ("model=glob(*net,exclude=[mob*])", lambda spec: spec.model.name, ["alexnet", "googlenet"]),
        ("limits.memory=2g,512M,1.5GiB,1GB", lambda spec: spec.limits.memory, [2**31, 2**29, 3 * 2**29, 10**9]),
        ("limits.memory=2 GiB", lambda spec: spec.limits.memory, [2**31]),
        ("limits.timeout=90s,2m,7", lambda spec: spec.timeout_s, [90, 120, 7]),
        ("batch=range(1,4)", lambda spec: spec.batch, [1, 2, 3]),
        ("batch=1, 8", lambda spec: spec.batch, [1, 8]),
        ("++batch=4", lambda spec: spec.batch, [4]),
        ("seed=${batch}", lambda spec: spec.seed, [1]),
        ("fail_on=oom,wrong", lambda spec: spec.fail_on, [("oom", "wrong")]),
        ("fail_on=[]", lambda spec: spec.fail_on, [()]),
        ("output=~/a, b (1)/é", lambda spec: spec.output, [Path.home() / "a, b (1)/é"]),
        ("framework.env.F=a=1,b=2", lambda spec: spec.framework.env, [{"F": "a=1,b=2"}]),
        ("+framework.env.F=01,1.10", lambda spec: spec.framework.env["F"], ["01", "1.10"]),
        ("framework.env.F=git+file:///x@v1#egg=y", lambda spec: spec.framework.env["F"], ["git+file:///x@v1#egg=y"]),
    ],
)
def test_a_value_is_read_as_it_was_meant(points, argument, read, meant):
    assert [read(point.spec) for point in points(argument)] == meant


def test_without_multirun_a_variable_keeps_its_commas(points):
    (point,) = points("framework.env.CUDA_VISIBLE_DEVICES=0,1", multirun=False)
    assert point.spec.framework.env == {"CUDA_VISIBLE_DEVICES": "0,1"}


@pytest.mark.parametrize("name", ["a (1).py", "café.py", "a,b.py", "it's #1=[x].py"])
def test_any_file_name_can_be_given(points, tmp_path, name):
    (tmp_path / name).touch()
    assert [point.spec.model.path for point in points(f"model.path={name}")] == [tmp_path / name]


def test_a_wide_sweep_is_assembled_as_hydra_would_compose_it(points):
    axes = {"framework": ("torch", "theano"), "dtype": ("float32", "int8"), "workload": ("forward", "dataloader")}
    swept = points(*(f"{group}={','.join(choices)}" for group, choices in axes.items()))
    singly = [points(*map("{}={}".format, axes, choices))[0] for choices in itertools.product(*axes.values())]
    assert swept == singly
