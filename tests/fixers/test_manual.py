"""The manual names every option, field, public name and kind, and its example runs."""

import dataclasses
import re
from pathlib import Path

import pytest

import fixers
from tests.support.faulty import linux_package
from tests.support.installs import snapshot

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
    source = "".join(path.read_text() for path in (ROOT / "fixers").rglob("*.py"))
    kinds = set(re.findall(r'(?:kind=|kind, why = |Fault\(\s*|": \(\s+)"([a-z-]+)"', source))
    assert kinds == set(re.findall(r"^\| `([a-z-]+)` \|", (ROOT / "docs/fault-kinds.md").read_text(), re.MULTILINE))


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    linux_package(tmp_path / "venv")
    before = snapshot(tmp_path)
    exec(re.search(r"```python\n(.*?)```", MANUAL, re.DOTALL)[1])
    assert capsys.readouterr().out.startswith("missing-rpath")
    assert snapshot(tmp_path) == before
