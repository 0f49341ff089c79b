"""Proves that an environment works: one that Rigbench built, or the user's own, which is never changed."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import fixers
from harness.environments.environment import Environment, compiled_for
from harness.environments.recipe import Recipe
from harness.environments.targets import release_of
from harness.environments.variables import chosen_variables, with_inherited
from harness.errors import LoadError, UsageError
from harness.system.hashing import hash_data
from harness.system.locations import cache_root
from harness.system.supervise import run_tool
from harness.system.text import last_line

_IMPORT_SECONDS = 600
_MARK = "rigbench-probe "
_PROBE = f"""
import json, platform, sys
facts = dict(prefix=sys.prefix, version=platform.python_version())
if sys.version_info >= (3, 8):
    import importlib.metadata, importlib.util
    found = importlib.util.find_spec(sys.argv[1].partition(".")[0])
    every = reversed(list(importlib.metadata.distributions()))
    facts.update(module=found and found.origin, packages=dict((each.metadata["Name"], each.version) for each in every))
print({_MARK!r} + json.dumps(facts))
"""


def probe_variables(
    recipe: Recipe, prefix: Path, compile_cache: Path, users: Mapping[str, str] | None = None, *, managed: bool = True
) -> dict[str, str]:
    """Returns all the variables for a short process in a framework's Python, such as its import."""
    chosen = chosen_variables(recipe, prefix, compiled_for(compile_cache, None), 1, users or {}, managed=managed)
    return with_inherited(chosen, prefix)


def verify_import(
    recipe: Recipe, python: Path, variables: Mapping[str, str], broken: list[str], log: str = ""
) -> dict[str, Any]:
    """Runs the recipe's quick check, which decides: what the fixers find `broken` may be a part that no run loads."""
    statement = recipe.quick_check
    process_exit = run_tool([python, "-c", statement], variables=variables, seconds=_IMPORT_SECONDS)
    if process_exit.returncode != 0:
        said = last_line(process_exit.output, f"it ended with status {process_exit.returncode}")
        remedy = broken[0] if broken else f"Check what is installed for {python}."
        raise LoadError(f"`{statement}` failed: {said.rstrip('.')}. {remedy}", log + process_exit.output)
    return quick_verification("import", statement, broken)


def quick_verification(method: str, command: str, unmended: list[str]) -> dict[str, Any]:
    """Returns the record's `verification` for a quick check that passed."""
    what = {"level": "quick", "method": method, "command": command}
    results: dict[str, Any] = {"passed": 1, "failed": 0, "skipped": 0, "failing": [], "known_failures": [], "log": None}
    return what | results | {"broken": unmended, "unmended": unmended}


def examine_install(recipe: Recipe, python: Path, users: Mapping[str, str]) -> Environment:
    """Lists and verifies the install of this Python. `users` holds the variables of framework.env."""
    facts = _probe(recipe, python, users)
    prefix = Path(facts["prefix"])
    packages = {name.lower(): version for name, version in sorted(facts["packages"].items())}
    compile_cache = cache_root() / "compiled" / hash_data([python, packages])[:12]
    variables = probe_variables(recipe, prefix, compile_cache, users, managed=False)
    if not facts["module"]:
        raise LoadError(f"{python} has no module {recipe.module}. Install it there, or drop framework.python.")
    # A system's prefix is all of /usr, so there only the framework's own folder is checked.
    is_environment = (prefix / "pyvenv.cfg").exists() or (prefix / "conda-meta").exists()
    folder = prefix if is_environment else Path(facts["module"]).parent
    try:
        errors = fixers.check(folder, env=variables).errors
    except fixers.FixersError as error:
        raise LoadError(f"{folder} can't be checked: {error}") from None
    broken = [f"{finding.message} `python -m fixers fix {folder}` may mend that." for finding in errors]
    return Environment(
        prefix=prefix,
        python=python,
        compile_cache=compile_cache,
        python_version=facts["version"],
        lock=None,
        packages=packages,
        fixes=[],
        verification=verify_import(recipe, python, variables, broken),
        own_files=_hash_times(Path(facts["module"])),
    )


def _hash_times(module: Path) -> str:
    """Returns a hash of where a module's or a package's files lie, and of when they were last changed."""
    files = module.parent.rglob("*") if module.stem == "__init__" else [module]
    code = sorted(each for each in files if each.suffix in (".py", ".dylib") or ".so" in each.suffixes)
    return hash_data([(each, each.lstat().st_ctime_ns) for each in code])


def _probe(recipe: Recipe, python: Path, users: Mapping[str, str]) -> dict[str, Any]:
    """Asks a Python for its prefix, its version, its packages and the framework's file."""
    variables = with_inherited({"PYTHONDONTWRITEBYTECODE": "1", **users}, Path(os.devnull))
    output = run_tool([python, "-c", _PROBE, recipe.module], variables=variables, seconds=120).output
    for line in output.splitlines():
        if line.startswith(_MARK):
            facts: dict[str, Any] = json.loads(line.removeprefix(_MARK))
            if release_of(facts["version"]) < (3, 8):
                raise UsageError(f"framework.python={python} is Python {facts['version']}. Give 3.8 or newer.")
            return facts
    said = f" ({last_line(output)[:200]})" if output.strip() else ""
    raise UsageError(f"framework.python={python} does not run as a Python{said}. Give an environment's bin/python.")
