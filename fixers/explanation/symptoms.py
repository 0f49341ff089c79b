"""Picks the known messages out of a pasted error or traceback."""

import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from fixers.diagnosis.cuda_libraries import cuda_releases
from fixers.diagnosis.known_libraries import is_known
from fixers.explanation.knowledge import Entry, System, entries
from fixers.explanation.packages import installed_as, package_near, package_of
from fixers.explanation.pasted import Paste
from fixers.formats.image import Format

_MOST_MATCHES = 200  # of one wording
_CONTEXT = 3000  # characters on either side of a message that may tell more of it
_SIGNS_OF_SYSTEMS: tuple[tuple[System, str], ...] = (
    ("musl", r"Error loading shared library|Error relocating|-linux-musl\.so"),
    ("glibc", r"cannot open shared object|-linux-gnu"),
    ("macos", r"\.dylib|-darwin\.so|/Users/|/opt/homebrew/|\.framework/"),
    ("glibc", r"\.so\b|/home/|/usr/lib|dist-packages"),
)
_LIBRARY_NAME = re.compile(r"\.(?:so(?:\.\d+)*|dylib)$")
_STEM = re.compile(r"(?:lib)?(.*?)(?:-\d+)?(?:\..*)?")


class Symptom(NamedTuple):
    """One message in a text, and what it names."""

    entries: tuple[Entry, ...]  # the one that knows its wording, then each that tells more
    system: System = ""
    library: str = ""  # the file that could not be found or used
    user: str = ""  # the file that wanted it
    symbol: str = ""
    wanted: str = ""  # a version
    found: str = ""
    detail: str = ""
    package: str = ""

    @property
    def entry(self) -> Entry:
        return self.entries[-1]

    @property
    def format(self) -> Format:
        return "macho" if self.system == "macos" else "elf"

    @property
    def words(self) -> dict[str, str]:
        """What an entry may ask about in `when`, and use in its sentences."""
        words = {name: value for name, value in self._asdict().items() if isinstance(value, str)}
        return words | {"leaf": leaf(self.library), "cuda": " or ".join(map(str, cuda_releases(leaf(self.library))))}

    def refined_by(self, entry: Entry) -> "Symptom":
        return self._replace(entries=(*self.entries, entry), library=entry.library or self.library)


def leaf(path: str) -> str:
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    """The same for every spelling of one library: cairo, libcairo-2, libcairo.so.2."""
    match = _STEM.fullmatch(leaf(path))
    return match[1] if match else ""


def symptoms_in(text: str) -> list[Symptom]:
    """The messages that leave no doubt that a library or native module failed."""
    return _best_reading(Paste(text), guessing=False)


def guesses_in(text: str) -> list[Symptom]:
    """The messages that may have other causes too, such as "Killed: 9"."""
    return _best_reading(Paste(text), guessing=True)


def _best_reading(paste: Paste, *, guessing: bool) -> list[Symptom]:
    usual = _read(paste.broken_between_words(), guessing)
    rejoined = paste.broken_at_the_edge()
    if rejoined is None:
        return usual
    other = _read(rejoined, guessing)
    gain = _completeness(other) - _completeness(usual)
    return other if gain > 0 or (gain == 0 and paste.looks_cut) else usual


def _completeness(symptoms: list[Symptom]) -> int:
    """A wrong break in a line loses a message, or the reason in it, or the end of a file's name."""
    return max(
        (
            2 * (10 - symptom.entries[0].vagueness) + sum(map(_is_whole, (symptom.library, symptom.user)))
            for symptom in symptoms
        ),
        default=0,
    )


def _is_whole(path: str) -> bool:
    return _LIBRARY_NAME.search(path) is not None


def _read(text: str, guessing: bool) -> list[Symptom]:
    found: dict[object, Symptom] = {}
    for entry in entries().values():
        for symptom in _matches(entry, text) if entry.is_guess == guessing else ():
            found.setdefault((symptom.entry.name, stem(symptom.library) or leaf(symptom.user)), symptom)
    return [symptom for symptom in found.values() if not any(_says_more(other, symptom) for other in found.values())]


def _matches(entry: Entry, text: str) -> Iterator[Symptom]:
    seen = set()
    for wording in entry.wordings:
        for match in islice(wording.pattern.finditer(text), _MOST_MATCHES):
            fields = {"library": entry.library} | wording.fields(match)
            if (key := (fields["library"], fields.get("user"))) not in seen:
                seen.add(key)
                context = text[max(0, match.start() - _CONTEXT) : match.end() + _CONTEXT]
                file = fields.get("user") or fields["library"]
                package = package_of(file) or ("" if "/" in file else package_near(text, match.start()))
                fields["package"] = installed_as(fields["package"]) if "package" in fields else package
                yield _refined(Symptom((entry,), entry.system or _system_of(context), **fields), context)


def _system_of(context: str) -> System:
    return next((system for system, signs in _SIGNS_OF_SYSTEMS if re.search(signs, context)), "")


def _refined(symptom: Symptom, context: str) -> Symptom:
    words = symptom.words | {"text": context, "known": "yes" if is_known(leaf(symptom.library)) else "no"}
    for entry in entries().values():
        if symptom.entry.name in entry.refines and entry.when:
            conditions = (
                re.search(pattern.replace("{library}", re.escape(symptom.library)), words[name])
                for name, pattern in entry.when.items()
            )
            if all(conditions):
                return _refined(symptom.refined_by(entry), context)
    return symptom


def _says_more(one: Symptom, other: Symptom) -> bool:
    """Loaders say first that a library wasn't loaded, and only afterwards why. One finding is enough for that."""
    if any(entry.name in overruling.overrules for overruling in one.entries for entry in other.entries):
        return True
    if one.entries[0] is other.entries[0]:
        return bool(one.library or one.user) and not (other.library or other.user)
    if one.entries[0].vagueness >= other.entries[0].vagueness:
        return False
    if not (one.library or one.user):
        return one.entries[0].system == other.system == "macos"
    return stem(other.library) in {stem(one.library), stem(one.user)} - {""}
