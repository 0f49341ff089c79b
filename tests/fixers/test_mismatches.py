"""Two parties that don't go together: `check` names both without running anything, and the real import fails."""

import shutil
import subprocess
import sys
import sysconfig
from importlib import metadata

import pytest
from packaging.requirements import Requirement

import fixers
from fixers.diagnosis.requirements import _plainly_holds
from tests.support.binaries import elf, extension_source, macho, run
from tests.support.faulty import extension, kinds, the_error
from tests.support.installs import (
    install_for_mac,
    make_venv,
    run_python,
    site_packages,
    snapshot,
    uv,
    write_metadata,
)

VERSION = f"3.{sys.version_info.minor}"
OTHER = "int other(void) { return 1; }"


def test_the_only_copy_lacks_a_symbol(env, site):
    extension(site, "demo.core", "f", needs=[elf(site / "demo/libengine.so")], rpath="$ORIGIN")
    write_metadata(site, "demo")
    assert fixers.check(env).ok
    elf(site / "demo/libengine.so", OTHER)
    error = the_error(env)
    assert (error.kind, error.mendable) == ("missing-symbol", False)
    assert error.message == "demo/core.abi3.so can't use demo/libengine.so, which lacks the symbol f."
    assert "`pip install --force-reinstall --no-deps demo==1.0`" in error.remedy

    write_metadata(site, "demo")  # Now the wheel itself was made so, and a reinstall would give the same bytes.
    assert "demo==1.0" not in the_error(env).remedy


def test_a_symbol_of_another_packages_library_names_both_packages(env, site):
    extension(site, "demo.core", "f", needs=[elf(site / "engine/libengine.so", OTHER)], rpath="$ORIGIN/../engine")
    for name in ("demo", "engine"):
        write_metadata(site, name)
    (site / "demo-1.0.dist-info/INSTALLER").write_text("uv\n")
    assert "than engine 1.0. Run `uv pip install --upgrade demo engine`" in the_error(env).remedy


@pytest.mark.parametrize("style", ["gnu", "sysv"])
@pytest.mark.parametrize("exports", [3, 3000])
def test_symbols_are_found_in_either_kind_of_table_of_any_size(env, site, style, exports):
    # A linker keeps one string for both "long_work" and "work".
    source = "".join(
        f"int {name}(void) {{ return 1; }}" for name in ("long_work", "work", *map("f{}".format, range(exports)))
    )
    source += "int absent(void) __attribute__((weak)); int g(void) { return absent ? absent() : 0; }"
    flags = [f"-Wl,--hash-style={style}"]
    library = elf(site / "demo/libengine.so", source, flags=flags)
    for calls in (["work"], ["work", *(f"f{number}" for number in range(exports))]):
        extension(site, "demo.core", *calls, needs=[library], rpath="$ORIGIN", flags=flags)
        assert (run_python(env, "import demo.core").stderr, fixers.check(env).errors) == ("", ())
        extension(site, "demo.core", *calls, "absent", needs=[library], rpath="$ORIGIN", flags=flags)
        assert "lacks the symbol absent." in the_error(env).message


def test_a_library_may_take_a_symbol_from_anything_that_is_loaded_with_it(env, site):
    careless = elf(site / "demo/libcareless.so", "int f(void); int g(void) { return f(); }")
    extension(site, "demo.core", "g", needs=[careless, elf(site / "demo/libengine.so")], rpath="$ORIGIN")
    assert (run_python(env, "import demo.core").stderr, fixers.check(env).errors) == ("", ())


def test_a_symbol_that_no_code_refers_to_is_no_fault(env, site):
    elf(site / "demo/core.abi3.so", extension_source("core") + '__asm__(".globl never_used");')
    assert "never_used" in run("nm", "-D", site / "demo/core.abi3.so")
    assert (run_python(env, "import demo.core").stderr, fixers.check(env).errors) == ("", ())


