"""What running a module showed about it. It is cached until one of the files that the module reads changes."""

import contextlib
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from harness.cache import fill_once
from harness.contract.module_origin import FROM_A_FILE, ModuleOrigin
from harness.errors import UsageError
from harness.hashing import hash_data, hash_file
from harness.locations import cache_root
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.sources.model_environment import ModelEnvironment

# Raise this when the same module would now be described differently.
_REVISION = 3
_HASHES = "hashes.json"


class Input(msgspec.Struct, frozen=True):
    dtype: str
    # That of its example, with a name in place of each size that the user may choose.
    shape: list[int | str]
    batch_axis: int | None


class Output(msgspec.Struct, frozen=True):
    dtype: str
    is_random: bool


class Size(msgspec.Struct, frozen=True):
    usual: int
    most: int | None
    is_free: bool


class Language(msgspec.Struct, frozen=True):
    vocabulary: int
    context: int | None


class Description(msgspec.Struct, frozen=True):
    inputs: dict[str, Input]
    outputs: dict[str, Output]
    sizes: dict[str, Size]
    table_sizes: dict[str, int]
    keeps_examples_apart: bool
    parameter_count: int
    # nn.TransformerEncoder has a fast path, which gives zeros at padded positions.
    has_fast_path: bool
    learns: bool
    language: Language | None
    # The user's further files that it imported or read.
    files: list[str]


def hashes_of(files: Iterable[str | Path]) -> dict[str, str]:
    """A file that is gone is left out."""
    hashes = {}
    for file in files:
        with contextlib.suppress(OSError):
            hashes[str(file)] = hash_file(Path(file))
    return hashes


def described(
    name: str, origin: ModuleOrigin, content: object, environment: ModelEnvironment, announce: Callable[[str], None]
) -> tuple[Description, Path, dict[str, str]]:
    """With the folder that holds its drawn weights and its examples, and the hashes of its further files."""

    def read(folder: Path) -> Description:
        description = msgspec.json.decode((folder / "description.json").read_bytes(), type=Description)
        return description if origin.library == FROM_A_FILE else msgspec.structs.replace(description, files=[])

    def fill(folder: Path) -> None:
        announce(f"Loading {name} to see what it takes")
        try:
            environment.carry_out("describe", origin, folder)
        except ModuleFailedError as failure:
            raise UsageError(f"Loading {name} {failure}. {_remedy(origin, str(failure))}") from None
        except PreparationError as failure:
            raise UsageError(f"Loading {name} {failure}") from None
        (folder / _HASHES).write_bytes(msgspec.json.encode(hashes_of(read(folder).files)))

    identity = [_REVISION, content, vars(origin) | {"copy": None}, environment.identity]
    while True:
        folder = cache_root() / "networks" / f"{name}-module-{hash_data(identity)[:12]}"
        description = read(fill_once(folder, fill, announce, what=f"description of {name}"))
        # Which files it reads is known only from a description, so an outdated one leads to the present one.
        if (hashes := hashes_of(description.files)) == msgspec.json.decode((folder / _HASHES).read_bytes()):
            return description, folder, hashes
        identity.append(hashes)


def _remedy(origin: ModuleOrigin, failure: str) -> str:
    if "ModuleNotFoundError" in failure or "ImportError" in failure:
        return "Name the package in framework.packages=[NAME], or put it beside the model's file."
    if "custom code" in failure and not origin.trusts_code:
        return "Rigbench runs no repository's code unasked. Read it, and add model.trust_remote_code=true."
    if "FileNotFoundError" in failure and origin.library == FROM_A_FILE:
        return "A relative path starts in the folder that you call from. Start it at Path(__file__).parent."
    if origin.library == FROM_A_FILE:
        return "Correct the file, or its model.params."
    return (
        f"Check its files and model.params, or ask for another release, as in framework.packages=[{origin.library}>=N]."
    )
