"""Runs every check over a scene."""

import os
from collections.abc import Iterator

from fixers.diagnosis import known_libraries
from fixers.diagnosis.faults import Fault, merge
from fixers.diagnosis.misses import explain_lucky_miss, explain_miss
from fixers.diagnosis.simulation import Run, Simulation
from fixers.diagnosis.single_files import image_faults, unloadable_files
from fixers.diagnosis.wrong_copies import clashes_between_imports, duplicate_runtimes, link_fault, outside_the_wheel
from fixers.install.inventory import module_name
from fixers.install.scene import Scene
from fixers.loaders.filesystem import is_within
from fixers.loaders.process import Loaded
from fixers.reports import Report


def find_faults(scene: Scene) -> list[Fault]:
    simulation = Simulation(scene)
    faults = list(unloadable_files(scene, simulation))
    seen: set[object] = set()
    explained: dict[object, Fault | None] = {}
    for run in simulation.runs:
        faults += (
            _excuse_if_optional(scene, run.trace.entry, fault)
            for fault in _faults_of(scene, run, seen, explained)
            if fault
        )
    faults += clashes_between_imports(scene, simulation)
    faults += duplicate_runtimes(scene, simulation)
    # A file can be reached in several ways, and fare differently in each. The worst counts.
    errors = {(fault.file, fault.kind): fault for fault in faults if fault.severity == "error"}
    return [
        fault if fault.severity == "error" or not fault.reach else _joined(fault, errors.get((fault.file, fault.kind)))
        for fault in dict.fromkeys(faults)
        if fault.severity == "error" or fault.reach or (fault.file, fault.kind) not in errors
    ]


def _joined(warning: Fault, error: Fault | None) -> Fault:
    """A warning that is mended along with an error of the same file and cause is part of that error."""
    if error and error.cause == warning.cause:
        return error._replace(library=warning.library, reach=warning.reach, arch=warning.arch)
    return warning


def _faults_of(
    scene: Scene, run: Run, seen: set[object], explained: dict[object, Fault | None]
) -> Iterator[Fault | None]:
    """`seen` and `explained` spare the work of judging a shared library again for each module that links it."""

    def is_new(*key: object) -> bool:
        count = len(seen)
        seen.add(key)
        return len(seen) > count

    trace = run.trace
    for miss in trace.misses:
        key = miss.requester.path, miss.requester.origin, miss.requester.image.arch, miss.need
        if key not in explained:
            explained[key] = explain_miss(scene, miss)
        yield explained[key]
    for miss in run.saved_by_order:
        yield explain_lucky_miss(scene, miss)
    for link in trace.links:
        if is_new(link.requester.path, link.requester.image.arch, link.provider.path, link.provider.via):
            yield link_fault(scene, run, link) or outside_the_wheel(scene, link)
    for loaded in trace.loaded:
        # The system's own libraries are its own affair, unless they make a load fail outright.
        is_ours = is_within(loaded.path, scene.layout.home) or loaded.image.execstack
        if is_ours and is_new(loaded.path, loaded.image.arch, loaded.image.execstack and run.before is None):
            yield from image_faults(scene, run, loaded)


def _is_extra(scene: Scene, entry: Loaded) -> bool:
    """Nothing that Python imports depends on such a file, and the order that it is loaded in can't be known."""
    folder, lib = os.path.dirname(entry.path), f"{scene.layout.home}/lib/"
    is_plugin = scene.python is not None and folder.startswith(lib) and not folder.startswith(f"{lib}python")
    is_plugin = is_plugin and not entry.image.is_program and not module_name(entry.path)
    return entry.path != scene.layout.target and (is_plugin or known_libraries.is_extra(entry.path))


def _excuse_if_optional(scene: Scene, entry: Loaded | None, fault: Fault) -> Fault:
    if entry is None or not fault.is_miss or fault.kind == "not-judged":
        return fault
    if _is_extra(scene, entry):
        fault = fault._replace(
            remedy=fault.remedy.replace("fixers fix", "fixers fix --allow optional"), opt_in="optional"
        )
    else:
        needs_hardware = known_libraries.is_driver(fault.library) and not module_name(entry.path)
        if fault.mendable or not (needs_hardware or known_libraries.is_optional_part(entry.path)):
            return fault
    return fault._replace(
        severity="warning",
        remedy=f"That is an optional part, and the rest works without it. {fault.remedy}",
        cause=("optional", fault.cause if fault.mendable else (fault.kind, scene.layout.package_of(entry.path))),
    )


def report_on(scene: Scene, faults: list[Fault]) -> Report:
    findings = merge(faults, scene.layout)
    binaries = map(scene.files.binary, scene.inventory.natives)
    return Report(
        path=scene.layout.unpacked_from or scene.layout.target,
        files_checked=sum(
            1 for binary in binaries if binary and binary.content != "text" and (binary.images or binary.damage)
        ),
        errors=tuple(finding for finding in findings if finding.severity == "error"),
        warnings=tuple(finding for finding in findings if finding.severity == "warning"),
    )
