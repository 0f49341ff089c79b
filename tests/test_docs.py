"""The manual names every key and field that the schemas have."""

import dataclasses
import pkgutil
import re
import shlex
import subprocess
import sys

import pytest

from harness.config.spec import KEYS
from harness.environments.recipe import Recipe
from harness.models.translate.lowering import RULES
from harness.records import record
from harness.records.record import STATUSES
from tests.calls import BRIEF, ROOT, write

RECORD_FIELDS = {name for each in vars(record).values() for name in getattr(each, "__struct_fields__", ())}


def examples(language, page):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "names"),
    [
        (
            "running.md models-and-workloads.md pytorch-and-hub-models.md quality.md",
            {name.removesuffix(".name") for name in KEYS},
        ),
        ("record.md gpus.md versus.md quality.md", RECORD_FIELDS | set(STATUSES)),
        ("adding-a-framework.md", {field.name for field in dataclasses.fields(Recipe)} - {"folder"}),
    ],
)
def test_every_name_is_documented(page, names):
    text = "".join((ROOT / "docs" / name).read_text() for name in page.split())
    assert names - set(re.findall(r"`([\w.]+)`", text)) == set()


def test_every_translated_operator_is_documented():
    assert set(RULES) - set(re.findall(r"\w+", (ROOT / "docs/models-and-workloads.md").read_text())) == set()


@pytest.mark.thorough
def test_the_example_of_python(tmp_path):
    (code,) = examples("python", "running.md")
    shown = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, timeout=600)
    assert shown.stdout.split().count("ok") == 4, shown.stderr


def test_the_example_experiment(points, tmp_path):
    write(tmp_path / "conf/experiment/shown.yaml", examples("yaml", "running.md")[0])
    assert [point.expect and point.expect.statuses for point in points("experiment=shown")] == [
        None,
        None,
        ("oom",),
        None,
        None,
    ]


COMMANDS = {
    f"{page.relative_to(ROOT)}: {line}": line
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
    for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)
    for line in (
        re.sub(r"^rigbench ", "python -m harness ", each.partition(" #")[0].strip()) for each in block.splitlines()
    )
    if re.match(r"python -m harness( |$)(?!\[)", line)
}
NEED_A_STORE, SEARCHES = ("report", "compare", "replay", "blame", "pack"), ("versus", "bisect", "tune")
# These name a file, a repository, a cluster or a GPU of the reader's. Other tests cover them and the experiments.
NEEDS_THE_READERS = ("model.path=", "framework.source=", "project=", "hydra/launcher=", "device=cuda")


@pytest.mark.parametrize("line", COMMANDS.values(), ids=COMMANDS)
def test_every_command_composes(harness, tmp_path, line):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for name in ("model.onnx", "model.gguf", "resnet18.onnx", "average_pool.onnx", "net.py", "bench.py", "images"):
        (tmp_path / name).touch()
    if (arguments := shlex.split(line)[3:]) and (command := arguments[0]) in NEED_A_STORE + SEARCHES:
        parser = f"searches:{command}_parser" if command in SEARCHES else f"{command}:build_parser"
        flags = pkgutil.resolve_name(f"harness.cli.{parser}")().parse_intermixed_args(arguments[1:])
        if command in NEED_A_STORE:
            return
        # A search's keys are a sweep's. A range stands for its first end, and the reader's project for this folder.
        keys = [re.sub(r"(?<=\w)\.\.\w[\w.]*$", "", each) for each in flags.overrides]
        line = shlex.join(
            ["python", "-m", "harness", "-m", *keys, *(f"--config-dir={each}" for each in flags.config_dir)]
        )
    call = harness(*shlex.split(line)[3:], *([] if re.search(r"harness (list|env|--help)", line) else ["--cfg", "job"]))
    assert call.status == 0, call.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        pytest.param(line, marks=[pytest.mark.linux] if "container" in line else [])
        for line in sorted(set(COMMANDS.values()))
        if not any(
            map(
                line.count,
                (*NEEDS_THE_READERS, "experiment=", *(f"harness {each}" for each in NEED_A_STORE + SEARCHES)),
            )
        )
    ],
)
def test_every_command_runs(harness, tmp_path, line):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    call = harness(*shlex.split(line)[3:])
    assert call.status == 0, call.stderr


def test_every_link_leads_somewhere():
    for page in [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]:
        for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], page


def test_the_example_script(harness, tmp_path):
    (script,) = examples("python", "models-and-workloads.md")
    assert harness("framework=torch", f"workload.path={write(tmp_path / 'shown.py', script)}", *BRIEF).statuses == [
        "ok"
    ]


def test_the_example_network(harness, tmp_path):
    write(tmp_path / "conf/model/shown.yaml", examples("yaml", "extending.md")[0])
    assert harness("--config-dir", "conf", "model=shown").statuses == ["ok"]


@pytest.mark.thorough
@pytest.mark.linux
@pytest.mark.parametrize(("name", "place"), [("opencv", 0), ("numpy", 1)])
def test_the_example_frameworks(harness, tmp_path, name, place):
    write(tmp_path / f"conf/framework/{name}.yaml", "")
    write(tmp_path / f"recipes/{name}/recipe.yaml", examples("yaml", "adding-a-framework.md")[place])
    write(tmp_path / f"recipes/{name}/adapter.py", examples("python", "adding-a-framework.md")[place])
    write(
        tmp_path / "conf/model/dense.yaml", "{shape: [3, 8, 8], layers: [{dense: 16}, {dense: 10, activation: none}]}"
    )
    record = harness("--config-dir", "conf", f"framework={name}", "model=dense", "batch=3", *BRIEF).record
    assert (record["status"], record["correctness"]["passed"]) == ("ok", True)
