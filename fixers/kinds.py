"""Lists every kind of finding. docs/fault-kinds.md describes them. A kind may be added, and is never renamed."""

from typing import Literal

Kind = Literal[
    # A library is not found.
    "missing-rpath",
    "stale-path",
    "sibling-package",
    "missing-library",
    "wrong-version",
    "dlopen-only",
    # The loader refuses a file.
    "duplicate-rpath",
    "duplicate-dylib",
    "refused-header",
    "bad-signature",
    "execstack",
    "static-tls",
    "damaged",
    "wrong-arch",
    "wrong-libc",
    "too-new",
    # Two parties don't go together.
    "shadowed",
    "duplicate-runtime",
    "duplicate-library",
    "missing-symbol",
    "numpy-abi",
    "torch-abi",
    "other-python",
    "broken-requirement",
    "cuda-major",
    "python-gone",
    # The install is not whole.
    "missing-file",
    "file-conflict",
    "stale-script",
    # A folder is not self-contained.
    "outside-link",
    "outside-script",
    "outside-python",
    "host-library",
    # The rest.
    "illegal-instruction",
    "not-permitted",
    "import-failed",
    "not-judged",
]
