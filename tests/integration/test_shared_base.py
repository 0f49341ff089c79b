"""An environment that only adds packages is a layer over the one without them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from uv import find_uv_bin

from harness.environments.environment import folder_for
from harness.environments.package_layer import CannotShareError, added_packages
from tests.calls import BRIEF, write

SIX = "framework.packages=[six]"
SCRIPT = "import onnxruntime, six\ndef step(): pass"


def build(harness, *keys):
    call = harness("env", "build", *keys)
    assert call.status == 0, call.stderr
    return Path(call.stdout.strip()), call.stderr


def test_a_layer_is_small_and_no_damage_or_edit_of_its_base_reaches_it(harness, empty_cache, tmp_path):
    layer, _ = build(harness, SIX)
    base, said = build(harness)
    assert "Building" not in said
    assert sum(file.lstat().st_size for file in layer.rglob("*")) < 2**20
    assert not list(base.glob("lib/*/site-packages/six.py"))

    install = [find_uv_bin(), "pip", "install", "--dry-run", "--offline", "--python", layer / "bin/python", "six"]
    assert layer.parent.name in subprocess.run(install, capture_output=True, text=True, timeout=60).stderr

    module = next(base.glob("lib/*/site-packages/onnxruntime/capi/_pybind_state.py"))
    os.truncate(module, 10)
    write(tmp_path / "mine.py", SCRIPT)
    call = harness(SIX, "workload.path=mine.py", *BRIEF)
    assert (call.record["status"], call.record["environment"]["path"]) == ("ok", str(layer))
    assert "The cache is damaged" in call.stderr

    assert layer.parent.name in harness("env", "prune", "--dry-run", base.parent.name).stdout
    module.write_text(module.read_text() + "\nEDITED = True\n")
    # As `cp -p` leaves it.
    os.utime(module, (0, 0))
    whole, said = build(harness, SIX)
    assert f"{module.name} has been edited" in said
    assert "EDITED" not in (whole / module.relative_to(base)).read_text()
    assert "EDITED" in module.read_text()
    shutil.rmtree(empty_cache)


def test_a_layer_outlives_a_link_through_which_the_cache_was_reached(harness, tmp_path, usual_environments):
    (link := tmp_path / "link").symlink_to(usual_environments.parent)
    job = "framework.packages=[iniconfig]", "model=tiny", *BRIEF
    assert harness("env", "build", job[0], env={"RIGBENCH_CACHE": link}).status == 0
    link.unlink()
    assert harness(*job).statuses == ["ok"]


@pytest.mark.thorough
def test_a_project_and_an_export_get_the_layer_and_its_base(harness, tmp_path):
    write(tmp_path / "mine/pyproject.toml", '[project]\nname = "mine"\nversion = "1"\ndependencies = ["six"]')
    write(tmp_path / "mine/mine.py", SCRIPT)
    write(tmp_path / "bench.py", "from mine import step")
    call = harness(SIX, "project=mine", "workload.path=bench.py", *BRIEF)
    assert (call.statuses, "Installing the requirements" in call.stderr) == (["ok"], False)
    assert harness("env", "export", SIX, "--to", "export").status == 0
    assert {"six", "onnxruntime"} <= {file.name.partition("-")[0] for file in (tmp_path / "export/wheels").iterdir()}


@pytest.mark.thorough
@pytest.mark.linux
def test_a_wheel_with_a_library_beside_python_gets_a_whole_build(harness, empty_cache):
    prefix, said = build(harness, "framework.packages=[tbb]")
    assert ("under sys.prefix" in said, "-plus-" in str(prefix)) == (True, False)


def test_a_moved_pin_needs_a_whole_build(plan):
    plain, moved = (run.install.lock for run in plan("framework.packages=[],[flatbuffers<25]"))
    with pytest.raises(CannotShareError, match="it changes flatbuffers"):
        added_packages(moved, plain)


def test_locks_with_the_same_packages_have_one_environment(plan):
    (run,) = plan()
    shipped = run.install.lock
    for lock in (shipped, shipped.replace(version="1.24.4")):
        assert folder_for(run.recipe, lock) == folder_for(run.recipe, lock.replace(fingerprint="other"))
