"""Carries a recipe's variables into an export, so that the framework runs there as it did here."""

import shlex
from pathlib import Path

from harness.environments.lock import Lock
from harness.environments.recipe import Recipe
from harness.environments.repacking import Member, write_wheel
from harness.system.credentials import secrets_in

# Any export may hold one of these packages, through framework.packages.
_NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1", "NNCF_CI": "1", "ORT_DISABLE_TELEMETRY": "1"}
# The loader and Python read these before any module could set them.
_READ_AT_THE_START = ("LD_", "DYLD_", "PYTHON")
PACKAGE = "rigbench_variables"
_SETS_VARIABLES = '''\
"""Sets the variables that the framework was run with, at every start of this Python."""

import os
import sys

VARIABLES = {variables!a}
# These hold lists, with this separator. What the environment has already is added to them.
LISTS = {lists!a}

cache = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), {cache!a})
for name, template in VARIABLES.items():
    value = template.replace("{{prefix}}", sys.prefix).replace("{{cache}}", cache)
    given = os.environ.setdefault(name, value)
    if name in LISTS and not given.startswith(value):
        os.environ[name] = value + LISTS[name] + given
'''


def secret_variables(recipe: Recipe) -> list[str]:
    """Lists the recipe's variables that hold a secret, and so are not exported."""
    return [name for name, value in recipe.variables.items() if secrets_in(name, value)]


def variables_set_by_python(recipe: Recipe) -> dict[str, str]:
    """Returns the variables that the export's own wheel sets."""
    return {name: value for name, value in _variables(recipe).items() if not name.startswith(_READ_AT_THE_START)}


def shell_assignments(recipe: Recipe) -> list[str]:
    """Returns the commands that set the other variables, from the export's folder."""
    early = {
        name: shlex.quote(value) for name, value in _variables(recipe).items() if name.startswith(_READ_AT_THE_START)
    }
    # A value with braces is always put in single quotes.
    here = """'"$PWD"'"""
    return [
        f"export {name}={value.replace('{prefix}', f'{here}/env').replace('{cache}', f'{here}/cache')}"
        for name, value in early.items()
    ]


def _variables(recipe: Recipe) -> dict[str, str]:
    return _NO_TELEMETRY | {
        name: value for name, value in recipe.variables.items() if name not in secret_variables(recipe)
    }


def write_variables_wheel(recipe: Recipe, lock: Lock, folder: Path) -> Path:
    """Writes a wheel that sets the variables whenever its Python starts, so that nobody has to remember them."""
    variables, lists = variables_set_by_python(recipe), recipe.merged_variables
    info, wheel = f"{PACKAGE}-1.dist-info", folder / f"{PACKAGE}-1-py3-none-any.whl"
    texts = {
        f"{PACKAGE}.py": _SETS_VARIABLES.format(
            variables=variables, lists=lists, cache=f"{recipe.name}-{lock.version}"
        ),
        # Python reads these files in the order of their names, and a package's own may import the framework.
        f"00-{PACKAGE}.pth": f"import {PACKAGE}\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {PACKAGE}\nVersion: 1\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    write_wheel(wheel, info, [Member(name, text.encode()) for name, text in texts.items()])
    return wheel
