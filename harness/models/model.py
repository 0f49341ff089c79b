"""A model as a run knows it: described at once, and written to the cache when a worker first needs it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.durable import fill_once
from harness.hashing import hash_data
from harness.locations import cache_root

# Raise this when the same description would now give other weights, examples or reference values.
_REVISION = 1


@dataclass(frozen=True, kw_only=True)
class Model:
    source_format: str
    opset: int | None = None
    producer: str | None = None
    example_shape: tuple[int, ...]
    parameter_count: int
    # Of the description or the files, so it is the same for every seed.
    sha256: str
    # The operators that keep a user's file from having a neutral graph.
    lacking: str | None = None
    # Takes the seed and the folder.
    write: Callable[[int, Path], None]

    def network_folder(self, name: str, seed: int, announce: Callable[[str], None]) -> Path:
        def fill(folder: Path) -> None:
            announce(f"Writing the weights of {name} to the cache")
            self.write(seed, folder)

        return fill_once(cache_root() / "networks" / f"{name}-{hash_data([_REVISION, self.sha256, seed])[:12]}", fill)
