import os
import re
import sys

import pytest
import yaml

from harness.cli import SUBCOMMANDS
from harness.cli.main import main
from tests.calls import write
from tests.terminal import on_a_terminal


@pytest.fixture
def call(capsys, tmp_path, monkeypatch, empty_cache):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        status = main(arguments)
        return status, *capsys.readouterr()

    return run


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["framwork=theano"], "Did you mean 'framework'?"),
        (["framework=teano"], "Did you mean 'theano'?"),
        (["limits.memroy=2g"], "Did you mean 'limits.memory'?"),
        (["steps=5"], "Did you mean 'measure.steps'?"),
        (["algo=guess_onse"], "Did you mean 'guess_once'?"),
        (["platform.arch=x86-65"], "Did you mean 'x86_64'?"),
        (["fail_on=[rong]"], "Did you mean 'wrong'?"),
        (["lst"], "Did you mean 'list'?"),
        (["batch=0"], "batch=0 is not valid. Give a whole number, 1 or more."),
        (["-m", "batch=1,2.5"], "batch=2.5 is not valid"),
        (["batch="], "has no value"),
        (["batch=range(1,"], "can't be read"),
        (["batch=range(5,1)"], "no value at all"),
        (["batch=range(1,1000)", "seed=range(1000)"], "more than 100,000 runs"),
        (["batch=${nothing}"], "nothing"),
        (["limits.memory=lots"], "such as 2GiB"),
        (["limits.memory=512"], "512 bytes"),
        (["limits.timeout=-1"], "such as 90s"),
        (["framework.adapter=nowhere.py"], "can't be read"),
        (["batch", "=", "1"], "no command 'batch'"),
        (["model=tiny", "1"], "is not of the form key=value."),
        (["workload=generate", "workload.new_tokens=many"], "workload.new_tokens=many is not valid"),
        (["model=onnx"], "model.path=FILE"),
        (["model=vgg", "model.path=a"], "goes with model=gguf or module or onnx"),
        (["workload.workers=2"], "goes with workload=dataloader"),
        (["workload=script"], "workload.path=FILE"),
        (["workload=max_batch"], "needs a limit"),
        (["limits.device_memory=2g"], "Add device=cuda"),
        (["dtype.mixed=true"], "Add dtype=bfloat16"),
        (["measure.percentile=99", "measure.steps=100"], "needs 662 steps"),
        (["measure.percentile=50"], "90"),
        (["workload.params.size=3"], "goes with workload=script"),
        (["framework.packages=[timm=1]"], "'timm=1' is no requirement"),
        (["framework.packages=[a @ file:///a.whl]"], "A lock holds no URL"),
        (["model=a.onnx"], "Write model.path=a.onnx"),
        (["measure.precision=2"], "That is 200%"),
        (["model=tiny", "model.dims.h=3"], "goes with model=bert or gguf or hub or module or onnx or tiny_transformer"),
        (["model=bert", "model.dims.sequence_lenght=3"], "Did you mean 'sequence_length'?"),
        (["model=bert", "model.dims.sequence_length=513"], "sequence_length=512 or less"),
        (["model=bert", "model.dims.sequence_length=0"], "Give a length of 1 or more"),
        (["dtype.logit_tolerance=null"], "float32 needs one"),
        (["framework=nnabla", "framework.options.fast=true"], "no option 'fast' for NNabla"),
        (["-sc", "install=csh"], "install=bash"),
        (["list", "kyes"], "Did you mean 'keys'?"),
        (["--bogus"], "--bogus"),
        (["--config-dir", "nowhere"], "no config folder"),
        (["--config-name", "nothing"], "nothing"),
        (["hydra/launcher=nothing"], "hydra/launcher/nothing"),
        (["output=/dev/null/store"], "The store /dev/null/store can't be written"),
    ],
)
def test_a_bad_call_gets_one_message_before_anything_is_built(call, empty_cache, arguments, words):
    status, out, err = call(*arguments)
    assert (status, out) == (2, "")
    assert words in err
    assert err.count("error:") == 1
    assert not empty_cache.exists()


