"""Holds `check`'s verdicts on an environment against really importing each of its packages.

To see them for any environment: python -m tests.support.agreement ENV
"""

import functools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import fixers
from tests.support.binaries import run
from tests.support.installs import site_packages

QUIET = {"DO_NOT_TRACK": "1", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1"}


class Agreement(NamedTuple):
    packages: int
    failures: dict[str, str]  # package -> how its import ended
    missed: list[str]  # by `check --import`
    missed_by_whole: list[str]  # by `check` of the whole environment
    errors: int
    false_errors: list[str]


def failure_of(env, *command) -> str | None:
    with tempfile.TemporaryDirectory() as home:
        variables = {"HOME": home, "PATH": f"{env}/bin:/usr/bin:/bin", "OPENBLAS_NUM_THREADS": "1", **QUIET}
        done = subprocess.run(command, input="", capture_output=True, text=True, env=variables, cwd=home, timeout=600)
    last_words = " ".join(done.stderr.strip().splitlines()[-1:])
    return f"{done.returncode}: {last_words[:200]}" if done.returncode else None


@functools.cache
def import_failure(env, module) -> str | None:
    return failure_of(env, Path(env, "bin/python"), "-Ic", f"import {module}, os; os._exit(0)")


def native_packages(site) -> list[str]:
    """The public top-level packages and modules that hold native code."""
    tops = {path.relative_to(site).parts[0] for path in site.rglob("*.so*")}
    names = {top.partition(".")[0] for top in tops if top.endswith(".so") or (site / top / "__init__.py").exists()}
    return sorted(name for name in names if name.isidentifier() and not name.startswith("_"))


def public_name(path) -> str:
    """The import that a user would write for a module: its own, or its nearest public package's."""
    parts = [*path.parts[:-1], path.name.partition(".")[0]]
    return ".".join([parts[0], *takewhile(lambda part: not part.startswith("_"), parts[1:])])


def is_confirmed(env, site, error) -> bool:
    """Whether a public import in one of the error's packages fails, or one of its programs doesn't start."""
    files = [Path(env, name) for name in error.files]
    if any(file.parent.name == "bin" and "not found" in run("ldd", file) for file in files):
        return True
    inner = [file.relative_to(site) for file in files if file.is_relative_to(site)]
    tops = {path.parts[0].partition(".")[0].partition("-")[0] for path in inner}
    modules = [path.relative_to(site) for top in sorted(tops) for path in sorted((site / top).rglob("*.so"))]
    names = [public_name(path) for path in (*inner, *modules) if not path.name.startswith("lib")]
    return any(import_failure(env, name) for name in dict.fromkeys([*tops, *names]))


def agreement(env) -> Agreement:
    site = site_packages(env)
    names = native_packages(site)
    with ThreadPoolExecutor(2) as pool:
        endings = dict(zip(names, pool.map(lambda name: import_failure(env, name), names), strict=True))
    failures = {name: ending for name, ending in endings.items() if ending}
    alone = {name: fixers.check(env, env={}, module=name).errors for name in names}
    whole = fixers.check(env, env={}).errors
    blamed = {file for error in whole for file in error.files}
    false_errors = [
        f"import {name}: {errors[0].message}" for name, errors in alone.items() if errors and name not in failures
    ]
    false_errors += [error.message for error in whole if not is_confirmed(env, site, error)]
    return Agreement(
        packages=len(names),
        failures=failures,
        missed=[name for name in failures if not alone[name]],
        missed_by_whole=[
            name
            for name in failures
            if not any(f"site-packages/{name}/" in file for file in blamed)
            and blamed.isdisjoint(file for error in alone[name] for file in error.files)
        ],
        errors=len(whole),
        false_errors=false_errors,
    )


if __name__ == "__main__":
    for field, value in agreement(Path(sys.argv[1]).resolve())._asdict().items():
        lines = [f"{name}: {words}" for name, words in value.items()] if isinstance(value, dict) else value
        print(f"{field}: {value}" if isinstance(value, int) else "\n  ".join([f"{field}: {len(value)}", *lines]))
