"""Works out what a path is: the environment around it, its Python, and who owns it."""

import contextlib
import glob
import os
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from fixers.errors import InputError
from fixers.install.pth_files import Editable, editables_of
from fixers.loaders.filesystem import is_within, names_in

STATE_FOLDER = ".rigbench"
LINK_FOLDER = ".rigbench-libs"  # in a package, for the symlinks through which it borrows libraries
SITE_NAMES = ("site-packages", "dist-packages")
_SITE_ABOVE = re.compile(r".*/(site-packages|dist-packages|lib-dynload)(?=/)", re.DOTALL)
_MANAGED = re.compile(
    r"/(|usr|(usr/)?(s?bin|lib\d*|libexec)(/.*)?|System/.*|Library/Developer/.*"
    r"|(.*/)?(opt/homebrew|\.linuxbrew|Cellar|dist-packages)(/.*)?)"
)


@dataclass(frozen=True)
class Layout:
    """The place of a target in its environment. All paths are real and absolute."""

    target: str  # the folder or file that is judged, and may be changed
    root: str  # the target, or the folder that it lies in: names are shown relative to it
    home: str  # the environment around the target, where copies of a library are looked for
    python: str | None
    unpacked_from: str | None = None  # the wheel, if the target is a scratch copy of one
    is_bundled: bool = False  # `root` is a folder that is to be self-contained, and `home` is one part of it

    @property
    def movable(self) -> str:
        """The folder that is moved as a whole, so that paths inside it can be relative."""
        return self.root if self.is_bundled else self.home

    @property
    def prefix(self) -> str:
        """What Python has as `sys.prefix`."""
        return os.path.dirname(os.path.dirname(self.python)) if self.is_bundled and self.python else self.home

    @cached_property
    def sites(self) -> list[str]:
        """The folders of the environment that packages are installed in."""
        folders = (f"{self.home}/{lib}/{name}" for lib in ("lib", "lib64") for name in names_in(f"{self.home}/{lib}"))
        sites = (
            f"{folder}/site-packages" for folder in folders if os.path.basename(folder).startswith(("python", "pypy"))
        )
        return [site for site in sites if os.path.isdir(site) and os.path.realpath(site) == site] or [self.home]

    @cached_property
    def editables(self) -> list[Editable]:
        """The folders that .pth files add. A wheel's own .pth files are not followed: it is never trusted."""
        if self.unpacked_from or self.is_bundled:
            return []
        sites = [site for site in self.sites if os.path.basename(site) in SITE_NAMES]
        return [editable for site in sites for editable in editables_of(site, self.home)]

    @property
    def import_path(self) -> list[str]:
        return list(dict.fromkeys([*self.sites, *(editable.site for editable in self.editables)]))

    def editable_of(self, path: str) -> Editable | None:
        if not self.editables or is_within(path, self.home):
            return None
        return next((each for each in self.editables if any(is_within(path, part) for part in each.parts)), None)

    def show(self, path: str) -> str:
        """Return the short form of `path` for a message."""
        if not is_within(path, self.movable):
            return path
        relative = os.path.relpath(path, self.root)
        return (
            relative
            if self.unpacked_from is None
            else re.sub(r"^lib/python3[.\d]*/site-packages/?", "", relative) or "."
        )

    def holds(self, path: str) -> bool:
        """Tell whether the file is installed in the environment, if only as an editable."""
        return is_within(path, self.home) or self.editable_of(path) is not None

    def site_of(self, path: str) -> str:
        """Return the folder on `sys.path` from which the file would be imported."""
        if editable := self.editable_of(path):
            return editable.site
        match = _SITE_ABOVE.match(path)
        return match[0] if match and (len(match[0]) >= len(self.home) or not is_within(path, self.home)) else self.home

    @cached_property
    def _is_environment(self) -> bool:
        # A bundle's Python may have lost the marks of an environment.
        return is_environment(self.home) or (self.is_bundled and self.python is not None and self.prefix == self.home)

    def package_of(self, path: str) -> str | None:
        """Return the folder of the top-level package that holds `path`."""
        folder = path.rpartition("/")[0]
        if folder not in self._packages:
            self._packages[folder] = self._find_package(path)
        return self._packages[folder]

    @cached_property
    def _packages(self) -> dict[str, str | None]:
        return {}

    def _find_package(self, path: str) -> str | None:
        site = self.site_of(path)
        if not is_within(path, site) or not self.holds(path) or (site == self.home and self._is_environment):
            return None
        top, slash, _ = path[len(site) :].lstrip("/").partition("/")
        return f"{site.rstrip('/')}/{top}" if slash else None


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders above a path, the nearest first."""
    while (parent := os.path.dirname(path)) != path:
        yield parent
        path = parent


def is_environment(folder: str) -> bool:
    """Tell whether a folder is a venv or a conda environment."""
    return os.path.isfile(f"{folder}/pyvenv.cfg") or os.path.isdir(f"{folder}/conda-meta")


def existing_path(path: str | os.PathLike[str]) -> str:
    """Return the real path of what the user gave, or raise InputError if it can't be opened."""
    try:
        os.stat(path)
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"Can't open {os.fspath(path)!r}: {reason}. Give an environment, a folder, a binary or a wheel."
        ) from None
    return os.path.realpath(path)


