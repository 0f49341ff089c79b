"""Chooses the smallest edit that leads an image to its libraries."""

import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from fixers.diagnosis.faults import Redirect
from fixers.errors import RepairError
from fixers.formats.image import Image
from fixers.install.context import InstallContext
from fixers.install.layout import LINK_FOLDER
from fixers.loaders.filesystem import is_within
from fixers.repairs.macho_writer import with_room_updated


@dataclass
class Edited:
    """An image after an edit, with the symlinks that it takes."""

    image: Image
    links: dict[str, str] = field(default_factory=dict)  # new symlink -> the file that it leads to
    note: str | None = None


def _spell(context: InstallContext, path: str, origin: str, token: str) -> str:
    """Spell a path as relative inside the environment and absolute outside it, so that the environment can move."""
    if not is_within(path, context.layout.movable):
        return path
    relative = os.path.relpath(path, origin)
    return token if relative == "." else f"{token}/{relative}"


def _redirected(image: Image, redirect: Redirect, name: str, rpath: str | None = None) -> Image:
    needs = tuple(need._replace(name=name) if need.name == redirect.need.name else need for need in image.needs)
    is_new = rpath is not None and rpath not in (each.rstrip("/") for each in image.rpaths)
    if rpath and redirect.overrides:
        return image._replace(needs=needs, rpaths=(rpath, *(each for each in image.rpaths if each != rpath)))
    return image._replace(needs=needs, rpaths=(*image.rpaths, rpath) if rpath and is_new else image.rpaths)


def through_link(
    context: InstallContext, path: str, image: Image, redirect: Redirect
) -> tuple[Redirect, dict[str, str]]:
    """Lead a need to a borrowed copy through a symlink that has the name that the file asks for.

    The name of another package's file changes with that package's next release. A file that keeps its own name then
    goes on to the system's copy, or to the one that it had. Returns the new reach, and the symlinks that it takes.
    """
    layout, copy, need = context.layout, redirect.copy, redirect.need
    is_renamed = os.path.basename(copy) != need.leaf
    if image.format == "elf":
        is_wanted = "/" not in need.name and (is_renamed or redirect.overrides)
    else:
        is_wanted = is_renamed and need.name == f"@rpath/{need.leaf}" and not redirect.overrides
    if (
        not is_wanted
        or layout.unpacked_from
        or (layout.holds(copy) and not context.is_borrowed(copy, path) and not redirect.overrides)
    ):
        return redirect, {}
    folder = f"{os.path.dirname(path)}/{LINK_FOLDER}"
    links = {f"{folder}/{need.leaf}": copy}
    if (
        image.format == "elf"
    ):  # To Linux's loaders $ORIGIN is the symlink's folder, so the neighbours must be there too.
        links |= {f"{folder}/{os.path.basename(each)}": each for each in _neighbours(context, copy)}
    return redirect._replace(copy=f"{folder}/{need.leaf}"), links


def _neighbours(context: InstallContext, library: str) -> list[str]:
    """List the libraries in its own folder that an ELF library finds through $ORIGIN, and that those find."""
    found = [library]
    for path in found:
        binary = context.files.binary(path)
        if binary and binary.images and (path != library or any("ORIGIN" in each for each in binary.images[0].rpaths)):
            beside = (f"{os.path.dirname(library)}/{need.name}" for need in binary.images[0].needs)
            found += [each for each in beside if each not in found and context.files.binary(each)]
    return found[1:]


def redirect_elf(context: InstallContext, image: Image, redirects: list[Redirect], *, absolute: bool) -> Edited:
    """Give an ELF image the rpaths and names that lead it to its libraries."""
    for redirect in redirects:
        folder, leaf = os.path.split(redirect.copy)
        rpath = folder if absolute else _spell(context, folder, redirect.origin, "$ORIGIN")
        if {":", "$"} & set(rpath.removeprefix("$ORIGIN")):
            raise RepairError(
                f"an rpath can't name {context.layout.show(folder)}, for its ':' or '$'; rename the folder"
            )
        image = _redirected(image, redirect, leaf, rpath)
    return Edited(image)


