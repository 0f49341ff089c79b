"""A Mac, as far as any host can rehearse one: its compiler, its frameworks' versions, `spawn`, and its real trees."""

import json
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from uv import find_uv_bin

import fixers
from harness.environments.recipe import shipped_recipes
from harness.environments.selection import listed_selections, select
from tests.calls import BRIEF, ROOT, write
from tests.support.apple import section_bytes, unreached_libraries

ENDING = "ok" if sys.platform == "darwin" else "prepared"


def test_nnabla_is_mended(harness, tmp_path):
    call = harness("platform=mac", "framework=nnabla", *BRIEF)
    record = call.record
    assert (call.status, record["status"], record["request"]["version"]) == (0, ENDING, "1.35.1")
    assert (record["timings"] is None) == (ENDING == "prepared")
    assert json.loads((call.folders[0] / "lock.json").read_text())["target"] == "mac-x86_64"
    if ENDING == "prepared":
        said = " ".join(call.stdout.split())
        assert said.startswith("NNabla 1.35.1 is built for mac-x86_64.")
        parts = "add the rpath @loader_path, in 14 files", record["environment"]["path"], "On the Mac, ", "Rosetta"
        assert [each for each in parts if each not in said] == []

    for_mac = ["--python-platform", "x86_64-apple-darwin", "--python-version", "3.10", "--python", sys.executable]
    original = tmp_path / "original"
    subprocess.run(
        [find_uv_bin(), "pip", "install", "--no-deps", *for_mac, "--target", original, "nnabla==1.35.1"],
        check=True,
        timeout=900,
    )
    broken = [file for file in (original / "nnabla/bin").iterdir() if file.is_file() and is_mach_o(file)]
    broken = [file for file in broken if unreached_libraries(file)]
    assert len(broken) == 14

    prefix = Path(record["environment"]["path"])
    mended = prefix / "lib/python3.10/site-packages/nnabla/bin"
    assert {prefix / fix["file"] for fix in record["environment"]["fixes"]} >= {mended / file.name for file in broken}
    for file in broken:
        assert unreached_libraries(mended / file.name) == []
        assert section_bytes(mended / file.name) == section_bytes(file)


def locked_trees():
    for recipe in shipped_recipes():
        for each in listed_selections(recipe):
            # Those that only generate have tests of their own.
            if each.target.platform == "mac" and "forward" in recipe.workloads:
                is_default = each.version == select(recipe, each.target, None).version
                yield pytest.param(
                    recipe,
                    each.version,
                    each.target.arch,
                    id=f"{recipe.name}-{each.lock_name}",
                    marks=[] if is_default else [pytest.mark.slow],
                )


@pytest.mark.thorough
@pytest.mark.usefixtures("throwaway_caches")
@pytest.mark.parametrize(("recipe", "version", "arch"), list(locked_trees()))
def test_each_locked_tree_is_built_and_leaves_the_fixers_no_error(harness, recipe, version, arch):
    tree = f"framework={recipe.name}", f"framework.version={version}", "platform=mac", f"platform.arch={arch}"
    record = harness(*tree, "model=tiny", *BRIEF).record
    assert record["status"] in (ENDING, "prepared"), record["reason"]
    prefix = Path(record["environment"]["path"])
    assert list(prefix.glob(f"lib/python*/site-packages/{recipe.module}/__init__.py"))
    report = fixers.check(prefix)
    assert report.files_checked > 50
    assert report.errors == ()


@pytest.mark.thorough
@pytest.mark.parametrize(
    "work",
    [
        ["model=tiny"],
        pytest.param(["model=tiny,tiny_transformer", "workload=forward_backward"], marks=pytest.mark.slow),
    ],
)
def test_theano_under_clang_with_flags_of_the_users_own(harness, tmp_path, work):
    # In a folder of its own, since code that was once compiled would hide a missing flag.
    flags = f"framework.env.THEANO_FLAGS=cxx=clang++,gcc.cxxflags=-O0,base_compiledir={tmp_path}/compiled"
    call = harness("framework=theano", *work, flags, *BRIEF)
    assert {(each["status"], each["correctness"]["passed"]) for each in call.records} == {("ok", True)}, call.stderr
    modules = list(tmp_path.glob("compiled/*/tmp*/*.so"))
    assert modules
    assert sys.platform == "darwin" or all(b"clang version" in module.read_bytes() for module in modules)


def run_both_kinds_of_network(harness, version, *arguments):
    call = harness(*arguments, "model=tiny,tiny_transformer", "batch=2", *BRIEF)
    assert {(each["status"], each["correctness"]["passed"]) for each in call.records} == {("ok", True)}, call.stderr
    assert {each["request"]["version"] for each in call.records} == {version}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("framework", "version", "workload"),
    [
        ("onnxruntime", "1.23.2", "forward"),
        ("nnabla", "1.35.1", "forward_backward"),
        pytest.param("jax", "0.4.38", "forward_backward", marks=pytest.mark.slow),
        pytest.param("openvino", "2025.4.1", "forward", marks=pytest.mark.slow),
    ],
)
def test_the_last_versions_for_intel_macs(harness, throwaway_caches, framework, version, workload):
    asked = f"framework={framework}", f"framework.version={version}", f"workload={workload}"
    run_both_kinds_of_network(harness, version, *asked)