def locate(target: str, python: str | None = None) -> Layout:
    """Find the environment around a target, and that environment's Python."""
    root = target if os.path.isdir(target) else os.path.dirname(target)
    home = _home_of(root)
    return Layout(target, root, home, python or _python_of(home))


def _home_of(root: str) -> str:
    line = [root, *ancestors(root)]
    for folder in line:
        if is_environment(folder):
            # A project or download folder that happens to lie in an environment is no part of it.
            inside = root[len(folder) + 1 :].partition("/")[0]
            if inside in ("", "bin", "lib", "lib64", "libexec"):
                return folder
    for folder in line:
        if os.path.basename(folder) in SITE_NAMES:
            return folder
    for folder in line[1:]:
        if _has_installed(folder, root):
            return folder
    packages = [folder for folder in line[:4] if os.path.isfile(f"{folder}/__init__.py")]
    if not packages:
        return root
    top = packages[-1]
    while os.path.isfile(f"{os.path.dirname(top)}/__init__.py") and top != "/":
        top = os.path.dirname(top)
    return os.path.dirname(top)


def _has_installed(site: str, folder: str) -> bool:
    """Tell whether `folder` is part of a package that `pip install --target` put into `site`."""
    start = os.fsencode(f"\n{os.path.relpath(folder, site)}/")
    for record in filter(os.path.isfile, glob.glob(f"{glob.escape(site)}/*.dist-info/RECORD")):
        with contextlib.suppress(OSError), open(record, "rb") as file:
            if start in b"\n" + file.read():
                return True
    return False


def _python_of(home: str) -> str | None:
    prefix = home
    if match := re.fullmatch(r"(.*)/lib(?:64)?/(python3[.\d]*t?)/(?:site|dist)-packages", home):
        prefix, names = match[1], [match[2]]
    else:
        names = ["python", "python3"] if is_environment(home) or os.path.isdir(f"{home}/lib") else []
    for name in names:
        if os.path.lexists(python := f"{prefix}/bin/{name}"):
            return python
    return None


def is_managed(layout: Layout, sysroot: str | None) -> bool:
    """Tell whether Homebrew or the system owns the target, and would be surprised by a change."""
    if is_environment(layout.home) or layout.unpacked_from:
        return False
    inside = layout.root.removeprefix(sysroot) if sysroot and is_within(layout.root, sysroot) else layout.root
    # On Intel Macs /usr/local is Homebrew's. Elsewhere, as in Python's container images, it is the user's.
    if _MANAGED.fullmatch(inside) or (is_within(inside, "/usr/local") and os.path.isdir("/usr/local/Cellar")):
        return True
    # PEP 668's marker lies beside the standard library.
    if os.path.basename(layout.home) in SITE_NAMES:
        return os.path.exists(f"{os.path.dirname(layout.home)}/EXTERNALLY-MANAGED")
    return bool(glob.glob(f"{glob.escape(layout.root)}/lib/python3*/EXTERNALLY-MANAGED"))


def active_environment(environ: Mapping[str, str]) -> str:
    """Return the activated environment, or without one that of the running Python."""
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if environ.get(variable):
            return environ[variable]
    import sysconfig

    # The prefix of a system's Python is /usr, which holds far more than Python.
    return sys.prefix if is_environment(sys.prefix) else sysconfig.get_path("platlib")
