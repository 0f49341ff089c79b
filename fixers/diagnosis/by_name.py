"""Finds libraries that code opens by their bare names, which no header lists, and that it won't reach."""

import os
import shlex
from collections.abc import Iterator
from itertools import chain

from fixers.diagnosis import known_libraries
from fixers.diagnosis.faults import EntryFault, Fault, Redirect
from fixers.diagnosis.simulation import Run, Simulation
from fixers.formats.constants import constants_with
from fixers.formats.image import Need
from fixers.install.context import InstallContext
from fixers.install.copies import is_private_name, is_vendored
from fixers.install.import_order import DIRECTLY, Route
from fixers.install.inventory import module_name
from fixers.loaders.process import Loaded, Loader, Miss, Process

_DLOPEN = {"dlopen", "_dlopen"}
_FINDS_ITS_OWN_FOLDER = {"dladdr", "_dladdr", "dlinfo", "dl_iterate_phdr"}
_ENDING = {"elf": b".so", "macho": b".dylib"}


def _is_out_of_reach(loader: Loader, process: Process, caller: Loaded, name: str) -> bool:
    loaded = process.by_name.get(name) or process.by_name.get(f"@rpath/{name}")
    if loaded and not loaded.is_stand_in:
        return False
    return isinstance(loader.search(loader.places_by_name(process, caller, name), caller, Need(name)), Miss)


def _shown_folder(context: InstallContext, copy: str) -> str:
    return f"{context.layout.show(os.path.dirname(copy))}/"


def _variable(context: InstallContext, loader: Loader, copy: str) -> str:
    if context.bundle:
        return f"Have the script that starts Python put {_shown_folder(context, copy)} on {loader.search_variable}"
    return f"Set {loader.search_variable}={shlex.quote(os.path.dirname(copy))} before Python starts"


class _SharedLibraries:
    """Libraries that are there for anyone: in the environment's lib/, or in a package without modules."""

    def __init__(self, context: InstallContext) -> None:
        layout, found = context.layout, context.whole_inventory
        paths = [path for path in (*found.natives, *found.links) if "/lib" in path[path.rfind("/") :]]
        paths = [path for path in paths if not is_private_name(path) and not is_vendored(path)]
        with_modules = {layout.package_of(path) for path in found.natives if paths and module_name(path)}
        self.by_package: dict[str | None, dict[str, set[str]]] = {}  # package, or None for all -> folder -> names
        for path in paths:
            folder, name = os.path.split(path)
            package = layout.package_of(path)
            if package or folder == f"{layout.home}/lib":
                audience = package if package in with_modules else None
                self.by_package.setdefault(audience, {}).setdefault(folder, set()).add(name)

    def may_serve(self, context: InstallContext, caller: Loaded) -> bool:
        return None in self.by_package or context.layout.package_of(caller.path) in self.by_package

    def beyond(self, context: InstallContext, run: Run, caller: Loaded) -> set[str]:
        """Return the names of those in folders that `caller` doesn't search."""
        folders = dict(self.by_package.get(None, {}))
        package = context.layout.package_of(caller.path)
        if _FINDS_ITS_OWN_FOLDER.isdisjoint(context.symbols(caller.path, caller.image).imports):
            folders |= self.by_package.get(package, {})
        else:  # Then it most likely opens its own package's libraries by their paths.
            folders = {
                each: names for each, names in folders.items() if context.layout.package_of(f"{each}/x") != package
            }
        places = run.loader.places_by_name(run.after, caller, "x") if folders else ()
        searched = {context.files.real(os.path.dirname(place.path)) for place in places}
        return set(chain.from_iterable(names for folder, names in folders.items() if folder not in searched))


def opened_by_compiled_code(
    context: InstallContext, simulation: Simulation, route: Route | None
) -> Iterator[EntryFault]:
    """Find the files that call dlopen and hold the name of a library that is installed where they don't look."""
    if context.conditions.each_alone:
        return
    # For a part of an environment, the rest is walked only if some file calls dlopen.
    offered = _SharedLibraries(context) if context.layout.target == context.layout.home else None
    seen = set()
    for run in simulation.runs:
        for caller in run.trace.loaded if run.trace.entry and not run.trace.misses else ():
            if (caller.path, run.loader) in seen:
                continue
            seen.add((caller.path, run.loader))
            if (offered and not offered.may_serve(context, caller)) or not context.layout.holds(caller.path):
                continue
            if context.symbols(caller.path, caller.image).mentions_any(_DLOPEN):
                offered = offered or _SharedLibraries(context)
                yield from _opened_by(context, simulation, run, caller, offered.beyond(context, run, caller), route)


