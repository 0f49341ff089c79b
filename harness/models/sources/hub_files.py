"""Gets a model's files from Hugging Face, pinned to a commit. Once they are there, nothing asks the network."""

import ast
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.needs import NOTABLE_BYTES, require_disk
from harness.models.sources.hub_sizes import HubSize, estimate_parameters
from harness.system.atomic_files import write_atomically
from harness.system.cache import Announce, locked
from harness.system.credentials import mask_name
from harness.system.hashing import hash_data
from harness.system.locations import cache_root
from harness.system.text import format_bytes

if TYPE_CHECKING:
    from harness.models.sources.hub_repository import Repository

CONFIG, POOLING = "config.json", "1_Pooling/config.json"
# How sentence-transformers runs a model.
SENTENCE_CONFIGS = (POOLING, "modules.json", "sentence_bert_config.json")
_SAFE, _PICKLED = "model.safetensors", "pytorch_model.bin"
_INDEX = "{}.index.json"
# The name of one of the repository's files gives its path here, or None if there is no such file.
Fetch = Callable[[str], Path | None]


class HubFiles(Frozen):
    """Where a hub model's files lie on this machine."""

    folder: Path
    # None for a folder of the user's.
    commit: str | None
    # All that loading reads.
    names: list[str]

    @property
    def library(self) -> str:
        config = read_json(self.folder / CONFIG)
        return "timm" if "architecture" in config and "model_type" not in config else "transformers"


def hub_files(spec: ModelSpec, announce: Announce, require_room: Callable[[HubSize], None] | None = None) -> HubFiles:
    """Returns the files of `model.id`, after downloading those that are missing.

    `require_room` is given the model's size before any weights are downloaded or read, and may refuse it.
    """
    assert spec.id
    needed = _fetch_file if spec.file else _fetch_needed
    if (folder := Path(spec.id)).is_absolute():
        if spec.revision:
            raise UsageError(f"{folder} is a folder, and has no revisions. Drop model.revision.")
        if require_room:
            require_room(_measure(spec, _fetch_from(folder)))
        names = needed(spec, _fetch_from(folder))
        return HubFiles(folder, None, [*names, *(each.name for each in folder.glob("*.py") if spec.trust_remote_code)])

    def look_ahead(repository: "Repository") -> None:
        size = _measure(spec, repository.cached, repository)
        repository.expect(size.missing_bytes)
        if require_room:
            require_room(size)
        elif size.missing_bytes >= NOTABLE_BYTES:
            require_disk(size.missing_bytes, repository.cache_folder, f"The download of {spec.id}", "HF_HOME")
            announce(f"The download takes {format_bytes(size.missing_bytes)} of disk")

    def download(repository: "Repository") -> list[str]:
        if spec.file:
            look_ahead(repository)
        first = repository.fetch(_inside(spec.file) if spec.file else CONFIG)
        try:
            # Offline, asking for a file that the repository lacks would fail.
            names = needed(spec, repository.cached) if first and not repository.has_used_the_network else None
        except UsageError:
            names = None
        if first and not (names or spec.file):
            look_ahead(repository)
        names = names or needed(spec, repository.fetch)
        for name in (CONFIG, *SENTENCE_CONFIGS) if repository.has_used_the_network else ():
            repository.fetch(name)
        return [*names, *(repository.fetch_code() if spec.trust_remote_code else ())]

    asked = [spec.trust_remote_code, spec.allow_pickles, *filter(None, [spec.file])]
    found = _pinned(spec.id, spec.revision, asked, download, announce)
    if require_room:
        require_room(_measure(spec, _fetch_from(found.folder)))
    return found


def _fetch_from(folder: Path) -> Fetch:
    return lambda name: folder / name if (folder / name).is_file() else None


