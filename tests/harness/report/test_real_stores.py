"""Records that real frameworks left."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest

from harness.report import load
from tests.calls import BRIEF, Call, write

pytestmark = pytest.mark.xdist_group("real_store")


@pytest.mark.thorough
def test_every_output_has_every_run(harness, real_store, tmp_path):
    names = ("html", "csv", "dl-benchmark-csv", "xlsx", "markdown")
    call = harness("report", real_store, *(f"--{name}=out/report.{name}" for name in names), env={"NO_COLOR": 1})
    assert call.status == 0
    records = Call(0, "", "", real_store).records
    medians = sorted(each["timings"]["median_s"] for each in records if each["timings"])
    files = {name: tmp_path / f"out/report.{name}" for name in names}
    for name, delimiter, column in (("csv", ",", "median_s"), ("dl-benchmark-csv", ";", "Latency")):
        with files[name].open(newline="") as stream:
            rows = list(csv.DictReader(stream, delimiter=delimiter))
        assert len(rows) == len(records)
        assert sorted(float(row[column]) for row in rows if row[column]) == medians
    headings, *rows = openpyxl.load_workbook(files["xlsx"])["Data"].values
    assert sorted(filter(None, (row[headings.index("median_s")] for row in rows))) == pytest.approx(medians)
    points = json.loads(harness("report", real_store, "--json").stdout)["points"]
    assert sorted(filter(None, (point["median_s"] for point in points))) == medians
    assert sorted(load(real_store).median_s.dropna()) == medians
    for text in (call.stdout, files["markdown"].read_text(), files["html"].read_text()):
        for word in ("plaidml", "theano", "dataloader", "waiting", "Host memory ran out", "The logits are off"):
            assert word in text


@pytest.mark.thorough
def test_the_studies_layouts(reported, real_store):
    def shown(where, *flags):
        return reported(real_store, "--where", where, *flags).words

    devices = shown(
        "framework=plaid", "--rows", "device", "--values", "compile,total,per_example,correctness,fail_ratio"
    )
    assert "compile total per example fail_ratio device" in devices
    assert " PASS " in devices
    loaders = shown("workload=dataloader", "--rows", "item_cost", "--columns", "workers", "--values", "waiting_share")
    assert "workload.workers=0 workload.workers=2 waiting_share waiting_share workload.item_cost" in loaders
    [search] = load(real_store, where={"workload": "max_batch"}).itertuples()
    assert f"{search.max_batch:,.0f}" in shown("workload=max_batch", "--values", "max_batch")


@pytest.mark.thorough
def test_run_folders_are_stores_to_compare(compared, real_store):
    folders = [file.parent for file in real_store.rglob("result.json")]
    [point] = compared(*folders, "--by", "workload.workers=0,2", "--json").json["points"]
    assert point["verdict"] == "too few rounds"
    assert point["ratio"] == pytest.approx(point["new"]["median_s"] / point["base"]["median_s"])


def in_a_shell(command, folder, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-c", command], cwd=folder, env=os.environ | variables | {"PATH": path}, check=True, timeout=900
    )


@pytest.mark.thorough
@pytest.mark.parametrize("where", [{"workload.path": "my loop (1).py"}, {"batch": 8}, {"workload.workers": 0}], ids=str)
def test_the_shown_command_repeats_the_point(real_store, tmp_path, where):
    [command] = load(real_store, where=where).command
    in_a_shell(command, tmp_path)
    assert list(load(real_store, tmp_path, where=where).rounds) == [2]


def test_the_command_spells_out_a_users_network_and_keeps_secrets(harness, tmp_path):
    network = "shape: [3, 8, 8]\nlayers:\n  - {conv: 4, kernel: 3, padding: valid}\n  - {dense: 5, activation: none}\n"
    write(tmp_path / "conf/model/mine.yaml", network)
    variables = ("framework.env.NOTE=a,b $(c) 'd'\ne", "framework.env.MY_TOKEN=hush")
    store = harness("--config-dir", "conf", "model=mine", *variables, *BRIEF).store
    [command] = load(store).command
    assert "hush" not in command
    in_a_shell(command, tmp_path, MY_TOKEN="hush")
    assert list(load(store).rounds) == [2]


def test_the_command_names_a_built_in_network_that_inherits_from_another(harness):
    [command] = load(harness("model=tiny_transformer", *BRIEF).store).command
    assert " model=tiny_transformer workload=" in command


def test_the_command_for_a_framework_of_the_users_own(harness, tmp_path):
    write(tmp_path / "conf/framework/mine.yaml", "name: mine\nrecipe: onnxruntime\nversion: null\nenv: {}\n")
    store = harness("--config-dir", "conf", "framework=mine", "model=tiny", *BRIEF).store
    in_a_shell(load(store).command[0], tmp_path)
    assert list(load(store).rounds) == [2]


def test_an_outliers_command_adds_a_round_to_its_store(harness, reported, tmp_path):
    call = harness("model=tiny", "threads=1", "rounds=3", "output=my store", *BRIEF)
    for folder, fps in zip(Call(0, "", "", tmp_path / "my store").folders, (156, 91, 156), strict=True):
        record = json.loads((folder / "result.json").read_text())
        record["timings"]["median_s"] = 1 / fps
        write(folder / "result.json", json.dumps(record))
    [outlier] = reported(tmp_path / "my store", "--json").json["outliers"]
    assert (call.status, outlier["rounds"]) == (0, [1])
    in_a_shell(outlier["command"], tmp_path)
    assert list(load(tmp_path / "my store").rounds) == [4]
