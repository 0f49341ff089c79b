"""A module is never led to a second libpython, and nothing is called mended that still fails."""

import shutil
import sys

import pytest

import fixers
from tests.support.binaries import elf, macho
from tests.support.faulty import extension, kinds
from tests.support.installs import run_python, snapshot

PYTHON = "void Py_IncRef(void) {}"
LIBPYTHON = "libpython3.11.dylib"


def mac_prefix(prefix, *, is_shared):
    """Laid out as conda-forge's Python is, which has libpython built in, and a copy in lib/ for embedding."""
    library = macho(prefix / "lib" / LIBPYTHON, source=PYTHON)
    source = "int main(void) { return 0; }" + ("" if is_shared else PYTHON)
    needs = [library] if is_shared else []
    macho(prefix / "bin/python3.11", "execute", source=source, needs=needs, rpaths=["@loader_path/../lib"] * is_shared)
    (prefix / "bin/python").symlink_to("python3.11")
    (prefix / "conda-meta").mkdir()
    return prefix / "lib/python3.11/site-packages"


def assert_left_alone(prefix):
    before = snapshot(prefix)
    result = fixers.fix(prefix, allow=["optional"])
    assert (result.repairs, result.remaining.ok, snapshot(prefix)) == ((), False, before)
    return result


@pytest.mark.parametrize("name", [f"/install/lib/{LIBPYTHON}", f"@rpath/{LIBPYTHON}"])
def test_a_python_that_has_libpython_built_in_gets_no_second(tmp_path, name):
    site = mac_prefix(tmp_path / "env", is_shared=False)
    macho(site / "demo/core.abi3.so", "bundle", needs=[macho(tmp_path / LIBPYTHON, name=name)])
    [error] = assert_left_alone(tmp_path / "env").remaining.errors
    assert (error.kind, error.mendable, "has libpython built in" in error.message) == ("other-python", False, True)


def test_the_very_copy_that_python_has_loaded_does_serve(tmp_path):
    site = mac_prefix(tmp_path / "env", is_shared=True)
    macho(site / "demo/core.abi3.so", "bundle", needs=[macho(tmp_path / LIBPYTHON, name=f"/install/{LIBPYTHON}")])
    result = fixers.fix(tmp_path / "env")
    assert (kinds(result.found.errors), len(result.repairs), result.remaining.ok) == (["stale-path"], 1, True)


def test_a_path_for_another_library_must_not_bring_libpython_along(tmp_path):
    site = mac_prefix(tmp_path / "env", is_shared=False)
    libraries = [tmp_path / "env/lib" / LIBPYTHON, macho(tmp_path / "env/lib/libwork.dylib")]
    macho(site / "demo/core.abi3.so", "bundle", needs=libraries)
    assert "second Python" in assert_left_alone(tmp_path / "env").refusals[0].reason


def test_a_module_that_already_finds_a_second_libpython_will_crash_on_a_mac(tmp_path):
    site = mac_prefix(tmp_path, is_shared=False)
    macho(site / "demo/core.abi3.so", "bundle", needs=[tmp_path / "lib" / LIBPYTHON], rpaths=[str(tmp_path / "lib")])
    [error] = fixers.check(tmp_path).errors
    assert (error.kind, "will crash" in error.message) == ("other-python", True)


def test_a_program_that_embeds_python_is_led_to_libpython(tmp_path):
    mac_prefix(tmp_path, is_shared=False)
    macho(tmp_path / "bin/editor", "execute", needs=[tmp_path / "lib" / LIBPYTHON])
    result = fixers.fix(tmp_path)
    assert ([repair.file for repair in result.repairs], result.remaining.ok) == (["bin/editor"], True)


@pytest.mark.parametrize("with_another", [False, True])
def test_on_linux_no_path_leads_to_another_pythons_library(env, site, with_another):
    needs = [elf(env / "lib/libpython3.8.so.1.0"), *([elf(env / "lib/libwork.so")] if with_another else [])]
    extension(site, "demo.core", needs=needs)
    assert run_python(env, "import demo.core").returncode
    errors = assert_left_alone(env).remaining.errors
    [error] = [error for error in errors if error.kind == "other-python"]
    assert f"linked to Python 3.8, where this is Python 3.{sys.version_info.minor}" in error.message


def test_without_a_python_to_go_by_libpython_is_left_to_it(tmp_path):
    extension(tmp_path, "demo.core", needs=[elf(tmp_path / "other/libpython3.11.so.1.0")])
    result = fixers.fix(tmp_path)
    assert (result.found.errors, result.repairs) == ((), ())


# Numba's way: the layer is used only if the library opens by its name, and then the module imports.
LAYER = """
import ctypes

def layer():
    name = "libpool.so.12"
    try:
        ctypes.CDLL(name)
        from . import pool
    except (OSError, ImportError):
        return "none"
    return "pool"
"""


def test_an_rpath_is_no_repair_where_the_package_opens_the_library_by_name_too(env, site):
    library = elf(site / "other/libs/libpool.so.12")
    extension(site, "demo.pool", "f", needs=[library])
    (site / "demo/parallel.py").write_text(LAYER)
    work = "from demo.parallel import layer; print(layer())"
    before = snapshot(env)

    result = fixers.fix(env)
    [warning] = result.remaining.warnings
    assert (result.found.errors, result.repairs, warning.kind) == ((), (), "dlopen-only")
    assert f"LD_LIBRARY_PATH={library.parent}" in warning.remedy
    assert run_python(env, work).stdout == "none\n"
    assert run_python(env, work, LD_LIBRARY_PATH=str(library.parent)).stdout == "pool\n"

    planned = fixers.fix(env, allow=["preload"], dry_run=True)
    result = fixers.fix(env, allow=["preload"])
    assert (result.remaining.warnings, planned.repairs, planned.remaining) == ((), result.repairs, result.remaining)
    assert fixers.fix(env, allow=["preload"]).repairs == ()
    moved = shutil.move(env, env.with_name("moved é"))
    assert run_python(moved, work).stdout == "pool\n"
    assert fixers.undo(moved).refusals == ()
    assert snapshot(moved) == before


def test_a_preload_that_would_shadow_another_packages_copy_is_refused(env, site):
    elf(env / "lib/libpool.so.12")
    (site / "demo.py").write_text("import ctypes\nctypes.CDLL('libpool.so.12')\n")
    newer = elf(site / "other/deep/libpool.so.12", "int newer(void) { return 2; }")
    extension(site, "other.core", "newer", needs=[newer], rpath="$ORIGIN/deep")
    result = fixers.fix(env, allow=["preload"])
    assert (result.repairs, "lacks the symbol newer" in result.refusals[0].reason) == ((), True)
    assert run_python(env, "import other.core").stderr == ""
