"""Where the shipped configs and recipes lie, and where built things are cached."""

import os
from collections.abc import Iterable
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent.parent
# The wheel carries conf/ and recipes/ inside the package; a checkout has them beside it.
_DATA = PACKAGE / "_data" if (PACKAGE / "_data").is_dir() else PACKAGE.parent
CONF = _DATA / "conf"
RECIPES = _DATA / "recipes"
WORKLOADS = PACKAGE / "workloads"
WORKER_ENTRY_POINT = PACKAGE / "worker" / "__main__.py"


def recipe_places(config_folders: Iterable[Path]) -> list[Path]:
    """Lists the folders that may hold the user's recipes: one in and one beside each config folder."""
    return [root / "recipes" for folder in config_folders for root in (folder, folder.parent)]


def digest_key_file() -> Path:
    """Returns the file with the key of the secrets' masks. It is outside the cache and the store, which are shared."""
    return platformdirs.user_state_path("rigbench") / "digest.key"


def cache_root() -> Path:
    """Returns the cache's folder."""
    chosen = os.environ.get("RIGBENCH_CACHE")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_cache_path("rigbench")
