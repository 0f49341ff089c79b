"""Holds this commit to what release 0.2.0 stored, and to the ids that it gave."""

import json
import shutil
from pathlib import Path

import pytest
from huggingface_hub import constants

from harness.cli.summary import print_profiles
from harness.environments.lock import read_lock
from harness.records.reading import read_stores
from harness.records.record import STATUSES
from harness.report import load
from harness.report.compare.comparisons import comparisons_of_versus
from harness.system.locations import cache_root
from tests.calls import write
from tests.support.hub import serving

HERE = Path(__file__).parent / "0.2.0"
CALLS = json.loads((HERE / "calls.json").read_text())
POINT_IDS = json.loads((HERE / "point_ids.json").read_text())
RECORDS = {file.parent: json.loads(file.read_text()) for file in sorted(HERE.glob("store/*/*/result.json"))}
ON_THIS_HOST = [each for each in CALLS["common"] if not each.startswith("platform=")]


@pytest.fixture(autouse=True)
def users_folder(tmp_path):
    shutil.copytree(HERE / "work", tmp_path, dirs_exist_ok=True)
    shutil.copytree(HERE / "store", tmp_path / "earlier")


@pytest.fixture
def measured_here(harness, tmp_path):
    """The records came from another machine. Here they become this one's, with the fields that the release had."""
    here = harness("model=tiny", "measure.steps=2").record["host"]
    for file in tmp_path.glob("earlier/*/*/result.json"):
        record = json.loads(file.read_text())
        record["host"] = {name: here[name] for name in record["host"]}
        file.write_text(json.dumps(record))


def test_every_record_opens_whole(harness, recwarn):
    stored = read_stores([HERE / "store"])
    assert (stored.problems, len(stored.runs)) == ([], len(RECORDS))
    frame = load(HERE / "store", each_run=True)
    assert set(frame["status"]) == set(STATUSES)
    assert set(frame["workload"]) == {
        *("forward", "forward_backward", "optimizer_step", "generate", "dataloader", "max_batch", "script")
    }
    assert {"net", "small"} <= set(frame["model"])
    medians = [record["timings"]["median_s"] for record in RECORDS.values() if record["timings"]]
    assert sorted(frame["median_s"].dropna()) == sorted(medians)
    verdicts = [record["correctness"]["passed"] for record in RECORDS.values()]
    assert list(frame["correctness"]).count("FAIL") == verdicts.count(False) == 1
    assert not recwarn.list
    call = harness("report", "earlier", "--html", "a.html", "--xlsx", "a.xlsx", "--csv", "a.csv", "--markdown", "a.md")
    assert (call.status, "skipped" in call.stderr) == (0, False)


def test_a_profile_is_shown(capsys):
    [record] = [run.record for run in read_stores([HERE / "store"]).runs if run.record.profile]
    print_profiles([[record]])
    assert record.profile.operators[0].type in capsys.readouterr().out


def test_the_pairs_still_make_one_comparison():
    [result] = comparisons_of_versus(read_stores([HERE / "store"]).runs).results
    ratios = [each.pair.ratio for each in result.records[0]]
    assert (result.names, result.judged.pairs) == ([f"framework.env.MAX_NEW_TOKENS={n}" for n in (16, 32)], 5)
    assert min(ratios) < result.judged.ratio < max(ratios)


def test_every_lock_keeps_its_hash():
    locked = {folder: record for folder, record in RECORDS.items() if (folder / "lock.json").exists()}
    assert len(locked) > 25
    for folder, record in locked.items():
        assert read_lock(folder / "lock.json").sha256 == record["environment"]["lock_sha256"]
    of_models = list(HERE.glob("store/*/*/model-lock.json"))
    assert len(of_models) == 4
    for file in of_models:
        assert read_lock(file).text == file.read_text()


def ids_of(plan, call):
    return sorted({run.point_id for run in plan(*CALLS["common"], *call.split())})


