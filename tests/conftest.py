import os
import shutil
import signal
import socket
import sys

import pytest

from harness.config.composer import Composer
from harness.config.overrides import read_arguments
from harness.plan.expand import expand
from harness.plan.planning import plan_runs
from harness.resolve.installs import resolve_installs
from harness.resolve.points import resolve_points
from harness.system.credentials import forget
from harness.system.locations import cache_root
from tests.calls import Harness
from tests.forked import start_server


@pytest.fixture(scope="session", autouse=True)
def _fork_server():
    start_server()


@pytest.fixture
def harness(tmp_path):
    return Harness(tmp_path)


@pytest.fixture
def points(tmp_path, monkeypatch):
    """Expands a call in this process. Files under conf/ in the test's folder count as the user's own."""
    monkeypatch.chdir(tmp_path)

    def read(*arguments, multirun=True):
        forget()
        composer = Composer([tmp_path / "conf"] if (tmp_path / "conf").exists() else [])
        return expand(composer, read_arguments(arguments, composer, multirun=multirun))

    return read


@pytest.fixture
def plan(points, tmp_path):
    def read(*arguments):
        composer = Composer([tmp_path / "conf"] if (tmp_path / "conf").exists() else [])
        resolved = resolve_points(points(*arguments), composer, print)
        return plan_runs(resolve_installs(resolved, print, on_this_host=False), "sweep", default_threads=1)

    return read


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RIGBENCH_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def throwaway_caches(empty_cache, tmp_path, monkeypatch):
    """For a large environment that only one test needs. Its downloads go with it.

    In `make test`, such tests form the group "passing environments". Groups run first, while the disk is still empty.
    """
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "uv"))
    monkeypatch.setenv("RATTLER_CACHE_DIR", str(tmp_path / "rattler"))


@pytest.fixture(scope="session")
def usual_environments(tmp_path_factory):
    """An environment holds its own path, so these are built where they stay."""
    assert Harness(tmp_path_factory.mktemp("build"))("env", "build", "framework=onnxruntime,torch").status == 0
    return cache_root() / "environments"


@pytest.fixture
def cache_of_models(tmp_path, monkeypatch, usual_environments):
    """One that is thrown away, and borrows the environments of the usual one."""
    (cache := tmp_path / "cache").mkdir()
    (cache / "environments").symlink_to(usual_environments)
    monkeypatch.setenv("RIGBENCH_CACHE", str(cache))
    yield cache
    shutil.rmtree(cache)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    from tests.support.language import tiny_llama

    return tiny_llama(tmp_path_factory)


@pytest.fixture
def closed_port():
    """Ours, and refusing: it is one end of a connection. On a port that is only bound, a Mac lets callers wait."""
    with socket.create_server(("127.0.0.1", 0)) as server, socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        held.connect(server.getsockname())
        yield f"http://127.0.0.1:{held.getsockname()[1]}"


def pytest_configure():
    # Some machines set this, and then each of a thousand calls would compile our source again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    # Compiling every module is half of a small environment's build. Python compiles those that a test imports.
    os.environ.setdefault("UV_COMPILE_BYTECODE", "0")
    # A shell's background job ignores Ctrl-C, and so would the calls that the tests interrupt.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # No test uses this machine's own Docker or Podman. With these, neither answers.
    os.environ.update(DOCKER_HOST="unix:///absent/docker.sock", CONTAINERS_CONF="/absent/containers.conf")


def pytest_runtest_setup(item):
    if item.get_closest_marker("linux") and sys.platform != "linux":
        pytest.skip("it is about Linux itself")
