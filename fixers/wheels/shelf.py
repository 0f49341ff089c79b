"""Lays out the libraries to vendor in one folder, where each name means one library.

auditwheel and delocate search in their own ways, and know a library by its file name alone. From the shelf they get
the files that the real loader would. Most are symlinks, so that auditwheel can still tell whose package each is.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable

from fixers.errors import RepairError
from fixers.formats.binary import Binary
from fixers.formats.image import Image
from fixers.install.scene import Scene
from fixers.loaders.process import Link
from fixers.repairs.macho_writer import with_room_updated
from fixers.repairs.programs import patchelf, run_program
from fixers.repairs.rewrite import rewrite
from fixers.wheels.links import is_from_the_system


def fill_shelf(scene: Scene, links: list[Link], shelf: str) -> list[str]:
    """Returns those of the wheel's files that now ask for a library by another name."""
    outside = [link for link in links if not scene.is_judged(link.provider.path)]
    vendored = [link for link in outside if not is_from_the_system(link)]
    copied = _with_outside_users(scene, _namesakes(scene, links) | _lost_outside_users(scene, vendored), vendored)
    names = {path: _distinct_name(path, vendored) for path in copied}

    changes: dict[str, list[tuple[Link, str]]] = {}
    for link in outside:
        provider, requester = link.provider.path, link.requester.path
        is_renamed = link in vendored and (provider in names or requester in names or _is_lost(link))
        name = names.get(provider, link.need.leaf)
        if is_renamed:
            changes.setdefault(requester, []).append((link, name))
        if provider not in names and (link in vendored or link.provider.is_stand_in):
            for place in (name, link.need.name.removeprefix("@rpath/")):
                _link_on_shelf(shelf, place, provider)

    for path, name in {name: (path, name) for path, name in sorted(names.items())}.values():
        copy = shutil.copyfile(path, f"{shelf}/{name}")
        os.chmod(copy, 0o755)
        binary = scene.files.binary(path)
        assert binary is not None
        _ask_by_new_names(copy, binary, changes.get(path, []))
        if binary.content == "elf":
            run_program("patchelf", [patchelf(), "--set-soname", name, copy])
    changed = [path for path in changes if scene.is_judged(path)]
    for path in changed:
        _ask_by_new_names(path, changes[path][0][0].requester.binary, changes[path])
    return changed


def _link_on_shelf(shelf: str, name: str, library: str) -> None:
    """A framework's name has folders in it."""
    place = f"{shelf}/{name}"
    if not (name.startswith(("/", "@", "$")) or ".." in name.split("/") or os.path.lexists(place)):
        os.makedirs(os.path.dirname(place), exist_ok=True)
        os.symlink(library, place)


def _namesakes(scene: Scene, links: list[Link]) -> set[str]:
    """The outside libraries that share a name with another file: the one they are linked by, or their own."""
    by_name: dict[str, set[str]] = {}
    for link in links:
        if not is_from_the_system(link):
            for name in (link.need.leaf, os.path.basename(link.provider.path)):
                by_name.setdefault(name, set()).add(link.provider.path)
    return {path for paths in by_name.values() if len(paths) > 1 for path in paths if not scene.is_judged(path)}


def _is_lost(link: Link) -> bool:
    """A name that is a path sends a tool to that path alone, and never to the shelf."""
    if link.requester.image.format == "elf":
        return "/" in link.need.name
    return link.provider.is_stand_in and link.need.name.startswith(("@loader_path", "@executable_path"))


def _lost_outside_users(scene: Scene, links: list[Link]) -> set[str]:
    return {link.requester.path for link in links if _is_lost(link) and not scene.is_judged(link.requester.path)}


def _with_outside_users(scene: Scene, libraries: set[str], links: list[Link]) -> set[str]:
    """Whatever links a renamed library has to change. Outside the wheel, that is done to a copy."""
    while True:
        users = {link.requester.path for link in links if link.provider.path in libraries}
        more = {path for path in users - libraries if not scene.is_judged(path)}
        if not more:
            return libraries
        libraries = libraries | more


def _distinct_name(library: str, links: list[Link]) -> str:
    """Two files get one name only if they, and all that they bring in, have the same bytes."""
    brought = [library]
    for path in brought:  # The list grows as we go.
        providers = dict.fromkeys(link.provider.path for link in links if link.requester.path == path)
        brought += [provider for provider in providers if provider not in brought]
    stem, dot, ending = os.path.basename(library).partition(".")
    return f"{stem}-{_digest(brought)[:8]}{dot}{ending}"


def _digest(paths: Iterable[str]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with open(path, "rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _ask_by_new_names(scratch_file: str, binary: Binary, changes: list[tuple[Link, str]]) -> None:
    new = tuple(_renamed(image, changes) for image in binary.images)
    if new == binary.images:
        return
    try:
        rewrite(scratch_file, binary.images, new)
    except RepairError as error:
        libraries = " and ".join(dict.fromkeys(link.provider.path for link, _ in changes))
        advice = ". Link it with -headerpad_max_install_names" if binary.content == "macho" else ""
        raise RepairError(
            f"{os.path.basename(binary.path)} can't ask for {libraries} by a name of its own: {error}{advice}"
        ) from None


def _renamed(image: Image, changes: list[tuple[Link, str]]) -> Image:
    prefix = "@rpath/" if image.format == "macho" else ""
    names = {link.need.name: prefix + name for link, name in changes if link.requester.image.arch == image.arch}
    new = image._replace(needs=tuple(need._replace(name=names.get(need.name, need.name)) for need in image.needs))
    return with_room_updated(image, new) if image.format == "macho" else new
