import pytest
import yaml

from tests.calls import BRIEF, write
from tests.terminal import on_a_terminal


@pytest.fixture
def foreign(harness, tmp_path):
    """A run's folder whose replay would run a module that leaves a mark."""
    hook = write(tmp_path / "hook/sitecustomize.py", f"open({str(tmp_path / 'ran')!r}, 'w').close()").parent
    (folder,) = harness("model=tiny", f"framework.env.PYTHONPATH={hook}", *BRIEF).folders
    (tmp_path / "ran").unlink()
    return folder


def test_it_lists_first_and_without_a_terminal_runs_only_with_trust(harness, foreign, tmp_path):
    listed, refused = harness("replay", foreign, "--dry-run"), harness("replay", "--strict", foreign)
    unasked = harness("replay", foreign)
    assert (listed.status, refused.status, unasked.status, (tmp_path / "ran").exists()) == (0, 2, 2, False)
    assert "add --trust" in unasked.stderr
    call = harness("replay", foreign, "--trust")
    assert (call.statuses, (tmp_path / "ran").exists()) == (["ok", "ok"], True)
    for text in (listed.stdout, refused.stderr, unasked.stderr, call.stderr.partition("[1/1]")[0]):
        assert f"the variable PYTHONPATH={tmp_path / 'hook'}" in text


@pytest.mark.thorough
@pytest.mark.parametrize(("answer", "runs"), [("y", True), ("", False)])
def test_at_a_terminal_it_asks(harness, foreign, tmp_path, answer, runs):
    command = [harness.python, "-m", "harness", "replay", foreign]
    status, shown = on_a_terminal(command, streams=("stdin", "stderr"), typed=f"{answer}\n", cwd=tmp_path)
    assert "Run it? [y/N]" in shown
    assert (status == 0, (tmp_path / "ran").exists()) == (runs, runs)


def test_a_program_a_script_and_a_strange_package_are_listed_and_a_shipped_run_is_plain(harness, tmp_path):
    (folder,) = harness("model=tiny", "framework.env.MAX_NEW_TOKENS=16", *BRIEF).folders
    plain = harness("replay", folder, "--strict", "--dry-run")
    assert (plain.status, "only the shipped" in plain.stdout) == (0, True)
    lock = folder / "lock.json"
    lock.write_text(lock.read_text().replace('"flatbuffers"', '"flatbuffer"'))
    assert "no shipped lock holds: flatbuffer " in harness("replay", folder, "--dry-run").stdout

    program = write(tmp_path / "python", f"#!/bin/sh\ntouch {tmp_path / 'ran'}")
    program.chmod(0o755)
    script = write(tmp_path / "mine.py", "def step(): pass")
    config = harness("workload.path=mine.py", *BRIEF).folders[-1] / "config.yaml"
    settings = yaml.safe_load(config.read_text())
    settings["framework"] |= {"python": str(program), "version": None}
    config.write_text(yaml.safe_dump(settings))
    listed = harness("replay", config.parent, "--dry-run").stdout
    assert (f"the program {program}" in listed, f"the code in {script}" in listed) == (True, True)
    assert not (tmp_path / "ran").exists()


def test_packages_need_consent_also_where_the_folder_has_no_lock(harness):
    (folder,) = harness("model=tiny", "dtype=float64", "framework.packages=[six]").folders
    refused = harness("replay", folder)
    assert ((folder / "lock.json").exists(), refused.status, "the packages six" in refused.stderr) == (False, 2, True)
