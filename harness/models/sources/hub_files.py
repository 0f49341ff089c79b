"""Gets a model's files from Hugging Face, pinned to a commit. Once they are there, nothing asks the network."""

import functools
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.system.atomic_files import write_atomically
from harness.system.cache import locked
from harness.system.credentials import mask_name, without_credentials
from harness.system.hashing import hash_data
from harness.system.locations import cache_root
from harness.system.text import first_line

_CONFIG = "config.json"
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
        config = _read_json(self.folder / _CONFIG)
        return "timm" if "architecture" in config and "model_type" not in config else "transformers"


def hub_files(spec: ModelSpec, announce: Callable[[str], None]) -> HubFiles:
    """Returns the files of `model.id`, after downloading those that are missing."""
    assert spec.id
    if (folder := Path(spec.id)).is_absolute():
        if spec.revision:
            raise UsageError(f"{folder} is a folder, and has no revisions. Drop model.revision.")
        names = _fetch_needed(spec, lambda name: folder / name if (folder / name).is_file() else None)
        return HubFiles(folder, None, [*names, *(each.name for each in folder.glob("*.py") if spec.trust_remote_code)])
    # Kept with the resolved locks, so that a branch goes on meaning the same commit.
    asked = [spec.id, spec.revision, spec.trust_remote_code, spec.allow_pickles]
    title = re.sub("[/:]", "--", mask_name(spec.id))
    pin = cache_root() / "locks" / "hub" / f"{title}-{hash_data(asked)[:12]}.json"
    with locked(pin):
        known = _read_pin(pin)
        if known and all((known.folder / name).is_file() for name in known.names):
            return known
        found = _download(spec, known.commit if known else spec.revision, announce)
        write_atomically(pin, json.dumps({"folder": str(found.folder), "commit": found.commit, "names": found.names}))
    return found


def _read_pin(pin: Path) -> HubFiles | None:
    try:
        facts = json.loads(pin.read_bytes())
        return HubFiles(Path(facts["folder"]), facts["commit"], facts["names"])
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _read_json(file: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError):
        raise UsageError(f"{file} is not a JSON object. Download or save the model again.") from None


def _fetch_needed(spec: ModelSpec, fetch: Fetch) -> list[str]:
    """Fetches the config and the weights, and returns their files' names."""
    if not (config := fetch(_CONFIG)):
        raise UsageError(
            f"{spec.id} has no {_CONFIG}. Name a model of transformers or timm, or a file with model.path."
        )
    if "quantization_config" in _read_json(config):
        raise UsageError(f"{spec.id} is quantised, so it has no float64 form to check against. Name its original.")
    for weights in (_SAFE, _PICKLED) if spec.allow_pickles else (_SAFE,):
        if fetch(weights):
            return [_CONFIG, weights]
        if index := fetch(_INDEX.format(weights)):
            shards = sorted(set(_read_json(index).get("weight_map", {}).values()))
            if absent := [name for name in shards if not fetch(name)]:
                raise UsageError(f"{spec.id} lacks {absent[0]}, which its index lists. Download or save it again.")
            return [_CONFIG, index.name, *shards]
    if spec.allow_pickles:
        raise UsageError(f"{spec.id} has neither {_SAFE} nor {_PICKLED}. Name an ONNX file with model.path.")
    raise UsageError(
        f"{spec.id} has no {_SAFE}. If its weights are pickled, loading them could run code: "
        "add model.allow_pickles=true if you trust it."
    )


def _download(spec: ModelSpec, revision: str | None, announce: Callable[[str], None]) -> HubFiles:
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub as hub
    from huggingface_hub import constants, errors
    from huggingface_hub.utils import logging

    logging.set_verbosity(logging.log_levels["error"])
    repository = str(spec.id)
    snapshots: list[Path] = []
    announce_once = functools.cache(lambda: announce(f"Downloading {repository}; later runs need no network"))

    def cached(name: str) -> Path | None:
        return snapshots[0] / name if (snapshots[0] / name).is_file() else None

    def fetch(name: str) -> Path | None:
        known = hub.try_to_load_from_cache(repository, name, revision=snapshots[0].name if snapshots else revision)
        if snapshots and known and not isinstance(known, str):
            # The cache remembers that this commit has no such file.
            return None
        if not (known or constants.HF_HUB_OFFLINE):
            announce_once()
        try:
            if not (snapshots or known):
                # Without a network this fails at once, and a download only after half a minute of retries.
                hub.get_hf_file_metadata(hub.hf_hub_url(repository, name, revision=revision))
            # The first file settles the commit.
            file = Path(hub.hf_hub_download(repository, name, revision=snapshots[0].name if snapshots else revision))
        except errors.RemoteEntryNotFoundError:
            return None
        snapshots.append(file.parents[name.count("/")])
        return file

    def whole_in_the_cache() -> list[str] | None:
        """Lists the files if all are cached. Offline, asking for one that the repository lacks would fail."""
        try:
            return _fetch_needed(spec, cached)
        except UsageError:
            return None

    try:
        names = (fetch(_CONFIG) and whole_in_the_cache()) or _fetch_needed(spec, fetch)
        if spec.trust_remote_code:
            if not constants.HF_HUB_OFFLINE:
                hub.snapshot_download(repository, revision=snapshots[0].name, allow_patterns="*.py")
            names += [each.name for each in snapshots[0].glob("*.py")]
    except UsageError:
        raise
    except Exception as error:
        # Its HTTP client's errors share no base class with its own.
        raise UsageError(_explain_failure(error, repository, revision)) from None
    return HubFiles(snapshots[0], snapshots[0].name, names)


def _explain_failure(error: Exception, repository: str, revision: str | None) -> str:
    from huggingface_hub import constants, errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
    status = getattr(getattr(cause, "response", None), "status_code", None)
    sign_in = "sign in with `hf auth login` or set HF_TOKEN"
    if isinstance(cause, errors.GatedRepoError):
        return f"{repository} is gated. Accept its terms on its page at Hugging Face, and {sign_in}."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{repository} has no revision '{revision}'. Give a branch, a tag or a commit as model.revision."
    if isinstance(cause, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        what = f"{repository} at '{revision}'" if revision else repository
        keys = "model.id and model.revision" if revision else "model.id"
        return f"There is no model {what} that you may read. Check {keys}. If it is private, {sign_in}."
    if isinstance(cause, OSError) and cause.filename:
        return f"{repository} can't be saved in {cause.filename} ({cause.strerror}). Name another folder in HF_HOME."
    if constants.HF_HUB_OFFLINE:
        return f"{repository} has not been downloaded whole, and HF_HUB_OFFLINE is set. Unset it for the first run."
    message = f"status {status}" if status else first_line(cause)[:120]
    return without_credentials(
        f"{repository} can't be downloaded from {constants.ENDPOINT} ({message}). The first run needs the network. "
        "Check it, or give model.id a folder that holds the model."
    )
