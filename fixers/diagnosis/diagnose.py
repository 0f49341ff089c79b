"""Runs every check over a scene.

What only a fault needs is imported when there is one, as loading it would be a fifth of a healthy install's check.
"""

import os
from collections.abc import Iterator

from fixers.diagnosis.by_name import opened_by_compiled_code, opened_by_sources
from fixers.diagnosis.faults import Fault, Suspect, merge
from fixers.diagnosis.not_judged import left_unjudged, unmodelled_wheel
from fixers.diagnosis.numpy_abi import built_for_numpy_1
from fixers.diagnosis.requirements import broken_requirements
from fixers.diagnosis.simulation import Run, Simulation
from fixers.diagnosis.single_files import image_faults, unloadable_files
from fixers.diagnosis.wrong_copies import clashes_between_imports, duplicate_runtimes, link_fault, outside_the_wheel
from fixers.diagnosis.wrong_python import modules_for_other_pythons, python_gone, second_python
from fixers.install.import_order import Route
from fixers.install.scene import Scene
from fixers.reports import Report


def find_faults(scene: Scene) -> list[Fault]:
    if whole := unmodelled_wheel(scene):
        return [whole]
    necessity, entries, route = None, None, None
    if scene.conditions.module:
        from fixers.diagnosis.necessity import NecessityToOneImport

        necessity = NecessityToOneImport(scene, scene.conditions.module)
        entries, route = necessity.entries, necessity.route
    simulation = Simulation(scene, entries, route)
    faults = [*python_gone(scene), *duplicate_runtimes(scene, simulation, route), *left_unjudged(scene)]
    if suspects := list(_suspects(scene, simulation, route)):
        from fixers.diagnosis.weighing import Scales

        return Scales(scene, simulation, necessity).weighed(suspects) + faults
    return faults


def _suspects(scene: Scene, simulation: Simulation, route: Route | None) -> Iterator[Suspect]:
    for fault in (*unloadable_files(scene, simulation), *modules_for_other_pythons(scene)):
        yield Suspect(fault, "" if os.path.isdir(fault.file) else fault.file)
    examiner = _Examiner(scene)
    for run in simulation.runs:
        yield from (Suspect(fault, run.entry) for fault in examiner.faults_of(run) if fault)
    yield from built_for_numpy_1(scene, simulation)
    yield from broken_requirements(scene, simulation, route)
    yield from opened_by_compiled_code(scene, simulation, route)
    yield from opened_by_sources(scene, simulation, route)
    if route is None:
        yield from clashes_between_imports(scene, simulation)


class _Examiner:
    """Remembers its answers, so that a shared library isn't judged again for each module that links it."""

    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._of_links: dict[object, Fault | None] = {}
        self._of_misses: dict[object, Fault | None] = {}
        self._of_images: dict[object, list[Fault]] = {}

    def faults_of(self, run: Run) -> Iterator[Fault | None]:
        scene, is_opened = self._scene, run.before is not None
        given_a_wrong_copy = set()
        for link in run.trace.links:
            key: object = link.requester.path, link.provider.path, link.provider.via, run.loader, is_opened
            if key not in self._of_links:
                found = second_python(scene, run, link) or link_fault(scene, run, link)
                self._of_links[key] = found or outside_the_wheel(scene, run, link)
            if fault := self._of_links[key]:
                given_a_wrong_copy.update([link.requester] if fault.severity == "error" else [])
                yield fault
        if run.trace.misses or run.saved_by_order:
            yield from self._misses_of(run)
        if unbound := [each for each in run.unbound if each.requester not in given_a_wrong_copy]:
            from fixers.diagnosis.missing_symbols import explain_unbound

            yield from (explain_unbound(scene, run, each) for each in unbound)
        for loaded in run.trace.loaded:
            key = loaded.path, run.loader, is_opened
            if key not in self._of_images:
                # A fault in a system library is reported only if it makes a load fail.
                is_ours = loaded.image.execstack or scene.layout.holds(loaded.path)
                self._of_images[key] = list(image_faults(scene, run, loaded)) if is_ours else []
            yield from self._of_images[key]

    def _misses_of(self, run: Run) -> Iterator[Fault | None]:
        from fixers.diagnosis.misses import explain_lucky_miss, explain_miss

        for miss in run.trace.misses:
            key = miss.requester.path, miss.requester.origin, miss.need, run.loader, run.before is not None
            if key not in self._of_misses:
                self._of_misses[key] = explain_miss(self._scene, run, miss)
            yield self._of_misses[key]
        yield from (explain_lucky_miss(self._scene, run, miss) for miss in run.saved_by_order)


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
