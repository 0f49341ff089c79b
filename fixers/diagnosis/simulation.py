"""Simulates the loading of every entry point of an install, in the order in which it really would happen."""

import os
from collections.abc import Collection
from dataclasses import dataclass, field

from fixers.diagnosis.binding import Binder, Unbound, closure
from fixers.formats.binary import Binary
from fixers.formats.image import Image
from fixers.install.context import InstallContext
from fixers.install.import_order import DIRECTLY, Route
from fixers.install.inventory import has_library_name, module_name
from fixers.loaders.process import Loaded, Loader, Miss, Process, Trace


@dataclass
class Run:
    """The simulated load of one entry point."""

    loader: Loader
    trace: Trace
    before: Process | None  # what it was loaded into; None for a program
    after: Process
    unbound: list[Unbound]
    saved_by_order: list[Miss] = field(default_factory=list)  # misses that earlier imports made up for

    @property
    def entry(self) -> str:
        """The file that was started or opened, by the path that it was given as. Empty for an unknown Python."""
        return self.trace.entry.found_at or self.trace.entry.path if self.trace.entry else ""

    @property
    def is_troubled(self) -> bool:
        """Tell whether the load fails, or may."""
        return bool(self.unbound) or self._lacks_a_library

    @property
    def fails(self) -> bool:
        """Tell whether the load surely fails."""
        return self.trace.entry is None or any(each.is_certain for each in self.unbound) or self._lacks_a_library

    @property
    def _lacks_a_library(self) -> bool:
        links = (link for link in self.trace.links if link.need.versions)
        return bool(self.trace.misses) or any(map(self.loader.lacking_versions, links))


class Simulation:
    """Loads an install's programs, modules and unlinked libraries with the model of their loader."""

    def __init__(
        self, context: InstallContext, entries: Collection[str] | None = None, route: Route | None = None
    ) -> None:
        """Load the entries. By default every file is an entry, and is loaded on the route that suits it best."""
        self._context, self._entries, self._route = context, entries, route
        self._binder = Binder(context)
        self.runs: list[Run] = []
        self.foreign: list[tuple[str, Binary]] = []  # files that this install's Python can't load
        self._interpreters: dict[Loader, Process] = {}
        self._snapshots: dict[tuple[Loader, int], tuple[Route, list[Process]]] = {}
        self._lost: dict[Loaded, list[Miss]] = {}  # what the images on a route lacked for good
        self._reached: set[tuple[str, str]] = set()
        self._load_everything()

    def _load_everything(self) -> None:
        context = self._context
        # A link counts as a file of its own where Python would import it, or where it brings one in from outside.
        links = [path for path in context.inventory.links if module_name(path) or not self._leads_inside(path)]
        libraries: list[tuple[str, Image]] = []
        for path in [*context.inventory.natives, *links]:
            is_entry = (self._entries is None or path in self._entries) and context.is_named_for_python(path)
            binary = context.files.binary(path) if is_entry else None
            for image in self._loadable_images(path, binary) if binary else ():
                if image.is_program and not has_library_name(path):
                    self._start(context.loader_for(image, path), binary)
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
            if context.conditions.each_alone or not ((path, image.arch) in self._reached or twin in self._reached):
                self._open(path, image)

    def _leads_inside(self, link: str) -> bool:
        real = self._context.files.real(link)
        return real is None or self._context.is_judged(real)

    def _loadable_images(self, path: str, binary: Binary) -> list[Image]:
        platforms = self._context.platforms
        images = [image for image in binary.images if not platforms or image.platform in platforms]
        if binary.images and (not images or (self._context.promised and len(images) < len(platforms))):
            self.foreign.append((path, binary))
        return images

    def _add(self, run: Run) -> None:
        self.runs.append(run)
        self._reached.update((loaded.path, loaded.image.arch) for loaded in run.trace.loaded)

    def _start(self, loader: Loader, program: Binary | None) -> Process:
        process, trace = loader.start(program)
        self._add(Run(loader, trace, None, process, self._binder.unbound(loader, process, trace, is_start=True)))
        return process

    def interpreter(self, loader: Loader) -> Process:
        """Return Python's process as it is when it has started."""
        if loader not in self._interpreters:
            host = self._context.host_program
            process = self._interpreters[loader] = self._start(
                loader, self._context.files.binary(host) if host else None
            ).fork()
            for library in self._context.preloads:
                loader.dlopen(process, library)
        return self._interpreters[loader]

    def _open(self, path: str, image: Image) -> None:
        loader = self._context.loader_for(image._replace(is_program=False) if image.is_program else image)
        run = self.load(path, loader, self._route if self._route and path in self._route.natives else DIRECTLY)
        # Reading sources costs far more than reading headers, so it is left until a file fails by itself.
        is_settled = self._route is not None and path in self._route.natives
        if run.is_troubled and not is_settled and not self._context.conditions.each_alone:
            alone = run.trace.misses
            for route in self._context.import_order.routes_to(path):
                run = self.load(path, loader, route)
                if not run.is_troubled:
                    break
            still = {(miss.requester.path, miss.need) for miss in run.trace.misses}
            run.saved_by_order = [miss for miss in alone if (miss.requester.path, miss.need) not in still]
        self._add(run)

    def before(self, path: str | None, loader: Loader, route: Route) -> Process:
        """Return a Python that has opened what comes before `path` on `route`, or all of it."""
        count = route.natives.index(path) if path in route.natives else len(route.natives)
        # A route's identity costs nothing to hash. The route is kept, so that no other can take that identity.
        _, snapshots = self._snapshots.setdefault((loader, id(route)), (route, [self.interpreter(loader)]))
        while len(snapshots) <= count:
            process = snapshots[-1].fork()
            trace = loader.dlopen(process, route.natives[len(snapshots) - 1])
            for miss in trace.misses:
                self._lost.setdefault(miss.requester, []).extend([] if miss.copy else [miss])
            # A failed load leaves nothing loaded. A whole check goes on anyway, so that one fault is reported once.
            snapshots.append(snapshots[-1] if trace.misses and self._route else process)
        return snapshots[count]

    def load(self, path: str, loader: Loader, route: Route) -> Run:
        before = self.before(path, loader, route)
        after = before.fork()
        trace = loader.dlopen(after, path)
        if self._lost and route.natives and trace.entry:
            trace.misses += [miss for each in closure([trace.entry])[0] for miss in self._lost.get(each, ())]
        unbound = self._binder.unbound(loader, after, trace, is_start=False)
        if unbound and route.sources:
            unbound = self._after_sharing(unbound, path, after, route)
        return Run(loader, trace, before, after, unbound)

    def _after_sharing(self, unbound: list[Unbound], path: str, process: Process, route: Route) -> list[Unbound]:
        """Drop or soften the unbound symbols that the route's sources may supply.

        Sources may open libraries so that they lend their symbols, or have Python bind its modules' lazily.
        """
        sources, package_of = self._context.sources, self._context.layout.package_of
        sharing = [
            *sources.naming("RTLD_GLOBAL", list(route.sources)),
            *sources.naming("setdlopenflags", list(route.sources)),
        ]
        if sharing:
            unbound = self._binder.without_those_in(unbound, process)
        if any(package_of(source) == package_of(path) for source in sharing):
            return [each if each.provider else each._replace(is_certain=False) for each in unbound]
        return unbound
