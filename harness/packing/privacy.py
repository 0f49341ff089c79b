"""Keeps this machine's paths, the user's examples and their secrets out of a pack."""

import contextlib
import functools
import json
import mmap
import os
import pickletools
import re
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import onnx

from harness.config.resolved import to_yaml
from harness.config.yaml_files import read_mapping
from harness.environments.environment import ENVIRONMENTS
from harness.errors import RigbenchError
from harness.models.onnx_facts import every_graph
from harness.packed.manifest import PYTHON, SUPPORT
from harness.records.store import CONFIG, LOCK, RESULT
from harness.stages import Planned
from harness.system.credentials import Secrets
from harness.system.locations import PACKAGE, cache_root

RECORD = "record"
# By convention no such folder exists, and only root could make it.
_NOWHERE = b"/nonexistent"
# The folders of a path. A layer's name, such as /encoder/layer.0/MatMul, looks the same but for its first part.
_FOLDERS = re.compile(r"""(?<![\w.:/~-])(?:~|/([^\s/"':,]+))/(?:[^\s/"':,]+/)*""")
_USUAL_TOPS = (None, "home", "srv", "opt", "mnt", "Users", "Volumes", "private", "scratch")
# A shorter path, such as /data, may stand in a vocabulary or among weights by chance.
_SHORTEST_PATH = 10
_NOT_THE_USERS = (PYTHON, SUPPORT, "licences")
# Where a string ends in JSON without spaces. A vocabulary's "://" and a later "@" would else be one URL's password.
_JSON_GAP = re.compile(r'(?<!\\)"[,:]')
_WRITTEN_BY_PEOPLE = (".py", ".json", ".jsonl", ".yaml", ".yml", ".txt", ".toml", ".cfg", ".ini", ".env", "")


@contextlib.contextmanager
def _mapped(file: Path) -> Iterator[mmap.mmap | bytearray]:
    if not file.stat().st_size:
        yield bytearray()
        return
    with file.open("r+b") as stream, mmap.mmap(stream.fileno(), 0) as content:
        yield content


def unpin_from_cache(file: Path, prefix: Path) -> None:
    """Rewrites the paths into the cache that an installer or a compiler left in a file from this prefix."""
    for root in _spellings_of_the_cache(prefix):
        with _mapped(file) as content:
            if content.find(root) < 0:
                continue
            data = bytes(content)
        if b"\0" in data:
            file.write_bytes(re.sub(re.escape(root) + rb"[^\0]*", functools.partial(_shortened, root), data))
        else:
            file.write_bytes(_without_entry(root, data))


@functools.cache
def _spellings_of_the_cache(prefix: Path) -> list[bytes]:
    # The cache, or its folder of environments, may be a link.
    roots = {
        cache_root(),
        cache_root().resolve(),
        *(x.parent for x in prefix.resolve().parents if x.name == ENVIRONMENTS),
    }
    return sorted((os.fsencode(each) + b"/" for each in roots), key=len, reverse=True)


def _without_entry(root: bytes, text: bytes) -> bytes:
    """Replaces the cache's folder with the entry below it, whose name may be a hash of paths too."""
    return re.sub(re.escape(root) + rb"[\w.+-]+(/[\w.+-]+){0,2}", _NOWHERE, text)


def _shortened(root: bytes, found: re.Match[bytes]) -> bytes:
    """Rewrites a string in a binary. It keeps its place, and is filled up with zeros."""
    return _without_entry(root, found[0])[: len(found[0])].ljust(len(found[0]), b"\0")


def private_paths(run: Planned, stored: Path) -> list[Path]:
    """Lists the paths of this machine that may have got into a run's files, the longest first."""
    theirs = [*run.spec.users_files().values(), *map(Path, run.model_dependencies.files or ())]
    home = Path(os.path.expanduser("~"))  # noqa: PTH111 - Path.home raises for an unknown user
    folders = [cache_root(), cache_root() / ENVIRONMENTS, PACKAGE, PACKAGE.parent, Path.cwd(), home, stored.parent]
    folders += [*run.model_dependencies.folders, *theirs, *(each.parent for each in theirs)]
    folders += [run.project.folder] if run.project else []
    every = {form for each in folders for form in (each.absolute(), each.resolve())}
    return sorted((each for each in every if len(str(each)) >= _SHORTEST_PATH), key=lambda x: (-len(str(x)), x))


def require_portable_variables(variables: Mapping[str, str]) -> None:
    """Refuses a variable that names a file or a folder of this machine."""
    for name, value in variables.items():
        paths = [each for each in re.split("[:,;=]", value) if re.match(r"/(?!dev/|proc/|tmp/?$)[^/]", each)]
        if found := [each for each in paths if os.path.exists(each)]:  # noqa: PTH110 - Path raises for a long name
            raise RigbenchError(
                f"Nothing was packed, since framework.env.{name} names {found[0]}, which is only on this machine. "
                "Run it without that variable, and pack that."
            )


