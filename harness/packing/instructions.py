"""Writes what a pack's user meets first: the `run` script, the README, and the top of inference.py."""

import re
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.packed.manifest import INFERENCE, Manifest
from harness.packing.packages import Package
from harness.packing.support import imports_in, own_sources

_RUN = """\
#!/bin/sh
# `run check` proves the answers on this machine, and `run predict INPUT` answers your own examples.
self=$0
while [ -L "$self" ]; do
    link=$(readlink "$self")
    case $link in /*) self=$link ;; *) self=$(dirname "$self")/$link ;; esac
done
case $self in */*) here=${{self%/*}} ;; *) here=. ;; esac
here=$(CDPATH= cd -- "$here" && pwd)
python=$here/python/bin/python3
if [ ! -x "$python" ]; then
    echo "error: $python can't be started. Copy the pack with tar or cp -a, to a disk that allows programs." >&2
    exit 1
fi
case $(uname -sm 2>/dev/null) in
    {machines} | "") ;;
    *) echo "error: This pack is for {target}, and this machine is $(uname -sm). Pack the run for it." >&2; exit 1 ;;
esac
{variables}
if [ "$1" = python ]; then
    shift
    unset PYTHONHOME
    export SSL_CERT_FILE="${{SSL_CERT_FILE:-$here/python/ssl/cacert.pem}}"
    exec "$python" -s -B -X utf8 "$@"
fi
exec "$python" -I -B -X utf8 "$here/support/harness/packed/__main__.py" "$@"
"""
# As uname gives them. Apple silicon runs Intel's programs through Rosetta.
_MACHINES = {
    "linux-x86_64": '"Linux x86_64"',
    "linux-arm64": '"Linux aarch64"',
    "mac-x86_64": "Darwin*",
    "mac-arm64": '"Darwin arm64"',
}
_README = """\
{title}

{needs}

    ./run check
        proves the answers on this machine, and times a step.
    ./run predict {input}
        answers your own examples. `./run predict --help` tells more.
    ./run python service.py
        runs your own code, in which `import inference` works.

inference.py    all the code between an example and its answer. Import it, or copy it
model/          the model as it ran
examples/       a few examples, with the answers that the checked setup gave
record/         the run's settings, lock and record
packages.json   each package's name, version and licence. The model has a licence of its own
python/         Python and the runtime
support/        the code of `check` and `predict`

Move it with tar, cp -a or rsync -a, which keep its links and permissions.
"""
_INPUTS = {"text": "texts.csv", "image": "images/", "sound": "sounds/", None: "inputs.npz"}
_CALLS = {
    "text": 'inference.predict(["Some text."])',
    "image": 'inference.predict([PIL.Image.open("photo.jpg")])',
    "sound": "inference.predict([(rate, samples)])",
}


def example_input(manifest: Manifest) -> str:
    """Returns arguments for `predict` of the kind that the pack takes."""
    # Without its template, a model for chats often ends the text at once.
    return '--chat --text "Hello!"' if manifest.has_chat_template else _INPUTS[manifest.kind]


def needs_of(manifest: Manifest) -> str:
    """Says what a machine must have to run the pack."""
    platform, _, arch = manifest.target.partition("-")
    system = f"macOS {manifest.system_version}" if platform == "mac" else f"Linux with glibc {manifest.system_version}"
    needs = f"It needs {system} or newer on {arch}, and no Python, network or root."
    if manifest.instructions:
        needs += f" Its runtime is compiled for one kind of CPU, with {', '.join(manifest.instructions)}."
    return needs


def write_instructions(manifest: Manifest, variables: Mapping[str, str], remarks: list[str], pack: Path) -> None:
    """Writes `run` and README.txt."""
    exported = [f"export {name}={shlex.quote(value)}" for name, value in variables.items() if name.isidentifier()]
    script = _RUN.format(machines=_MACHINES[manifest.target], target=manifest.target, variables="\n".join(exported))
    (pack / "run").write_text(script, encoding="utf-8")
    (pack / "run").chmod(0o755)
    needs = textwrap.fill(" ".join([needs_of(manifest), *remarks]), 100)
    text = _README.format(title=manifest.title, needs=needs, input=example_input(manifest))
    (pack / "README.txt").write_text(text, encoding="utf-8")


def docstring_for(title: str, kind: str | None, *, generates: bool) -> str:
    """Returns the docstring of inference.py."""
    arrays = "inference.complete(tokens, 32)" if generates else "inference.predict_batch(arrays_by_name)"
    return f"{re.sub(r'[^ -!#-[^-~]', '_', title)}.\n\n    import inference\n    {_CALLS.get(kind or '', arrays)}\n"


def note_versions(packages: Sequence[Package], pack: Path) -> None:
    """Names, at the top of inference.py, the releases of the packages that the pack's code imports."""
    imported = {each.partition(".")[0] for each in imports_in(own_sources(pack), only_at_the_top=True)}
    pins = [f"{each.name}=={each.version}" for each in packages if each.modules & imported]
    note = textwrap.fill(f"It was packed with {' '.join(pins)}. Other releases may fail, or answer otherwise.", 120)
    title, _, rest = (pack / INFERENCE).read_text(encoding="utf-8").partition("\n\n")
    (pack / INFERENCE).write_text(f"{title}\n\n{note}\n\n{rest}", encoding="utf-8")
