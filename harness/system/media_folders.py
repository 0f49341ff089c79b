"""Hashes a user's file, or their folder of images or sounds."""

from pathlib import Path

from harness.contract.media_folders import media_files
from harness.errors import UsageError
from harness.system.hashing import hash_data, hash_file


def hash_content(path: Path) -> str:
    """Returns the hash of a file, or of the names and the content of a folder's images and sounds."""
    if not path.is_dir():
        return hash_file(path)
    try:
        return hash_data([(file.relative_to(path), hash_file(file)) for file in media_files(path)])
    except OSError as error:
        raise UsageError(f"model.input: {error.filename} can't be read ({error.strerror}). Remove it.") from None
