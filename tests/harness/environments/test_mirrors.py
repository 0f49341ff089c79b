"""The real pip, uv and py-rattler against a mirror on loopback."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from uv import find_uv_bin

from harness.environments import mirrors
from harness.environments.installers import Installers, conda_tool
from harness.environments.lock import read_lock
from harness.environments.locking import committed_lock_file, resolve_lock
from harness.environments.recipe import find_recipe
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.errors import DownloadError
from tests.calls import ROOT, write
from tests.support.mirror import PASSWORD, USER, make_certificates, make_wheel, serve_index, serve_proxy

LOGIN = f"{USER}:{PASSWORD}@"
WHEEL = "mirrored-1.0-py3-none-any.whl"
RECIPE = f"""
adapter: onnxruntime
module: mirrored
package: [mirrored]
wheels: ["mirrored=={{version}}"]
releases: [{{version: "1.0", python: "3.12", targets: [{Target.host()}]}}]
"""
# The least build backend: it hands over a wheel that lies in the project.
BACKEND = """
import glob, shutil
def build_wheel(folder, *_, **__):
    shutil.copy(name := glob.glob("*.whl")[0], folder)
    return name
build_editable = build_wheel
"""
PROJECT = """
build-system = {requires = ["backend"], build-backend = "backend"}
project = {name = "built", version = "1.0", dependencies = ["mirrored"]}
dependency-groups = {dev = []}
"""


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    return make_certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def wheels(tmp_path):
    make_wheel(tmp_path / "wheels", "backend", "1.0", BACKEND)
    return make_wheel(tmp_path / "wheels", "mirrored", "1.0").parent


@pytest.fixture
def mirror(wheels, certificates):
    with serve_index(wheels, certificates, private=True) as server:
        server.url = f"https://{LOGIN}{server.address}/simple"
        server.settings = {"index_url": server.url, "cert": certificates / "authority.pem"}
        yield server


@pytest.fixture
def pip_conf(tmp_path, monkeypatch):
    """Writes the only setting that pip and uv have, but for the machine's own file."""
    for name in list(os.environ):
        if name.upper().startswith(("PIP_", "UV_", "REQUESTS_CA", "CURL_CA")):
            monkeypatch.delenv(name)
    own = {"XDG_CONFIG_HOME": tmp_path / "config", "UV_CACHE_DIR": tmp_path / "uv", "PIP_CACHE_DIR": tmp_path / "pip"}
    for name, value in (own | {"UV_HTTP_RETRIES": 0, "PIP_RETRIES": 0, "PIP_DISABLE_PIP_VERSION_CHECK": 1}).items():
        monkeypatch.setenv(name, str(value))

    def configure(file=None, **settings):
        lines = "".join(f"{name.replace('_', '-')} = {value}\n" for name, value in settings.items())
        written = write(file or tmp_path / "pip.conf", f"[global]\n{lines}")
        if not file:
            monkeypatch.setenv("PIP_CONFIG_FILE", str(written))
        return written

    return configure


@pytest.fixture
def install(tmp_path):
    def installed(*names):
        Installers(Target.host(), "").add_wheels(names or ["mirrored"], Path(sys.executable), [], tmp_path / "site")
        return sorted(folder.stem for folder in (tmp_path / "site").glob("*.dist-info"))

    return installed


@pytest.mark.linux
@pytest.mark.parametrize("variable", ["XDG_CONFIG_HOME", "XDG_CONFIG_DIRS"])
def test_the_users_or_the_systems_file(mirror, pip_conf, install, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, str(tmp_path / "there"))
    # A section for the command goes before [global], which the machine's own file may have.
    file = pip_conf(tmp_path / "there/pip/pip.conf", **mirror.settings, quiet=3)
    file.write_text(file.read_text().replace("[global]", "[install]"))
    assert (install(), set(mirror.log)) == (["mirrored-1.0"], {WHEEL})


def test_pips_variables_go_before_its_file(mirror, pip_conf, install, closed_port, certificates, monkeypatch):
    pip_conf(index_url=closed_port)
    monkeypatch.chdir(certificates)
    monkeypatch.setenv("PIP_INDEX_URL", mirror.url)
    monkeypatch.setenv("PIP_CERT", "authority.pem")
    assert install() == ["mirrored-1.0"]


@pytest.mark.parametrize("toml", [None, '[[index]]\nurl = "{}"\ndefault = true', '[pip]\nindex-url = "{}"'])
def test_uvs_own_index_wins(mirror, pip_conf, install, closed_port, tmp_path, monkeypatch, toml):
    pip_conf(**mirror.settings | {"index_url": closed_port, "extra_index_url": closed_port})
    if toml:
        write(tmp_path / "config/uv/uv.toml", toml.format(mirror.url))
    else:
        monkeypatch.setenv("UV_DEFAULT_INDEX", mirror.url)
    assert install() == ["mirrored-1.0"]