@pytest.mark.thorough
@pytest.mark.linux
def test_a_pytorch_from_before_the_last_for_intel_macs(harness, throwaway_caches):
    """conda-forge has no CPU build of 2.2.2 itself."""
    asked = "framework=torch", "framework.version=2.1.2", "workload=forward_backward", "algo=time_once"
    run_both_kinds_of_network(harness, "2.1.2", *asked)
    assert harness(*asked[:2], "model=tiny_transformer", "dtype=float16", *BRIEF).statuses[-1] == "unsupported"


@pytest.mark.slow
def test_the_last_pytorch_for_intel_macs(harness, tmp_path):
    """On Linux its wheel brings 2 GB of CUDA."""
    recipe = """
        package: torch
        module: torch
        adapter: torch
        wheels: ["torch=={version}", numpy<2]
        releases: [{version: 2.2.2, python: "3.12", targets: [linux-x86_64, mac-x86_64, mac-arm64]}]
        supports: {workloads: [forward, forward_backward]}
    """
    folder = write(tmp_path / "old_torch/recipe.yaml", textwrap.dedent(recipe)).parent
    asked = "framework=torch", f"framework.recipe={folder}", "workload=forward,forward_backward"
    run_both_kinds_of_network(harness, "2.2.2", *asked, "algo=guess_once,time_once")


@pytest.mark.thorough
def test_under_spawn_the_start_of_workers_is_reported_apart(harness):
    loader = "framework=torch", "workload=dataloader", "workload.workers=1", "workload.consumer_time=0"
    call = harness(*loader, "workload.start_method=spawn", "workload.persistent_workers=false,true", "measure.steps=2")
    afresh, kept = call.records
    for record in call.records:
        metrics = record["metrics"]
        assert (record["status"], metrics["start_method"], metrics["workers_used"]) == ("ok", "spawn", 1)
        assert 0 < metrics["startup_s"] < max(record["timings"]["samples_s"])
    assert afresh["metrics"]["after_startup_s"] < afresh["timings"]["median_s"] - afresh["metrics"]["startup_s"] / 2
    # The second pass imports no PyTorch.
    assert kept["timings"]["samples_s"][1] < kept["metrics"]["startup_s"]
    assert "start-up" in call.stdout


@pytest.mark.thorough
def test_the_plain_kernel_on_arm_takes_each_group_apart(harness, tmp_path):
    write(tmp_path / "site/sitecustomize.py", "import platform\nplatform.machine = lambda: 'arm64'")
    job = "framework=torch", "model=mobilenet", "algo=slow2d"
    record = harness(*job, f"framework.env.PYTHONPATH={tmp_path}/site", *BRIEF).record
    assert (record["correctness"]["passed"], record["effective"]["algo"]) == (True, "_slow_conv2d_forward")


@pytest.mark.thorough
def test_plaidml_says_that_it_takes_every_core_where_none_can_be_pinned(harness, tmp_path):
    write(
        tmp_path / "site/sitecustomize.py",
        "import os\nvars(os).pop('sched_setaffinity', None)\nos.cpu_count = lambda: 8",
    )
    record = harness(
        "framework=plaidml", "model=tiny", "threads=1", f"framework.env.PYTHONPATH={tmp_path}/site", *BRIEF
    ).record
    assert (record["status"], record["effective"]["threads"]) == ("ok", 8)
    assert "threads_ignored" in {warning["kind"] for warning in record["warnings"]}


@pytest.mark.parametrize("arch", ["aarch64", "x86_64"])
def test_rigbench_installs_on_the_oldest_macos_that_the_readme_names(tmp_path, arch):
    oldest = re.search(r"macOS (\d+) or", (ROOT / "README.md").read_text())[1]
    # That one is plain Python, and has no wheel.
    wheels_only = ["--only-binary", ":all:", "--no-binary", "antlr4-python3-runtime"]
    for_mac = ["--python", sys.executable, "--python-platform", f"{arch}-apple-darwin", "--target", tmp_path]
    command = [find_uv_bin(), "pip", "install", "--dry-run", *for_mac, *wheels_only, "-r", ROOT / "requirements.lock"]
    subprocess.run(command, env=os.environ | {"MACOSX_DEPLOYMENT_TARGET": f"{oldest}.0"}, check=True, timeout=300)


def is_mach_o(file):
    with file.open("rb") as stream:
        return stream.read(4) == b"\xcf\xfa\xed\xfe"
