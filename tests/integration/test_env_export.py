"""`env export`: each export is installed by the commands in its own README.txt."""

import json
import os
import shutil
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import fixers
from harness.environments.export import require_wheels_only
from harness.environments.installers import Installers
from harness.environments.lock import read_lock
from harness.environments.locking import committed_lock_file
from harness.environments.recipe import shipped_recipes
from harness.environments.selection import listed_selections
from harness.environments.targets import Target
from harness.errors import UsageError
from harness.system.locations import cache_root
from tests.calls import ADAPTERS, ROOT, wait_until, write
from tests.support.conda_tools import conda_prefix

SELECTIONS = [each for recipe in shipped_recipes() for each in listed_selections(recipe)]
WITH_CONDA = {
    "nnabla 1.39.0-linux-x86_64-cuda",
    "plaidml 0.6.4-linux-x86_64-opencl",
    "plaidml 0.6.4-linux-x86_64-pocl",
    "theano 1.0.5-linux-x86_64-cuda",
    "torch 2.13.0-linux-x86_64",
}
TOY = """
wheels: [six]
package: six
module: six
releases: [{version: 1.17.0, python: "3.12", targets: [linux-x86_64, linux-arm64, mac-x86_64, mac-arm64]}]
"""


def name_of(selection):
    return f"{selection.recipe.name} {selection.lock_name.removesuffix('.lock')}"


def keys_of(selection):
    target = selection.target
    return (
        f"framework={selection.recipe.name}",
        f"framework.version={selection.version}",
        f"platform={target.platform}",
        f"platform.arch={target.arch}",
    )


def export(harness, *keys, env=None):
    """Exports, and moves the folder to a path with a space."""
    call = harness("env", "export", *keys, "--to", "export", env=env)
    assert call.status == 0, call.stderr
    return (harness.folder / "export").rename(harness.folder / "handed over")


def commands_of(folder):
    return [line.strip() for line in (folder / "README.txt").read_text().splitlines() if line.startswith("    ")]


def follow_readme(folder, then="pass"):
    """Runs the README's commands, and returns what the code `then` prints. On Linux they see no network or cache."""
    # A bare Python for the export's own target, which on Apple silicon may be an Intel Mac.
    lock, base = read_lock(folder / "lock.json"), folder.parent / "base"
    Installers(Target.named(lock.target), lock.system_version).install_conda(lock.conda, base)
    hidden = ["--dev-bind", "/", "/", "--unshare-net", "--tmpfs", cache_root() / "environments"]
    sandbox = [conda_prefix("bubblewrap 0.11.*") / "bin/bwrap", *hidden] if sys.platform == "linux" else []
    script = "\n".join([*commands_of(folder), 'env/bin/python -c "$0" >printed'])
    variables = {"PATH": f"{base}/bin:{os.defpath}", "HOME": str(folder.parent), "PIP_TARGET": "misled"}
    subprocess.run([*sandbox, "sh", "-ec", script, then], cwd=folder, env=variables, check=True, timeout=1500)
    return (folder / "printed").read_text().strip()


def files_with(folder, *texts):
    """Lists the export's files, and those in its wheels, that hold one of the texts."""
    wanted = [os.fsencode(each) for each in texts]
    plain = [file for file in folder.iterdir() if file.is_file()]
    found = [file.name for file in plain if any(each in file.read_bytes() for each in wanted)]
    for wheel in folder.glob("wheels/*"):
        with zipfile.ZipFile(wheel) as archive:
            contents = ((name, archive.read(name)) for name in archive.namelist())
            found += [name for name, content in contents if any(each in content for each in wanted)]
    return found


def toy_keys(folder, more=""):
    write(folder / "conf/framework/toy.yaml", "")
    shutil.copy(ADAPTERS / "toy.py", write(folder / "recipes/toy/recipe.yaml", TOY + more).with_name("adapter.py"))
    return "-cd", "conf", "framework=toy"


