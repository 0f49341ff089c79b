"""Downloads the sdist of a release that is built from source."""

import os
import sys
from pathlib import Path

from harness.environments.download_failures import INDEX_SETTING, explain_download
from harness.environments.mirrors import ask_pip, download_variables
from harness.environments.selection import Selection
from harness.environments.sources import Source, wheel_folder
from harness.errors import BuildError, DownloadError
from harness.system.cache import Announce, fill_once
from harness.system.credentials import without_credentials
from harness.system.hashing import hash_file
from harness.system.supervise import run_tool, stall_advice
from harness.system.text import last_line


def obtain_sdist(selection: Selection, announce: Announce) -> Source:
    """Returns the sdist of the selection's version. That of a listed release must have the recipe's hash."""
    package, pin = selection.recipe.build.sdist, selection.pinned_sdist
    requirement = f"{package}=={selection.version_pattern}"

    def fill(folder: Path) -> None:
        announce(f"Downloading the source of {selection.recipe.title} {selection.version}")
        (wanted := folder / "wanted.txt").write_text(requirement + (f" --hash=sha256:{pin}" if pin else ""))
        options = ("--no-deps", f"--no-binary={package}", "--ignore-requires-python", "--no-input", "--no-cache-dir")
        command = [sys.executable, "-P", "-m", "pip", "download", *options, "-r", str(wanted), "-d", str(folder / "in")]
        # uv can't keep an sdist, but an index that the user has named for it still holds.
        index = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL")
        own = {"PIP_DISABLE_PIP_VERSION_CHECK": "1"} | ({"PIP_INDEX_URL": index} if index else {})
        with download_variables(ask_pip()) as mirrored:
            process_exit = run_tool(command, variables=os.environ | mirrored | own, downloads=True)
        if process_exit.returncode != 0:
            raise _explain(requirement, without_credentials(process_exit.output), process_exit.stopped_for == "stall")

    folder = fill_once(wheel_folder(f"{package}-{selection.version}-{(pin or 'sdist')[:12]}"), fill, announce)
    file = next((folder / "in").iterdir())
    return Source("sdist", str(file), None, pin or hash_file(file))


def _explain(requirement: str, output: str, has_stalled: bool) -> BuildError:
    failed = f"Downloading {requirement} failed"
    if explained := stall_advice() if has_stalled else explain_download(output, INDEX_SETTING):
        return DownloadError(f"{failed}: {explained}", output)
    if "DO NOT MATCH THE HASHES" in output:
        return BuildError(f"{failed}: the file doesn't have the recipe's sha256. Check {INDEX_SETTING}.", output)
    if f"No matching distribution found for {requirement}" in output:
        return BuildError(f"{failed}: the index has no such sdist. Correct framework.version.", output)
    return BuildError(f"{failed}: {last_line(output)}", output)
