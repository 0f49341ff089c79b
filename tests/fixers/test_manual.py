"""The manual names every option, field, public name and kind, and its example runs."""

import dataclasses
import os
import re
import shlex
from pathlib import Path
from typing import get_args

import pytest
from uv import find_uv_bin

import fixers
from fixers.kinds import Kind
from tests.support.binaries import run
from tests.support.faulty import linux_package
from tests.support.installs import run_python, snapshot

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs/fixers.md").read_text()


@pytest.mark.parametrize("command", ["check", "fix", "undo", "explain", "wheel"])
def test_every_option(cli, command):
    options = set(re.findall(r"--[a-z-]+", cli(command, "--help").stdout)) - {"--help", "--wheel-dir"}
    assert "--json" in options
    assert [option for option in options if f"`{option}" not in MANUAL] == []


def test_every_public_name_and_field():
    classes = [getattr(fixers, name) for name in fixers.__all__]
    fields = {field.name for each in classes if dataclasses.is_dataclass(each) for field in dataclasses.fields(each)}
    assert {*fixers.__all__, *fields} - set(re.findall(r"`(\w+)", MANUAL)) == set()


def test_every_kind():
    sources = [path.read_text() for ending in ("py", "toml") for path in (ROOT / "fixers").rglob(f"*.{ending}")]
    documented = re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/fault-kinds.md").read_text(), re.MULTILINE)
    assert sorted(get_args(Kind)) == sorted(documented)
    assert set(re.findall(r'kind ?= ?"([a-z-]+)"', "".join(sources))) <= set(documented)
    assert [kind for kind in documented if sum(f'"{kind}"' in source for source in sources) < 2] == []


@pytest.mark.linux
def test_the_line_that_needs_no_install(env, site):
    linux_package(site)
    before = set(snapshot(env))
    [line] = re.findall(r"^    uvx (.*) check PATH$", MANUAL, re.MULTILINE)
    variables = {**os.environ, "VIRTUAL_ENV": str(env)}
    run(find_uv_bin(), "tool", "run", *shlex.split(line), "fix", env, cwd=ROOT, env=variables)
    assert run_python(env, "import demo").stderr == ""
    assert {name for name in snapshot(env) if not name.startswith(".rigbench")} == before


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    linux_package(tmp_path / "venv")
    before = snapshot(tmp_path)
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert capsys.readouterr().out.startswith("missing-rpath")
    assert snapshot(tmp_path) == before
