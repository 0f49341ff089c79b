"""Stores that are damaged, foreign, copied or empty."""

import json
import os
import shutil

import pytest

from harness.records.reading import read_stores
from tests.calls import write
from tests.harness.report.records import edited, record, rounds, save


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        ("", "no longer valid JSON"),
        (json.dumps(record())[:500], "no longer valid JSON"),
        ("[" * 100_000, "no longer valid JSON"),
        (json.dumps(record(edits={"timings.fps": float("nan")})), "no longer valid JSON"),
        ('{"accuracy": 0.9}', "not a Rigbench record"),
        ("[1, 2]", "not a Rigbench record"),
        ('{"schema_version": 1, "status": "ok"}', "rigbench_version is missing"),
        ('{"schema_version": 2}', "newer schema 2. Upgrade Rigbench"),
        (json.dumps(record(edits={"status": "fine"})), "status is missing or impossible"),
        (json.dumps(record(edits={"timings.median_s": -1})), "timings.median_s"),
        (json.dumps(record(edits={"timings.samples_s": [1, "2"]})), "timings.samples_s"),
        (json.dumps(record(edits={"host.cores": "many"})), "(host.cores is missing or impossible)"),
        (json.dumps(record(edits={"pair": {"id": "1"}})), "(pair.versus is missing or impossible)"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_record_is_named_and_skipped(reported, tmp_path, content, complaint):
    save(tmp_path, [record()])
    bad = write(tmp_path / "other/result.json", content)
    output = reported(tmp_path)
    assert output.status == 0
    assert "1 run of 1 point" in output.stdout
    assert f"{bad} was skipped" in output.stderr
    assert complaint in output.stderr


def test_a_byte_order_mark_and_an_odd_file_name_are_no_damage(tmp_path):
    (tmp_path / "result.json").write_text(json.dumps(record(model="caf\udce9")), encoding="utf-8-sig")
    assert [run.record.request.model for run in read_stores([tmp_path]).runs] == ["caf\udce9"]


@pytest.mark.parametrize("value", ["x\ud800", 1.5, 10**400, [None], {"a": {}}], ids=lambda value: ascii(value)[:12])
def test_what_adapters_and_scripts_supply_is_read_as_it_is(tmp_path, value):
    free = ["metrics.any", "memory.device_peak_bytes", *(f"effective.{name}" for name in record()["effective"])]
    save(tmp_path, [record(params={"workload.params.a": value}, edits=dict.fromkeys(free, value))])
    [found] = [run.record for run in read_stores([tmp_path]).runs]
    assert found.metrics["any"] == found.memory.device_peak_bytes == found.effective.threads == value


def test_what_is_no_file_is_skipped_too(tmp_path):
    save(tmp_path, [record()])
    (tmp_path / "folder/result.json").mkdir(parents=True)
    for name in ("pipe", "link", "binary"):
        (tmp_path / name).mkdir()
    os.mkfifo(tmp_path / "pipe/result.json")
    (tmp_path / "link/result.json").symlink_to("nowhere")
    (tmp_path / "binary/result.json").write_bytes(bytes(range(256)))
    contents = read_stores([tmp_path])
    assert (len(contents.runs), len(contents.problems)) == (1, 4)


def test_a_copied_record_counts_once(reported, tmp_path):
    store = save(tmp_path / "store", rounds(3))
    shutil.copytree(store / "sweep", store / "backup")
    shutil.copytree(store, tmp_path / "copy")
    [point] = reported(store, store, tmp_path / "copy", "--json").json["points"]
    assert point["rounds"] == 3


def test_links_are_followed_but_not_in_circles(tmp_path):
    elsewhere = save(tmp_path / "elsewhere", rounds(2))
    (store := tmp_path / "store").mkdir()
    (store / "linked").symlink_to(elsewhere)
    (store / "up").symlink_to(tmp_path)
    (elsewhere / "back").symlink_to(store)
    save(tmp_path / "unrelated", [record(model="vgg")])
    assert len(read_stores([store]).runs) == 2


def test_a_rerun_makes_good_a_failed_install_on_its_own_machine_only(reported, tmp_path):
    save(tmp_path, [record(status="load_failed", edits={"host.cpu": "Old"}), record(status="load_failed"), record()])
    assert [point["status"] for point in reported(tmp_path, "--json").json["points"]] == ["load_failed", "ok"]
    assert [run.record.status for run in read_stores([tmp_path]).runs] == ["ok"]


def test_an_empty_store_says_how_to_fill_it(harness, tmp_path):
    (tmp_path / "my store").mkdir()
    call = harness("report", "my store")
    assert (call.status, call.stdout) == (2, "")
    assert "no records in my store" in call.stderr
    assert "rigbench model=tiny 'output=my store'" in call.stderr
    assert "rigbench model=tiny\n" in harness("report").stderr


def test_a_store_of_only_newer_records_says_so(reported, tmp_path):
    output = reported(save(tmp_path, [record(edits={"schema_version": 3})]))
    assert output.status == 2
    assert "newer schema 3" in output.stderr


def paths_in(tree, prefix=()):
    for name, value in tree.items():
        yield (*prefix, name)
        if isinstance(value, dict):
            yield from paths_in(value, (*prefix, name))


def spoiled(original, path, junk):
    made = holder = edited(original, {})
    for name in path[:-1]:
        holder = holder[name]
    holder[path[-1]] = junk
    if junk is ...:
        del holder[path[-1]]
    return made


@pytest.mark.thorough
@pytest.mark.parametrize(
    "junk",
    [..., None, "x\ud800\0", -1, 0, 10**400, True, [], [[1], None], {"a": {}}],
    ids=lambda junk: ascii(junk)[:12],
)
def test_junk_in_any_field_stops_no_output(reported, compared, tmp_path, junk):
    extras = {
        "warnings": [],
        "host.container": {"image": "a"},
        "host.gpu": None,
        "host.variables": {},
        "host.load": [1],
    }
    wide = {
        "edits": extras | {"metrics": {"max_batch": 4, "smallest_too_large": 8}},
        "params": {"workload.item_cost": 1},
    }
    records = []
    for seed, path in enumerate(paths_in(record(**wide))):
        records += [*rounds(2, seed=seed, **wide), spoiled(record(0.05, seed=seed, round=2, **wide), path, junk)]
    store = save(tmp_path / "store", records)
    flags = [f"--{name}={tmp_path / name}" for name in ("html", "csv", "dl-benchmark-csv", "xlsx", "markdown")]
    assert reported(store, *flags).status == 0
    assert len(reported(store, "--json", "--each-run").json["points"]) >= 2 * len(records) // 3
    assert compared(store, store).status == 0
    assert compared(store, store, "--json").json["points"]