def _measure(spec: ModelSpec, here: Fetch, repository: "Repository | None" = None) -> HubSize:
    """Returns a model's size. For the files that are not `here`, the repository's metadata tell it."""

    def bytes_here(names: Iterable[str]) -> int:
        return sum(file.stat().st_size for file in map(here, names) if file)

    def bytes_of(name: str) -> int:
        return bytes_here([name]) or (repository.size_of(name) if repository else 0)

    def find_weights() -> tuple[Iterable[str], int]:
        for weights in (_SAFE, _PICKLED) if spec.allow_pickles else (_SAFE,):
            if size := bytes_of(weights):
                return [weights], size
            if file := (repository.fetch_if_possible if repository else here)(_INDEX.format(weights)):
                shards = set((index := read_json(file)).get("weight_map", {}).values())
                # Asking for each of some hundred shards would take a minute.
                stated = repository and index.get("metadata", {}).get("total_size")
                return shards, stated if isinstance(stated, int) else sum(map(bytes_of, shards))
        return [], 0

    names, size = ([_inside(spec.file)], bytes_of(_inside(spec.file))) if spec.file else find_weights()
    config = read_json(file) if not spec.file and (file := here(CONFIG)) else None
    count = estimate_parameters(config, spec.params, size) if config and "quantization_config" not in config else 0
    return HubSize(count, size, max(0, size - bytes_here(names)), repository.cache_folder if repository else None)


def further_files(spec: ModelSpec, model: HubFiles, names: tuple[str, ...], announce: Announce) -> None:
    """Downloads those of these files that the model's commit has."""

    def download(repository: "Repository") -> list[str]:
        repository.fetch(model.names[0])
        return list(filter(repository.fetch_if_possible, names))

    if spec.id and model.commit:
        _pinned(spec.id, model.commit, list(names), download, announce)


def borrowed_code(spec: ModelSpec, model: HubFiles, announce: Announce) -> HubFiles | None:
    """Returns the model's code, if its config points into another repository for that, and the user trusts it."""
    classes = read_json(model.folder / CONFIG).get("auto_map", {}) if spec.trust_remote_code else {}
    borrowed = [each.split("--", 1) for each in classes.values() if isinstance(each, str) and "--" in each]
    if not borrowed:
        if spec.code_revision:
            raise UsageError(f"{spec.id} runs no other repository's code here. Drop model.code_revision.")
        return None
    if len(owners := sorted({owner for owner, _ in borrowed})) > 1:
        raise UsageError(f"{spec.id} takes code from both {owners[0]} and {owners[1]}. Copy it into one folder.")

    def download(repository: "Repository") -> list[str]:
        names = sorted({f"{reference.partition('.')[0]}.py" for _, reference in borrowed})
        for name in names:
            if not (file := repository.fetch(_inside(name))):
                raise UsageError(f"{spec.id} takes {name} from {owners[0]}, which lacks it. Check model.code_revision.")
            siblings = {f"{each[1:]}.py" for each in imports_of(file) if each.startswith(".")}
            names += sorted(siblings.difference(names))
        return names

    return _pinned(owners[0], spec.code_revision, sorted(borrowed), download, announce)


def imports_of(file: Path) -> set[str]:
    """Returns the top-level names that a Python file imports. Those beside it begin with a dot."""
    try:
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError):
        # Loading the model will say what is wrong.
        return set()
    names = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    whole = {name.partition(".")[0] for name in names}
    parts = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module]
    return whole | {"." * node.level + str(node.module).partition(".")[0] for node in parts}


def _pinned(
    name: str, revision: str | None, asked: list[Any], download: "Callable[[Repository], list[str]]", announce: Announce
) -> HubFiles:
    """Returns what `download` fetches. Its commit is kept with the resolved locks, so a branch goes on meaning that."""
    title = re.sub("[/:]", "--", mask_name(name))
    pin = cache_root() / "locks" / "hub" / f"{title}-{hash_data([name, revision, *asked])[:12]}.json"
    with locked(pin):
        known = _read_pin(pin)
        if known and all((known.folder / each).is_file() for each in known.names):
            return known
        from harness.models.sources.hub_repository import Repository

        repository = Repository(name, known.commit if known else revision, announce)
        names = download(repository)
        found = HubFiles(repository.folder, repository.folder.name, names)
        write_atomically(pin, json.dumps(found.as_dict(), default=str))
    return found


