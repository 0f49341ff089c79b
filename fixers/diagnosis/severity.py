"""Gives each fault its severity, by whether a user would meet it, and groups those that belong in one finding."""

import os
import re
import shlex
from collections.abc import Iterator

from fixers.diagnosis import known_libraries
from fixers.diagnosis.by_name import with_linked_misses
from fixers.diagnosis.faults import EntryFault, Fault
from fixers.diagnosis.reachability import OptionalReason, Reachability
from fixers.diagnosis.simulation import Simulation
from fixers.install.context import InstallContext
from fixers.install.inventory import has_library_name, module_built, module_name
from fixers.install.pth_files import project_of
from fixers.loaders.filesystem import is_within, text_of

_LAUNCHED = re.compile(r"^from ([\w.]+) import", re.MULTILINE)
_FOR_A_DESKTOP = re.compile(r"lib(X[\w-]+|xcb[\w-]*)\.so")


class SeverityRater:
    """Decides which suspects are errors, which are warnings, and which are nothing."""

    def __init__(self, context: InstallContext, simulation: Simulation, reachability: Reachability) -> None:
        self._context, self._reachability = context, reachability
        self._runs = simulation.runs
        self._programs = {run.entry: run.loader for run in simulation.runs if run.before is None}
        self._loadable = {run.entry for run in simulation.runs if not (run.trace.misses or run.unbound)}

    def rated(self, suspects: list[EntryFault]) -> list[Fault]:
        entries: dict[Fault, dict[str, None]] = {}
        for fault, entry in suspects:
            entries.setdefault(fault, {})[entry] = None
        by_cause: dict[object, list[Fault]] = {}
        for fault in entries:
            by_cause.setdefault(self._shared_cause(fault), []).append(fault)
        faults = [fault for group in by_cause.values() for fault in self._rate_together(group, entries)]
        faults = with_linked_misses(self._context, _worst_of_each_file(faults))
        faults = _one_finding_a_supplier(self._context, list(_one_finding_a_package(self._context, faults)))
        return [_in_its_project(self._context, fault) for fault in faults]

    def _shared_cause(self, fault: Fault) -> object:
        if fault.is_gone and not self._context.conditions.modules:
            return fault.remedy  # One reinstall brings back all of a package's files.
        if fault.severity != "error" or self._context.conditions.modules:
            return fault
        return _home_of(self._context, fault), fault.key, None if fault.redirect else fault.library

    def _rate_together(self, group: list[Fault], entries: dict[Fault, dict[str, None]]) -> list[Fault]:
        """Rate the faults of one cause.

        If a user would miss one of a package's files that have one cause, they make one error.
        """
        rated = []
        for fault in group:
            if result := self._rate(fault, list(entries[fault])):
                if result.severity == "error":
                    return [each._replace(severity="error") for each in group]
                rated.append(result)
        return rated

    def _rate(self, fault: Fault, entries: list[str]) -> Fault | None:
        """Rate a fault by the entry points that suffer from it. Return None if no user would meet it."""
        is_for_one_import = bool(self._context.conditions.modules)
        if "" in entries or not (fault.severity == "error" or is_for_one_import or fault.needs_a_host):
            return fault
        entries = [entry for entry in entries if not self._is_given_its_path(fault, entry)]
        if not entries:
            return None
        reasons = []
        for entry in entries:
            why_optional = self._why_optional(fault, entry)
            if why_optional is None:
                return fault
            reasons.append(why_optional)
        if fault.file not in entries and not fault.needs_a_host and self._is_opened_all_the_same(fault):
            return fault
        why_optional = max(reasons, key=lambda why_optional: why_optional.is_reached)
        if not any(map(self._reachability.is_worth_a_warning, entries)) or (
            fault.needs_a_host and not why_optional.is_reached
        ):
            return None
        return fault if fault.severity == "warning" else self._as_warning(fault, why_optional)

    def _is_given_its_path(self, fault: Fault, entry: str) -> bool:
        """Tell whether a package's program is started by a launcher that puts the environment's library on the path."""
        context = self._context
        package = context.layout.package_of(entry)
        if not (fault.redirect and package and entry in self._programs) or entry == context.layout.target:
            return False
        if (
            context.layout.package_of(fault.redirect.copy) != package
            or os.path.basename(fault.redirect.copy) != fault.redirect.need.leaf
        ):
            return False
        variable = re.compile(rf"[\"']{self._programs[entry].search_variable}[\"']")
        return any(variable.search(context.sources.code_of(source)) for source in _launchers_of(context, entry))

    def _is_opened_all_the_same(self, fault: Fault) -> bool:
        is_ours = self._context.layout.package_of(fault.file) and not known_libraries.is_driver(fault.library)
        return bool(is_ours) and self._reachability.is_opened(fault.file)

    def _why_optional(self, fault: Fault, entry: str) -> OptionalReason | None:
        why_optional = self._reachability.why_optional(entry)
        if why_optional is None and (module := module_built(entry)) and module in map(module_built, self._loadable):
            return OptionalReason("Its package has another build of it, which loads.", True)
        if why_optional or not fault.is_miss or fault.mendable or self._context.conditions.modules:
            return why_optional
        if known_libraries.is_driver(fault.library) and not module_name(entry):
            return OptionalReason("Only a machine with that hardware loads it.", True)
        if self._context.layout.unpacked_from and self._is_beside_a_library_that_loads(entry):
            return OptionalReason(
                "Nothing links it, and the wheel's other libraries load, so it is taken for a plug-in.", False
            )
        is_pythons_own = self._context.python is not None and "/site-packages/" not in entry
        is_pythons_own &= not (self._context.bundle and self._context.bundle.is_loose(entry))
        if is_pythons_own and _FOR_A_DESKTOP.match(fault.library) and not self._context.layout.editable_of(entry):
            return OptionalReason("Only a machine with a desktop loads it.", True)
        return None

    def _is_beside_a_library_that_loads(self, entry: str) -> bool:
        """Tell whether, in a wheel of libraries alone, an unlinked library stands beside another such that loads."""
        linked = {link.provider.path for run in self._runs for link in run.trace.links}
        is_library = has_library_name(entry) and not module_name(entry)
        is_unlinked = is_library and not self._context.sources.packages_with_extensions and entry not in linked
        return is_unlinked and bool(self._loadable - linked - {""}) and not self._reachability.is_opened(entry)

    def _as_warning(self, fault: Fault, why_optional: OptionalReason) -> Fault:
        if fault.is_miss and not why_optional.is_reached and not self._context.conditions.each_alone:
            fault = fault._replace(remedy=fault.remedy.replace("fixers fix", "fixers fix --allow optional"))
            fault = fault._replace(opt_in="optional")
        return fault._replace(severity="warning", why_optional=why_optional.words)


