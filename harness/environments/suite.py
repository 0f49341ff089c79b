"""Runs a recipe's test suite in its environment, for `verify=full`. Nothing is remembered, so later damage shows."""

import fnmatch
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from harness.environments.environment import Environment
from harness.environments.installers import Installers
from harness.environments.recipe import Recipe, Suite
from harness.environments.sources import SOURCE_TREE, wheel_folder
from harness.environments.targets import Target
from harness.environments.variables import chosen_variables, with_inherited
from harness.frozen import Frozen
from harness.records.store import SUITE_LOG
from harness.system.cache import fill_once
from harness.system.hashing import hash_data
from harness.system.locations import cache_root
from harness.system.machine import usable_cores
from harness.system.supervise import run_tool

_NAMED_IN_REASON = 3


class SuiteResult(Frozen):
    """What a test suite showed."""

    verification: dict[str, Any]
    log: str
    # None if the build is proved.
    complaint: str | None


def run_suite(recipe: Recipe, environment: Environment, users: dict[str, str]) -> SuiteResult:
    """Runs the recipe's suite with pytest. `users` holds the variables of framework.env."""
    built = environment.lock.source if environment.lock else None
    tree = wheel_folder(built["build"]) / SOURCE_TREE if built else None
    in_source = recipe.verify.source_suite if tree and tree.exists() else None
    suite = in_source or recipe.verify.suite
    assert suite
    prefix, managed = environment.prefix, environment.lock is not None
    chosen = chosen_variables(recipe, prefix, environment.compiled_for(None), usable_cores(), users, managed=managed)
    # The tools lie apart, so that the environment stays what its lock says.
    chosen |= {"PYTHONPATH": str(_tools(suite, environment)), "PYTHONDONTWRITEBYTECODE": "1"}
    # The user's own habits for pytest could leave tests out.
    chosen |= {"PYTEST_ADDOPTS": "", "PYTEST_PLUGINS": ""}
    with tempfile.TemporaryDirectory() as scratch:
        report, work = Path(scratch, "report.xml"), Path(scratch, "work")
        shutil.copytree(tree, work, symlinks=True) if in_source and tree else work.mkdir()
        arguments = [word.replace("{recipe}", str(recipe.folder)) for word in suite.pytest]
        # No settings of a folder above the tests apply.
        (settings := Path(scratch, "pytest.ini")).touch()
        apart = ["-q", "-p", "no:cacheprovider", f"--junitxml={report}"]
        apart += [] if in_source else ["-c", str(settings), "--noconftest"]
        command: list[str | Path] = [environment.python, "-m", "pytest", *apart, *arguments]
        process_exit = run_tool(command, variables=with_inherited(chosen, prefix), seconds=suite.timeout, folder=work)
        results = _results(report)
    failing = sorted(name for name, result in results if result == "failed")
    known = [name for name in failing if any(_matches(name, each) for each in suite.known_failures)]
    counts = {kind: sum(result == kind for _, result in results) for kind in ("passed", "failed", "skipped")}
    what = {"level": "full", "method": "pytest", "command": shlex.join(["pytest", *suite.pytest]), "log": SUITE_LOG}
    verification = environment.verification | what | counts | {"failing": failing, "known_failures": known}
    complaint = None
    if new := [name for name in failing if name not in known]:
        named = ", ".join(new[:_NAMED_IN_REASON]) + (", ..." if len(new) > _NAMED_IN_REASON else "")
        complaint = f"{len(new)} of {len(results)} tests of {recipe.title} failed: {named}."
    elif process_exit.returncode not in (0, 1) or not counts["passed"]:
        how = "passed its time limit" if process_exit.stopped_for else f"ended with status {process_exit.returncode}"
        complaint = f"The test suite of {recipe.title} {how}, after {counts['passed']} passes."
    return SuiteResult(
        verification,
        process_exit.output,
        complaint and f"{complaint} See {SUITE_LOG}. If the cache was damaged, `env prune` has it built anew.",
    )


def _matches(name: str, pattern: str) -> bool:
    """Tells whether a pattern fits a test's name or its end. Brackets match themselves, as names have them."""
    return fnmatch.fnmatchcase(name, "*" + pattern.replace("[", "[[]"))


def _tools(suite: Suite, environment: Environment) -> Path:
    """Returns the folder of pytest and the suite's other packages, which are installed once."""

    def fill(folder: Path) -> None:
        # A tool's dependency must not shadow a package of the environment with another version.
        pins = [f"{wheel.name}=={wheel.version}" for wheel in environment.lock.wheels] if environment.lock else []
        Installers(Target.host(), "").add_wheels(suite.wheels, environment.python, pins, target=folder / "packages")

    key = hash_data([suite.wheels, environment.python_version, environment.packages])[:12]
    return fill_once(cache_root() / "tools" / f"suite-{key}", fill) / "packages"


def _results(report: Path) -> list[tuple[str, str]]:
    """Reads each test's name and result from a JUnit report."""
    try:
        cases = ElementTree.parse(report).iter("testcase")
    except (OSError, ElementTree.ParseError):
        return []
    results = {}
    for case in cases:
        marks = {child.tag for child in case}
        name = "::".join(filter(None, [case.get("classname"), case.get("name")]))
        results[name] = "failed" if marks & {"failure", "error"} else "skipped" if "skipped" in marks else "passed"
    return list(results.items())
