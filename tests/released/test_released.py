"""Holds this commit to what the first release stored, and to programs that were written against it."""

import json
import shutil
from pathlib import Path

import pytest

from harness.environments.lock import read_lock
from harness.records.record import STATUSES
from harness.report import load
from harness.system.locations import RECIPES
from tests.calls import ADAPTERS

HERE = Path(__file__).parent
CALLS = json.loads((HERE / "calls.json").read_text())
POINT_IDS = json.loads((HERE / "point_ids.json").read_text())
[WITH_A_SECRET] = [call for call in POINT_IDS if "MY_TOKEN" in call]
RECORDS = {file.parent: json.loads(file.read_text()) for file in sorted(HERE.glob("store/*/*/result.json"))}


@pytest.fixture(autouse=True)
def users_folder(tmp_path):
    shutil.copytree(HERE / "work", tmp_path, dirs_exist_ok=True)
    shutil.copytree(HERE / "store", tmp_path / "earlier")


def test_every_record_opens_whole(harness, recwarn):
    frame = load(HERE / "store", each_run=True)
    assert sorted(frame["status"]) == sorted(record["status"] for record in RECORDS.values())
    assert set(frame["status"]) == set(STATUSES)
    assert set(frame["workload"]) == {"forward", "forward_backward", "dataloader", "max_batch", "script"}
    medians = [record["timings"]["median_s"] for record in RECORDS.values() if record["timings"]]
    assert sorted(frame["median_s"].dropna()) == sorted(medians)
    assert not recwarn.list
    call = harness("report", "earlier", "--html", "a.html", "--xlsx", "a.xlsx", "--csv", "a.csv")
    assert (call.status, "skipped" in call.stderr) == (0, False)


def test_every_lock_keeps_its_hash():
    locked = {folder: record for folder, record in RECORDS.items() if (folder / "lock.json").exists()}
    assert len(locked) > 15
    for folder, record in locked.items():
        assert read_lock(folder / "lock.json").sha256 == record["environment"]["lock_sha256"]


@pytest.mark.parametrize("call", [each for each in POINT_IDS if each != WITH_A_SECRET])
def test_a_request_keeps_its_id(plan, call):
    # A study may have gained a comparison in turns.
    runs = [run for run in plan(*CALLS["common"], *call.split()) if not run.versus or run.point_id in POINT_IDS[call]]
    ids, changed = {run.point_id for run in runs}, {run.point_id for run in runs if run.request.changed_defaults}
    # Where a default has changed the work, as int8's has, the id is new on purpose.
    assert (ids - set(POINT_IDS[call]), len(ids)) == (changed, len(POINT_IDS[call]))


def test_the_id_of_a_secret_can_no_longer_be_computed_by_anyone(plan):
    [run] = plan(*CALLS["common"], *WITH_A_SECRET.split())
    assert [run.point_id] != POINT_IDS[WITH_A_SECRET]


@pytest.mark.thorough
@pytest.mark.linux
def test_finished_runs_are_resumed(harness, tmp_path):
    (tmp_path / "conf/experiment/all.yaml").write_text(json.dumps({"cases": CALLS["finished"]}))
    common = [each for each in CALLS["common"] if not each.startswith("platform=")]
    # They were measured on another machine. Here they become this one's, with the fields that the release had.
    here = harness("model=tiny", "measure.steps=2").record["host"]
    for file in tmp_path.glob("earlier/*/*/result.json"):
        record = json.loads(file.read_text())
        record["host"] = {name: here[name] for name in record["host"]} | {"container": record["host"]["container"]}
        file.write_text(json.dumps(record))
    call = harness("-cd", "conf", "experiment=all", *common, "output=earlier", "resume=true")
    # The one in int8 is quantised in another way now.
    assert "17 of 18 runs are in the store already" in call.stderr
    assert len(list(tmp_path.glob("earlier/*/*/result.json"))) == len(RECORDS) + 1


@pytest.mark.linux
@pytest.mark.parametrize(
    "folder",
    [
        # A recipe of the user's own needs an environment of its own.
        pytest.param(folder, marks=[pytest.mark.thorough] * ("framework.recipe" in record["request"]["params"]))
        for folder, record in RECORDS.items()
        if record["status"] in ("ok", "wrong", "crashed") and not record["request"]["round"]
    ],
    ids=lambda folder: f"{folder.parent.name[-6:]}-{folder.name}",
)
def test_a_run_replays_with_its_adapter_recipe_or_script(harness, tmp_path, folder):
    earlier, copy = RECORDS[folder], tmp_path / "earlier" / folder.parent.name / folder.name
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace("/tmp/pinned", str(tmp_path)))
    record = harness("replay", copy, "--trust").record
    assert (record["point_id"] == earlier["point_id"]) == (earlier["request"]["dtype"] != "int8")
    if record["request"]["framework"] == "plain" or "framework.adapter" in record["request"]["params"]:
        # These adapters were written for an interface that is gone. The run replays once the adapter is upgraded.
        assert (record["status"], "harness.contract.adapter" in record["reason"]) == ("load_failed", True)
        upgraded = ADAPTERS / "toy.py" if record["request"]["framework"] == "plain" else RECIPES / "torch/adapter.py"
        record = harness("replay", copy, "--trust", f"framework.adapter={upgraded}").records[-1]
    assert record["status"] == earlier["status"], record["reason"]
    assert record["correctness"]["passed"] == earlier["correctness"]["passed"]
    assert record["effective"]["dtype"] == earlier["effective"]["dtype"]
    for section in ("timings", "model", "effective", "memory", "correctness", "environment", "host"):
        assert set(earlier[section] or ()) <= set(record[section] or ())
