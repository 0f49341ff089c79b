"""Downloads files from one repository on Hugging Face, all of one commit, and explains what fails."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.system.activity import counting
from harness.system.cache import Announce
from harness.system.credentials import without_credentials
from harness.system.text import first_line, format_bytes

# Before the import, which reads it.
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

import huggingface_hub as hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import logging
from huggingface_hub.utils.tqdm import tqdm


class Repository:
    """A repository at a revision. The first file that is fetched settles the commit."""

    def __init__(self, name: str, revision: str | None, announce: Announce) -> None:
        logging.set_verbosity(logging.log_levels["error"])
        self.name, self._revision, self._announce = name, revision, announce
        self._snapshot: Path | None = None
        self.has_used_the_network = False
        self._expected_bytes = self._fetched_bytes = 0

    @property
    def cache_folder(self) -> Path:
        return Path(constants.HF_HUB_CACHE)

    @property
    def folder(self) -> Path:
        """The commit's folder in the hub's cache, which is named after it."""
        assert self._snapshot
        return self._snapshot

    def cached(self, name: str) -> Path | None:
        """Returns a file's path if it has been downloaded."""
        if not self._snapshot:
            with self._explaining_failures(name):
                known = hub.try_to_load_from_cache(self.name, name, revision=self._revision)
            return Path(known) if isinstance(known, str) else None
        return self.folder / name if (self.folder / name).is_file() else None

    def size_of(self, name: str) -> int:
        """Asks the hub for a file's size. It is 0 if the hub doesn't tell, and fetching the file then says why."""
        revision = self._snapshot.name if self._snapshot else self._revision
        # Its HTTP client's errors share no base class with its own.
        with contextlib.suppress(Exception):
            if not constants.HF_HUB_OFFLINE:
                return hub.get_hf_file_metadata(hub.hf_hub_url(self.name, name, revision=revision)).size or 0
        return 0

    def expect(self, count: int) -> None:
        """Notes how many bytes are still to come, for the heartbeat."""
        self._expected_bytes, self._fetched_bytes = count, 0

    def _download(self, name: str, revision: str | None) -> Path:
        """Downloads a file. The heartbeat shows the bytes, in place of the hub's own bar."""
        bars: list[Any] = []

        class Counter(tqdm):
            def __init__(self, **settings: Any) -> None:
                super().__init__(**settings | {"disable": True})  # type: ignore[no-untyped-call]
                self.n = settings.get("initial", 0)
                bars.append(self)

            def update(self, n: float | None = 1) -> None:
                self.n += n or 0

        def done() -> str:
            # Xet has one bar for the bytes that have arrived, and one for those that are written.
            count = self._fetched_bytes + max((bar.n for bar in bars), default=0)
            return format_bytes(count) + f" of {format_bytes(self._expected_bytes)}" * (count < self._expected_bytes)

        with counting(done):
            file = Path(hub.hf_hub_download(self.name, name, revision=revision, tqdm_class=Counter))
        self._fetched_bytes += file.stat().st_size if bars else 0
        return file

    def fetch(self, name: str) -> Path | None:
        """Returns a file's path after downloading it if need be, or None if the repository has no such file."""
        revision = self._snapshot.name if self._snapshot else self._revision
        with self._explaining_failures(name):
            known = hub.try_to_load_from_cache(self.name, name, revision=revision)
            if self._snapshot and known and not isinstance(known, str):
                # The cache remembers that this commit has no such file.
                return None
            try:
                if not (known or self.has_used_the_network):
                    self.has_used_the_network = not constants.HF_HUB_OFFLINE
                    if self.has_used_the_network:
                        self._announce(f"Downloading {self.name}; later runs need no network")
                    # Without a network this fails at once, and a download only after half a minute of retries.
                    hub.get_hf_file_metadata(hub.hf_hub_url(self.name, name, revision=revision))
                file = self._download(name, revision)
            except (errors.HfHubHTTPError, errors.LocalEntryNotFoundError) as error:
                # A mirror may not say what it is that it lacks. Once the commit is known, it can only be the file.
                if isinstance(error, errors.RemoteEntryNotFoundError) or (self._snapshot and _status_of(error) == 404):
                    return None
                raise
        self._snapshot = self._snapshot or file.parents[name.count("/")]
        return file

    def fetch_if_possible(self, name: str) -> Path | None:
        """Fetches a file that many repositories lack. Offline, only the cache is asked."""
        return self.cached(name) if constants.HF_HUB_OFFLINE else self.fetch(name)

    def fetch_code(self) -> list[str]:
        """Fetches all Python files, and returns the names of those at the top."""
        if not constants.HF_HUB_OFFLINE:
            with self._explaining_failures():
                hub.snapshot_download(self.name, revision=self.folder.name, allow_patterns="*.py")
        return [each.name for each in self.folder.glob("*.py")]

    @contextlib.contextmanager
    def _explaining_failures(self, file: str = "") -> Iterator[None]:
        try:
            yield
        except Exception as error:
            # Its HTTP client's errors share no base class with its own.
            raise UsageError(_explain_failure(error, self.name, self._revision, file)) from None


def _cause_of(error: BaseException) -> BaseException:
    return error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error


def _status_of(error: BaseException) -> int | None:
    return getattr(getattr(_cause_of(error), "response", None), "status_code", None)


def _explain_failure(error: Exception, repository: str, revision: str | None, file: str) -> str:
    cause, status = _cause_of(error), _status_of(error)
    sign_in = "sign in with `hf auth login` or set HF_TOKEN"
    if isinstance(cause, errors.GatedRepoError):
        return f"{repository} is gated. Accept its terms on its page at Hugging Face, and {sign_in}."
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"{repository} has no revision '{revision}'. Give a branch, a tag or a commit as model.revision."
    if isinstance(cause, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        what = f"{repository} at '{revision}'" if revision else repository
        keys = "model.id and model.revision" if revision else "model.id"
        if file.endswith((".onnx", ".gguf")):
            what, keys = f"{what} with a file {file}", f"model.file and {keys}"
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
