"""Wheels from PyPI with known faults, and what `check`, `fix` and `undo` make of them."""

import re
import shutil

import pytest

import fixers
from fixers.repairs.programs import patchelf
from tests.support import apple
from tests.support.binaries import elf, run, versioned_elf
from tests.support.faulty import extension, kinds
from tests.support.installs import (
    download_wheel,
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


@pytest.mark.linux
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


@pytest.mark.parametrize("absolute", [False, True])
def test_nnablas_extensions_without_rpaths(nnabla, absolute):
    for path in nnabla.glob("nnabla/*.so"):
        shutil.copy(path, scratch := nnabla / "scratch")  # The original is uv's too.
        apple.run_apple_tool("install_name_tool", "-delete_rpath", "@loader_path/", scratch)
        scratch.replace(path)
    extensions = sorted(nnabla.glob("nnabla/**/*.so"))
    sections = [apple.section_bytes(path) for path in extensions]
    assert all(map(apple.unreached_libraries, extensions))

    result = fixers.fix(nnabla, absolute=absolute, env={})

    errors = {error.kind: error for error in result.found.errors}
    assert len(result.found.errors) == 2
    assert sorted(nnabla / file for file in errors["missing-rpath"].files) == extensions
    assert all(file.startswith("nnabla/bin/") for file in errors["stale-path"].files)
    assert result.remaining.ok
    assert not any(map(apple.unreached_libraries, [*extensions, *(nnabla / "nnabla/bin").iterdir()]))
    assert [apple.section_bytes(path) for path in extensions] == sections
    library = nnabla / "nnabla/libnnabla.dylib"
    name = str(library) if absolute else "@rpath/libnnabla.dylib"
    assert apple.otool("-D", library).splitlines()[1] == name
    assert name in apple.linked_libraries(nnabla / "nnabla/solver.cpython-310-darwin.so")


def test_xgboost_needs_libomp_and_takes_scikit_learns(tmp_path, tmp_path_factory):
    # This machine may have Homebrew's libomp, where the library's rpath leads.
    (bare := tmp_path_factory.mktemp("root")).joinpath("usr").mkdir()
    install_for_mac(tmp_path, "arm64", "xgboost==3.2.0")
    library = tmp_path / "xgboost/lib/libxgboost.dylib"
    [error] = fixers.check(tmp_path, env={}, sysroot=bare).errors
    assert (error.kind, "`brew install libomp`" in error.remedy) == ("missing-library", True)

    install_for_mac(tmp_path, "arm64", "scikit-learn==1.7.2")
    sections = apple.section_bytes(library)
    result = fixers.fix(tmp_path, env={}, sysroot=bare)
    assert (result.remaining.errors, result.remaining.warnings) == ((), ())
    assert apple.unreached_libraries(library) == []
    assert (apple.section_bytes(library), apple.signature_states(library)) == (sections, ["valid"])


@pytest.mark.thorough
def test_torchvisions_dead_rpath_is_swapped_within_eight_bytes_of_padding(tmp_path):
    install_for_mac(tmp_path, "arm64", "torchvision==0.29.2")
    report = fixers.check(tmp_path, env={})
    assert (report.errors, kinds(report.warnings)) == ((), ["not-judged"])

    install_for_mac(tmp_path, "arm64", "torch==2.14.1")
    image = tmp_path / "torchvision/image_stable.so"
    sections = apple.section_bytes(image)
    result = fixers.fix(tmp_path, env={})
    assert (result.found.errors, kinds(result.found.warnings)) == ((), ["stale-path"])
    assert {repair.file for repair in result.repairs} == {"torchvision/_C_stable.so", "torchvision/image_stable.so"}
    assert (apple.rpaths(image), apple.unreached_libraries(image)) == (["@loader_path/../torch/lib"], [])
    assert (apple.section_bytes(image), apple.signature_states(image)) == (sections, ["valid"])


@pytest.mark.linux
def test_torchaudio_is_no_false_alarm(tmp_path):
    """Its torch comes with gigabytes of CUDA, so small libraries with the same names and layout stand in."""
    wheel = download_wheel("torchaudio==2.9.1", "manylinux_2_28_x86_64")
    assert fixers.check(wheel, env={}).ok
    shutil.unpack_archive(wheel, site := tmp_path, "zip")
    names = ["torch", "torch_cpu", "torch_cuda", "torch_python", "c10", "c10_cuda"]
    listings = (run("nm", "-Du", path) for path in site.glob("torchaudio/**/*.so"))
    wanted = {name for listing in listings for name in re.findall(r" U (?!_?Py)(\w+)(?:@libcudart.*)?$", listing, re.M)}
    source = "".join(f"char {name};" for name in wanted)
    libraries = [elf(site / f"torch/lib/lib{name}.so", source) for name in names]
    libraries.append(versioned_elf(site / "torch/lib/libcudart.so.12", "libcudart.so.12"))
    extension(site, "torch._C", needs=libraries, runpath="$ORIGIN/lib")
    assert kinds(fixers.check(site, env={}).errors) == ["sibling-package"]

    (site / "torch/__init__.py").write_text("from torch._C import *\n")
    result = fixers.fix(site, env={})
    assert (result.found.errors, result.found.warnings, result.repairs) == ((), (), ())


@pytest.mark.parametrize("macos", [None, "14.0", "15.4", "26"])
def test_duplicate_rpaths_from_an_old_sdk_are_no_error(tmp_path, macos):
    install_for_mac(tmp_path, "arm64", "numpy==1.26.4", "pyproj==3.6.1")
    report = fixers.check(tmp_path, env={}, macos=macos)
    assert (report.errors, kinds(report.warnings)) == ((), ["duplicate-rpath"])


def test_macos_27_refuses_scipy_1_15(tmp_path):
    install_for_mac(tmp_path, "arm64", "scipy==1.15.3")
    assert fixers.check(tmp_path, env={}, macos="26").ok
    [error] = fixers.check(tmp_path, env={}, macos="27", module="scipy.sparse.linalg").errors
    assert (error.kind, len(error.files)) == ("refused-header", 4)
    for file in error.files:
        listing = apple.otool("-l", tmp_path / file)
        assert re.search(r"sectname __thread_bss\n(.*\n){3} +offset [1-9]", listing)
        assert re.search(r"sdk (n/a|0\.0)", listing)


def test_a_healthy_fat_wheel_is_left_alone(tmp_path):
    install_for_mac(tmp_path, "arm64", "onnxruntime==1.22.0")
    before = snapshot(tmp_path)
    result = fixers.fix(tmp_path, env={})
    assert (result.found.files_checked, result.found.errors, result.found.warnings) == (2, (), ())
    assert snapshot(tmp_path) == before


def test_a_healthy_conda_prefix_is_left_alone():
    result = fixers.fix(apple.toolchain().parent, dry_run=True, env={})
    assert result.found.files_checked > 100
    assert (result.found.errors, result.repairs) == ((), ())
