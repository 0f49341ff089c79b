"""Finds the faults that lie in one file, whatever else is loaded."""

import os
import re
from collections.abc import Iterator

from fixers.diagnosis.faults import Fault
from fixers.diagnosis.simulation import Run, Simulation
from fixers.formats.binary import Binary, describe_platforms
from fixers.formats.image import dotted
from fixers.formats.signature import is_signed_by_developer
from fixers.install.context import InstallContext
from fixers.install.import_order import Route
from fixers.install.inventory import has_library_name, is_tagged_extension, module_name
from fixers.loaders.glibc import glibc_release
from fixers.loaders.process import Loaded, Objection

_NAME_ENDINGS = {
    "-x86_64-linux-gnu.so": "Linux x86_64",
    "-aarch64-linux-gnu.so": "Linux aarch64",
    "-darwin.so": "macOS",
}
_REINSTALL = (
    "No path edit helps. Reinstall the package, past any cache: `pip install --force-reinstall --no-cache-dir`."
)


def damaged(path: str, damage: str) -> Fault:
    """Make the fault for a file that is cut short, garbled or unreadable."""
    remedy = "Run as a user who may read it, or change its mode." if "may not read" in damage else _REINSTALL
    return Fault("damaged", path, "can't be loaded", remedy, tail=f": {damage}")


def unloadable_files(context: InstallContext, simulation: Simulation) -> Iterator[Fault]:
    """Find the files that are damaged or built for another machine, so that no library is ever searched for them."""
    inventory, files = context.inventory, context.files
    for path in inventory.natives:
        binary = files.binary(path)
        # Text under a library's name is a linker script, and only harms what tries to load it.
        if binary and binary.damage and (binary.content != "text" or module_name(path)):
            yield damaged(path, binary.damage)
        elif binary and binary.images and not context.platforms:
            yield from _misnamed_extension(path, binary)
    for path in () if context.bundle else inventory.links:  # All of a bundle's symlinks are judged together.
        if files.real(path) is None:
            fault = damaged(path, "the symlink leads nowhere, or round in a circle")
            yield fault if is_tagged_extension(path) else fault._replace(severity="warning")
    yield from _for_other_machines(context, simulation)


def _misnamed_extension(path: str, binary: Binary) -> Iterator[Fault]:
    """Report an extension module whose name promises another platform than it is built for.

    With no Python and no tag to go by, the name is all that tells.
    """
    for ending, platform in _NAME_ENDINGS.items():
        if path.endswith(ending) and not binary.built_for.startswith(platform):
            remedy = f"No path edit helps. Install the package's build for {platform}."
            yield Fault(
                "wrong-arch",
                path,
                "can't be loaded",
                remedy,
                tail=f": built for {binary.built_for}, and named for {platform}",
            )


def renamed_modules(context: InstallContext, route: Route | None) -> Iterator[Fault]:
    """Find the modules on an import's way that were built under another name than their file has."""
    sources = route.certain_sources if route else ()
    imported = [step.file for source in sources for step in context.sources.steps_of(source) if step.is_certain]
    for path in dict.fromkeys([*(route.starts if route else ()), *imported]):
        name, binary = module_name(path), context.files.binary(path)
        if not (name and name.isascii() and name != "__init__" and binary and binary.images) or context.has_init(path):
            continue
        exports = context.symbols(binary.path, binary.images[0]).exports
        if built_as := [match[1] for symbol in exports if (match := re.fullmatch(r"_?PyInit_(\w+)", symbol))]:
            remedy = "Give the file and the module in its source one name, and build it again."
            tail = f": it has no PyInit_{name}, as it was built as the module {min(built_as)}"
            yield Fault("missing-symbol", path, "can't be imported", remedy, tail=tail)


def _for_other_machines(context: InstallContext, simulation: Simulation) -> Iterator[Fault]:
    """Report the files that this install's Python can't load, unless they are spares beside a build that it can."""
    if not simulation.foreign:
        return
    # Some packages ship a build for each machine, and choose at run time.
    foreign = {path for path, _ in simulation.foreign}
    served = {
        context.layout.package_of(path) or os.path.dirname(path)
        for path in context.inventory.natives
        if path not in foreign and (binary := context.files.binary(path)) and binary.images
    }
    modules = {(os.path.dirname(path), module_name(path)) for path in context.inventory.natives if path not in foreign}
    wanted = describe_platforms(context.platforms)
    for path, binary in simulation.foreign:
        if is_tagged_extension(path):
            is_spare = (os.path.dirname(path), module_name(path)) in modules
        else:
            # A Mac runs an x86-64 program under Rosetta, whatever Python started it.
            is_translated = binary.content == context.platforms[0][0] == "macho" and not has_library_name(path)
            is_spare = is_translated or (context.layout.package_of(path) or os.path.dirname(path)) in served
        if not is_spare:
            judge = "this Python is" if context.python else "the wheel's tag promises"
            remedy = (
                f"No path edit helps. Install the package's build for {wanted}, or use a Python for {binary.built_for}."
            )
            tail = f": built for {binary.built_for}, where {judge} {wanted}"
            yield Fault("wrong-arch", path, "can't be loaded", remedy, tail=tail)