def test_extra_indexes_only_add_to_a_lock_and_find_links_not_at_all(mirror, pip_conf, certificates, tmp_path):
    for name, version in (("mirrored", "1.0+local"), ("mirrored", "2.0"), ("further", "1.0"), ("backend", "2.0")):
        make_wheel(tmp_path / "extra", name, version)
    make_wheel(tmp_path / "links", "mirrored", "3.0")
    with serve_index(tmp_path / "extra", certificates) as extra:
        pip_conf(**mirror.settings, extra_index_url=f"https://{extra.address}/simple", find_links=tmp_path / "links")
        locked = Installers(Target.named("linux-x86_64"), "2.28").solve_wheels(
            ["mirrored", "further", "backend>1"], "3.12", []
        )
    assert {each.name: each.version for each in locked} == {"mirrored": "1.0", "further": "1.0", "backend": "2.0"}


def test_a_folder_in_place_of_an_index(pip_conf, install, wheels, closed_port):
    pip_conf(index_url=closed_port, no_index="yes", find_links=wheels)
    assert install() == ["mirrored-1.0"]


@pytest.mark.linux
def test_the_systems_authorities_are_trusted(mirror, pip_conf, install, certificates, monkeypatch):
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr(mirrors, "_SYSTEM_AUTHORITIES", [certificates / "authority.pem"])
    pip_conf(index_url=mirror.url)
    assert install() == ["mirrored-1.0"]


def test_a_client_certificate(wheels, pip_conf, install, certificates):
    with serve_index(wheels, certificates, clients_prove_themselves=True) as server:
        settings = {"index_url": f"https://{server.address}/simple", "cert": certificates / "authority.pem"}
        pip_conf(**settings, client_cert=certificates / "client.pem")
        assert install() == ["mirrored-1.0"]


@pytest.fixture
def solve_conda(wheels, tmp_path, monkeypatch):
    """From a channel that the mirror holds beside its wheels."""
    package = {"name": "mirrored", "version": "1.0", "build": "0", "build_number": 0, "depends": [], "sha256": "0" * 64}
    write(wheels / "noarch/repodata.json", json.dumps({"packages.conda": {"mirrored-1.0-0.conda": package}}))
    write(wheels / "linux-64/repodata.json", "{}")
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "rattler"))

    def solve(index_url):
        monkeypatch.setenv("RIGBENCH_CONDA_CHANNEL", index_url.replace("/simple", "/files"))
        return [each.name for each in Installers(Target.named("linux-x86_64"), "2.28").solve_conda(["mirrored"])]

    return solve


def test_a_trusted_host_needs_no_authority(mirror, pip_conf, install, solve_conda):
    pip_conf(index_url=mirror.url, trusted_host=mirror.address)
    assert (install(), solve_conda(mirror.url)) == (["mirrored-1.0"], ["mirrored"])


def test_wheels_and_conda_packages_go_through_the_proxy(
    mirror, pip_conf, install, solve_conda, closed_port, monkeypatch
):
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    only_by_proxy = closed_port.replace("http://127.0.0.1", f"https://{LOGIN}localhost") + "/simple"
    settings = mirror.settings | {"index_url": only_by_proxy}
    with serve_proxy(mirror) as proxy:
        pip_conf(**settings, proxy=proxy.address)
        with pytest.raises(DownloadError, match="the proxy asks for a user and password"):
            install()
        pip_conf(**settings, proxy=LOGIN + proxy.address)
        assert (install(), solve_conda(only_by_proxy)) == (["mirrored-1.0"], ["mirrored"])


# No name can have so long a part, so no name server is asked.
NO_SUCH_HOST = "x" * 64 + ".invalid"


@pytest.mark.parametrize(
    ("url", "trusted", "words"),
    [
        (f"https://{LOGIN}{{}}/simple", False, "certificate of {} comes from an unknown authority. Name .* `cert`"),
        (f"https://other:{PASSWORD}@{{}}/simple", True, r"{} refused access \(401.*valid user and password"),
        (f"https://{LOGIN}{NO_SUCH_HOST}/simple", True, f"name of {NO_SUCH_HOST} or of the proxy is not known"),
    ],
    ids=["authority", "password", "host"],
)
def test_a_failure_names_its_cause_and_remedy(mirror, pip_conf, solve_conda, tmp_path, url, trusted, words):
    url = url.format(mirror.address)
    pip_conf(**(mirror.settings if trusted else {}) | {"index_url": url})
    selection = select(find_recipe(str(write(tmp_path / "mine/recipe.yaml", RECIPE).parent)), Target.host(), None)
    for download, setting in (
        (lambda: resolve_lock(selection), "pip.conf"),
        (lambda: solve_conda(url), "CONDA_CHANNEL"),
    ):
        with pytest.raises(DownloadError, match=words.format(mirror.address)) as failure:
            download()
        assert setting in str(failure.value) or not trusted
        assert PASSWORD not in str(failure.value) + failure.value.log


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"index-url = https://{LOGIN}127.0.0.1/simple", r"pip can't read its settings .*pip\.conf"),
        ("[global]\ncert = gone.pem", "pip's cert names gone.pem, which can't be read"),
    ],
)
def test_a_mistake_in_pips_file(pip_conf, install, text, words):
    pip_conf().write_text(text)
    with pytest.raises(DownloadError, match=words) as failure:
        install()
    assert PASSWORD not in str(failure.value)


