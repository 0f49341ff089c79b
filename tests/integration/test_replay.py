import json
import shutil
from pathlib import Path

import pytest

from tests.calls import BRIEF, ROOT, Harness, wait_until, write
from tests.onnx_models import small_classifier


@pytest.fixture
def elsewhere(tmp_path):
    (tmp_path / "elsewhere").mkdir()
    return Harness(tmp_path / "elsewhere")


def copied(call, elsewhere):
    return shutil.copytree(call.folders[0], elsewhere.folder / "run")


@pytest.mark.thorough
def test_a_copied_run_replays_from_an_empty_cache(harness, elsewhere, tmp_path):
    first = harness("framework.version=1.14", "model=tiny", "batch=5", "seed=3", "framework.env.MY_TOKEN=x", *BRIEF)
    folder = copied(first, elsewhere)
    again = elsewhere("replay", "run", env={"RIGBENCH_CACHE": tmp_path / "cache"})
    assert (again.status, len(first.records)) == (0, 1)
    assert (again.folders[0] / "lock.json").read_text() == (folder / "lock.json").read_text()
    assert again.record["correctness"]["output_sha256"] == first.record["correctness"]["output_sha256"]
    assert all(f"{aspect}: the same" in again.stdout for aspect in ("Machine", "Packages", "Result", "Outputs"))
    assert "MY_TOKEN was kept secret" in again.stderr

    lock = json.loads((folder / "lock.json").read_text())
    next(wheel for wheel in lock["wheels"] if wheel["name"] == "flatbuffers")["sha256"] = ["0" * 64]
    (folder / "lock.json").write_text(json.dumps(lock))
    refused = elsewhere("replay", "run", "--trust", env={"RIGBENCH_CACHE": tmp_path / "cache"})
    assert (refused.status, refused.records[-1]["status"]) == (1, "build_failed")
    assert "flatbuffers" in refused.records[-1]["reason"]


def test_a_users_file_that_is_missing_or_changed_is_named(harness, elsewhere, tmp_path):
    sketch, output = small_classifier()
    model = sketch.save(output, tmp_path / "mine.onnx")
    copied(harness("model.path=mine.onnx", *BRIEF), elsewhere)
    moved = model.rename(tmp_path / "moved.onnx")
    missing = elsewhere("replay", "run")
    assert (missing.status, str(model) in missing.stderr) == (2, True)
    assert "Outputs: the same" in elsewhere("replay", "run", f"model.path={moved}").stdout

    sketch.save(sketch.Relu(output), model)
    changed = elsewhere("replay", "run")
    assert (changed.status, f"{model} has changed" in changed.stderr) == (2, True)
    assert "not bit for bit" in elsewhere("replay", "run", f"model.path={model}").stdout
    assert elsewhere("replay", "outputs").status == 2


@pytest.mark.thorough
def test_a_run_of_a_users_recipe_replays(harness, elsewhere):
    example = ("-cd", ROOT / "examples/conf", "framework=scaler", f"workload.path={ROOT}/examples/doubling.py")
    first = harness(*example, *BRIEF)
    copied(first, elsewhere)
    assert elsewhere("replay", "run", "--trust").record["point_id"] == first.record["point_id"]


@pytest.mark.thorough
def test_prune_spares_what_is_in_use(harness, empty_cache, tmp_path):
    prefix = Path(harness("env", "build").stdout.strip())
    assert prefix.parent.name in harness("env", "list").stdout
    script = "import pathlib, time\ndef step():\n    pathlib.Path('started').touch()\n    time.sleep(900)"
    process = harness.start(f"workload.path={write(tmp_path / 'mine.py', script)}")
    wait_until((tmp_path / "started").exists)
    assert "in use" in harness("env", "prune", "--all").stdout
    process.terminate()
    harness.finish(process)
    assert "would remove" in harness("env", "prune", "--dry-run").stdout
    assert harness("env", "prune", "--older-than", "1d").stdout == "0 bytes removed.\n"
    assert (prefix / "bin" / "python").exists()
    assert harness("env", "prune", "onnx").status == 0
    assert not prefix.exists()