def image_faults(context: InstallContext, run: Run, loaded: Loaded) -> Iterator[Fault]:
    """Find what is wrong with the header and the signature of one loaded image."""
    fault = Fault("damaged", loaded.path, "", "", arch=loaded.image.arch)  # Each gets its own kind and words.
    for objection in run.loader.objections(loaded.image, run.before):
        if objected := _describe_objection(context, objection, fault._replace(kind=objection.kind)):
            yield objected._replace(severity="error" if objection.is_fatal else "warning")
    if loaded.image.format == "macho":
        yield from _bad_signature(context, loaded, fault)
    yield from _newer_than_the_tag(context, loaded, fault)


def _describe_objection(context: InstallContext, objection: Objection, fault: Fault) -> Fault | None:
    """Give `fault` the message and remedy for a loader's objection. Returns None if no system would mind."""
    kind, subject, is_fatal, systems = objection
    refused = f"will be refused by {systems}" if systems else "can be loaded, though Apple's tools may refuse it"
    if kind == "duplicate-rpath":
        return fault._replace(
            lead=refused,
            tail=f": the rpath {subject} is listed twice",
            remedy="Run `python -m fixers fix`, which keeps the first.",
            cause=(kind, systems),
            mendable=True,
        )
    if kind == "duplicate-dylib":
        return fault._replace(
            lead=f"{refused}, for two links to",
            library=subject,
            remedy="Link it again, naming the library once. Symbols count libraries, so no edit can drop one.",
        )
    if kind == "refused-header" and systems == "glibc":
        remedy = f"Link it again without that option, or load it as Python starts: LD_PRELOAD={fault.file}."
        return fault._replace(lead="can't be loaded once Python has started", tail=f": {subject}", remedy=remedy)
    if kind == "refused-header":
        if not systems:
            return None
        owner = context.distributions.owner(fault.file)
        newer = f"Get a newer release with {owner.command('--upgrade', owner.name)}" if owner else "Get a newer release"
        remedy = f"The file is as it was built, so a reinstall won't help. {newer}, or link it again with Apple's ld."
        return fault._replace(lead=refused, tail=f": {subject}", remedy=remedy)
    if kind == "too-new":
        return fault._replace(
            lead="can't start" if is_fatal else 'may fail with "Symbol not found"',
            tail=f": built for {subject}, where this is {systems}",
            remedy="No path edit helps. Update macOS, or install an older release of the package.",
        )
    return fault._replace(
        lead="can't be loaded" if is_fatal else f"won't load on {systems}",
        tail=f": {f'{systems} refuse' if is_fatal else 'it is marked as needing'} an executable stack",
        remedy="Run `python -m fixers fix --allow execstack`, which clears the flag. It is nearly always set by "
        "accident, but code that does run on the stack would then crash.",
        mendable=True,
        opt_in="execstack",
    )


def _bad_signature(context: InstallContext, loaded: Loaded, fault: Fault) -> Iterator[Fault]:
    if problem := context.signature_fault(loaded.binary, loaded.image):
        loss = " That replaces its developer's signature." if is_signed_by_developer(loaded.path, loaded.image) else ""
        yield fault._replace(
            kind="bad-signature",
            lead="will be refused by macOS",
            tail=f": {problem}",
            remedy=f"Run `python -m fixers fix`, which signs ad hoc.{loss} If nobody meant to change it, reinstall.",
            cause=("bad-signature", problem, loss),
            mendable=True,
        )


def _newer_than_the_tag(context: InstallContext, loaded: Loaded, fault: Fault) -> Iterator[Fault]:
    """Warn of a wheel's file that needs a newer system than the wheel's tag says."""
    image = loaded.image
    promised = context.promised.get(image.platform)
    if not promised or not context.is_judged(loaded.path):
        return
    releases = (glibc_release(version) for need in image.needs for version in need.versions)
    system, needed = ("macOS", image.min_os) if image.format == "macho" else ("glibc", max(releases, default=()))
    if needed > promised:
        yield fault._replace(
            kind="too-new",
            severity="warning",
            lead=f"will need {system} {dotted(needed)}",
            tail=f", where the wheel's tag promises {dotted(promised)}",
            remedy="Build for the older system, or let `python -m fixers wheel` correct the tag.",
        )
