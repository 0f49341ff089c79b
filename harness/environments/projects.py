"""Pins the user's own Python project to a commit and the changes since, and copies it out for a build."""

import contextlib
import os
import re
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from harness.config.values import folder_and_ref
from harness.environments import checkouts
from harness.environments.sources import copy_files, file_content, source_files
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.system.cache import fill_once, hold
from harness.system.hashing import hash_data
from harness.system.locations import cache_root

PROJECT_FILES = ("pyproject.toml", "setup.py")
# What Rigbench leaves in any store, and what Python and setuptools leave in a tree. A stale build/lib would be packed.
_GENERATED = re.compile(
    r"(^|/)(\d{8}-\d{6}-[0-9a-f]{6}/|\.probe-\w+$|\.claims/|__pycache__/|[^/]+\.egg-info/"
    r"|build/(lib/|(lib|temp|bdist)\.[^/]+/))"
)


class Project(Frozen):
    """A project's content as it was when the call began."""

    folder: Path
    ref: str | None
    # What is copied for a build: the whole repository, since a project in a subfolder may use files above it.
    root: Path
    # None outside a repository, where every file counts as a change.
    commit: str | None
    # By path from the root, the content of each file that differs from the commit's. None is a deleted file.
    changes: dict[str, object]
    # The files that the call itself writes in the tree, which are no changes.
    left_out: tuple[Path, ...] = ()

    @property
    def subfolder(self) -> Path:
        return self.folder.relative_to(self.root)

    @property
    def identity(self) -> str:
        """The commit, where that says it all, and otherwise a hash."""
        if self.commit and not self.changes and self.folder == self.root:
            return self.commit
        return hash_data([self.commit, self.subfolder, self.changes])

    @property
    def label(self) -> str:
        ref = self.ref[:12] if self.ref and self.ref == self.commit else self.ref
        return self.folder.name + (f"@{ref}" if ref else "")

    @property
    def pinned(self) -> str:
        """The value of `project` that gives this very content again."""
        return f"{self.folder}@{self.commit}" if self.commit and not self.changes else str(self.folder)

    def has_another_version(self, path: Path, file: Path) -> bool:
        """Tells whether it has a file at this path from the root whose content is not that of `file`."""
        if self.ref and self.commit:
            return checkouts.differs(self.root, self.commit, path, file)
        return _content(self.root / path) not in (None, _content(file))

    def copy_to(self, folder: Path) -> None:
        """Copies the root as it was when the call began."""
        if self.commit:
            checkouts.check_out(self.root, self.commit, folder)
        for name in self.changes:
            if (old := folder / name).is_symlink() or old.is_file():
                old.unlink()
            else:
                shutil.rmtree(old, ignore_errors=True)
        copy_files(self.keep_changes(), self._present, folder)

    @property
    def _present(self) -> list[Path]:
        return [Path(name) for name, content in self.changes.items() if content]

    def keep_changes(self) -> Path:
        """Copies the changed files into the cache, so that the user can go on editing. Returns their folder."""

        def fill(folder: Path) -> None:
            with contextlib.suppress(FileNotFoundError):
                copy_files(self.root, self._present, folder / "tree")
            for file in self._present:
                if _content(folder / "tree" / file) != self.changes[str(file)]:
                    raise UsageError(
                        f"{self.root / file} has changed since this call began. Run it again when the edits are "
                        "done, or add the file to .gitignore."
                    )

        hold(cache_root() / "files")
        return fill_once(cache_root() / "files" / f"changes-{hash_data(self.changes)[:24]}", fill) / "tree"


def pin_project(written: str, reports: Collection[Path] = ()) -> Project:
    """Settles what `written`, as `values.project` leaves it, stands for now. The call itself writes the `reports`."""
    folder, ref = folder_and_ref(written)
    is_project = any((folder / name).is_file() for name in PROJECT_FILES)
    if ref:
        root = repository_of(folder)
        commit = checkouts.require_commit(root, ref)
        # A commit from before the project had its files only fails to build, so that `bisect` steps over it.
        if not (is_project or any(checkouts.has_file(root, commit, folder / name) for name in PROJECT_FILES)):
            raise UsageError(no_project(str(folder)))
        return Project(folder, ref, root, commit, {})
    if not is_project:
        raise UsageError(no_project(str(folder)))
    work_tree = checkouts.work_tree_of(folder)
    head = checkouts.find_commit(work_tree, "HEAD") if work_tree and checkouts.tracks(work_tree, folder) else None
    root = work_tree if work_tree and head else folder
    files = sorted(set(_changed_files(root) if head else source_files(root)))
    written_here = {each.resolve() for each in reports} | {root / file for file in files if _is_our_output(root / file)}
    sources = [file for file in files if root / file not in written_here and is_source(root, file)]
    try:
        changes = {str(file): _content(root / file) for file in sources}
    except PermissionError as error:
        raise UsageError(f"{error.filename} can't be read. Make it readable, or add it to .gitignore.") from None
    left_out = tuple(sorted(each for each in written_here if each.is_relative_to(root)))
    project = Project(folder, None, root, head, changes, left_out)
    project.keep_changes()
    return project


def repository_of(folder: Path) -> Path:
    """Returns the top of the git work tree that holds `folder`, which must lie in one."""
    if not (root := checkouts.work_tree_of(folder)):
        raise UsageError(f"{folder} is in no git repository, so it has no commits. Leave out the @ and what follows.")
    return root


def no_project(name: str) -> str:
    """Returns the message for a folder that is no Python project."""
    return (
        f"{name} is no Python project: it has neither {' nor '.join(PROJECT_FILES)}. "
        "Give project the folder that has one, or add a pyproject.toml."
    )


def is_source(root: Path, file: Path) -> bool:
    """Tells whether a file, by its path from `root`, is the user's work and not of a store, a build or a venv."""
    if _GENERATED.search(str(file)) or (root / file).is_relative_to(cache_root()):
        return False
    folders = (root / each for each in file.parents[:-1])
    return not any((each / "pyvenv.cfg").exists() or (each / "conda-meta").exists() for each in folders)


def _changed_files(root: Path) -> Iterator[Path]:
    for path in checkouts.changed_paths(root):
        inside = root / path
        if inside.is_symlink() or not (inside / ".git").exists():
            yield path
        elif checkouts.tracks(root, path):
            # A submodule is replaced as a whole. Any other repository in the tree, such as a worktree, is left out.
            yield from (path, *(path / file for file in source_files(inside)))


def _content(file: Path) -> object:
    return file_content(file) if file.is_symlink() or file.is_file() else None


def _is_our_output(file: Path) -> bool:
    """Tells whether the shell sends this call's stdout or stderr to the file."""
    with contextlib.suppress(OSError):
        return any(os.path.samestat(file.stat(), os.fstat(stream)) for stream in (1, 2))
    return False
