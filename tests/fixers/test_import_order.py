"""A module without an rpath works if something has loaded its library. The real import is the judge."""

import pytest

import fixers
from tests.support.binaries import elf
from tests.support.faulty import extension
from tests.support.installs import make_venv, run_python, site_packages

OPEN = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {}))\n"


@pytest.fixture
def env(tmp_path):
    env = make_venv(tmp_path / "env")
    site = site_packages(env)
    library = elf(site / "base/lib/libbase.so")
    extension(site, "base.core", "f", needs=[library], runpath="$ORIGIN/lib")
    extension(site, "addon.native", "f", needs=[library])
    (site / "base/__init__.py").write_text("from base.core import *\n")
    return env


@pytest.mark.parametrize(
    ("source", "works"),
    [
        ("import base\nfrom . import native", True),
        ("import os, base as b\nimport addon.native", True),
        ("import os; import base", True),
        ("from base import (\n    core,  # the extension\n)", True),
        ("try:\n    import base\nexcept ImportError:\n    pass", True),
        ("from .helper import *", True),
        ("def set_up(\n):\n    import base\nset_up()", True),
        ("def load():\n    import base\ndef set_up():\n    return load()\nif True:\n    done = set_up()", True),
        ("def set_up():\n    import base\nfrom . import native\nset_up()", False),
        ("def load():\n    import base\ndef later():\n    load()\n    later()", False),
        ("from . import native\nimport base", False),
        ("", False),
        ("# import base", False),
        ('"""\nimport base\n"""', False),
        ("def later(\n    a,\n):\n    import base", False),
        ("from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import base", False),
    ],
)
def test_what_the_package_imports_first_counts(env, source, works):
    (site_packages(env) / "addon/helper.py").write_text("import addon\nimport base\n")
    (site_packages(env) / "addon/__init__.py").write_text(source + "\n")
    assert (run_python(env, "import addon.native").returncode == 0) == works
    result = fixers.fix(env)
    assert (result.found.ok, result.found.warnings, len(result.repairs)) == (works, (), 0 if works else 1)
    assert run_python(env, "import addon.native").returncode == 0


def test_a_library_that_is_opened_first_counts(env):
    (site_packages(env) / "base/__init__.py").write_text(OPEN.format('"lib/libbase.so"'))
    (site_packages(env) / "addon/__init__.py").write_text("import base\n")
    assert run_python(env, "import addon.native").returncode == 0
    assert fixers.check(env).ok


def test_a_module_that_is_only_imported_through_another(env):
    (site_packages(env) / "addon/feature.py").write_text("import base\nfrom . import native\n")
    assert run_python(env, "import addon.feature").returncode == 0
    assert fixers.check(env).ok
