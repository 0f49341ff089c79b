"""A fault is an error if something that a user imports or starts fails. The real import is the judge."""

import platform

import pytest

import fixers
from tests.support.binaries import elf
from tests.support.faulty import extension, kinds
from tests.support.installs import pack_wheel, run_python, write_metadata

OPEN = "import ctypes\n\ndef load():\n    return ctypes.CDLL(__path__[0] + '/libsolver.so')\n"


@pytest.fixture
def absent(tmp_path):
    return elf(tmp_path / "gone/libpaid.so")


def verdicts(env, module):
    """Whether the import works: really, by `check`, and by `check --import`."""
    return (
        run_python(env, f"import {module}").returncode == 0,
        fixers.check(env).ok,
        fixers.check(env, module=module).ok,
    )


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("source", "works"),
    [
        ("from . import _fast", False),
        ("from ._helper import *", False),
        ("if __package__:\n    from . import _fast", False),
        ("def load():\n    from . import _fast\nload()", False),
        ("import importlib\ndef load():\n    importlib.import_module('demo._fast')\nload()", False),
        ("try:\n    from . import _fast\nexcept ImportError as error:\n    raise RuntimeError('no') from error", False),
        ("try:\n    from . import _fast\nexcept ModuleNotFoundError:\n    pass", False),
        ("try:\n    from . import _fast\nexcept ImportError:\n    import _fast", False),
        ("try:\n    from . import _fast\nexcept (OSError, ImportError):\n    _fast = None", True),
        ("try:\n    from ._helper import *\nexcept Exception:\n    pass", True),
        (
            "try:\n    import demo._fast\n    ok = 1\nexcept ImportError:\n    ok = 0\nif ok:\n    import demo._fast",
            True,
        ),
        ("import contextlib\nwith contextlib.suppress(ImportError):\n    from . import _fast", True),
        ("def solve():\n    from . import _fast", True),
        ("TYPE_CHECKING = False\nif TYPE_CHECKING:\n    from . import _fast", True),
        ("try:\n    from . import _fast\nexcept OSError:\n    pass", False),
        ("try:\n    from . import _fast\nexcept ImportError:\n    _fast = None\nassert _fast", False),
        ("try:\n    from . import _fast\nexcept ImportError:\n    print('slow')\nsolve = _fast.solve", False),
        ("def fail():\n    raise SystemError\ntry:\n    from . import _fast\nexcept ImportError:\n    fail()", False),
        ("class Solver:\n    def __init__(self):\n        from . import _fast\nSolver()", False),
        ("from ._loader import load\nload()", False),
        ("from ._loader import load", True),
        ("import importlib\nimportlib.import_module(f'{__name__}._fast')", False),
        ("for name in ['_fast']:\n    __import__(__name__ + '.' + name)", False),
        ("try:\n    from ._fast import solve\nexcept ImportError:\n    def solve(): pass\nsolve()", True),
        ("import sys\nif sys.platform == 'win32':\n    from . import _fast", True),
        ("import sys\nif sys.version_info < (3, 8):\n    from . import _fast", True),
        ("import os\nif os.environ.get('DEMO_FAST'):\n    from . import _fast", True),
        ("import os\nif os.getpid():\n    if os.getcwd():\n        from . import _fast", False),
    ],
)
def test_how_a_package_imports_its_module_decides(env, site, absent, source, works):
    extension(site, "demo._fast", needs=[absent])
    (site / "demo/__init__.py").write_text(source + "\n")
    if "_helper" in source:
        (site / "demo/_helper.py").write_text("from . import _fast\n")
    if "_loader" in source:
        (site / "demo/_loader.py").write_text("def load():\n    from . import _fast\n")
    assert verdicts(env, "demo") == (works,) * 3
    report = fixers.check(env)
    assert kinds(report.errors + report.warnings) == ["missing-library"]


@pytest.mark.parametrize("user", ["demo.extra", "demo.wrapper"])
def test_a_public_part_that_fails_is_an_error_but_not_for_the_import_of_the_rest(env, site, absent, user):
    extension(site, "demo.extra" if user == "demo.extra" else "demo._extra", needs=[absent])
    if user == "demo.wrapper":
        (site / "demo/wrapper.py").write_text("from ._extra import *\n")
    assert verdicts(env, "demo") == (True, False, True)
    assert verdicts(env, user) == (False, False, False)
    assert fixers.check(env, module="demo").warnings == ()


