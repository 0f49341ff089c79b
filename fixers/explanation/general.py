"""What a symptom means, as far as the text alone can tell."""

import re

from fixers.diagnosis import known_libraries
from fixers.explanation.symptoms import Symptom, leaf, stem
from fixers.reports import Finding

# For what the text doesn't name.
_STAND_INS = {
    "library": "a library",
    "leaf": "the library",
    "user": "a module",
    "culprit": "a module",
    "package": "PACKAGE",
}


def search_variable(symptom: Symptom) -> str:
    return "DYLD_FALLBACK_LIBRARY_PATH" if symptom.format == "macho" else "LD_LIBRARY_PATH"


def _how_to_get(symptom: Symptom) -> str:
    name = leaf(symptom.library)
    if not name:
        return "Install the package that provides the library"
    if re.search(r"\.(so|dylib)\b", name):
        return known_libraries.how_to_get(name, symptom.format, musl=symptom.system == "musl")
    # ctypes takes a library by its stem, and the text may not tell the system either.
    name = f"lib{stem(name)}" if known_libraries.is_known(f"lib{stem(name)}.so") else f"lib{stem(name).lower()}"
    linux = known_libraries.how_to_get(f"{name}.so", "elf", musl=symptom.system == "musl")
    macos = known_libraries.how_to_get(f"{name}.dylib", "macho")
    if symptom.system or not known_libraries.is_known(f"{name}.so"):
        return macos if symptom.system == "macos" else linux
    return f"{linux} on Linux. {macos} on macOS"


def _sentence(template: str, words: dict[str, str]) -> str:
    """A stand-in may begin a sentence, but a file's name keeps its case."""
    first = re.match(r"\{(\w+)\}", template)
    text = template.format_map(words | {name: words[name] or stand_in for name, stand_in in _STAND_INS.items()})
    return text[:1].upper() + text[1:] if first and not words[first[1]] else text


def general_finding(symptom: Symptom) -> Finding:
    words = symptom.words | {
        "aside": f" ({symptom.detail})" if symptom.detail else "",
        "culprit": symptom.package or symptom.user,
        "variable": search_variable(symptom),
        "get": _how_to_get(symptom),
    }
    return Finding(
        kind=symptom.entry.kind,
        severity=symptom.entry.severity,
        message=_sentence(symptom.entry.message, words),
        remedy=_sentence(symptom.entry.remedy, words),
        files=(symptom.user,) if symptom.user else (),
        libraries=(symptom.library,) if symptom.library else (),
    )
