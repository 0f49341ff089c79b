"""Ties the symptoms in an error text to what `check` sees in an install."""

import os
import re
import shlex
from dataclasses import replace

from fixers.explanation.general import general_finding, search_variable
from fixers.explanation.knowledge import entries
from fixers.explanation.symptoms import Symptom, leaf, stem
from fixers.install.scene import Scene
from fixers.reports import Finding, Report

_MISSES = ("not-linked", "not-found", "not-opened", "not-located", "no-tbb")


def confirmed_causes(symptom: Symptom, scene: Scene, report: Report) -> list[Finding]:
    kinds = {kind for entry in symptom.entries for kind in (entry.kind, *entry.causes)}
    causes = [
        finding for finding in (*report.errors, *report.warnings) if finding.kind in kinds and _fits(symptom, finding)
    ]
    # Where no header names the library, code must have asked for it.
    is_opened = symptom.entry.kind == "dlopen-only" or (not causes and symptom.entries[0].name != "not-linked")
    is_told = "/" not in symptom.library and any(cause.kind == "dlopen-only" for cause in causes)
    by_hand = _copy_out_of_reach(symptom, scene) if is_opened and not is_told else None
    return [*causes, by_hand] if by_hand else causes


def with_variable(cause: Finding, symptom: Symptom, scene: Scene) -> Finding:
    """For a library that is opened by name, `check` may advise only `fix`. A variable helps too."""
    if cause.kind != "dlopen-only" or search_variable(symptom) in cause.remedy or "/" in symptom.library:
        return cause
    by_hand = _copy_out_of_reach(symptom, scene)
    return replace(cause, remedy=f"{cause.remedy} There is another way. {by_hand.remedy}") if by_hand else cause


def with_owner(symptom: Symptom, scene: Scene) -> Symptom:
    """The install knows the name that a package is installed by, where the text has only the one it is imported by."""
    wanted = (symptom.user or symptom.library).partition("-packages/")[2]
    files = (path for path in scene.surroundings.natives if wanted and path.endswith(f"/{wanted}"))
    owner = next((owner for path in files for owner in scene.distributions.owners(path)), None)
    return symptom._replace(package=owner.name) if owner else symptom


def _fits(symptom: Symptom, finding: Finding) -> bool:
    """Whether the finding is about what the text names, and not another fault of the same kind."""
    if finding.kind in ("duplicate-runtime", "python-gone"):
        return True
    named = finding.files + finding.libraries
    # A miss is known by its library; the file that wants it may have other troubles too.
    if symptom.entries[0].name in _MISSES:
        return leaf(symptom.library) in map(leaf, named)
    if files := list(filter(None, (symptom.library, symptom.user))):
        return any(_is_same_file(file, other) for file in files for other in named)
    if symptom.entries[0].name == "unseen-module":
        return symptom.detail.rpartition(".")[2] in (leaf(path).partition(".")[0] for path in named)
    words = re.sub(r"[-_]", "", " ".join([finding.message, *named])).lower()
    return re.sub(r"[-_]", "", symptom.package).lower() in words


def _is_same_file(one: str, other: str) -> bool:
    """The text may come from another machine, so only the part below site-packages counts, or else the name."""
    tails = (os.path.normpath(path).partition("-packages/")[2] or leaf(path) for path in (one, other))
    shorter, longer = sorted(tails, key=len)
    return f"/{longer}".endswith(f"/{shorter}")


def _copy_out_of_reach(symptom: Symptom, scene: Scene) -> Finding | None:
    is_a_miss = symptom.entries[0].name in _MISSES
    copy = _copy_of(symptom, scene) if is_a_miss and not scene.layout.unpacked_from else None
    if copy is None:
        return None
    if "/" in symptom.library:
        if os.path.exists(symptom.library):
            return None
        finding = general_finding(symptom.refined_by(entries()["opened-by-path"]))
        remedy = (
            f"The environment has a copy, {copy}. Link it to where the code looks, with "
            f"`ln -s {shlex.quote(copy)} {shlex.quote(symptom.library)}`, or install a release that finds it."
        )
    else:
        finding = general_finding(symptom.refined_by(entries()["opened-by-name"]))
        remedy = f"Set {search_variable(symptom)}={shlex.quote(os.path.dirname(copy))} before Python starts."
        if symptom.entries[0].name != "not-located":  # find_library looks on disk, whatever is loaded.
            remedy += f" Or preload it before the import, with `ctypes.CDLL({copy!r})`."
    return replace(finding, remedy=remedy, files=(scene.layout.show(copy),))


def _copy_of(symptom: Symptom, scene: Scene) -> str | None:
    name = leaf(symptom.library)
    names = [name, *symptom.detail.split(", ")]  # Some code tries several, and lists them.
    has_ending = re.search(r"\.(so|dylib)\b", name) is not None
    copies = [
        path
        for path, binary in scene.copies.relatives(name if has_ending else f"lib{stem(name)}.so")
        if binary.images
        and (binary.content == symptom.format or not symptom.system)
        and "/stubs/" not in path
        and (not has_ending or leaf(path) in names)
    ]
    return max(copies, key=lambda path: len(leaf(path)), default=None)
