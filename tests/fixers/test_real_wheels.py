"""Wheels from PyPI with known faults, and what `check`, `fix` and `undo` make of them."""

import pytest

import fixers
from fixers.repairs.programs import patchelf
from tests.support import apple
from tests.support.binaries import run
from tests.support.installs import (
    false_record_lines,
    install_for_mac,
    make_venv,
    run_python,
    site_packages,
    snapshot,
)

NUMPY = "numpy==2.3.5"


@pytest.fixture
def nnabla(tmp_path):
    return install_for_mac(tmp_path / "site", "x86_64", "nnabla==1.35.1", python="3.10")


def test_a_spoiled_environment_is_mended_and_restored_and_uvs_cache_is_untouched(tmp_path, monkeypatch):
    # A cache of its own, on the same file system, so that the environment's files are hard links into it.
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    spoiled_wheel = make_venv(tmp_path / "first", NUMPY)
    extensions = [
        path
        for path in site_packages(spoiled_wheel).glob("numpy/**/*.so")
        if run(patchelf(), "--print-rpath", path).strip()
    ]
    for path in extensions:  # In place, and so in the cache too: the next environment is born broken.
        run(patchelf(), "--force-rpath", "--set-rpath", "/gone", path)
    env = make_venv(tmp_path / "env", NUMPY)
    [core] = site_packages(env).glob("numpy/_core/_multiarray_umath*.so")
    assert core.stat().st_nlink == 3
    work = "import numpy; print(numpy.linalg.inv(numpy.eye(2) * 4).sum())"
    assert "cannot open shared object file" in run_python(env, work).stderr
    before, cache, inode = snapshot(env), snapshot(tmp_path / "cache"), core.stat().st_ino

    [error] = fixers.check(env, env={}).errors
    assert error.kind == "stale-path"
    result = fixers.fix(env, env={})
    assert result.remaining.ok
    assert run_python(env, work).stdout == "0.5\n"
    assert false_record_lines(site_packages(env)) == []
    assert snapshot(tmp_path / "cache") == cache

    env.rename(tmp_path / "moved")
    assert run_python(tmp_path / "moved", work).stdout == "0.5\n"
    (tmp_path / "moved").rename(env)

    assert not fixers.undo(env).refusals
    assert snapshot(env) == before
    assert core.stat().st_ino == inode
    assert snapshot(tmp_path / "cache") == cache


def test_nnablas_programs_reach_their_libraries(nnabla):
    programs = [path for path in (nnabla / "nnabla/bin").iterdir() if apple.unreached_libraries(path)]
    sections = {path: apple.section_bytes(path) for path in programs}
    [error] = fixers.check(nnabla, env={}).errors
    assert (error.kind, len(error.files), len(programs)) == ("stale-path", 14, 14)

    result = fixers.fix(nnabla, env={})

    assert {nnabla / repair.file for repair in result.repairs} == set(programs)
    assert (result.remaining.errors, result.remaining.warnings) == ((), ())
    for path in programs:
        assert apple.unreached_libraries(path) == []
        assert apple.rpaths(path)[-1] == "@loader_path"  # the copy beside it, not the one in nnabla/
        assert apple.section_bytes(path) == sections[path]
    assert false_record_lines(nnabla) == []
