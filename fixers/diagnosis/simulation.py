"""Loads every entry point of an install, on paper, in the order in which it really would be."""

import os
from dataclasses import dataclass, field

from fixers.formats.binary import Binary
from fixers.formats.image import Format, Image
from fixers.install.inventory import has_library_name, module_name
from fixers.install.scene import Scene
from fixers.loaders.process import Link, Miss, Process, Trace

Platform = tuple[Format, str]


@dataclass
class Run:
    """One entry point, loaded."""

    trace: Trace
    before: Process | None  # what it was loaded into; None for a program
    saved_by_order: list[Miss] = field(default_factory=list)  # misses that earlier imports made up for


def lacking_versions(link: Link) -> list[str]:
    """The symbol versions that glibc would ask the provider for in vain. One that has none at all gets by."""
    offered = link.provider.image.versions
    return [version for version in link.need.versions if version not in offered] if offered else []


def _troubles(trace: Trace) -> int:
    return len(trace.misses) + sum(1 for link in trace.links if link.need.versions and lacking_versions(link))


class Simulation:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self.runs: list[Run] = []
        self.foreign: list[tuple[str, Binary]] = []  # files that this install's Python can't load
        self.musl: list[str] = []
        self._interpreters: dict[Platform, Process] = {}
        self._snapshots: dict[tuple[Platform, int], list[Process]] = {}
        self._reached: set[tuple[str, str]] = set()
        self._load_everything()

    def _load_everything(self) -> None:
        scene = self._scene
        # A link counts as a file of its own where Python would import it, or where it brings one in from outside.
        links = [path for path in scene.inventory.links if module_name(path) or not self._leads_inside(path)]
        libraries: list[tuple[str, Image]] = []
        for path in [*scene.inventory.natives, *links]:
            binary = scene.files.binary(path)
            for image in self._loadable_images(path, binary) if binary else ():
                if image.is_program and not has_library_name(path):
                    self._add(Run(scene.loader(image.platform).start(binary)[1], None))
                elif module_name(path):
                    self._open(path, image)
                else:
                    libraries.append((path, image))

        # A library that nothing links is opened by its path, through ctypes or as a plug-in. Those go first,
        # so that each of the others is judged through the files that link it.
        linked = {need.leaf for _, image in libraries for need in image.needs}
        libraries.sort(key=lambda library: os.path.basename(library[1].name or library[0]) in linked)
        for path, image in libraries:
            twin = (os.path.join(os.path.dirname(path), os.path.basename(image.name or path)), image.arch)
            # Wheels can't hold symlinks, so libfoo.so is often an idle copy of the libfoo.so.1 beside it.
            if scene.conditions.each_alone or not ((path, image.arch) in self._reached or twin in self._reached):
                self._open(path, image)

    def _leads_inside(self, link: str) -> bool:
        real = self._scene.files.real(link)
        return real is None or self._scene.is_judged(real)

    def _loadable_images(self, path: str, binary: Binary) -> list[Image]:
        python, platforms = self._scene.python, self._scene.platforms
        if any(image.is_musl for image in (*binary.images, *(python.images if python else ()))):
            self.musl += [path] if binary.images else []
            return []
        images = [image for image in binary.images if not platforms or image.platform in platforms]
        if binary.images and (not images or (self._scene.promised and len(images) < len(platforms))):
            self.foreign.append((path, binary))
        return images

    def _add(self, run: Run) -> None:
        self.runs.append(run)
        self._reached.update((loaded.path, loaded.image.arch) for loaded in run.trace.loaded)

    def _interpreter(self, platform: Platform) -> Process:
        if platform not in self._interpreters:
            self._interpreters[platform], trace = self._scene.loader(platform).start(self._scene.python)
            self._add(Run(trace, None))
        return self._interpreters[platform]

    def _open(self, path: str, image: Image) -> None:
        run = self.load(path, image.platform, ())
        # Reading sources costs far more than reading headers, so it is left until a file fails by itself.
        if _troubles(run.trace) and not self._scene.conditions.each_alone:
            alone = run.trace.misses
            for route in self._scene.import_order.routes_to(path):
                run = self.load(path, image.platform, route)
                if not _troubles(run.trace):
                    break
            still = {(miss.requester.path, miss.need) for miss in run.trace.misses}
            run.saved_by_order = [miss for miss in alone if (miss.requester.path, miss.need) not in still]
        self._add(run)

    def load(self, path: str, platform: Platform, route: tuple[str, ...]) -> Run:
        """Open `path` in a Python that has already opened what comes before it on `route`."""
        loader = self._scene.loader(platform)
        count = route.index(path) if path in route else len(route)
        # Routes are cached by the scene, so their identity is a key that costs nothing to hash.
        snapshots = self._snapshots.setdefault((platform, id(route)), [self._interpreter(platform)])
        while len(snapshots) <= count:
            process = snapshots[-1].fork()
            loader.dlopen(process, route[len(snapshots) - 1])
            snapshots.append(process)
        return Run(loader.dlopen(snapshots[count].fork(), path), snapshots[count])