def test_an_export_installs_by_its_readme_with_its_variables_and_without_its_secrets(harness, tmp_path):
    more = """
variables: {TOY_HOME: "{prefix}/it's", TOY_TOKEN: hunter2hunter2, LD_LIBRARY_PATH: "{prefix}/my lib"}
verify: {quick: "import six\\nassert six.PY3, 'it\\"s old'"}
"""
    folder = export(harness, *toy_keys(tmp_path, more))
    assert files_with(folder, "hunter2", tmp_path, cache_root()) == []
    assert "- TOY_TOKEN\n" in (folder / "README.txt").read_text()
    seen = json.loads(follow_readme(folder, "import json, os; print(json.dumps(dict(os.environ)))"))
    assert (seen["TOY_HOME"], seen["LD_LIBRARY_PATH"]) == (f"{folder}/env/it's", f"{folder}/env/my lib")
    assert seen["ORT_DISABLE_TELEMETRY"] == "1"

    before = sorted(folder.iterdir())
    again = harness("env", "export", *toy_keys(tmp_path), "--to", folder)
    assert (again.status, "is there already" in again.stderr, sorted(folder.iterdir())) == (2, True, before)


def test_only_builds_with_packages_from_conda_forge_are_refused():
    refused = {}
    for each in SELECTIONS:
        device = each.recipe.variants[each.variant].devices[0] if each.variant else "cpu"
        try:
            require_wheels_only(each.recipe, read_lock(committed_lock_file(each)), device)
        except UsageError as error:
            refused[name_of(each)] = str(error)
    assert set(refused) == WITH_CONDA
    assert "pocl-cpu from conda-forge" in refused["plaidml 0.6.4-linux-x86_64-pocl"]
    assert [name for name in refused if "Use `rigbench pack" not in refused[name]] == ["theano 1.0.5-linux-x86_64-cuda"]


def test_a_refusal_names_pack_and_leaves_nothing(harness, tmp_path):
    call = harness("env", "export", "framework=torch", "platform=linux", "platform.arch=x86_64", "--to", "a/b")
    assert (call.status, "`rigbench pack RUN --to DIR`" in call.stderr, list(tmp_path.iterdir())) == (2, True, [])


@pytest.mark.thorough
@pytest.mark.parametrize("is_there", [False, True], ids=["new", "empty"])
def test_an_interrupted_export_leaves_nothing(harness, tmp_path, is_there):
    if is_there:
        (tmp_path / "export").mkdir()
    before = list(tmp_path.rglob("*"))
    process = harness.start("env", "export", "--to", "export")
    wait_until(lambda: list(tmp_path.glob(".export-*/export/wheels/*")))
    process.send_signal(signal.SIGTERM)
    assert (harness.finish(process).status, list(tmp_path.rglob("*"))) == (130, before)


@pytest.mark.thorough
def test_an_empty_folder_is_filled_and_stays_the_same_folder(harness, tmp_path):
    (folder := tmp_path / "export").mkdir()
    before = folder.stat().st_ino
    assert harness("env", "export", *toy_keys(tmp_path), "--to", folder).status == 0
    assert (folder.stat().st_ino, (folder / "README.txt").exists()) == (before, True)


@pytest.mark.thorough
def test_openvino_installs_without_its_telemetry(harness):
    folder = export(harness, "framework=openvino")
    code = (
        "import importlib.metadata as m, openvino; print([each for each in m.requires('openvino') if 'telem' in each],"
        "[each.name for each in m.distributions() if 'telem' in each.name], 'CPU' in openvino.Core().available_devices)"
    )
    assert follow_readme(folder, code) == "[] [] True"


