"""What running a module showed about it. It is cached until something that the module reads changes."""

import contextlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

import msgspec

from harness.contract.forms import FROM_A_FILE, ModuleOrigin
from harness.environments.variables import is_login_variable, with_inherited
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.models.budget import ModuleFailedError, PreparationError
from harness.models.sources.model_environment import ModelEnvironment
from harness.system.cache import fill_once
from harness.system.credentials import digest, mask_variables
from harness.system.hashing import hash_data, hash_file
from harness.system.locations import cache_root

# Raise this when the same module would now be described differently.
_REVISION = 9
_FINGERPRINT = "fingerprint.txt"


class Input(Frozen):
    """One of a module's inputs."""

    dtype: str
    # That of its example, with a name in place of each size that the user may choose.
    shape: list[int | str]
    batch_axis: int | None


class Output(Frozen):
    """One of a module's outputs."""

    dtype: str
    # For its own example.
    shape: list[int]
    varies_by: str | None


class Size(Frozen):
    """A dimension whose size the user may choose."""

    usual: int
    most: int | None
    is_free: bool


class Language(Frozen):
    """The sizes of a causal language model."""

    vocabulary: int
    context: int | None
    # The dtype of its weights in their files.
    stored_as: str
    # For a GGUF file: why no module can be built from it.
    no_reference: str | None = None
    # For a GGUF file: whether that module's config may hold defaults in place of the model's own settings.
    has_guessed_config: bool = False


class Reads(Frozen):
    """What building and calling a module read. A relative path starts in the folder of the call."""

    # The user's further files, those that it looked for in vain, and the folders that it listed.
    files: list[str]
    absent_files: list[str]
    folders: list[str]
    # Those that it or its libraries asked for, those that the user's own code did, and whether it went through all.
    variables: list[str]
    own_variables: list[str]
    every_variable: bool
    # A file of each top-level package that was imported.
    packages: dict[str, str]


class Description(Frozen):
    """What a module takes and gives, and how it behaves. A language model that only generates has just an outline."""

    reads: Reads
    parameter_count: int
    language: Language | None
    inputs: dict[str, Input] = {}
    outputs: dict[str, Output] = {}
    # The source code of a call's `arguments`, and of its `outputs` by name.
    call: dict[str, str] = {}
    sizes: dict[str, Size] = {}
    table_sizes: dict[str, int] = {}
    keeps_examples_apart: bool = True
    # The names of those that a call runs, in order.
    operators: list[str] = []
    # nn.TransformerEncoder has a fast path, which gives zeros at padded positions.
    has_fast_path: bool = False
    learns: bool = False
    changed_inputs: list[str] = []
    # Whether a call changes its attributes, and whether the next call's answer depends on that.
    keeps_state: bool = False
    answers_from_state: bool = False
    values_decide_work: bool = False
    part: str | None = None
    preprocesses: bool = False


def hashes_of(files: Iterable[str | Path]) -> dict[str, str]:
    """Returns each file's hash, by its absolute path. A file that is gone is left out."""
    hashes = {}
    for file in files:
        with contextlib.suppress(OSError):
            hashes[str(Path(file).absolute())] = hash_file(Path(file))
    return hashes


def own_variables(reads: Reads, environment: ModelEnvironment) -> dict[str, str]:
    """Returns those of the user's environment variables that their code reads."""
    variables = os.environ | environment.users_variables
    return {name: variables[name] for name in reads.own_variables if name in variables and not is_login_variable(name)}


def _fingerprint(reads: Reads, environment: ModelEnvironment) -> str:
    """Returns a hash of all that the module read, as it is now."""
    variables = with_inherited(environment.variables, environment.install.prefix)
    names = {*reads.variables, *(variables if reads.every_variable else ())}
    read = {name: variables[name] for name in names & variables.keys() if not is_login_variable(name)}
    listings = [sorted(os.listdir(each)) if Path(each).is_dir() else None for each in reads.folders]  # noqa: PTH208
    appeared = [each for each in reads.absent_files if os.path.exists(each)]  # noqa: PTH110 - a name may be too long
    return hash_data([hashes_of(reads.files), appeared, listings, mask_variables(read)])


def obtain_description(
    name: str,
    origin: ModuleOrigin,
    content: object,
    environment: ModelEnvironment,
    announce: Callable[[str], None],
    *,
    generates: bool,
) -> tuple[Description, Path]:
    """Returns a module's description, and the folder that holds its random weights and its examples."""

    def read(folder: Path) -> Description:
        return msgspec.json.decode((folder / "description.json").read_bytes(), type=Description)

    def fill(folder: Path) -> None:
        announce(f"Reading {name} to see what it takes" if generates else f"Loading {name} to see what it takes")
        try:
            environment.run_task("describe", origin, folder, generates=generates)
        except ModuleFailedError as failure:
            raise UsageError(f"Loading {name} {failure}. {_remedy(origin, str(failure), environment)}") from None
        except PreparationError as failure:
            raise UsageError(f"Loading {name} {failure}") from None
        (folder / _FINGERPRINT).write_text(_fingerprint(read(folder).reads, environment))

    # Native code reads variables unseen, so all that are set for a module of the user's own count.
    users = mask_variables(environment.users_variables) if origin.library == FROM_A_FILE else {}
    # The folder's name must not confirm a guess of a secret among the parameters.
    params = origin.params and digest(repr(origin.params))
    identity = [_REVISION, content, vars(origin) | {"copy": None, "params": params}, environment.identity, users]
    identity.append(generates)
    while True:
        folder = cache_root() / "networks" / f"{name}-module-{hash_data(identity)[:12]}"
        description = read(fill_once(folder, fill, announce, what=f"description of {name}"))
        # What it reads is known only from a description, so an outdated one leads to the present one.
        if (fingerprint := _fingerprint(description.reads, environment)) == (folder / _FINGERPRINT).read_text():
            return description, folder
        identity.append(fingerprint)


def _remedy(origin: ModuleOrigin, failure: str, environment: ModelEnvironment) -> str:
    if "ModuleNotFoundError" in failure or "ImportError" in failure:
        if project := environment.install.project:
            return f"Add it to the packages or the requirements of {project.name}, at each commit measured."
        if environment.install.lock is None:
            return "Install the package into your framework.python, or put it beside the model's file."
        return "Name the package in framework.packages=[NAME], or put it beside the model's file."
    if "custom code" in failure and not origin.trusts_code:
        return "Rigbench runs no repository's code unasked. Read it, and add model.trust_remote_code=true."
    if "FileNotFoundError" in failure and origin.library == FROM_A_FILE:
        return "A relative path starts in the folder that you call from. Start it at Path(__file__).parent."
    if origin.library == FROM_A_FILE:
        return "Correct the file, or its model.params."
    newer = f"framework.packages=[{origin.library}>=N]"
    return f"Check its files and model.params, or ask for another release, as in {newer}."
