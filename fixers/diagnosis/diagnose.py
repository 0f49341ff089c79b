"""Runs every check over an install.

What only a fault needs is imported when there is one, as loading it would be a fifth of a healthy install's check.
"""

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING

from fixers.diagnosis.base_python import broken_standard_modules, stale_scripts
from fixers.diagnosis.by_name import opened_beside_a_link, opened_by_compiled_code
from fixers.diagnosis.faults import EntryFault, Fault, merge
from fixers.diagnosis.not_judged import left_unjudged, unmodelled_wheel
from fixers.diagnosis.numpy_abi import built_for_numpy_1
from fixers.diagnosis.openmp import duplicate_runtimes
from fixers.diagnosis.qt_platforms import platform_plug_in_faults
from fixers.diagnosis.records import conflicting_files, deleted_files
from fixers.diagnosis.requirements import broken_requirements
from fixers.diagnosis.simulation import Run, Simulation
from fixers.diagnosis.single_files import image_faults, renamed_modules, unloadable_files
from fixers.diagnosis.static_tls import exhausted_static_tls
from fixers.diagnosis.wrong_copies import clashes_between_imports, link_fault, outside_the_wheel
from fixers.diagnosis.wrong_python import modules_for_other_pythons, python_gone, second_python
from fixers.install.context import InstallContext
from fixers.install.import_order import Route
from fixers.install.lookup_scan import sources_with_lookups
from fixers.reports import Report

if TYPE_CHECKING:
    from fixers.diagnosis.reachability import ImportReachability


def find_faults(context: InstallContext) -> list[Fault]:
    """Simulate every load, and return the faults that a user would meet, each with its severity."""
    if whole := unmodelled_wheel(context):
        return [whole]
    imports, route = None, None
    if context.conditions.modules:
        from fixers.diagnosis.reachability import ImportReachability

        imports = ImportReachability(context, context.conditions.modules)
        route = imports.route
    simulation = Simulation(context, imports.entries if imports else None, route)
    inspector = _LoadInspector(context)
    suspects = list(_suspects(context, simulation, inspector, route))
    with_lookups = {} if imports or context.conditions.each_alone else sources_with_lookups(context)
    faults = []
    if suspects or with_lookups or imports:
        faults = _with_severities(context, simulation, inspector, suspects, imports, with_lookups)
    if not context.bundle:
        faults += [*python_gone(context), *broken_standard_modules(context, simulation, route), *stale_scripts(context)]
    faults += [
        *conflicting_files(context, route),
        *platform_plug_in_faults(context, simulation, route),
        *duplicate_runtimes(context, simulation, route),
        *left_unjudged(context, route),
    ]
    if not context.bundle:
        return faults
    from fixers.diagnosis.host_needs import for_a_bundle
    from fixers.diagnosis.ways_out import ways_out

    return [*(for_a_bundle(context.bundle, fault) for fault in faults), *ways_out(context, context.bundle)]


def _suspects(
    context: InstallContext, simulation: Simulation, inspector: "_LoadInspector", route: Route | None
) -> Iterator[EntryFault]:
    for fault in (*unloadable_files(context, simulation), *modules_for_other_pythons(context)):
        yield EntryFault(fault, "" if os.path.isdir(fault.file) else fault.file)
    yield from (EntryFault(fault, fault.file) for fault in renamed_modules(context, route))
    yield from deleted_files(context, route)
    for run in simulation.runs:
        yield from (EntryFault(fault, run.entry) for fault in inspector.faults_of(run) if fault)
    yield from exhausted_static_tls(context, simulation)
    yield from built_for_numpy_1(context, simulation)
    yield from broken_requirements(context, simulation, route)
    yield from opened_by_compiled_code(context, simulation, route)
    yield from opened_beside_a_link(context, simulation, route)
    if route is None:
        yield from clashes_between_imports(context, simulation)