@pytest.mark.parametrize(
    ("source", "works"),
    [
        ("import broken.core", False),
        ("try:\n    import broken.core\nexcept ImportError:\n    pass", True),
        ("import os\nif 'WANTED' in os.environ:\n    import broken.core", True),
        ("import os", True),
    ],
)
def test_one_import_is_followed_into_other_packages(env, site, absent, source, works):
    extension(site, "broken.core", needs=[absent])
    (site / "app.py").write_text(source + "\n")
    assert verdicts(env, "app") == (works, False, works)


def test_one_import_gains_nothing_from_what_another_would_have_loaded(env, site):
    library = elf(site / "base/libbase.so")
    extension(site, "base.core", needs=[library], runpath="$ORIGIN")
    extension(site, "addon.native", needs=[library])
    (site / "addon/feature.py").write_text("import base.core\nfrom . import native\n")
    assert verdicts(env, "addon.feature") == (True, True, True)
    assert verdicts(env, "addon.native") == (False, True, False)


def test_a_failed_attempt_leaves_no_library_behind(env, site, absent):
    shared = elf(site / "demo/libshared.so", needs=[absent])
    for name in ("tried", "needed"):
        extension(site, f"demo.{name}", needs=[shared], rpath="$ORIGIN")
    (site / "demo/__init__.py").write_text(
        "try:\n    import demo.tried\nexcept ImportError:\n    pass\nimport demo.needed\n"
    )
    assert verdicts(env, "demo") == (False, False, False)


@pytest.mark.parametrize(
    ("source", "has_module", "works"),
    [
        (OPEN + "load()", True, False),
        (OPEN + "load()", False, False),
        (OPEN + "try:\n    load()\nexcept OSError:\n    pass", False, True),
        (OPEN, True, True),
        ("", True, True),
    ],
)
def test_a_library_that_nothing_links_matters_if_an_import_opens_it(env, site, absent, source, has_module, works):
    elf(site / "demo/libsolver.so", needs=[absent])
    if has_module:
        extension(site, "demo.core")
    (site / "demo/__init__.py").write_text(source + "\n")
    assert verdicts(env, "demo") == (works,) * 3


def test_a_packages_plug_ins_make_one_warning(env, site, tmp_path):
    extension(site, "demo.core")
    for solver in ("one", "two", "gomp_made_up"):
        elf(site / f"demo/libdemo_{solver}.so", needs=[elf(tmp_path / f"lib{solver}.so")])
    elf(site / "demo/libdemo_hosted.so", "int from_the_host(void); int f(void) { return from_the_host(); }")
    report = fixers.check(env)
    [warning] = report.warnings
    assert (report.errors, len(warning.files), len(warning.libraries)) == ((), 3, 3)
    assert kinds(fixers.check(site / "demo/libdemo_one.so").errors) == ["missing-library"]


@pytest.mark.parametrize(
    ("program", "is_error"),
    [("demo/bin/tool", True), ("demo/bin/test_tool", False), ("demo/tests/tool", False), ("demo/libexec/named", True)],
)
def test_a_packages_program_is_an_error_if_it_is_there_to_be_started(env, site, absent, program, is_error):
    elf(site / program, "int main(void) { return 0; }", needs=[absent])
    (site / "demo/__init__.py").write_text("HELPER = 'libexec/named'\n")
    assert fixers.check(env).ok != is_error
    assert fixers.check(env, module="demo").ok


def test_a_wheel_of_libraries_alone_is_there_for_them(tmp_path, absent):
    helper = elf(tmp_path / "site/demo/libhelper.so")
    elf(tmp_path / "site/demo/libfirst.so", needs=[helper, absent], rpath="$ORIGIN")
    assert not fixers.check(pack_wheel(tmp_path / "site", "demo", f"linux_{platform.machine()}")).ok
    elf(tmp_path / "site/demo/libmain.so", needs=[helper], rpath="$ORIGIN")
    report = fixers.check(pack_wheel(tmp_path / "site", "demo", f"linux_{platform.machine()}"))
    assert (report.errors, kinds(report.warnings)) == ((), ["missing-library"])


def test_one_of_several_builds_is_enough(env, site, absent):
    for variant in ("mpich", "openmpi"):
        elf(site / f"demo/MPI.{variant}.abi3.so", needs=[absent])
    (site / "demo/__init__.py").write_text("import ctypes\nNAME, OPEN = 'MPI', ctypes.CDLL\n")
    assert [fixers.check(env, module=name).ok for name in ("demo", "demo.MPI", None)] == [True, False, False]
    elf(site / "demo/MPI.openmpi.abi3.so")
    assert (fixers.check(env, module="demo.MPI").ok, fixers.check(env).ok) == (True, True)


