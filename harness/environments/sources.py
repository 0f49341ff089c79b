"""Pins a framework's source to its content, copies it out for a build, and says where its wheel lies."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import BuildError
from harness.system.credentials import without_credentials
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root
from harness.system.supervise import run_tool, stall_advice

# In the folder of a build from source: its repairs, and a copy of the source for its test suite.
FACTS, SOURCE_TREE = "facts.json", "source"
# A git hook has these set, and they would lead every command to the hook's own repository.
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_NO_PROMPT = {"GIT_TERMINAL_PROMPT": "0"}
_NOT_SOURCE = (".git", "__pycache__", ".venv", ".tox")


@dataclass(frozen=True)
class Source:
    """A git repository, a folder, an sdist or a wheel, pinned to its content."""

    kind: str
    # A URL may hold credentials, so this is never shown as it is.
    location: str = field(repr=False)
    ref: str | None
    # The commit, or a hash of the content.
    identity: str

    @property
    def shown(self) -> str:
        return without_credentials(self.location)

    @property
    def label(self) -> str:
        """A short name, which is the same on every machine."""
        return re.split(r"[/:]", self.shown.rstrip("/"))[-1] + (f"@{self.ref}" if self.ref else "")

    @property
    def pinned(self) -> str:
        """The value of framework.source that gives this very content again."""
        if self.kind != "git":
            return self.shown
        return f"{'git+' if '://' in self.shown else ''}{self.shown}@{self.identity}"

    def copy_to(self, folder: Path) -> None:
        """Copies, checks out or unpacks the source's tree into `folder`."""
        if self.kind == "git":
            git("clone", "--quiet", "--no-checkout", "--", self.location, folder)
            git("-C", folder, "fetch", "--quiet", "origin", self.identity, optional=True)
            git("-C", folder, "checkout", "--quiet", "--detach", self.identity)
            git("-C", folder, "submodule", "update", "--quiet", "--init", "--recursive")
            git("-C", folder, "remote", "set-url", "origin", self.shown)
        elif self.kind == "folder":
            copy_files(Path(self.location), source_files(Path(self.location)), folder)
            self._require_unchanged(hash_folder(folder))
        else:
            _unpack(self.copy_file(folder.parent), folder)

    def copy_file(self, folder: Path) -> Path:
        """Copies the file of an sdist or a wheel into `folder`, and returns the copy."""
        copy = Path(shutil.copy(self.location, folder))
        self._require_unchanged(hash_file(copy))
        return copy

    def _require_unchanged(self, identity: str) -> None:
        if identity != self.identity:
            raise BuildError(f"{self.shown} has changed since this call began. Run it again when the edits are done.")


def pin_source(written: str) -> Source:
    """Settles what `written`, as `values.source` leaves it, stands for now."""
    if written.startswith("/") and (path := Path(written)).exists():
        if path.is_dir():
            return Source("folder", written, None, hash_folder(path))
        return Source("wheel" if path.suffix == ".whl" else "sdist", written, None, hash_file(path))
    url, ref = url_and_ref(written)
    return Source("git", url, ref, _commit_of(url, ref or "HEAD"))


def wheel_folder(key: str) -> Path:
    """Returns the folder in the cache of the build with this key."""
    return cache_root() / "wheels" / key


def wheel_in(folder: Path) -> Path:
    """Returns the one wheel in a build's folder."""
    wheels = sorted(folder.glob("*.whl"))
    if len(wheels) != 1 or wheels[0].name.count("-") < 4:
        found = ", ".join(wheel.name for wheel in wheels) or "none"
        raise BuildError(
            f"One wheel with a standard name is needed, and there is: {found}. Check the source and its build."
        )
    return wheels[0]


def url_and_ref(written: str) -> tuple[str, str | None]:
    """Splits a git source into its URL and its ref, if it has one."""
    url, _, fragment = written.removeprefix("git+").partition("#")
    # The ref follows an @ in the path. An @ before that ends the credentials.
    path_start = url.find("/", url.index("://") + 3) if "://" in url else url.find(":")
    path, _, ref = url[max(path_start, 0) :].partition("@")
    return url[: max(path_start, 0)] + path, ref or (fragment if "=" not in fragment else "") or None