@pytest.mark.parametrize(("mode", "works"), [("ctypes.RTLD_GLOBAL", True), ("0", False)])
def test_a_library_lends_its_symbols_if_it_is_opened_so(env, site, mode, works):
    elf(site / "demo/libengine.so")
    extension(site, "demo.core", "f")
    (site / "demo/__init__.py").write_text(f"import ctypes\nctypes.CDLL(__path__[0] + '/libengine.so', {mode})\n")
    assert (run_python(env, "import demo.core").returncode == 0) == works
    assert kinds(fixers.check(env).errors) == ([] if works else ["missing-symbol"])


@pytest.mark.parametrize(("binding", "starts"), [("lazy", True), ("now", False)])
def test_a_program_may_start_without_a_function(tmp_path, binding, starts):
    source = "int f(void); int main(int count, char **words) { return count > 1 ? f() : 0; }"
    needs = [elf(tmp_path / "liba.so")]
    program = elf(tmp_path / "tool", source, needs=needs, rpath="$ORIGIN", flags=[f"-Wl,-z,{binding}"])
    elf(tmp_path / "liba.so", OTHER)
    assert (subprocess.run([program], capture_output=True, timeout=900).returncode == 0) == starts
    report = fixers.check(tmp_path)
    assert (report.ok, kinds(report.errors + report.warnings)) == (starts, ["missing-symbol"])


def test_a_copy_that_lacks_a_symbol_is_not_called_a_repair(env, site):
    extension(site, "demo.core", "f", needs=[elf(site / "demo/lib/libengine.so", OTHER)])
    before = snapshot(env)
    result = fixers.fix(env)
    assert (result.repairs, result.remaining.ok, snapshot(env)) == ((), False, before)
    assert "lacks the symbol f" in result.refusals[0].reason


def test_a_mach_o_symbol_is_sought_in_its_own_library_and_what_that_passes_on(tmp_path):
    inner = macho(tmp_path / "libinner.dylib", name=str(tmp_path / "libinner.dylib"))
    outer = macho(tmp_path / "libouter.dylib", source=OTHER, flags=["-reexport_library", inner])
    source = "int f(void); int g(void) { return f(); }"
    macho(tmp_path / "core.so", "bundle", source=source, needs=[outer], rpaths=["@loader_path"])
    assert fixers.check(tmp_path).errors == ()
    macho(tmp_path / "libouter.dylib", source=OTHER, needs=[inner])
    [error] = fixers.check(tmp_path).errors
    assert (error.kind, "libouter.dylib, which lacks the symbol _f" in error.message) == ("missing-symbol", True)


@pytest.mark.parametrize(("symbol", "severity"), [("_ZN6engine4workEv", "errors"), ("PQconnectdb", "warnings")])
def test_a_mach_o_module_that_was_never_linked_to_its_library(tmp_path, symbol, severity):
    """A plain C name might be in a system library that something else has loaded."""
    macho(tmp_path / "core.so", "bundle", source=f"int {symbol}(void); int g(void) {{ return {symbol}(); }}")
    [finding] = getattr(fixers.check(tmp_path), severity)
    assert (finding.kind, "never linked" in finding.remedy) == ("missing-symbol", True)


def test_a_module_that_is_named_for_another_python(env, site):
    core = extension(site, "demo.core").rename(site / "demo/core.cpython-38-x86_64-linux-gnu.so")
    error = the_error(env)
    assert (error.kind, f"Python 3.8, where this is Python {VERSION}" in error.message) == ("other-python", True)
    assert "`pip install --force-reinstall demo`" in error.remedy

    shutil.copy(core, site / f"demo/core{sysconfig.get_config_var('EXT_SUFFIX')}")
    report = fixers.check(env)
    assert (run_python(env, "import demo.core").stderr, report.errors, report.warnings) == ("", (), ())


def test_a_module_for_the_stable_abi_of_a_later_python(env, site):
    extension(site, "demo.core", "PyFuture_Thing")
    error = the_error(env)
    assert (error.kind, "PyFuture_Thing" in error.message) == ("other-python", True)


