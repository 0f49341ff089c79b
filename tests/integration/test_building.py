"""Builds a small real environment, from a user's recipe, in an empty cache."""

import json
import shutil

import pytest

from harness.environments.targets import Target
from harness.system.locations import RECIPES
from tests.calls import BRIEF, wait_until, write

JOB = ("--config-dir", "conf", "framework=mine", "model=tiny", *BRIEF)


@pytest.fixture
def recipe(tmp_path, empty_cache):
    write(tmp_path / "conf/framework/mine.yaml", "version: null\n")
    return shutil.copytree(RECIPES / "onnxruntime", tmp_path / "recipes" / "mine")


@pytest.fixture(autouse=True)
def named_as_the_original(recipe):
    file = recipe / "recipe.yaml"
    file.write_text("module: onnxruntime\n" + file.read_text())


@pytest.mark.thorough
def test_a_killed_build_is_redone_once_by_two_at_a_time_and_then_needs_no_network(harness, empty_cache, closed_port):
    process = harness.start(*JOB)
    wait_until(lambda: list(empty_cache.glob("environments/*/prefix/bin/python")))
    process.kill()
    assert harness.finish(process).records == []
    assert not list(empty_cache.glob("environments/*/finished"))

    calls = [harness.finish(process) for process in [harness.start(*JOB), harness.start(*JOB)]]
    assert calls[1].statuses == ["ok", "ok"]
    assert sum("Building" in call.stderr for call in calls) == 1

    cut_off = {"UV_DEFAULT_INDEX": closed_port, "RIGBENCH_CONDA_CHANNEL": closed_port, "UV_OFFLINE": "1"}
    call = harness(*JOB, env=cut_off)
    assert (call.status, "Building" in call.stderr) == (0, False)


def test_a_failed_wheel_download_names_the_package_and_keeps_the_log(harness, tmp_path, closed_port, empty_cache):
    index = closed_port.replace("//", "//someone:hush-hush@")
    call = harness(*JOB, env={"UV_DEFAULT_INDEX": index, "UV_CACHE_DIR": tmp_path / "uv", "UV_HTTP_RETRIES": "0"})
    assert (call.status, call.record["status"]) == (1, "build_failed")
    wheels = json.loads((call.folders[0] / "lock.json").read_text())["wheels"]
    assert any(wheel["name"] in call.record["reason"] for wheel in wheels)
    assert "Connection refused" in call.log
    assert "hush-hush" not in call.log + call.stderr
    assert not list(empty_cache.glob("environments/*/prefix"))


@pytest.mark.parametrize(("kind", "name"), [("conda", "bzip2"), ("wheels", "flatbuffers")])
def test_a_package_with_another_hash_is_refused_by_name(harness, recipe, tmp_path, kind, name):
    for file in recipe.glob(f"locks/*-{Target.host()}.lock"):
        lock = json.loads(file.read_text())
        package = next(each for each in lock[kind] if each["name"] == name)
        package["sha256"] = "0" * 64 if kind == "conda" else ["0" * 64]
        file.write_text(json.dumps(lock))
    record = harness(*JOB).record
    assert record["status"] == "build_failed"
    assert name in record["reason"]


@pytest.mark.thorough
def test_an_import_that_fails_is_load_failed(harness, recipe):
    file = recipe / "recipe.yaml"
    file.write_text(file.read_text().replace("module: onnxruntime", "module: not_there"))
    record = harness(*JOB).record
    assert record["status"] == "load_failed"
    assert "No module named 'not_there'" in record["reason"]