def drop_exporters_notes(folder: Path) -> None:
    """Takes comments and stack traces out of ONNX files, and those of their properties that hold a path or a secret."""
    secrets = Secrets()
    for file in folder.rglob("*.onnx"):
        size = (model := onnx.load(file, load_external_data=False)).ByteSize()
        graphs = list(every_graph(model.graph))
        parts: list[Any] = [x for body in (*graphs, *model.functions) for x in (body, *body.node, *body.value_info)]
        for each in parts + [x for body in graphs for x in (*body.input, *body.output, *body.initializer)]:
            each.ClearField("doc_string")
            each.ClearField("metadata_props")
        model.ClearField("doc_string")
        for entry in list(model.metadata_props):
            if _without_paths(entry.value, []) != entry.value or secrets.within(f"{entry.key}={entry.value}"):
                model.metadata_props.remove(entry)
        if model.ByteSize() != size:
            file.write_bytes(model.SerializeToString(deterministic=True))


def blank_paths(folder: Path, private: Iterable[Path]) -> None:
    """Overwrites private paths in a model's binary files, where exporters note them, with as many underscores."""
    needles = list(map(os.fsencode, private))
    for file in (each for each in folder.rglob("*") if each.is_file() and each.suffix not in _WRITTEN_BY_PEOPLE):
        with _mapped(file) as content:
            for needle in needles:
                start = 0
                while (start := content.find(needle, start)) >= 0:
                    content[start : start + len(needle)] = b"_" * len(needle)


def write_record(stored: Path, private: list[Path], pack: Path, *, takes_users: bool) -> None:
    """Copies a run's settings, lock and record, with only the last part of each path."""
    record, config = json.loads((stored / RESULT).read_bytes()), read_mapping(stored / CONFIG)
    record["host"] |= {"name": "", "variables": {}, "slurm_job": None}
    record["seal"] = None
    if not takes_users:
        record["metrics"].pop("text", None)
        record["request"]["params"].pop("workload.prompt", None)
        config["workload"].pop("prompt", None)
    (folder := pack / RECORD).mkdir()
    (folder / RESULT).write_text(json.dumps(_without_paths(record, private), indent=2) + "\n", encoding="utf-8")
    (folder / CONFIG).write_text(to_yaml(_without_paths(config, private)), encoding="utf-8")
    (folder / LOCK).write_bytes((stored / LOCK).read_bytes())


def _without_paths(value: Any, private: list[Path]) -> Any:
    if isinstance(value, dict):
        return {_without_paths(name, private): _without_paths(item, private) for name, item in value.items()}
    if isinstance(value, list):
        return [_without_paths(item, private) for item in value]
    if not isinstance(value, str) or "/" not in value:
        return value
    if (start := _FOLDERS.match(value)) and _is_a_path(start) and "\n" not in value:
        return Path(value).name
    for folder in private:
        value = value.replace(f"{folder}/", "").replace(str(folder), folder.name)
    return _FOLDERS.sub(lambda found: "" if _is_a_path(found) else found[0], value)


def _is_a_path(found: re.Match[str]) -> bool:
    return found[1] in _USUAL_TOPS or os.path.isdir(f"/{found[1]}")  # noqa: PTH112 - Path raises for a long name


def _text_of(file: Path) -> str:
    """Returns what a person may have written into a file. Of a saved PyTorch module, that is its texts."""
    if file.suffix in (*_WRITTEN_BY_PEOPLE, ".xml"):
        return file.read_text(encoding="utf-8", errors="replace")
    if file.suffix != ".pt" or not zipfile.is_zipfile(file):
        return ""
    with zipfile.ZipFile(file) as archive:
        members = [each for each in archive.infolist() if each.filename.endswith("/data.pkl")]
        for each in members:
            # Blanking a path has outdated it, and PyTorch doesn't read it.
            del each.CRC
        pickles = list(map(archive.read, members))
    return "\n".join(value for each in pickles for _, value, _ in pickletools.genops(each) if isinstance(value, str))


def require_nothing_private(pack: Path, private: Iterable[Path], variables: Mapping[str, str]) -> None:
    """Refuses a pack whose own files hold a path of this machine, or a secret of the shell's or the run's."""
    paths, secrets = list(map(str, private)), Secrets(variables)
    own = (file for each in pack.iterdir() if each.name not in _NOT_THE_USERS for file in (each, *each.rglob("*")))
    for file in (each for each in own if each.is_file()):
        name, text = file.relative_to(pack), _text_of(file)
        if found := [each for each in paths if re.search(re.escape(each) + r"(?![\w.-])", text)]:
            raise RigbenchError(
                f"Nothing was packed, since its {name} would name {found[0]}, which is only on this machine. "
                "Take that path out of your code or your settings, and run again."
            )
        # Short secrets are words of any vocabulary, so only those count that can't be there by chance.
        if secrets.within(_JSON_GAP.sub('"\n', text), is_name=True):
            raise RigbenchError(
                f"Nothing was packed, since its {name} would hold a secret. "
                "Take that out of your code or your settings, and run again."
            )