def _launchers_of(context: InstallContext, program: str) -> list[str]:
    """Find the sources that start a program: what its namesake in bin/ imports, and those around it that name it."""
    sources, name = context.sources, os.path.basename(program)
    scripts = [f"{folder}/bin/{name}" for folder in (context.layout.home, context.layout.site_of(program))]
    imports = [match for script in scripts if script != program for match in _LAUNCHED.findall(text_of(script))]
    launched = [file for module in imports for file in sources.files_imported_as(module) or () if file.endswith(".py")]
    return [
        *launched,
        *(each for each in sources.naming(name, sources.around(program)) if sources.may_name(each, program)),
    ]


def _worst_of_each_file(faults: list[Fault]) -> list[Fault]:
    """Drop a file's warnings of a kind for which it has an error.

    A file can be reached in several ways, and fare differently in each.
    """
    errors = {(fault.file, fault.kind) for fault in faults if fault.severity == "error"}
    return [
        fault
        for fault in faults
        if fault.severity == "error" or fault.redirect or (fault.file, fault.kind) not in errors
    ]


def _home_of(context: InstallContext, fault: Fault) -> str:
    return context.layout.package_of(fault.file) or os.path.dirname(fault.file)


def _one_finding_a_package(context: InstallContext, faults: list[Fault]) -> Iterator[Fault]:
    """Group a package's faults.

    A warning that is mended along with an error of its file is part of that. Absent libraries make one warning.
    """
    errors = {(fault.file, fault.cause): fault for fault in faults if fault.severity == "error" and fault.redirect}
    remedies: dict[str, set[tuple[str, str]]] = {}
    for fault in filter(_is_absent_and_optional, faults):
        remedies.setdefault(_home_of(context, fault), set()).add((fault.tail, fault.remedy))
    for fault in faults:
        if fault.severity == "warning" and fault.redirect and (error := errors.get((fault.file, fault.cause))):
            yield error._replace(library=fault.library, redirect=fault.redirect, arch=fault.arch)
        elif not _is_absent_and_optional(fault):
            yield fault
        elif len(remedies[home := _home_of(context, fault)]) == 1:
            yield fault._replace(cause=home)
        else:
            remedy = "If you need one of them, install its library. `--verbose` lists them all."
            yield fault._replace(kind="missing-library", lead="can't load", tail="", remedy=remedy, cause=home)


def _one_finding_a_supplier(context: InstallContext, faults: list[Fault]) -> list[Fault]:
    """Merge a package's findings that differ only in which of one supplier's libraries they name, as FFmpeg's do."""

    def likeness(fault: Fault) -> object:
        leaf = os.path.basename(fault.library)
        supplier = os.path.dirname(fault.redirect.copy) if fault.redirect else known_libraries.supplier(leaf)
        return _home_of(context, fault), fault.kind, fault.key[:4], fault.lead, supplier

    groups: dict[object, list[Fault]] = {}
    for fault in faults:
        groups.setdefault(likeness(fault) if fault.library else fault, []).append(fault)
    merged = []
    for cause, group in groups.items():
        first = group[0]
        if len({fault.key for fault in group}) > 1 and len({fault.library for fault in group}) > 1:
            tail = (
                f". For {os.path.basename(first.library)}{first.tail}, and the others are alike" if first.tail else ""
            )
            group = [fault._replace(tail=tail, remedy=first.remedy, cause=cause) for fault in group]
        merged += group
    return merged


def _is_absent_and_optional(fault: Fault) -> bool:
    return bool(fault.why_optional) and fault.is_miss and not fault.mendable


def _in_its_project(context: InstallContext, fault: Fault) -> Fault:
    """Point an editable's remedy at its project.

    `fix` writes only under the path that it is given, and an editable's files lie elsewhere.
    """
    editable = context.layout.editable_of(fault.file) if fault.mendable and not fault.preload else None
    if editable is None:
        return fault
    project = project_of(editable.site)
    words = [project, *(["--allow", fault.opt_in] if fault.opt_in else [])]
    if fault.redirect and not is_within(fault.redirect.copy, project):
        words += ["--search", os.path.dirname(fault.redirect.copy)]
    remedy = f"It is installed as an editable. Build it again, or run `python -m fixers fix {shlex.join(words)}`."
    return fault._replace(remedy=remedy, mendable=False, redirect=None)
