"""Lists the releases or commits of a framework or a project that lie between two ends, oldest first."""

import functools
import os
import re
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.version import Version

from harness.config.values import folder_and_ref
from harness.environments.checkouts import SHALLOW_REMEDY, is_shallow, require_commit
from harness.environments.download_failures import INDEX_SETTING, explain_download
from harness.environments.projects import repository_of
from harness.environments.recipe import Recipe
from harness.environments.sources import git, url_and_ref
from harness.errors import BuildError, DownloadError, UsageError
from harness.system.credentials import without_credentials
from harness.system.supervise import run_tool

# An index lists releases for one Python at a time. These two and the recipe's own cover old and new releases.
_OUTER_PYTHONS = ("3.8", "3.13")
_LISTING_S = 120


class Revision(NamedTuple):
    """One release or commit in a range."""

    # Of framework.version, framework.source or project.
    value: str
    name: str
    commit: str | None = None
    subject: str | None = None


def releases_between(recipe: Recipe, old: str, new: str) -> list[Revision]:
    """Lists the last patch of each series from `old` to `new`, or every patch if an end names a patch."""
    published = _published_releases(recipe)
    first, last = (_release_named(each, published, recipe) for each in (old, new))
    _require_order(f"framework.version={new}..{old}", old, new, is_same=first == last, is_reversed=first > last)
    depth = max(2, old.count(".") + 1, new.count(".") + 1)
    by_series = {each.release[:depth]: each for each in published if first <= each <= last}
    return [Revision(str(each), str(each)) for each in sorted({first, *by_series.values()})]


def _release_named(written: str, published: list[Version], recipe: Recipe) -> Version:
    named = [each for each in published if written == "latest" or f"{each}.".startswith(f"{written}.")]
    if not named:
        raise UsageError(
            f"{recipe.title} has no release {written}. Name one from {published[0]} to {published[-1]}, or latest."
        )
    return named[-1]


def _published_releases(recipe: Recipe) -> list[Version]:
    requirements = [*recipe.wheels, *(wheel for release in recipe.releases for wheel in release.wheels)]
    requirements += [f"{recipe.build.sdist}=={{version}}"] if recipe.build.sdist else []
    if not (own := next((each for each in requirements if "{version}" in each), None)):
        raise UsageError(f"{recipe.title} has no releases on the Python index. Use framework.source=URL@OLD..NEW.")
    package = Requirement(own.replace("{version}", "1")).name
    pythons = {*_OUTER_PYTHONS, *(release.python for release in recipe.releases)}

    def listing(python: str) -> str:
        question = ["index", "versions", package, f"--python-version={python}", "--ignore-requires-python"]
        command = [sys.executable, "-P", "-m", "pip", *question, "--no-input", "--disable-pip-version-check"]
        # A `quiet` in pip.conf would hide the answer.
        return run_tool(command, variables=os.environ | {"PIP_QUIET": "0"}, seconds=_LISTING_S).output

    with ThreadPoolExecutor() as pool:
        output = without_credentials("\n".join(pool.map(listing, pythons)))
    lines = re.findall(r"^Available versions: (.*)$", output, re.MULTILINE)
    if not lines:
        cause = explain_download(output, INDEX_SETTING) or f"the index lists no {package}. Check {INDEX_SETTING}."
        raise DownloadError(f"The releases of {recipe.title} are not known: {cause}")
    return sorted({Version(each) for line in lines for each in line.split(", ")})


def commits_between(source_at_old: str, new: str) -> list[Revision]:
    """Lists a source's commits along the first parents, so that a merged branch is one step."""
    url, old = url_and_ref(source_at_old)
    if not old:
        raise UsageError("A range of commits needs a repository and both ends: framework.source=URL@OLD..NEW.")
    shown = without_credentials(url)
    with tempfile.TemporaryDirectory() as clone:

        def commit_of(ref: str) -> str:
            question = ("rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}")
            if not (found := git("-C", clone, *question, optional=True)):
                raise UsageError(f"{shown} has no branch, tag or commit '{ref}'. Correct framework.source.")
            return found

        try:
            git("clone", "--quiet", "--bare", "--filter=tree:0", "--", url, clone)
        except BuildError as error:
            raise UsageError(str(error)) from None
        return _first_parents(Path(clone), url, (old, new), commit_of)


def project_commits_between(project_at_old: str, new: str) -> list[Revision]:
    """Lists a project's commits in the same way. The ends are read in its own repository, as `project` reads them."""
    folder, old = folder_and_ref(project_at_old)
    if not old:
        raise UsageError("A range of commits needs a folder and both ends: project=DIR@OLD..NEW.")
    root = repository_of(folder)
    return _first_parents(root, str(folder), (old, new), functools.partial(require_commit, root))


def _first_parents(
    repository: Path, location: str, ends: tuple[str, str], commit_of: Callable[[str], str]
) -> list[Revision]:
    """Lists the commits from one end to the other, both included. `commit_of` looks an end up."""

    def log(*which: str) -> list[str]:
        # Through a file, since only so much of a tool's output is kept.
        with tempfile.NamedTemporaryFile("r", encoding="utf-8", errors="replace") as listed:
            options = ("--no-show-signature", "--format=%H %s", f"--output={listed.name}")
            git("-C", repository, "log", *options, *which, "--")
            return listed.read().splitlines()

    (old, new), (first, last) = ends, map(commit_of, ends)
    base = git("-C", repository, "merge-base", first, last, optional=True)
    _require_order(f"@{new}..{old}", old, new, is_same=first == last, is_reversed=base == last)
    if not base and is_shallow(repository):
        raise UsageError(f"The commits between {old} and {new} are missing. {SHALLOW_REMEDY}")
    if base != first:
        raise UsageError(f"{new} doesn't descend from {old}. Start from a commit that both have, or use `versus`.")
    lines = [*log("-1", first), *log("--first-parent", "--reverse", f"{first}..{last}")]
    commits = (line.partition(" ") for line in lines if re.match(r"[0-9a-f]{40}( |$)", line))
    return [Revision(f"{location}@{commit}", commit[:12], commit, subject) for commit, _, subject in commits]


def _require_order(swapped: str, old: str, new: str, *, is_same: bool, is_reversed: bool) -> None:
    if is_same:
        raise UsageError(f"The ends {old} and {new} are the same. Name an older and a newer one.")
    if is_reversed:
        raise UsageError(f"{old} is newer than {new}. Put the older end first, as in {swapped}.")