class MachoFitter:
    """Tries ways to spell the new paths, the most usual first, until one fits into the header."""

    def __init__(self, context: InstallContext, image: Image, redirects: list[Redirect], reserve: int) -> None:
        self._context, self._image, self._redirects, self._reserve = context, image, redirects, reserve
        self._dead = context.loader_for(image).dead_rpaths(image, redirects[0].origin)
        self._links: dict[str, str] = {}
        self._shortfall = 1 << 32

    def fit(self, *, absolute: bool, may_link: bool) -> Edited:
        if absolute and (image := self._attempt(lambda image, redirect: _redirected(image, redirect, redirect.copy))):
            return Edited(image)
        note = "The absolute names don't fit into its header, so relative ones are used." if absolute else None
        for way in (self._usual, self._by_name, self._by_rpath, *([self._by_link] if may_link else [])):
            if image := self._attempt(way):
                return Edited(image, self._links, note)
        folder = self._context.layout.show(os.path.dirname(self._redirects[0].copy))
        raise RepairError(
            f"its header is {self._shortfall} bytes too small for the new path. Link it again with "
            f"-headerpad_max_install_names, or put {folder} on DYLD_LIBRARY_PATH"
        )

    def _attempt(self, way: Callable[[Image, Redirect], Image]) -> Image | None:
        image = self._image
        for redirect in self._redirects:
            image = way(image, redirect)
        if len({need.name for need in image.needs}) < len({need.name for need in self._image.needs}):
            return None  # dyld refuses two links by one name.
        for dropped in range(len(self._dead) + 1):
            rpaths = tuple(rpath for rpath in image.rpaths if rpath not in self._dead[:dropped])
            fitted = with_room_updated(self._image, image._replace(rpaths=rpaths))
            if fitted == self._image or fitted.room >= self._reserve:
                return fitted
            self._shortfall = min(self._shortfall, self._reserve - fitted.room)
        return None

    def _from_loader(self, path: str, redirect: Redirect) -> str:
        return _spell(self._context, path, redirect.origin, "@loader_path")

    def _usual(self, image: Image, redirect: Redirect) -> Image:
        name = redirect.need.name
        if (
            name.startswith("@rpath/")
            and not redirect.overrides
            and redirect.copy.endswith(tail := name.removeprefix("@rpath"))
        ):
            return _redirected(image, redirect, name, self._from_loader(redirect.copy.removesuffix(tail), redirect))
        return self._by_name(image, redirect)

    def _by_name(self, image: Image, redirect: Redirect) -> Image:
        return _redirected(image, redirect, self._from_loader(redirect.copy, redirect))

    def _by_rpath(self, image: Image, redirect: Redirect) -> Image:
        folder, leaf = os.path.split(redirect.copy)
        return _redirected(image, redirect, f"@rpath/{leaf}", self._from_loader(folder, redirect))

    def _by_link(self, image: Image, redirect: Redirect) -> Image:
        """Lead a need through a symlink where the file already looks, or else beside it with a very short name."""
        link = next(filter(lambda path: self._is_free(path, redirect), self._places_tried(redirect)), None)
        if link is None:
            beside = (f"{redirect.origin}/.{number}" for number in itertools.count())
            link = next(path for path in beside if self._is_vacant(path, redirect))
            image = _redirected(image, redirect, self._from_loader(link, redirect))
        self._links[link] = redirect.copy
        return image

    def _places_tried(self, redirect: Redirect) -> Iterator[str]:
        name, loader = redirect.need.name, self._context.loader_for(self._image)
        names = [rpath + name.removeprefix("@rpath") for rpath in self._image.rpaths] if "@rpath/" in name else [name]
        for each in names:
            folder, leaf = os.path.split(loader.expand(each, redirect.origin, None))
            if real := self._context.files.real(folder):
                yield f"{real}/{leaf}"

    def _is_free(self, path: str, redirect: Redirect) -> bool:
        return is_within(path, self._context.layout.root) and self._is_vacant(path, redirect)

    def _is_vacant(self, path: str, redirect: Redirect) -> bool:
        planned = self._links.get(path) or self._context.files.planned_links.get(path)
        return not os.path.lexists(path) and planned in (None, redirect.copy)
