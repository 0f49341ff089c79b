"""Which file each name in a wheel leads to, as the loader finds it: with inherited rpaths, and variables."""

import fnmatch
from dataclasses import replace

from fixers.diagnosis.simulation import Simulation
from fixers.install.scene import Scene
from fixers.loaders.glibc import MANYLINUX
from fixers.loaders.process import Link

# The Python that imports a module brings its own library. A second copy in one process crashes.
PYTHON_LIBRARIES = ["libpython3*", "Python", "Python3", "PythonT"]


def is_excluded(leaf: str, patterns: list[str]) -> bool:
    return any(fnmatch.fnmatchcase(leaf, pattern) for pattern in patterns)


def links_of(scene: Scene, excluded: list[str]) -> list[Link]:
    """Those of the wheel's files, and of all that they bring in. Where a file fares in two ways, the first counts."""
    by_requester: dict[str, dict[tuple[str, str], Link]] = {}
    for run in Simulation(Scene(scene.layout, replace(scene.conditions, each_alone=False))).runs:
        for link in run.trace.links:
            known = by_requester.setdefault(link.requester.path, {})
            key = link.requester.image.arch, link.need.name
            if key not in known or (known[key].provider.is_stand_in and not link.provider.is_stand_in):
                known[key] = link

    links: list[Link] = []
    waiting = [path for path in by_requester if scene.is_judged(path)]
    while waiting:
        found = by_requester.pop(waiting.pop(), {}).values()
        wanted = [link for link in found if not is_excluded(link.need.leaf, excluded)]
        links += wanted
        waiting += [link.provider.path for link in wanted if not is_from_the_system(link)]
    return links


def is_from_the_system(link: Link) -> bool:
    """Whether the library is there wherever the wheel runs, and so is never vendored."""
    name = link.need.leaf
    if is_excluded(name, PYTHON_LIBRARIES):
        return True
    if link.requester.image.format == "macho":
        return link.provider.path.startswith(("/usr/lib/", "/System/"))
    return bool(MANYLINUX.fullmatch(name)) or name.startswith(("libc.musl", "ld-musl")) or name == "libc.so"