def test_the_packages_of_an_earlier_python(env, site):
    extension(site, "demo.core")
    site.parent.rename(site.parent.with_name("python3.9"))
    error = the_error(env)
    assert (error.kind, error.files) == ("other-python", ("lib/python3.9/site-packages",))


@pytest.mark.parametrize("is_copied", [False, True])
def test_a_venv_whose_python_is_gone(env, is_copied):
    python = env / "bin/python"
    real = python.resolve()
    python.unlink()
    if is_copied:
        shutil.copy(real, python)
    else:
        python.symlink_to("/gone/bin/python3")
    (env / "pyvenv.cfg").write_text("home = /gone/bin\n")
    [error] = [error for error in fixers.check(env).errors if error.kind == "python-gone"]
    assert (error.files, "/gone/bin" in error.message) == (("bin/python",), True)
    assert f"`python{VERSION} -m venv --clear {env}`" in error.remedy


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="pandas 2.0.3 has no wheel for a later Python")
def test_pandas_for_numpy_1_really_fails_and_the_remedy_works(tmp_path):
    env = make_venv(tmp_path / "env")
    uv("pip", "install", "--python", env / "bin/python", "pandas==2.0.3", "numpy==2.3.5")
    assert "numpy.dtype size changed" in run_python(env, "import pandas").stderr
    [error] = fixers.check(env, module="pandas").errors
    uv(*error.remedy.split("`")[3].replace("'", "").split()[1:], "--python", env / "bin/python")
    assert (run_python(env, "import pandas").stderr, fixers.check(env).errors) == ("", ())


def test_wheels_for_numpy_1_and_2_are_told_apart(tmp_path):
    install_for_mac(tmp_path, "arm64", "cftime==1.6.3", "numexpr==2.10.2", "numpy==2.3.5")
    [error] = fixers.check(tmp_path).errors
    assert error.kind == "numpy-abi"
    assert error.message.endswith("cftime 1.6.3 was built for NumPy 1, and NumPy 2.3.5 is installed.")
    assert "`uv pip install --upgrade cftime`" in error.remedy
    assert "`uv pip install 'numpy<2'`" in error.remedy


def test_numpy_2_really_turns_away_a_module_that_asks_as_numpy_1s_header_does(tmp_path):
    env = make_venv(tmp_path / "env", "numpy==2.3.5")
    source = """
        void *PyImport_ImportModule(const char *), *PyObject_GetAttrString(void *, const char *);
        void *PyInit_core(void) {
            return PyObject_GetAttrString(PyImport_ImportModule("numpy.core._multiarray_umath"), "_ARRAY_API");
        }
    """
    elf(site_packages(env) / "demo/core.abi3.so", source)
    assert "compiled using NumPy 1.x" in run_python(env, "import demo.core").stderr
    assert kinds(fixers.check(env).errors) == ["numpy-abi"]


def torch_and_addon(site, tmp_path, torchs, addons, requires):
    """`torchs` and `addons` are C++ declarations of one function, as each was compiled."""

    def compiled(name, source, abi):
        options = [f"-D_GLIBCXX_USE_CXX11_ABI={abi}", "-fPIC", "-c", "-xc++", "-", "-o", tmp_path / name]
        run("c++", *options, input=f"#include <string>\n{source}")
        return tmp_path / name

    (declaration, abi), (expected, addons_abi) = torchs, addons
    library = elf(
        site / "torch/lib/libc10.so", needs=[compiled("torch.o", f"namespace c10 {{ {declaration} {{}} }}", abi)]
    )
    user = f'namespace c10 {{ {expected}; }} extern "C" {{ void *call = (void *) &c10::warn; }}'
    extension(site, "addon.core", needs=[compiled("addon.o", user, addons_abi), library], rpath="$ORIGIN/../torch/lib")
    write_metadata(site, "torch", version="2.5.1")
    write_metadata(site, "addon", requires=requires, tag="cp311-abi3-linux_x86_64")


