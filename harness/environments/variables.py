"""Chooses the variables that a framework's Python starts with."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from harness.environments.recipe import Recipe

_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# These would lead the framework's Python to the parent's packages.
_PARENTS_OWN = ("PYTHON", "VIRTUAL_ENV", "CONDA_", "__PYVENV_LAUNCHER__")
_OF_THE_SESSION = re.compile(r"HOME|USER|LOGNAME|PATH|(OLD)?PWD|TERM|TMPDIR|HOSTNAME|SHLVL|_|(SSH|XDG|SLURM)_\w+")
# It brings a launcher's job the secrets of the whole sweep, and a worker gets only those of its own point.
JOB_SECRETS = "RIGBENCH_JOB_SECRETS"


def chosen_variables(
    recipe: Recipe, prefix: Path, compile_cache: Path, threads: int, users: Mapping[str, str], *, managed: bool = True
) -> dict[str, str]:
    """Returns the variables that Rigbench sets: its own, then the recipe's, then the user's `framework.env`."""
    chosen = thread_variables(threads)
    chosen |= {"PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1", "PYTHONUTF8": "1"}
    # An install of the user's own may lie in their home. It may have no bytecode, and gets none written to it.
    chosen |= {"PYTHONNOUSERSITE": "1"} if managed else {"PYTHONPYCACHEPREFIX": str(compile_cache / "bytecode")}
    if managed and (prefix / "pyvenv.cfg").exists():
        # A recipe means the framework's prefix, where a layer's Python leads.
        prefix = (prefix / "bin" / "python").readlink().parents[1]
    for name, template in recipe.variables.items():
        chosen[name] = template.replace("{prefix}", str(prefix)).replace("{cache}", str(compile_cache))
    for name, value in users.items():
        separator = recipe.merged_variables.get(name)
        chosen[name] = f"{chosen[name]}{separator}{value}" if separator and name in chosen else value
    return chosen


def thread_variables(threads: int) -> dict[str, str]:
    """Returns the variables that give OpenMP and each BLAS this many threads."""
    return dict.fromkeys(_THREAD_VARIABLES, str(threads))


def is_inherited(name: str) -> bool:
    """Tells whether a framework's Python gets this variable of ours."""
    return name != JOB_SECRETS and not name.startswith(_PARENTS_OWN)


def is_login_variable(name: str) -> bool:
    """Tells whether a variable differs from one login to the next, and so only says where code runs."""
    return bool(_OF_THE_SESSION.fullmatch(name))


def with_inherited(chosen: Mapping[str, str], prefix: Path) -> dict[str, str]:
    """Returns the chosen variables over the inherited ones, with the prefix's programs first on PATH."""
    inherited = {name: value for name, value in os.environ.items() if is_inherited(name)}
    inherited["PATH"] = os.pathsep.join([str(prefix / "bin"), inherited.get("PATH", os.defpath)])
    return inherited | dict(chosen)