def _opened_by(
    context: InstallContext, simulation: Simulation, run: Run, caller: Loaded, offered: set[str], route: Route | None
) -> Iterator[EntryFault]:
    entry, loader, image = run.entry, run.loader, caller.image
    offered -= {os.path.basename(caller.path), os.path.basename(image.name or "")}
    names = offered and offered & constants_with(context.files.on_host(caller.path), image, _ENDING[image.format])
    for name in sorted(names):
        copy = context.copies.best(caller, Need(name))
        if not copy or not _is_out_of_reach(loader, run.after, caller, name):
            continue
        if run.before:
            imported = simulation.before(None, loader, route or context.import_order.on_importing_package_of(entry))
            is_preloaded = context.sources.naming(name.partition(".")[0], context.sources.around(entry))
            if is_preloaded or not _is_out_of_reach(loader, imported, caller, name):
                continue
        fault = Fault(
            "dlopen-only",
            caller.path,
            "won't find",
            f"{_variable(context, loader, copy)}.",
            name,
            tail=f" on opening it by name: nothing leads to {_shown_folder(context, copy)}",
            severity="warning",
            arch=image.arch,
            needs_a_host=True,
        )
        if loader.caller_steers_dlopen:
            need = Need(f"@rpath/{name}" if image.format == "macho" else name)
            remedy = f"Run `python -m fixers fix`, which adds a path to {_shown_folder(context, copy)}."
            fault = fault._replace(
                remedy=remedy, mendable=True, redirect=Redirect(image.arch, caller.origin, need, copy)
            )
        yield EntryFault(fault, entry)


def opened_beside_a_link(context: InstallContext, simulation: Simulation, route: Route | None) -> Iterator[EntryFault]:
    """Find sources that open a library by name which a module of their package links, and misses too."""
    missed = {
        (miss.requester.path, miss.need.leaf) for run in simulation.runs for miss in run.trace.misses if miss.copy
    }
    if context.python is None or not missed:
        return
    named = (
        (source, name) for path, name in missed for source in context.sources.naming(name, context.sources.around(path))
    )
    for source, name in sorted(set(named)):
        is_run = route is None or source in route.sources
        if (
            is_run
            and name in context.sources.uses_of(source).opened
            and _is_missed(context, simulation, source, name, route)
        ):
            yield EntryFault(lookup_fault(context, simulation, source, name)._replace(severity="warning"), source)


def _is_missed(context: InstallContext, simulation: Simulation, source: str, name: str, route: Route | None) -> bool:
    loader = context.python_loader
    python = simulation.interpreter(loader)
    assert python.main is not None
    copy = context.copies.best(python.main, Need(name))
    route = route or context.import_order.on_running(*context.sources.initialisers(source), source)
    # The scan takes a source that names a library of its package to open it by its path. This one may not.
    is_own = any(step.file == copy for step in context.sources.steps_of(source))
    if copy is None or (is_own and "__file__" in context.sources.code_of(source)):
        return False
    return _is_out_of_reach(loader, simulation.before(copy if is_own else None, loader, route), python.main, name)


def lookup_fault(context: InstallContext, simulation: Simulation, source: str, name: str) -> Fault:
    """Describe a library that a source asks for in vain. ctypes searches as Python does, so no path edit helps."""
    loader = context.python_loader
    copy = context.copies.best(simulation.interpreter(loader).main or loader.unknown_caller(), Need(name))
    copy = copy if copy and os.path.basename(copy) == name else None  # No variable leads to a renamed copy.
    get = known_libraries.how_to_get_for(loader, name)
    fault = Fault("dlopen-only", source, "won't find", f"{get}.", name)
    if context.layout.unpacked_from:  # A wheel can't help what the machine lacks.
        fault = fault._replace(severity="warning")
    if copy is None and context.bundle:
        tail = " on opening it by name: the folder has no copy, and the system doesn't promise one"
        return fault._replace(tail=tail, remedy="Copy it into the folder, where Python's own rpath leads.")
    if copy is None:
        return fault._replace(tail=" on opening it by name: there is no copy in the environment or on the search path")
    remedy = _variable(context, loader, copy)
    if _can_preload(context, simulation, loader, name, copy):
        remedy += ", or run `python -m fixers fix --allow preload`, which has Python load it at every start"
        fault = fault._replace(mendable=True, opt_in="preload", preload=copy)
    is_borrowed = context.layout.package_of(copy) not in (None, context.layout.package_of(source))
    if is_borrowed and known_libraries.is_known(name) and not known_libraries.supplier(name).startswith("nvidia"):
        remedy += f". That copy is another package's. For one of its own: {get[0].lower()}{get[1:]}"
        remedy += ". In a venv, pip's copy needs the variable too" if "pip install" in get else ""
    tail = f" on opening it by name: Python doesn't search {_shown_folder(context, copy)}"
    return fault._replace(tail=tail, remedy=f"{remedy}.", cause=("by-name", name))


def _can_preload(context: InstallContext, simulation: Simulation, loader: Loader, name: str, copy: str) -> bool:
    run = simulation.load(copy, loader, DIRECTLY)
    is_found_by_name = loader.reuses_opened_libraries and name in run.after.by_name
    return is_found_by_name and not run.is_troubled and context.preload_site is not None


def with_linked_misses(context: InstallContext, faults: list[Fault]) -> list[Fault]:
    """Fold a module's missing link into its package's failed lookup of the same library.

    An optional module whose package also opens its library by name gains nothing from an rpath.
    """
    by_name = {
        (context.layout.package_of(fault.file), fault.library): fault
        for fault in faults
        if fault.kind == "dlopen-only" and fault.file.endswith(".py")
    }
    folded = []
    for fault in faults:
        opened = (
            by_name.get((context.layout.package_of(fault.file), os.path.basename(fault.library))) if by_name else None
        )
        folded.append(opened._replace(file=fault.file) if opened and fault.why_optional and fault.redirect else fault)
    return folded
