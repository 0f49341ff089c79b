"""Ties the symptoms in an error text to what `check` sees in an install."""

import os
from dataclasses import replace

from fixers.explanation.general import general_finding, search_variable
from fixers.explanation.symptoms import Symptom, leaf
from fixers.install.scene import Scene
from fixers.reports import Finding, Report

_NOT_FOUND = {
    "missing-rpath",
    "stale-path",
    "missing-library",
    "sibling-package",
    "wrong-version",
    "wrong-arch",
    "damaged",
}
_TOO_OLD = {"shadowed", "too-new", "wrong-version"}
# symptom -> the kinds that can be behind it, where that is more than the kind of its general finding
_KINDS = {
    "not-found": _NOT_FOUND,
    "not-loaded": _NOT_FOUND,
    "not-opened": _NOT_FOUND,
    "by-name": _NOT_FOUND,
    "old-copy": _TOO_OLD,
    "no-symbol": _TOO_OLD,
    "damaged": {"damaged", "wrong-arch"},
}


def confirmed_causes(symptom: Symptom, scene: Scene, report: Report) -> list[Finding]:
    kinds = _KINDS.get(symptom.name) or {general_finding(symptom).kind}
    # A miss is known by its library; the file that wants it may have other troubles too.
    names = {leaf(symptom.library), "" if kinds is _NOT_FOUND else leaf(symptom.user)} - {""}
    causes = [
        finding
        for finding in (*report.errors, *report.warnings)
        if finding.kind in kinds
        and (
            not names
            or finding.kind == "duplicate-runtime"
            or names & set(map(leaf, finding.files + finding.libraries))
        )
    ]
    if symptom.name == "by-name" or (symptom.name == "not-found" and not causes):
        causes += _opened_by_name(symptom, scene)
    return causes


def _opened_by_name(symptom: Symptom, scene: Scene) -> list[Finding]:
    """Every header's needs are met, so code must have asked for the library, by a name that leads nowhere."""
    if "/" in symptom.library:
        return []
    copies = [
        path
        for path, binary in scene.copies.relatives(symptom.library)
        if binary.content == symptom.format and binary.images and os.path.basename(path) == symptom.library
    ]
    if not copies or scene.layout.unpacked_from:
        return []
    return [
        replace(
            general_finding(symptom._replace(name="by-name")),
            remedy=f"Preload it before the import, with `ctypes.CDLL({copies[0]!r})`, or set "
            f"{search_variable(symptom)}={os.path.dirname(copies[0])} before Python starts.",
            files=(scene.layout.show(copies[0]),),
        )
    ]