def _commit_of(url: str, ref: str) -> str:
    if _COMMIT.fullmatch(ref):
        return ref
    listed = git("ls-remote", "--", url, ref, f"{ref}^{{}}")
    commits = {name: commit for commit, name in re.findall(r"^([0-9a-f]{40})\t(.*)$", listed, re.MULTILINE)}
    for name in (f"refs/heads/{ref}", f"refs/tags/{ref}^{{}}", f"refs/tags/{ref}", f"{ref}^{{}}", ref):
        if name in commits:
            return str(commits[name])
    if re.fullmatch(r"[0-9a-f]{4,39}", ref):
        with tempfile.TemporaryDirectory() as scratch:
            git("clone", "--quiet", "--bare", "--", url, scratch)
            if commit := git("-C", scratch, "rev-parse", "--quiet", "--verify", f"{ref}^{{commit}}", optional=True):
                return commit
    raise BuildError(f"{without_credentials(url)} has no branch, tag or commit '{ref}'. Correct framework.source.")


def git_variables() -> dict[str, str]:
    """Returns the variables under which git asks nothing, and reads the repository that it is told to."""
    return {name: value for name, value in os.environ.items() if name not in HOOK_VARIABLES} | _NO_PROMPT


def git(*arguments: str | Path, optional: bool = False) -> str:
    """Runs git under supervision, and returns its output. An `optional` command that fails returns nothing."""
    process_exit = run_tool(["git", *arguments], variables=git_variables(), downloads=True)
    output = without_credentials(process_exit.output)
    if process_exit.stopped_for == "stall":
        raise BuildError(f"git failed: {stall_advice()}", output)
    if process_exit.returncode != 0 and not optional:
        said = " ".join(output.split())[:300].rstrip(".")
        raise BuildError(f"git failed ({said}). Check framework.source, and your access to it.", output)
    return process_exit.output.strip() if process_exit.returncode == 0 else ""


def copy_files(origin: Path, files: Iterable[Path], folder: Path) -> None:
    """Copies files by their paths from `origin`. Links stay links."""
    for file in files:
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(origin / file, folder / file, follow_symlinks=False)


def source_files(folder: Path) -> list[Path]:
    """Lists a folder's files. What git ignores is no source, so that an old build there changes nothing."""
    ignored: set[Path] = set()
    if (folder / ".git").exists():
        listing = ("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
        ignored = {folder / name.strip() for name in git("-C", folder, *listing, optional=True).split("\0")}

    def walk(inside: Path) -> Iterator[Path]:
        for entry in sorted(inside.iterdir()):
            if entry.name in _NOT_SOURCE or entry in ignored:
                continue
            if entry.is_symlink() or entry.is_file():
                yield entry.relative_to(folder)
            elif entry.is_dir() and not _holds_records(entry):
                yield from walk(entry)

    return list(walk(folder))


def _holds_records(folder: Path) -> bool:
    """Tells whether a folder is the default store, which lies in the source if the user runs from there."""
    return folder.name == "outputs" and not any(each.is_file() for each in folder.iterdir())


def file_content(file: Path) -> object:
    """Returns what a build can tell of a file: a link's target, or its hash and whether it is executable."""
    return str(file.readlink()) if file.is_symlink() else (hash_file(file), bool(file.stat().st_mode & 0o100))


def hash_folder(folder: Path) -> str:
    """Returns the hash of a folder's source files."""
    return hash_data([(str(file), file_content(folder / file)) for file in source_files(folder)])


def _unpack(archive: Path, folder: Path) -> None:
    import tarfile
    import zipfile

    unpacked = folder.with_name("unpacked")
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, unpacked, "zip")
        else:
            with tarfile.open(archive) as contents:
                contents.extractall(unpacked, filter="data")
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        raise BuildError(f"{archive.name} is no sound sdist ({cause}). Give a .tar.gz, .zip or .whl file.") from None
    entries = list(unpacked.iterdir())
    (entries[0] if len(entries) == 1 and entries[0].is_dir() else unpacked).rename(folder)