def test_a_mistyped_flag_in_an_ending_is_found_before_the_runs(call, tmp_path):
    write(tmp_path / "conf/experiment/mine.yaml", "ends_with: [report --rowz model]")
    status, _, err = call("-cd", "conf", "experiment=mine")
    assert (status, "--rowz" in err) == (2, True)


def test_a_flag_between_keys_and_the_config_of_a_sweep(call):
    status, out, _ = call("batch=3", "-m", "dtype=FP32,double", "--cfg", "job")
    assert status == 0
    assert [(each["batch"], each["dtype"]["name"]) for each in yaml.safe_load_all(out)] == [
        (3, "float32"),
        (3, "float64"),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--help"], "list TOPIC"),
        (["framework=theano", "-h"], "list TOPIC"),
        (["list"], "61,100,840"),
        (["--version"], "Hydra 1.3"),
        (["--hydra-help"], "--multirun"),
        (["--cfg", "hydra"], "BasicLauncher"),
        (["--cfg", "all", "--package", "limits"], "timeout: 600"),
        (["--info", "model=vgg"], "model/vgg"),
        (["--info", "searchpath"], "conf"),
        (["hydra/sweeper=basic", "--cfg", "hydra"], "BasicSweeper"),
        (["-sc", "install=bash"], "COMP_LINE"),
    ],
)
def test_what_can_be_shown(harness, arguments, words):
    call = harness(*arguments)
    assert call.status == 0
    assert words in call.stdout


@pytest.mark.parametrize("command", ["", *SUBCOMMANDS])
def test_help_fits_a_screen(call, capsys, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    try:
        shown = call(*command.split(), "--help")[1]
    except SystemExit:
        shown = capsys.readouterr().out
    assert 5 < len(shown.splitlines()) <= 24
    assert max(map(len, shown.splitlines())) <= 80


@pytest.mark.parametrize(
    ("topic", "words"),
    [
        ("keys", "limits.preparation_memory"),
        ("Model", "61,100,840"),
        ("groups", "float32, bfloat16"),
        ("flags", "--config-dir"),
        ("options", "cuda_graphs"),
        ("figures", "waiting_share"),
    ],
)
def test_list_takes_a_topic(call, topic, words):
    status, out, _ = call("list", topic)
    assert (status, words in out, "locked for" in out) == (0, True, False)


def test_a_primary_config_of_ones_own(call, tmp_path):
    write(tmp_path / "mine/daily.yaml", "defaults: [config, {override /model: vgg}]\nbatch: 5\n")
    config = yaml.safe_load(call("-cd", "mine", "-cn", "daily", "--cfg", "job")[1])
    assert (config["batch"], config["model"]["name"]) == (5, "vgg")


@pytest.mark.thorough
@pytest.mark.parametrize(
    "arguments", [["--help"], ["list"], ["model=tiny", "batch=1,2", "dtype=fp32,int8", "measure.steps=9"]]
)
def test_output_is_clean_in_a_pipe_and_on_a_narrow_terminal_without_colour(harness, tmp_path, arguments):
    piped = harness(*arguments)
    assert "\x1b" not in piped.stdout + piped.stderr
    env = {name: value for name, value in os.environ.items() if name != "COLUMNS"} | {"TERM": "xterm", "NO_COLOR": "1"}
    _, shown = on_a_terminal([sys.executable, "-m", "harness", *arguments], cwd=tmp_path, env=env)
    assert not re.search(r"\x1b\[[\d;]*\b(3[0-8]|9[0-7])[;m]", shown)
    assert max(map(len, re.split(r"[\r\n]", re.sub(r"\x1b\[[\d;?]*\w", "", shown)))) <= 80
    assert ("━" in shown) == ("batch=1,2" in arguments), "a sweep has a bar"