def test_a_private_module_that_only_compiled_code_can_import_is_a_warning(env, site):
    extension(site, "demo._bridge", "lent_by_torch")
    (site / "demo/__init__.py").write_text("VERSION = 1\n")
    assert not fixers.check(env).ok
    extension(site, "demo._core")
    (site / "demo/__init__.py").write_text("from . import _core\n")
    assert (verdicts(env, "demo"), kinds(fixers.check(env).warnings)) == ((True,) * 3, ["missing-symbol"])


def test_another_programs_plug_in_is_no_python_module(env):
    elf(env / "lib/plpgsql.so", "int pfree(void); int f(void) { return pfree(); }")
    report = fixers.check(env)
    assert (report.files_checked, report.errors, report.warnings) == (1, (), ())


def test_to_name_a_module_is_not_to_open_it(env, site, absent):
    extension(site, "demo.jit", needs=[absent])
    (site / "demo/__init__.py").write_text("from ctypes import CDLL\n__all__ = ['jit']\n")
    assert verdicts(env, "demo") == (True, False, True)


def test_a_top_level_module_that_its_distribution_only_tries(env, site, absent):
    extension(site, "_speedups", needs=[absent])
    (site / "demo").mkdir()
    (site / "demo/__init__.py").write_text("try:\n    import _speedups\nexcept ImportError:\n    pass\n")
    record = write_metadata(site, "demo")
    record.write_text(record.read_text() + "_speedups.abi3.so,,\n")
    assert verdicts(env, "demo") == (True, True, True)


def test_a_source_that_cannot_be_parsed_counts_as_far_as_it_can_be_read(env, site, absent):
    extension(site, "demo._fast", needs=[absent])
    (site / "demo/__init__.py").write_bytes(b"if True:\n    from . import _fast\n\xff\0 what ? !\n")
    assert not fixers.check(env).ok


def test_the_command_answers_for_one_import_and_can_prove_it(env, site, absent, cli):
    extension(site, "broken.core", needs=[absent])
    extension(site, "demo.core")
    done = cli("check", env, "--import", "demo.core", "--python", env / "bin/python")
    assert (done.returncode, f"`import demo.core` in {env}: no errors" in done.words) == (0, True)
    assert "1 of 1 module imported" in done.words
    assert cli("check", env, "--import", "broken.core").returncode == 1
    for name, words in (("nothing", "no module nothing"), ("scikit-learn", "not a module's name")):
        done = cli("check", env, "--import", name)
        assert (done.returncode, words in done.words) == (2, True)


@pytest.mark.parametrize("linked", ["demo", "demo/inner"])
def test_a_package_behind_a_symlink_is_not_passed_in_silence(env, site, tmp_path, absent, cli, linked):
    extension(site, "demo.inner.core", needs=[absent])
    (site / "demo/__init__.py").write_text("from .inner import core\n")
    (site / "other.py").touch()
    (site / linked).symlink_to((site / linked).rename(tmp_path / "project"))
    assert run_python(env, "import demo").returncode
    for module in (None, "demo"):
        assert kinds(fixers.check(env, module=module).warnings) == ["not-judged"]
    assert fixers.check(env, module="other").warnings == ()
    assert "no errors" not in cli("check", env).words


def test_a_library_that_forbids_dlopen_fails_unless_it_is_preloaded(env, site):
    library = elf(site / "demo/libearly.so", flags=["-Wl,-z,nodlopen"])
    extension(site, "demo.core", needs=[library], runpath="$ORIGIN")
    assert verdicts(env, "demo.core") == (False, False, False)
    assert f"LD_PRELOAD={library}" in fixers.check(env).errors[0].remedy
    preload = {"LD_PRELOAD": str(library)}
    assert (run_python(env, "import demo.core", **preload).stderr, fixers.check(env, env=preload).ok) == ("", True)


@pytest.mark.parametrize(
    ("source", "works"),
    [("from . import new", False), ("import ctypes\nctypes.CDLL(__path__[0] + '/new.abi3.so')", True)],
)
def test_a_renamed_module_can_be_opened_and_not_imported(env, site, source, works):
    extension(site, "demo.old").rename(site / "demo/new.abi3.so")
    (site / "demo/__init__.py").write_text(source + "\n")
    assert verdicts(env, "demo")[::2] == (works, works)


def test_a_library_that_pydll_opens_is_judged(env, site):
    (site / "demo.py").write_text("import ctypes\nctypes.PyDLL('libabsent.so.3')\n")
    assert verdicts(env, "demo") == (False, False, False)


def test_each_import_option_counts(env, site, absent, cli):
    extension(site, "broken.core", needs=[absent])
    extension(site, "sound.core")
    assert cli("check", env, "--import", "broken.core", "--import", "sound.core").returncode == 1