@pytest.mark.parametrize("abi", [0, 1])
def test_a_module_for_torchs_other_cpp_abi(env, site, tmp_path, abi):
    declaration = "void warn(const std::string &)"
    torch_and_addon(site, tmp_path, (declaration, 1 - abi), (declaration, abi), ["torch"])
    error = the_error(env, "import addon.core")
    assert (error.kind, f"_GLIBCXX_USE_CXX11_ABI={abi}), and torch 2.5.1" in error.message) == ("torch-abi", True)
    assert "--no-build-isolation" in error.remedy


def test_a_module_for_another_torch(env, site, tmp_path):
    torch_and_addon(site, tmp_path, ("void warn(int)", 1), ("void warn(long)", 1), ["torch (==2.8.0)"])
    assert "undefined symbol" in run_python(env, "import addon.core").stderr
    errors = fixers.check(env).errors
    assert kinds(errors) == ["broken-requirement", "torch-abi"]
    assert all("`pip install torch==2.8.0`" in error.remedy for error in errors)


@pytest.mark.slow
def test_torchvision_beside_an_older_torch(tmp_path):
    install_for_mac(tmp_path, "arm64", "torch==2.5.1", "torchvision==0.23.0")
    errors = fixers.check(tmp_path).errors
    assert kinds(errors) == ["broken-requirement", "torch-abi"]
    assert all("`uv pip install torch==2.8.0`" in error.remedy for error in errors)


@pytest.mark.parametrize(
    ("requirement", "is_broken"),
    [
        ("Engine>=2", True),
        ("engine (<1.0,>0.5)", True),
        ("engine~=1.1", True),
        ('engine>=2; sys_platform == "linux" and python_version >= "3.8"', True),
        ("engine==1.*", False),
        ("engine[fast]>=1.0rc1", False),
        ('engine>=2; extra == "fast"', False),
        ('engine>=2; python_version < "3.8"', False),
        ('engine>=2; platform_release >= "1"', False),
        ("engine>=what", False),
        ("absent>=2", False),
    ],
)
def test_a_broken_requirement_that_no_link_depends_on_is_a_warning(env, site, requirement, is_broken):
    extension(site, "demo.core")
    write_metadata(site, "demo", requires=[requirement], tag="cp311-abi3-linux_x86_64")
    write_metadata(site, "engine")
    report = fixers.check(env)
    assert (report.errors, kinds(report.warnings)) == ((), ["broken-requirement"] if is_broken else [])
    assert all("engine 1.0 is installed" in warning.message for warning in report.warnings)


def test_the_quick_look_at_a_requirement_passes_nothing_that_packaging_would_not():
    lines = {line for each in metadata.distributions() for line in each.requires or ()}
    lines |= {f"x{sign}1.2" for sign in ("==", "!=", "<=", ">=", "<", ">", "~=", "===")}
    versions = ["0.9", "1", "1.2", "1.2.0", "1.2.post1", "1.2+cpu", "1.2rc1", "1.10", "2.0.0", "26.1", "1!0.5"]
    passed = [(line, version) for line in lines for version in versions if _plainly_holds(line, version)]
    assert len(passed) > 100
    assert [each for each in passed if not Requirement(each[0]).specifier.contains(each[1], prereleases=True)] == []


@pytest.mark.parametrize(
    ("wanted", "there", "words", "package"),
    [
        ("libcudart.so.11.0", "libcudart.so.12", "CUDA 11, where", "nvidia-cuda-runtime-cu11"),
        ("libcufft.so.11", "libcufft.so.12", "CUDA 12, where", "nvidia-cufft-cu12"),
    ],
)
def test_the_wrong_cuda_major(env, site, tmp_path, wanted, there, words, package):
    extension(site, "demo.core", needs=[elf(tmp_path / wanted)])
    elf(site / "nvidia/lib" / there)
    error = the_error(env)
    assert (error.kind, words in error.message, there in error.message) == ("cuda-major", True, True)
    assert f"`pip install {package}`" in error.remedy
