"""Picks the loader's words out of a pasted error or traceback."""

import re
from typing import NamedTuple

from fixers.formats.image import Format

_LONGEST_TEXT = 200_000
_LONGEST_LINE = 6000

# A path as messages print it. If it is absolute, its folders may have spaces in their names.
_FILE = r"(?<![^\s'\"(\[:])(?P<{}>/(?:[^\s:'\",()/]+(?: [^\s:'\",()/]+){{0,4}}/){{0,40}}[^\s:'\",()/]+|[^\s:'\",()\[]+)"
_LIBRARY, _USER = _FILE.format("library"), _FILE.format("user")
_UUID = r"(?:<[^>]{0,40}> )?"
_REFERENCE = rf"\s+Referenced from: {_UUID}'?{_USER}"
_TRIED = rf"(?:{_LIBRARY}(?:' \(|: ))?"  # the file that dyld was trying, in its new and its old wording
_NO_VERSION = rf"['\u2019`]? not found(?: \(required by {_USER})?"
_OTHER_VERSION = r"(?:GLIBCXX|CXXABI)_\d[\d.]*|(?<=version .)(?!GLIBC_\d)[\w.]+"
_NOT_MACHO = (
    r"not a mach-o file|slice is not valid mach-o file|unknown file type|(?:truncated|malformed) mach-o"
    r"|load command content extends beyond end of file"
)


class Symptom(NamedTuple):
    name: str
    format: Format
    library: str = ""  # the file that could not be found or used
    user: str = ""  # the file that wanted it
    detail: str = ""


# In order of precedence for each library: dyld says "Library not loaded" first, and why only afterwards.
_PATTERNS: tuple[tuple[str, Format, str], ...] = (
    ("duplicate-rpath", "macho", rf"(?:'{_LIBRARY}' \()?duplicate LC_RPATH '?(?P<detail>[^')\n]*)"),
    ("duplicate-dylib", "macho", rf"(?:'{_LIBRARY}' \()?duplicate (?:linked|dependent) dylib '?(?P<detail>[^')\n]*)"),
    ("library-validation", "macho", r"different Team IDs|has no Team ID|using Library Validation|by system policy"),
    ("bad-signature", "macho", rf"{_TRIED}(?i:code signature (?:invalid|in\b)|(?:missing|invalid) code sig)"),
    (
        "wrong-arch",
        "macho",
        rf"{_TRIED}(?:mach-o|fat) file, but [a-z ]+compatible architecture(?: \((?P<detail>[^)]*)\))?",
    ),
    (
        "wrong-arch",
        "macho",
        rf"(?:{_LIBRARY}: )?(?:mach-o, but wrong|no matching) architecture|Bad CPU type in executable",
    ),
    ("wrong-arch", "macho", r"incompatible architecture(?: \((?P<detail>[^)]*)\))?"),
    ("wrong-arch", "elf", rf"{_LIBRARY}: (?P<detail>wrong ELF class: \w+)"),
    ("damaged", "elf", rf"{_LIBRARY}: (?P<detail>invalid ELF header|file too short|ELF load command [\w/ -]+aligned)"),
    ("damaged", "macho", rf"{_TRIED}(?P<detail>{_NOT_MACHO})"),
    ("execstack", "elf", rf"(?:{_LIBRARY}: )?cannot enable executable stack"),
    ("static-tls", "elf", rf"{_LIBRARY}: cannot allocate memory in static TLS block"),
    ("old-glibc", "elf", rf"(?P<detail>GLIBC_\d[\d.]+){_NO_VERSION}"),
    (
        "old-copy",
        "elf",
        rf"(?:{_LIBRARY}: version )?[`'\u2018]?\b(?P<detail>{_OTHER_VERSION}){_NO_VERSION}",
    ),
    (
        "old-macos",
        "macho",
        r"(?:which was built for Mac OS X|built for macOS) (?P<detail>\d[\d.]*)(?:\)| which is newer)",
    ),
    (
        "old-version",
        "macho",
        rf"Incompatible library version: {_USER} requires version (?P<detail>[\d.]+) or later, but {_LIBRARY}",
    ),
    ("no-symbol", "elf", rf"(?:{_USER}: )?undefined symbol: (?P<detail>[\w.$@]+)"),
    (
        "no-symbol",
        "macho",
        rf"Symbol not found: \(?(?P<detail>[\w.$]+)\)?(?:{_REFERENCE}[^\n]*?\s+Expected in: +{_UUID}'?{_LIBRARY})?",
    ),
    ("no-symbol", "macho", r"symbol not found in flat namespace \(?'?(?P<detail>[\w.$]+)"),
    (
        "two-openmp",
        "macho",
        r"OMP: Error #15(?:: Initializing (?P<library>[^\s,]+), but found (?P<detail>\S+) already)?",
    ),
    ("tbb-by-name", "elf", r"Intel TBB is required|TBB threading layer requires|Threading layer requested: tbb"),
    ("not-loaded", "macho", rf"Library not loaded: '?{_LIBRARY}'?(?:{_REFERENCE})?"),
    ("not-opened", "macho", rf"dlopen\({_LIBRARY}, \w+\): (?:image not found|tried: )"),
    ("not-found", "elf", rf"{_LIBRARY}: cannot open shared object file"),
    ("not-found", "elf", rf"Error loading shared library {_LIBRARY}: No such file"),
    ("killed", "macho", r"Killed: 9|zsh: killed|SIGKILL"),
)
_SAYS_MORE_THAN = {("old-macos", "no-symbol"), ("library-validation", "bad-signature")}
_VAGUE = {"not-loaded", "not-opened", "not-found"}


def _tidied(text: str) -> str:
    """Errors arrive coloured, and quoted inside other errors."""
    text = re.sub(r"\x1b\[[\d;]*m", "", text[-_LONGEST_TEXT:])
    text = re.sub(r"\\+[nt]", "\n", text).replace("\\'", "'")
    return "\n".join(line[:_LONGEST_LINE] for line in text.splitlines())


def leaf(path: str) -> str:
    return path.rpartition("/")[2]


def symptoms_in(text: str) -> list[Symptom]:
    text = _tidied(text)
    found: list[Symptom] = []
    for name, file_format, pattern in _PATTERNS:
        for match in re.finditer(pattern, text):
            symptom = Symptom(name, file_format, **{key: value for key, value in match.groupdict().items() if value})
            if not any(_covers(earlier, symptom) for earlier in found):
                found.append(_refined(symptom, text))
    return found


def _covers(earlier: Symptom, later: Symptom) -> bool:
    same_file = leaf(earlier.library) == leaf(later.library)
    if earlier.name == later.name:
        return same_file or not later.library
    if later.name in _VAGUE:
        return same_file or (earlier.format == later.format == "macho" and not earlier.library)
    return later.name == "killed" or (earlier.name, later.name) in _SAYS_MORE_THAN


def _refined(symptom: Symptom, text: str) -> Symptom:
    if symptom.name == "tbb-by-name":
        is_mac = ".dylib" in text or "/Users/" in text
        return Symptom(
            "by-name", "macho" if is_mac else "elf", "libtbb.12.dylib" if is_mac else "libtbb.so.12", detail="Numba"
        )
    if symptom.name in _VAGUE and "/" not in symptom.library:
        # glibc's words are the same for a linked and an opened library. The traceback may show the call.
        call = (
            rf"(?:CDLL|LoadLibrary|dlopen|load library|load dynamic library)[( ]+['\"]{re.escape(symptom.library)}['\"]"
        )
        if symptom.name == "not-opened" or re.search(call, text):
            return symptom._replace(name="by-name")
    return symptom
