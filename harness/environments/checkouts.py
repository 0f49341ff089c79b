"""Reads a git repository on this machine: its refs, its uncommitted changes and its commits' files."""

import os
import shutil
import subprocess
from pathlib import Path

from harness.environments.sources import git, git_variables
from harness.errors import BuildError, UsageError
from harness.system.credentials import without_credentials

SHALLOW_REMEDY = (
    "This is a shallow clone. Fetch the rest with `git fetch --unshallow origin '+refs/heads/*:refs/remotes/origin/*'`"
    ", or give actions/checkout `fetch-depth: 0`."
)


def work_tree_of(folder: Path) -> Path | None:
    """Returns the top of the git work tree that holds `folder`."""
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def is_shallow(root: Path) -> bool:
    """Tells whether the repository is a shallow clone."""
    return _git(root, "rev-parse", "--is-shallow-repository") == "true"


def tracks(root: Path, path: Path) -> bool:
    """Tells whether git tracks this file, or any in this folder."""
    return bool(_git(root, "--literal-pathspecs", "ls-files", "--", path))


def has_file(root: Path, commit: str, path: Path) -> bool:
    """Tells whether the commit has a file at this path."""
    return bool(_git(root, "--literal-pathspecs", "ls-tree", "--name-only", commit, "--", path))


def differs(root: Path, commit: str, path: Path, file: Path) -> bool:
    """Tells whether the commit has a file at this path whose content is not that of `file`."""
    stored = _git(root, "rev-parse", "-q", "--verify", f"{commit}:{path}", optional=True)
    return bool(stored) and stored != _git(root, "hash-object", f"--path={path}", "--", file, optional=True)


def find_commit(root: Path, ref: str) -> str | None:
    """Returns the commit that `ref` names, or None."""
    return _git(root, "rev-parse", "-q", "--verify", "--end-of-options", f"{ref}^{{commit}}", optional=True) or None


def require_commit(root: Path, ref: str) -> str:
    """Returns the commit that `ref` names. A remote's branch will do, since a CI checkout has no local ones."""
    remotes = sorted(_git(root, "remote").split(), key=lambda name: name != "origin")
    for name in (ref, *(f"refs/remotes/{remote}/{ref}" for remote in remotes)):
        if commit := find_commit(root, name):
            return commit
    remedy = SHALLOW_REMEDY if is_shallow(root) else "Fetch it, or correct project."
    raise UsageError(f"{root} has no branch, tag or commit '{ref}'. {remedy}")


def changed_paths(root: Path) -> list[Path]:
    """Lists the files that differ from HEAD, and the untracked ones that git doesn't ignore."""
    options = ("--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=none")
    entries = _git(root, "--no-optional-locks", "status", *options).split("\0")
    return [Path(entry[3:]) for entry in entries if entry]


def check_out(root: Path, commit: str, folder: Path) -> None:
    """Makes `folder` a repository at `commit`, with the history and tags that a version may be derived from.

    It borrows the objects of `root`. A clone would miss the remotes' branches, and fail on a partial clone.
    """
    folder.mkdir(parents=True, exist_ok=True)
    _git(folder, "init", "--quiet", "--template=")
    theirs, ours = root / _git(root, "rev-parse", "--git-common-dir"), folder / ".git"
    (ours / "objects/info/alternates").write_text(f"{theirs / 'objects'}\n")
    if (theirs / "shallow").exists():
        shutil.copyfile(theirs / "shallow", ours / "shallow")
    tags = _git(root, "for-each-ref", "--format=create %(refname) %(objectname)", "refs/tags")
    _git(folder, "update-ref", "--stdin", given=tags and f"{tags}\n")
    _git(folder, "update-ref", "--no-deref", "HEAD", commit)
    # The user's repository writes the files, since it alone can fetch what LFS or a partial clone still lacks.
    settings = ("-c", "core.splitIndex=false", "-c", "core.fsmonitor=false", "-c", "core.sparseCheckout=false")
    reading = ("read-tree", "-u", "--reset", "--no-recurse-submodules", commit)
    _git(root, *settings, f"--work-tree={folder}", *reading, index=ours / "index")
    _check_out_submodules(root, folder)


def _check_out_submodules(root: Path, folder: Path) -> None:
    listed = _git(folder, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"\.path$", optional=True)
    for path in (entry.partition("\n")[2] for entry in listed.split("\0") if entry):
        if not (commit := _git(folder, "rev-parse", "-q", "--verify", f"HEAD:{path}", optional=True)):
            continue
        if (root / path / ".git").exists() and find_commit(root / path, commit):
            check_out(root / path, commit, folder / path)
            continue
        # A submodule's URL may be relative to the origin's.
        origin = _git(root, "config", "remote.origin.url", optional=True) or str(root)
        _git(folder, "config", "remote.origin.url", without_credentials(origin))
        try:
            git("-C", folder, "submodule", "update", "--quiet", "--init", "--recursive", "--", path)
        except BuildError as error:
            raise BuildError(
                f"The submodule {path} can't be fetched. Run `git submodule update --init` in {root}.", error.log
            ) from None


def _git(
    folder: Path, *arguments: str | Path, optional: bool = False, given: str = "", index: Path | None = None
) -> str:
    """Returns git's whole output without its warnings, which a supervised tool's log would cut and mix."""
    variables = git_variables() | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        done = subprocess.run(
            ["git", "-C", folder, *arguments], input=os.fsencode(given), capture_output=True, env=variables
        )
    except FileNotFoundError:
        raise UsageError(f"{folder} is a git repository, and git is not installed. Install it.") from None
    if done.returncode != 0 and not optional:
        said = " ".join(without_credentials(done.stderr.decode(errors="replace")).split())[:400].rstrip(".")
        raise UsageError(f"git can't read {folder} ({said}). Mend that, and run again.")
    return os.fsdecode(done.stdout).removesuffix("\n") if done.returncode == 0 else ""
