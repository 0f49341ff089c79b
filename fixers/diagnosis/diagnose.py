"""Runs every check over a scene, and weighs each fault by whether a user would meet it."""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from fixers.diagnosis import known_libraries
from fixers.diagnosis.by_name import opened_by_compiled_code, opened_by_sources, with_linked_misses
from fixers.diagnosis.faults import Fault, Suspect, merge
from fixers.diagnosis.misses import explain_lucky_miss, explain_miss
from fixers.diagnosis.missing_symbols import explain_unbound
from fixers.diagnosis.not_judged import left_unjudged, unmodelled_wheel
from fixers.diagnosis.numpy_abi import built_for_numpy_1
from fixers.diagnosis.requirements import broken_requirements
from fixers.diagnosis.simulation import Run, Simulation
from fixers.diagnosis.single_files import image_faults, unloadable_files
from fixers.diagnosis.wrong_copies import clashes_between_imports, duplicate_runtimes, link_fault, outside_the_wheel
from fixers.diagnosis.wrong_python import modules_for_other_pythons, python_gone, second_python
from fixers.install.editables import project_of
from fixers.install.inventory import module_name
from fixers.install.scene import Scene
from fixers.loaders.filesystem import is_within
from fixers.reports import Report

if TYPE_CHECKING:
    from fixers.diagnosis.necessity import Excuse, Necessity

_FOR_A_DESKTOP = re.compile(r"lib(X[\w-]+|xcb[\w-]*)\.so")


def find_faults(scene: Scene) -> list[Fault]:
    if whole := unmodelled_wheel(scene):
        return [whole]
    judge = _Judge(scene)
    entries: dict[Fault, dict[str, None]] = {}
    for fault, entry in judge.suspects():
        entries.setdefault(fault, {})[entry] = None
    faults = [weighed for fault in entries if (weighed := judge.weigh(fault, list(entries[fault])))]
    faults = with_linked_misses(scene, _worst_of_each_file(faults))
    return [_in_its_project(scene, fault) for fault in _one_finding_a_package(scene, faults)]


class _Judge:
    def __init__(self, scene: Scene) -> None:
        self._scene = scene
        self._of_links: dict[object, Fault | None] = {}
        self._of_misses: dict[object, Fault | None] = {}
        self._loadable: set[str] = set()  # the entry points that load
        self._of_images: dict[object, list[Fault]] = {}

    @cached_property
    def _necessity(self) -> "Necessity":
        from fixers.diagnosis.necessity import (
            Necessity,
        )  # It brings Python's parser, which a healthy install is spared.

        return Necessity(self._scene)

    def suspects(self) -> Iterator[Suspect]:
        scene, entries, route = self._scene, None, None
        if scene.conditions.module:
            from fixers.diagnosis.necessity import NecessityToOneImport

            self._necessity = one = NecessityToOneImport(scene, scene.conditions.module)
            entries, route = one.entries, one.route
        simulation = Simulation(scene, entries, route)
        for fault in (*unloadable_files(scene, simulation), *modules_for_other_pythons(scene)):
            yield Suspect(fault, fault.file if os.path.isfile(fault.file) or os.path.islink(fault.file) else "")
        for run in simulation.runs:
            entry = run.trace.entry.found_at or run.trace.entry.path if run.trace.entry else ""
            self._loadable.update([] if run.trace.misses or run.unbound else [entry])
            yield from (Suspect(fault, entry) for fault in self._faults_of(run) if fault)
        yield from built_for_numpy_1(scene, simulation)
        yield from broken_requirements(scene, simulation, route)
        yield from opened_by_compiled_code(scene, simulation, route)
        yield from opened_by_sources(scene, simulation, route)
        if route is None:
            yield from clashes_between_imports(scene, simulation)
        general = (*python_gone(scene), *duplicate_runtimes(scene, simulation, route), *left_unjudged(scene))
        yield from (Suspect(fault, "") for fault in general)

    def _faults_of(self, run: Run) -> Iterator[Fault | None]:
        """The dictionaries spare the work of judging a shared library again for each module that links it."""
        scene, trace, is_opened = self._scene, run.trace, run.before is not None
        for miss in trace.misses:
            key: object = miss.requester.path, miss.requester.origin, run.loader, miss.need, is_opened
            if key not in self._of_misses:
                self._of_misses[key] = explain_miss(scene, run, miss)
            yield self._of_misses[key]
        for miss in run.saved_by_order:
            yield explain_lucky_miss(scene, run, miss)
        explained = set()
        for link in trace.links:
            key = link.requester.path, run.loader, link.provider.path, link.provider.via, is_opened
            if key not in self._of_links:
                found = second_python(scene, run, link) or link_fault(scene, run, link)
                self._of_links[key] = found or outside_the_wheel(scene, run, link)
            if fault := self._of_links[key]:
                explained.update([link.requester] if fault.severity == "error" else [])
                yield fault
        yield from (explain_unbound(scene, run, each) for each in run.unbound if each.requester not in explained)
        for loaded in trace.loaded:
            key = loaded.path, run.loader, is_opened
            if key not in self._of_images:
                # The system's own libraries are its own affair, unless they make a load fail outright.
                is_ours = loaded.image.execstack or scene.layout.holds(loaded.path)
                self._of_images[key] = list(image_faults(scene, run, loaded)) if is_ours else []
            yield from self._of_images[key]

    def weigh(self, fault: Fault, entries: list[str]) -> Fault | None:
        """The fault as a user would meet it, given the entry points that suffer from it. None if nobody would."""
        is_for_one_import = self._scene.conditions.module is not None
        if "" in entries or not (fault.severity == "error" or is_for_one_import or fault.needs_a_host):
            return fault
        excuses = []
        for entry in entries:
            excuse = self._excuse(fault, entry)
            if excuse is None:
                return fault
            excuses.append(excuse)
        if fault.file not in entries and not fault.needs_a_host and self._is_opened_all_the_same(fault):
            return fault
        excuse = max(excuses, key=lambda excuse: excuse.is_reached)
        if not any(map(self._necessity.is_worth_a_warning, entries)) or (fault.needs_a_host and not excuse.is_reached):
            return None
        return fault if fault.severity == "warning" else self._excused(fault, excuse)

    def _is_opened_all_the_same(self, fault: Fault) -> bool:
        is_ours = self._scene.layout.package_of(fault.file) and not known_libraries.is_driver(fault.library)
        return bool(is_ours) and self._necessity.is_opened(fault.file)

    def _excuse(self, fault: Fault, entry: str) -> "Excuse | None":
        from fixers.diagnosis.necessity import Excuse

        excuse = self._necessity.excuse(entry)
        if excuse is None and self._has_an_alternative(entry):
            return Excuse("Its package has another build of it, which loads.", True)
        if excuse or not fault.is_miss or fault.mendable or self._scene.conditions.module:
            return excuse
        if known_libraries.is_driver(fault.library) and not module_name(entry):
            return Excuse("Only a machine with that hardware loads it.", True)
        is_pythons_own = self._scene.python is not None and "/site-packages/" not in entry
        if is_pythons_own and _FOR_A_DESKTOP.match(fault.library) and not self._scene.layout.editable_of(entry):
            return Excuse("Only a machine with a desktop loads it.", True)
        return None

    def _has_an_alternative(self, entry: str) -> bool:
        """As x.mpich.so is to x.openmpi.so."""
        match = re.fullmatch(r"(.*/\w+\.)[a-z]\w+(\.(?:cpython-[\w-]+|abi3)\.so)", entry)
        return match is not None and any(
            each.startswith(match[1]) and each.endswith(match[2]) for each in self._loadable
        )

    def _excused(self, fault: Fault, excuse: "Excuse") -> Fault:
        if fault.is_miss and not excuse.is_reached and not self._scene.conditions.each_alone:
            fault = fault._replace(remedy=fault.remedy.replace("fixers fix", "fixers fix --allow optional"))
            fault = fault._replace(opt_in="optional")
        return fault._replace(severity="warning", excuse=excuse.words)


