import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.installs import make_venv, site_packages

REPOSITORY = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def no_loader_variables(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("LD_", "DYLD_"))]:
        # A relocated Python, as CI services install, may need its own folder to start. That holds nothing of ours.
        if Path(os.environ[name]) != Path(sys.base_prefix, "lib"):
            monkeypatch.delenv(name)


@pytest.fixture
def cli():
    """Runs `python -m fixers`, and insists that it never shows a traceback."""

    def run(*arguments, stdin="", **variables):
        env = {**os.environ, "PYTHONPATH": str(REPOSITORY), "COLUMNS": "80", **variables}
        command = [sys.executable, "-m", "fixers", *arguments]
        done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=env, timeout=120)
        assert "Traceback (most recent" not in done.stderr, done.stderr
        done.words = " ".join((done.stdout + done.stderr).split())
        return done

    return run


@pytest.fixture
def env(tmp_path):
    return make_venv(tmp_path / "env")


@pytest.fixture
def site(env):
    return site_packages(env)