def write_project(folder):
    make_wheel(folder, "built", "1.0")
    return write(folder / "pyproject.toml", PROJECT).parent


def watch_commands(mirror):
    """Collects the arguments of this test's processes, at the moments when they are downloading."""
    seen = set()

    def look():
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.Error):
                seen.update(process.cmdline())

    mirror.on_request = look
    return seen


@pytest.mark.thorough
def test_a_source_is_built_locked_and_installed_and_no_password_shows(
    harness, mirror, pip_conf, wheels, empty_cache, tmp_path
):
    steps = 'build: {steps: ["{python} -m ensurepip", "{python} -m pip install for_the_step"]}'
    write(tmp_path / "conf/framework/mine.yaml", "version: null\n")
    recipe = RECIPE.replace('"mirrored=={version}"', "mirrored").replace("[mirrored]", "[built]", 1)
    write(tmp_path / "recipes/mine/recipe.yaml", recipe + steps)
    make_wheel(wheels, "for_the_step", "1.0")
    pip_conf(**mirror.settings)
    commands = watch_commands(mirror)
    job = (
        "env",
        "build",
        "--config-dir",
        "conf",
        "framework=mine",
        f"framework.source={write_project(tmp_path / 'p')}",
    )
    # The build's pip runs in another folder, where this name leads nowhere.
    call = harness(*job, env={"PIP_CONFIG_FILE": "pip.conf"})
    assert call.status == 0, call.stderr
    assert {name.split("-")[0] for name in mirror.log} == {"for_the_step", "backend", "mirrored"}
    kept = {file: file.read_text() for file in empty_cache.glob("*/*/*") if file.suffix in (".log", ".json")}
    assert {"build.log", "lock.json"} <= {file.name for file in kept}
    assert "--require-hashes" in commands
    assert PASSWORD not in "".join([call.stdout, call.stderr, *commands, *kept.values()])
    assert not any("://" in text for file, text in kept.items() if file.name == "lock.json")

    # What is built already doesn't ask pip, which would now complain.
    pip_conf().write_text("broken")
    assert harness(*job).status == 0


def make(folder, *targets):
    # The make that runs the tests would hand down its own ARGS.
    command = ["make", f"PYTHON={sys.executable}", "ARGS=", *targets]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=1200)


@pytest.mark.thorough
def test_make_setup_and_make_lock(mirror, pip_conf, wheels, tmp_path):
    """The real Makefile on a small project. The next test has the whole one."""
    project = write_project(tmp_path / "project")
    shutil.copy(ROOT / "Makefile", project)
    (project / "harness").symlink_to(ROOT / "harness")
    write(project / "requirements.lock", "mirrored==1.0\n")
    with zipfile.ZipFile(make_wheel(wheels, "uv", "1.0"), "a") as wheel:
        wheel.write(find_uv_bin(), "uv-1.0.data/scripts/uv")

    for settings, words in (
        ({"index_url": mirror.url}, "unknown authority"),
        (mirror.settings | {"index_url": mirror.url.replace(USER, "other")}, "refused access (401"),
    ):
        pip_conf(**settings)
        failed = make(project, "setup")
        message, _from_make = failed.stderr.splitlines()
        assert (failed.returncode, words in message, PASSWORD in failed.stdout + message) == (2, True, False)

    pip_conf(**mirror.settings)
    made = make(project, "setup", "lock")
    assert made.returncode == 0, made.stderr
    assert {name.split("-")[0] for name in mirror.log} == {"uv", "backend", "mirrored"}
    assert (project / "requirements.lock").read_text() == "mirrored==1.0\n"


@pytest.mark.slow
def test_the_default_job_from_a_new_checkout(mirror, wheels, tmp_path, empty_cache, request):
    lock = read_lock(committed_lock_file(select(find_recipe("onnxruntime"), Target.host(), None)))
    python = conda_tool(f"python {lock.python}.*") / "bin" / "python"
    pins = [f"{wheel.name}=={wheel.version}" for wheel in lock.wheels]
    for pip, wanted in (
        ([sys.executable, "-m", "pip"], ["-r", ROOT / "requirements.lock", "hatchling", "editables", "setuptools"]),
        ([sys.executable, "-m", "pip", "--python", python], ["--no-deps", *pins]),
    ):
        subprocess.run([*pip, "download", "--quiet", "--dest", wheels, *wanted], check=True, timeout=1200)
    checkout = shutil.copytree(ROOT, tmp_path / "checkout", ignore=shutil.ignore_patterns(".*", "outputs", "tests"))
    request.getfixturevalue("pip_conf")(**mirror.settings)

    made = make(checkout, "run")
    assert made.returncode == 0, made.stderr
    (record,) = checkout.glob("outputs/*/*/result.json")
    assert json.loads(record.read_text())["status"] == "ok"
    fetched = {name.split("-")[0].replace("_", "-").lower() for name in mirror.log}
    assert {"uv", "hydra-core", "py-rattler", *(wheel.name for wheel in lock.wheels)} <= fetched
    assert not any(PASSWORD.encode() in file.read_bytes() for file in record.parent.iterdir())
