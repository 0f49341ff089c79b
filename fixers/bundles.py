"""Judges a folder that is to be self-contained, one part at a time, and joins the parts' reports."""

import os
from dataclasses import replace

from fixers import arguments
from fixers.arguments import StrPath
from fixers.diagnosis.diagnose import find_faults, report_on
from fixers.diagnosis.host_needs import describe_systems, oldest_systems
from fixers.errors import InputError
from fixers.install.bundle import Bundle
from fixers.install.context import Conditions, InstallContext
from fixers.reports import Report


def bundle_conditions(path: StrPath | None, conditions: Conditions, python: StrPath | None) -> Conditions:
    """Check a call with `self_contained`, walk its folder, and return the conditions of a bare host."""
    if python is not None:
        raise InputError(
            "--python imports with this machine's libraries, so it can't prove --self-contained. Give one."
        )
    if conditions.search:
        raise InputError(
            "Only what is in the folder counts for --self-contained. Copy it there, and leave out --search."
        )
    folder = arguments.target_of(path)
    if arguments.is_wheel(folder):
        raise InputError(
            "A wheel needs the Python that installs it, so --self-contained takes a folder. Without that option, "
            "`check` names the libraries that a wheel lacks, and `wheel` vendors them."
        )
    if folder == "/" or not os.path.isdir(folder):
        raise InputError(
            f"--self-contained judges a folder that is to be moved, and {folder} is none. Give that folder."
        )
    env = {name: value for name, value in conditions.env.items() if not name.startswith(("LD_", "DYLD_", "GLIBC_"))}
    return replace(conditions, env=env, bundle=Bundle(folder))


def parts_of(conditions: Conditions) -> list[InstallContext]:
    """Return the parts of a bundle. For an import, that is the first of its Pythons that has the module."""
    assert conditions.bundle is not None
    parts = [InstallContext(layout, conditions) for layout in conditions.bundle.layouts]
    if not conditions.modules:
        return parts
    pythons = [part for part in parts if part.layout.home in conditions.bundle.pythons] or parts
    return [next((part for part in pythons if part.sources.files_imported_as(conditions.modules[0])), pythons[0])]


def check_bundle(conditions: Conditions) -> Report:
    """Judge every part of a bundle."""
    parts = parts_of(conditions)
    return combined(parts, [report_on(part, find_faults(part)) for part in parts])


def combined(parts: list[InstallContext], reports: list[Report]) -> Report:
    """Join the reports on a bundle's parts, and add what the whole needs of its host."""
    warnings = tuple(dict.fromkeys(warning for report in reports for warning in report.warnings))
    libraries = sorted({name for each in warnings if each.kind == "host-library" for name in each.libraries})
    return Report(
        path=parts[0].layout.root,
        files_checked=sum(report.files_checked for report in reports),
        errors=tuple(dict.fromkeys(error for report in reports for error in report.errors)),
        warnings=warnings,
        host_needs=(*describe_systems(list(map(oldest_systems, parts))), *libraries),
    )