@pytest.mark.thorough
@pytest.mark.parametrize("call", [each for each in POINT_IDS if "model.id=" not in each])
def test_a_request_keeps_its_id(plan, call):
    requests = {run.point_id: run.request for run in plan(*CALLS["common"], *call.split())}
    # int8 and a module's export are made in other ways now, so their points have new ids on purpose.
    changed = {
        point
        for point, each in requests.items()
        if each.dtype == "int8" or (each.model == "net" and each.framework != "torch")
    }
    assert (requests.keys() - POINT_IDS[call], len(requests)) == (changed, len(POINT_IDS[call]))


@pytest.mark.thorough
def test_a_hub_model_keeps_its_id(plan, tmp_path, monkeypatch):
    calls = {call: ids for call, ids in POINT_IDS.items() if "model.id=" in call}
    with serving({"pinned/small": HERE / "work/small"}) as hub:
        # Hugging Face's library has read its variables by now.
        monkeypatch.setattr(constants, "ENDPOINT", hub.address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
        try:
            assert {call: ids_of(plan, call) for call in calls} == calls
        finally:
            for pin in (cache_root() / "locks/hub").glob("*pinned--small*"):
                pin.unlink()


@pytest.mark.linux
def test_finished_runs_are_resumed_and_pairs_are_kept(harness, tmp_path, measured_here):
    # A module's environment is resolved on first use, so today's may hold other packages.
    cases = [each for each in CALLS["finished"] if "model.id=" not in each and "net.py" not in each]
    write(tmp_path / "conf/experiment/all.yaml", json.dumps({"cases": cases}))
    call = harness("-cd", "conf", "experiment=all", *ON_THIS_HOST, "output=earlier", "resume=true")
    # The one in int8 is measured again.
    assert "13 of 14 runs are in the store already" in call.stderr
    assert len(list(tmp_path.glob("earlier/*/*/result.json"))) == len(RECORDS) + 1
    call = harness("versus", *CALLS["versus"].split(), *ON_THIS_HOST, "output=earlier", "resume=true", "--budget=1ms")
    # The stored pairs timed only the typical step, so they stay in the store beside a new comparison.
    assert "pair 1:" in call.stderr
    stored = json.loads(harness("compare", "earlier", "--json").stdout)["comparisons"]
    assert sorted(each["pairs"] for each in stored) == [1, 5]


@pytest.mark.linux
def test_a_point_with_a_secret_is_repeated_once_and_its_stored_id_stands(harness, tmp_path, measured_here):
    def ids():
        frame = load(tmp_path / "earlier", each_run=True).dropna(subset="framework.env.DB_PASSWORD")
        return [json.loads(Path(each, "result.json").read_text())["point_id"] for each in frame["folder"]]

    [stored] = ids()
    for _ in range(2):
        harness(*CALLS["secret"].split(), *ON_THIS_HOST, "output=earlier", "resume=true")
        assert len(ids()) == len({stored, *ids()}) == 2


@pytest.mark.linux
@pytest.mark.parametrize(
    "folder",
    [folder for folder, record in RECORDS.items() if record["request"]["workload"] == "script" and record["timings"]]
    + [next(folder for folder, record in RECORDS.items() if record["request"]["dtype"] == "int8")],
    ids=lambda folder: f"{folder.parent.name[-6:]}-{folder.name}",
)
def test_a_run_replays(harness, tmp_path, folder):
    earlier, copy = RECORDS[folder], tmp_path / "earlier" / folder.parent.name / folder.name
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace("/tmp/pinned", str(tmp_path)))
    record = harness("replay", copy, "--trust").record
    assert record["status"] == earlier["status"], record["reason"]
    if earlier["request"]["dtype"] == "int8":
        # The keys that were its release's defaults are now stated, and give it another id.
        assert record["request"]["params"]["dtype.method"] == "static"
        assert record["effective"] == earlier["effective"]
        assert record["metrics"]["integer_kernels"] == earlier["metrics"]["integer_kernels"]
    else:
        assert record["point_id"] == earlier["point_id"]
    for section in ("timings", "model", "effective", "memory", "correctness", "environment", "host", "metrics"):
        assert set(earlier[section]) <= set(record[section])
