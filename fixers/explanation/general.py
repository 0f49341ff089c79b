"""What a symptom means, as far as the text alone can tell."""

import re

from fixers.diagnosis import known_libraries
from fixers.explanation.symptoms import Symptom, leaf
from fixers.reports import Finding

_FIX = "Run `python -m fixers fix` in that environment"
_CHECK = "`python -m fixers check` names the variable or the earlier import that brings an older copy."

# symptom -> kind, message, remedy
_MEANINGS = {
    "duplicate-rpath": (
        "duplicate-rpath",
        "{library} lists the rpath {detail} twice, which macOS 15.4 and later refuse.",
        f"{_FIX}: it keeps the first.",
    ),
    "duplicate-dylib": (
        "duplicate-dylib",
        "{library} links {detail} twice, which recent macOS refuses.",
        "Update the package, or link it again, naming the library once.",
    ),
    "library-validation": (
        "bad-signature",
        "macOS refuses the library for who signed it or where it came from, not for any damage.",
        "Use a Python from python.org, conda-forge or Homebrew, which load anyone's libraries. If a browser "
        "downloaded the file and you trust it, run `xattr -d com.apple.quarantine` on it.",
    ),
    "bad-signature": (
        "bad-signature",
        "{library} was changed after it was signed, or is not signed at all.",
        f"{_FIX}: it signs the file ad hoc.",
    ),
    "killed": (
        "bad-signature",
        "The system killed the process: at an import on Apple silicon, most likely for a broken code signature.",
        f"{_FIX}. If it finds nothing, the machine probably ran out of memory.",
    ),
    "wrong-arch": (
        "wrong-arch",
        "{library} is built for another CPU than the program that loads it{aside}.",
        "No path edit helps. `python -c 'import platform; print(platform.machine())'` tells what Python runs as. "
        "Reinstall the package with that Python and `--no-cache-dir`.",
    ),
    "damaged": (
        "damaged",
        "{library} is cut short, garbled, or made for another system{aside}.",
        "No path edit helps. Reinstall the package with `pip install --force-reinstall --no-cache-dir`.",
    ),
    "execstack": (
        "execstack",
        "{library} asks for an executable stack, which glibc 2.41 and later refuse.",
        "Update the package, or run `python -m fixers fix --allow execstack`, which clears the flag.",
    ),
    "static-tls": (
        "dlopen-only",
        "{library} was loaded too late to get the thread-local storage that it needs.",
        "Import its package before all others, or set LD_PRELOAD={library}.",
    ),
    "old-glibc": (
        "too-new",
        "{user} needs {detail}, which is newer than this system's glibc.",
        "No path edit helps. Install an older release or conda-forge's build, build it here, or use a newer system.",
    ),
    "old-macos": (
        "too-new",
        "The library is built for macOS {detail}, which is newer than this one.",
        "No path edit helps. Update macOS, install an older release of the package, or build it here.",
    ),
    "old-copy": (
        "shadowed",
        "{user} needs {detail}, and got a copy that is too old to have it: {library}.",
        f"{_CHECK} If there is no newer copy: {{get}}.",
    ),
    "old-version": (
        "wrong-version",
        "{user} needs version {detail} of {library}, and found an older one.",
        "No path edit helps. {get}, or rebuild against the one that is there.",
    ),
    "no-symbol": (
        "shadowed",
        "{user} needs the symbol {detail}, which is not in the copy of the library that it got.",
        f"{_CHECK} If there is only one copy, the two packages don't match: install releases made for each other.",
    ),
    "two-openmp": (
        "duplicate-runtime",
        "Two OpenMP runtimes were loaded into one process, and the second gave up.",
        "`python -m fixers check` names both. Keep their packages in separate processes, or install builds that share "
        "one runtime, as conda-forge's do. KMP_DUPLICATE_LIB_OK only hides the clash.",
    ),
    "by-name": (
        "dlopen-only",
        "{library} is opened by its bare name at run time, so no rpath in a header leads to it.",
        "Preload it by its full path before the import, with ctypes.CDLL, or put its folder on {variable}. "
        "`explain --in PATH` finds the path. If there is no copy: {get}.",
    ),
    "no-rpath": (
        "missing-rpath",
        "{user} asks for {library}, and none of its rpaths leads to that.",
        f"{_FIX}: it adds a path to the library's copy, or tells you that there is none.",
    ),
    "gone": (
        "stale-path",
        "{user} asks for {library}, and nothing is at that path.",
        f"{_FIX}: it leads the file to a copy, if there is one. Otherwise: {{get}}.",
    ),
    "sibling": (
        "sibling-package",
        "{library} comes in a Python package of its own, which is missing, or which no rpath leads to.",
        f"{_FIX}: it adds the path. If that package is missing: {{get}}.",
    ),
    "absent": (
        "missing-library",
        "{library} is in none of the places where the loader looks.",
        f"{{get}}. Or r{_FIX[1:]}: it uses a copy that the environment has, or that `--search DIR` points to.",
    ),
}


def _meaning_of_miss(symptom: Symptom) -> str:
    name = symptom.library
    if re.match(r"lib(cu(?!da\.so)|nccl|nv[rJ]|torch|c10)", leaf(name)):
        return "sibling"
    if known_libraries.is_known(leaf(name)):
        return "absent"
    if name.startswith("@rpath/"):
        return "no-rpath"
    return "gone" if "/" in name else "absent"


def search_variable(symptom: Symptom) -> str:
    return "DYLD_FALLBACK_LIBRARY_PATH" if symptom.format == "macho" else "LD_LIBRARY_PATH"


def general_finding(symptom: Symptom) -> Finding:
    kind, message, remedy = _MEANINGS.get(symptom.name) or _MEANINGS[_meaning_of_miss(symptom)]
    words = {
        "library": symptom.library or ("a library" if "{library}." in message else "A library"),
        "user": symptom.user or "A module",
        "detail": symptom.detail,
        "aside": f" ({symptom.detail})" if symptom.detail else "",
        "variable": search_variable(symptom),
        "get": known_libraries.how_to_get(leaf(symptom.library) or "the library", symptom.format),
    }
    return Finding(
        kind=kind,
        severity="error",
        message=message.format_map(words),
        remedy=remedy.format_map(words).replace(": Install", ": install"),
        files=(symptom.user,) if symptom.user else (),
        libraries=(symptom.library,) if symptom.library else (),
    )