def _with_severities(
    context: InstallContext,
    simulation: Simulation,
    inspector: "_LoadInspector",
    suspects: list[EntryFault],
    imports: "ImportReachability | None",
    with_lookups: dict[str, list[str]],
) -> list[Fault]:
    """Read the packages' sources, to add the faults that only they show and to tell errors from warnings."""
    from fixers.diagnosis.lookups import Lookups
    from fixers.diagnosis.reachability import Reachability
    from fixers.diagnosis.severity import SeverityRater

    lookups, reachability = Lookups(context, simulation), imports or Reachability(context)
    reachability.does_without = lambda source, library: lookups.outcomes.does_without(source, library)
    reachability.never_imports = lambda source, module: lookups.outcomes.never_imports(source, module)
    if imports:
        suspects += lookups.on_route(imports.route, imports.starts)
    elif not context.conditions.each_alone:
        suspects += lookups.in_packages(with_lookups)
    for start, runs in lookups.failed_loads.items():
        found = (fault for run in runs for fault in inspector.faults_of(run))
        suspects += [EntryFault(fault, start) for fault in found if fault and fault.severity == "error"]
    return lookups.with_alternatives(SeverityRater(context, simulation, reachability).rated(suspects))


class _LoadInspector:
    """Finds the faults of a load.

    It remembers them, so that a library isn't judged again for each module that links it.
    """

    def __init__(self, context: InstallContext) -> None:
        self._context = context
        self._of_links: dict[object, Fault | None] = {}
        self._of_misses: dict[object, Fault | None] = {}
        self._of_images: dict[object, list[Fault]] = {}

    def faults_of(self, run: Run) -> Iterator[Fault | None]:
        context, is_opened = self._context, run.before is not None
        given_a_wrong_copy = set()
        for link in run.trace.links:
            key: object = link.requester.path, link.provider.path, link.provider.via, run.loader, is_opened
            if key not in self._of_links:
                found = second_python(context, run, link) or link_fault(context, run, link)
                self._of_links[key] = found or outside_the_wheel(context, run, link)
            if fault := self._of_links[key]:
                given_a_wrong_copy.update([link.requester] if fault.severity == "error" else [])
                yield fault
        if run.trace.misses or run.saved_by_order:
            yield from self._misses_of(run)
        if unbound := [each for each in run.unbound if each.requester not in given_a_wrong_copy]:
            from fixers.diagnosis.missing_symbols import explain_unbound

            yield from (explain_unbound(context, run, each) for each in unbound)
        for loaded in run.trace.loaded:
            key = loaded.path, run.loader, is_opened
            if key not in self._of_images:
                # A fault in a system library is reported only if it makes a load fail.
                is_ours = loaded.image.execstack or loaded.image.forbids_dlopen or context.layout.holds(loaded.path)
                self._of_images[key] = list(image_faults(context, run, loaded)) if is_ours else []
            yield from self._of_images[key]

    def _misses_of(self, run: Run) -> Iterator[Fault | None]:
        from fixers.diagnosis.misses import explain_masked_miss, explain_miss

        for miss in run.trace.misses:
            key = miss.requester.path, miss.requester.origin, miss.need, run.loader, run.before is not None
            if key not in self._of_misses:
                self._of_misses[key] = explain_miss(self._context, run, miss)
            yield self._of_misses[key]
        yield from (explain_masked_miss(self._context, run, miss) for miss in run.saved_by_order)


def report_on(context: InstallContext, faults: list[Fault]) -> Report:
    """Merge faults into the findings of a report."""
    findings = merge(faults, context.layout)
    binaries = map(context.files.binary, context.inventory.natives)
    return Report(
        path=context.layout.unpacked_from or context.layout.target,
        files_checked=sum(
            1 for binary in binaries if binary and binary.content != "text" and (binary.images or binary.damage)
        ),
        errors=tuple(finding for finding in findings if finding.severity == "error"),
        warnings=tuple(finding for finding in findings if finding.severity == "warning"),
    )