def _read_pin(pin: Path) -> HubFiles | None:
    try:
        facts = json.loads(pin.read_bytes())
        return HubFiles(Path(facts["folder"]), facts["commit"], facts["names"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def read_json(file: Path) -> dict[str, Any]:
    """Reads one of a model's config files."""
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise UsageError(f"{file} is not a JSON object. Download or save the model again.") from None


def _inside(name: str) -> str:
    """Returns a file's name in a repository, and refuses one that leads out of it."""
    if (path := PurePosixPath(name)).is_absolute() or ".." in path.parts or not path.parts:
        raise UsageError(
            f"{name} is no file inside a repository. Give its path there, as in model.file=onnx/model.onnx."
        )
    return str(path)


def _fetch_file(spec: ModelSpec, fetch: Fetch) -> list[str]:
    """Fetches model.file and its external data, and returns their names."""
    name = _inside(str(spec.file))
    if not name.lower().endswith((".onnx", ".gguf")):
        raise UsageError(f"model.file={name} is no ONNX file or GGUF file. Name one, as in model.file=onnx/model.onnx.")
    if not (file := fetch(name)):
        often = "" if spec.is_gguf else ", which is often onnx/model.onnx"
        raise UsageError(f"{spec.id} has no file {name}. Give its path in the repository{often}.")
    if spec.is_gguf:
        return [name]
    from harness.models.sources.onnx_file import external_locations

    further = [_inside(str(PurePosixPath(name).parent / each)) for each in external_locations(file)]
    if absent := [each for each in further if not fetch(each)]:
        raise UsageError(f"{spec.id} lacks {absent[0]}, which holds the weights of {name}. Name another model.file.")
    return [name, *further]


def _fetch_needed(spec: ModelSpec, fetch: Fetch) -> list[str]:
    """Fetches the config and the weights, and returns their files' names."""
    if not (config := fetch(CONFIG)):
        raise UsageError(
            f"{spec.id} has no {CONFIG}. Name a model of transformers or timm, or a file in it with model.file."
        )
    if "quantization_config" in read_json(config):
        raise UsageError(f"{spec.id} is quantised, so it has no float64 form to check against. Name its original.")
    for weights in (_SAFE, _PICKLED) if spec.allow_pickles else (_SAFE,):
        if fetch(weights):
            return [CONFIG, weights]
        if index := fetch(_INDEX.format(weights)):
            shards = sorted(set(read_json(index).get("weight_map", {}).values()))
            if absent := [name for name in shards if not fetch(name)]:
                raise UsageError(f"{spec.id} lacks {absent[0]}, which its index lists. Download or save it again.")
            return [CONFIG, index.name, *shards]
    if spec.allow_pickles:
        raise UsageError(f"{spec.id} has neither {_SAFE} nor {_PICKLED}. Name an ONNX file in it with model.file.")
    raise UsageError(
        f"{spec.id} has no {_SAFE}. If its weights are pickled, loading them could run code: "
        "add model.allow_pickles=true if you trust it. For an ONNX file in it, add model.file=onnx/model.onnx."
    )


def home_of_file(file: Path) -> Path:
    """Returns the folder of an ONNX file's config. Exporters leave that beside it, or above a folder named onnx."""
    folder = file.parent
    return folder.parent if folder.name == "onnx" and not (folder / CONFIG).exists() else folder


def configs_in(home: Path | None) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the config in a model's folder, and the one that says how it pools. Either is empty if there is none."""
    config, pooling = (read_json(home / name) if home and (home / name).is_file() else {} for name in (CONFIG, POOLING))
    return config, pooling