@pytest.mark.slow
@pytest.mark.parametrize(
    "selection",
    [each for each in SELECTIONS if each.target.runs_here and not each.variant and name_of(each) not in WITH_CONDA],
    ids=name_of,
)
def test_every_release_installs_by_its_readme(harness, tmp_path, selection):
    folder, recipe = export(harness, *keys_of(selection)), selection.recipe
    assert files_with(folder, cache_root(), tmp_path, ROOT) == []
    readme = (folder / "README.txt").read_text()
    assert ("a CPU with all the instructions" in readme) == (recipe.name == "llama_cpp")
    if recipe.name == "llama_cpp" and sys.platform == "linux":
        assert "the system's libgomp.so.1, for libbridge.so\n" in readme
    work = {
        "plaidml": "import plaidml; plaidml.Context()",
        "theano": "import theano, theano.tensor as T; x = T.vector(); assert theano.function([x], x * 2)([1])[0] == 2",
    }.get(recipe.name, "pass")
    seen = json.loads(follow_readme(folder, f"{work}; import json, os; print(json.dumps(dict(os.environ)))"))
    assert {name: value for name, value in recipe.variables.items() if "{" not in value}.items() <= seen.items()


@pytest.mark.slow
@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize(
    "selection",
    [each for each in SELECTIONS if not (each.target.runs_here or each.compilers or each.conda or each.variant)],
    ids=name_of,
)
def test_pip_takes_every_other_platforms_export_and_its_libraries_load(harness, tmp_path, selection):
    folder, target = export(harness, *keys_of(selection)), selection.target
    assert files_with(folder, tmp_path, ROOT) == []
    lock = read_lock(folder / "lock.json")
    major, minor = lock.system_version.split(".")
    if target.platform == "mac":
        platforms = [f"macosx_{major}_{minor}_{target.arch}"]
    else:
        arch = target.arch.replace("arm64", "aarch64")
        platforms = [f"manylinux2014_{arch}", *(f"manylinux_2_{each}_{arch}" for each in range(17, int(minor) + 1))]
    foreign = [
        "--target=tree",
        "--no-compile",
        f"--python-version={lock.python}",
        *(f"--platform={each}" for each in platforms),
    ]
    install = next(each for each in commands_of(folder) if "pip install" in each).split()[1:]
    subprocess.run([sys.executable, *install, *foreign], cwd=folder, check=True, timeout=1500)
    assert fixers.check(folder / "tree", env={}).errors == ()
    if selection.recipe.name == "plaidml":
        # It looks for these under sys.prefix.
        with zipfile.ZipFile(next(folder.glob("wheels/plaidml-*"))) as wheel:
            data = {
                str(Path(name).relative_to("plaidml-0.6.4.data/data"))
                for name in wheel.namelist()
                if ".data/data/" in name
            }
        assert {"lib/libplaidml.dylib", "share/plaidml/config.json"} <= data


@pytest.mark.thorough
def test_an_export_of_nnabla_for_macos_holds_the_mended_wheel(harness):
    (wheel,) = export(harness, "framework=nnabla", "platform=mac").glob("wheels/nnabla-1.35.1-*macosx*.whl")
    assert fixers.check(wheel, env={}).ok


@pytest.mark.slow
def test_a_layer_installs_with_its_base_from_a_cache_with_a_space(harness, tmp_path, monkeypatch):
    monkeypatch.setenv("RIGBENCH_CACHE", str(tmp_path / "my cache"))
    # jmespath has a script that is no entry point, and so keeps the first line that its installer wrote.
    folder = export(harness, "framework.packages=[jmespath]")
    assert (files_with(folder, tmp_path), bool(list(cache_root().glob("environments/*-plus-*")))) == ([], True)
    code = "import subprocess; subprocess.run(['env/bin/python', 'env/bin/jp.py', 'a'], input=b'{\"a\": 7}')"
    assert follow_readme(folder, code) == "7"


@pytest.mark.slow
@pytest.mark.linux
@pytest.mark.usefixtures("empty_cache")
def test_a_source_build_installs_and_names_no_folder_of_its_build(harness, tmp_path):
    script = f"workload.path={ROOT}/examples/doubling.py"
    folder = export(harness, "-cd", ROOT / "examples/conf", "framework=scaler", script, env={"CFLAGS": "-g"})
    built = cache_root().glob("environments/scaler-*/prefix/lib/python3.12/site-packages/scaler/*.so")
    assert any(os.fsencode(tmp_path) in file.read_bytes() for file in built)
    assert files_with(folder, tmp_path) == []
    assert follow_readme(folder, "import scaler; print(scaler.doubled(4))") in ("8", "8.0")