def _worst_of_each_file(faults: list[Fault]) -> list[Fault]:
    """A file can be reached in several ways, and fare differently in each."""
    errors = {(fault.file, fault.kind) for fault in faults if fault.severity == "error"}
    return [
        fault for fault in faults if fault.severity == "error" or fault.reach or (fault.file, fault.kind) not in errors
    ]


def _one_finding_a_package(scene: Scene, faults: list[Fault]) -> Iterable[Fault]:
    """A warning that has an error's cause is part of that error. A package's plug-ins make one warning."""

    def home_of(fault: Fault) -> str:
        return scene.layout.package_of(fault.file) or os.path.dirname(fault.file)

    errors = {(home_of(fault), fault.cause): fault for fault in faults if fault.severity == "error" and fault.reach}
    remedies: dict[str, set[tuple[str, str]]] = {}
    for fault in faults:
        if fault.excuse and fault.is_miss and not fault.mendable:
            remedies.setdefault(home_of(fault), set()).add((fault.tail, fault.remedy))
    for fault in faults:
        error = errors.get((home_of(fault), fault.cause)) if fault.severity == "warning" and fault.reach else None
        if error and (fault.excuse or fault.file == error.file or any(_is_error_of(fault, each) for each in faults)):
            yield error._replace(file=fault.file, library=fault.library, reach=fault.reach, arch=fault.arch)
        elif fault.excuse and fault.is_miss and not fault.mendable:
            if len(remedies[home_of(fault)]) > 1:
                remedy = "If you need one of them, install its library; `--verbose` lists them all."
                fault = fault._replace(kind="missing-library", lead="can't load", tail="", remedy=remedy)
            yield fault._replace(cause=("optional", home_of(fault)))
        else:
            yield fault._replace(cause=("optional", fault.cause)) if fault.excuse and fault.cause else fault


def _is_error_of(warning: Fault, other: Fault) -> bool:
    return other.severity == "error" and (other.file, other.cause) == (warning.file, warning.cause)


def _in_its_project(scene: Scene, fault: Fault) -> Fault:
    """`fix` writes only under the path that it is given, and an editable's files lie elsewhere."""
    editable = scene.layout.editable_of(fault.file) if fault.mendable and not fault.preload else None
    if editable is None:
        return fault
    import shlex

    project = project_of(editable.site)
    words = [project, *(["--allow", fault.opt_in] if fault.opt_in else [])]
    if fault.reach and not is_within(fault.reach.copy, project):
        words += ["--search", os.path.dirname(fault.reach.copy)]
    remedy = f"It is installed as an editable. Build it again, or run `python -m fixers fix {shlex.join(words)}`."
    return fault._replace(remedy=remedy, mendable=False, reach=None)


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
