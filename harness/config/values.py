"""Reads single values. Each reader takes what a user wrote, and raises ValueError that says what would do."""

import json
import math
import os
import re
import shlex
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from harness.config.spellings import usual_spelling
from harness.contract.medians import SAMPLES_FOR_PERCENTILE
from harness.errors import suggest
from harness.system.credentials import mask_name

T = TypeVar("T")
Reader = Callable[[Any], T]

_QUANTITY = re.compile(r"(\d[\d_]*\.?\d*(?:e[+-]?\d+)?|\.\d+)\s*([a-z%]*)")
BYTES_IN: dict[str, float] = {"": 1, "b": 1, "bytes": 1}
for _power, _letter in enumerate("kmgt", start=1):
    BYTES_IN |= {_letter: 1024**_power, f"{_letter}i": 1024**_power, f"{_letter}ib": 1024**_power}
    BYTES_IN[f"{_letter}b"] = 1000**_power
SECONDS_IN = {"": 1, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def text(value: Any) -> str:
    """Reads any single value as text."""
    if isinstance(value, dict | list) or value is None:
        raise ValueError("Give one piece of text.")
    if "\0" in str(value):
        raise ValueError("Leave out the NUL character.")
    return str(value)


def name(value: Any) -> str:
    """Reads text that is safe in a folder's name. Nothing depends on a name's letters, so a secret is masked."""
    if not re.fullmatch(r"\w[\w.+-]{0,63}", text(value)):
        raise ValueError("Use up to 64 letters, digits, '_', '-' and '.'.")
    return mask_name(str(value)).replace(":", "-")


def version(value: Any) -> str:
    """Reads a version such as 1.16, or `latest`."""
    written = text(value).strip().lower().removeprefix("v")
    if ".." in written:
        raise ValueError("A range goes with `rigbench bisect`. To sweep, list the versions with commas.")
    if written != "latest" and not re.fullmatch(r"\d+(\.\d+)*[\w.+]*", written):
        raise ValueError("Give a version such as 1.16 or 1.16.3, or 'latest'.")
    return written


def boolean(value: Any) -> bool:
    """Reads true or false, in any of their usual spellings."""
    written = str(value).lower()
    if written not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("Give true or false.")
    return written in ("true", "yes", "on", "1")


def whole_number(least: int, most: int = 2**31 - 1) -> Reader[int]:
    """Returns a reader of whole numbers within these bounds."""

    def read(value: Any) -> int:
        written = str(value).strip()
        if not re.fullmatch(r"-?\d{1,30}(\.0)?", written) or int(written.removesuffix(".0")) < least:
            raise ValueError(f"Give a whole number, {least} or more.")
        if (number := int(written.removesuffix(".0"))) > most:
            raise ValueError(f"Give at most {most:,}.")
        return number

    return read


def _quantity(value: Any, units: Mapping[str, float], hint: str, *, allow_zero: bool = False) -> float:
    """Reads a number with one of these units, and raises ValueError with the hint for anything else."""
    match = _QUANTITY.fullmatch(str(value).strip().lower())
    if not match or match[2] not in units:
        raise ValueError(hint)
    amount = float(match[1].replace("_", "")) * units[match[2]]
    if not math.isfinite(amount) or (amount == 0 and not allow_zero):
        raise ValueError(hint)
    return amount


def fraction(value: Any) -> float:
    """Reads a number above 0, written as 0.02 or 2%."""
    return _quantity(value, {"": 1, "%": 0.01}, "Give a number above 0, such as 0.02 or 2%.")


def share(value: Any) -> float:
    """Reads a fraction below 1."""
    if (amount := fraction(value)) >= 1:
        raise ValueError(f"That is {amount:.0%}. Give a share below 1, such as 0.02 or 2%.")
    return amount


def loss(value: Any) -> float:
    """Reads a share from 0 to below 1."""
    if (amount := _quantity(value, {"": 1, "%": 0.01}, "Give a share such as 1% or 0.01.", allow_zero=True)) >= 1:
        raise ValueError(f"That is {amount:.0%}. Give a share below 100%, such as 1% or 0.01.")
    # So that 7% and 0.07 are one point.
    return round(amount, 12)


def byte_size(value: Any) -> int:
    """Reads a size of 1 MiB or more, such as 2GiB, in bytes."""
    size = int(_quantity(value, BYTES_IN, "Give a size such as 2GiB, 512M or a number of bytes."))
    if not 2**20 <= size < 2**62:
        raise ValueError(f"That is {size:,} bytes. Give a size of 1 MiB or more with its unit, such as 2GiB or 512M.")
    return size


def duration(value: Any) -> float:
    """Reads a time above 0, such as 10m, in seconds."""
    return _quantity(value, SECONDS_IN, "Give a time above 0, such as 90s, 10m, 2h or a number of seconds.")


def duration_or_zero(value: Any) -> float:
    """Reads a time that may be 0, in seconds."""
    return _quantity(value, SECONDS_IN, "Give a time such as 0, 10ms or 1s.", allow_zero=True)


def path(value: Any) -> Path:
    """Reads a path, and makes it absolute."""
    if not text(value):
        raise ValueError("Give a path.")
    try:
        return Path(str(value)).expanduser().absolute()
    except RuntimeError:
        raise ValueError("That user has no home folder. Give the full path.") from None


def existing_file(value: Any) -> Path:
    """Reads the path of a file that can be opened."""
    file = path(value)
    try:
        file.open("rb").close()
    except OSError as error:
        raise ValueError(f"{file} can't be read ({error.strerror}). Give the path of a file.") from None
    return file


def file_or_folder(value: Any) -> Path:
    """Reads the path of a folder, or of a file that can be opened."""
    try:
        return given if os.path.isdir(given := path(value)) else existing_file(value)  # noqa: PTH112 - is_dir may raise
    except ValueError as error:
        raise ValueError(str(error).replace("of a file.", "of a file or a folder.")) from None


def interpreter(value: Any) -> Path:
    """Reads a Python or its environment's folder. Links are kept, since a venv's Python finds its packages by them."""
    given = path(value)
    found = shutil.which(given / "bin" / "python" if given.is_dir() else given) or shutil.which(str(value))
    if not found:
        raise ValueError(f"{given} is no program. Give a Python, or the folder of a venv or conda environment.")
    return Path(found).absolute()


def source(value: Any) -> str:
    """Reads a framework's source: a git URL as it is, and anything on this machine by its absolute path."""
    written = text(value)
    if re.match(r"(git\+)?(https?|ssh|git|file)://|[\w.-]+@[\w.-]+:", written):
        if re.search(r"\.(whl|zip|tar\.\w+|tgz)$", written):
            raise ValueError("A URL must be a git repository's. Download that file, and give its path.")
        return written
    local = written.removeprefix("git+")
    if not (path(local).exists() or ("@" in local and path(local.partition("@")[0]).is_dir())):
        raise ValueError("No such file or folder exists. Give a folder, an sdist, a wheel, or a git URL with @REF.")
    return str(path(local))


def project(value: Any) -> str:
    """Reads DIR or DIR@REF, and makes the folder's path absolute."""
    if re.match(r"[\w+]+://", text(value)):
        raise ValueError("A project is a folder on this machine. Clone it, and give that folder.")
    folder, ref = folder_and_ref(str(value))
    if ref is not None and (".." in ref or not ref):
        raise ValueError("Give one branch, tag or commit after the @. A range goes with `rigbench bisect`.")
    return f"{folder}@{ref}" if ref else str(folder)


def folder_and_ref(written: str) -> tuple[Path, str | None]:
    """Splits DIR@REF after the longest DIR that exists, since both may hold an @."""
    for end in reversed([*(found.start() for found in re.finditer("@", written)), len(written)]):
        if end and os.path.isdir(folder := path(written[:end])):  # noqa: PTH112 - Path.is_dir may raise
            return folder.resolve(), written[end + 1 :] if end < len(written) else None
    raise ValueError("No such folder exists. Give the folder with your pyproject.toml, as in project=. or .@main.")


def hub_id(value: Any) -> str:
    """Reads a hub model: a repository's name as it is, and a folder by its absolute path."""
    if path(value).is_dir():
        return str(path(value))
    # People copy the address of a model's page.
    written = re.sub(r"^https?://(huggingface\.co|hf\.co)/|/$", "", text(value))
    if not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]{0,95}", written, re.ASCII):
        raise ValueError("Give ORG/NAME, as on Hugging Face, or a folder that exists.")
    return written


def file_or_hub_id(value: Any) -> Path | str:
    """Reads the path of a file that can be opened, or else a hub model."""
    is_a_file = os.path.isfile(path(value)) or path(value).suffix.lower() in (".onnx", ".gguf")  # noqa: PTH113
    return existing_file(value) if is_a_file else hub_id(value)


def image(value: Any) -> str:
    """Reads a container's image: a name as it is, and a root file system by its absolute path."""
    if path(value).exists():
        return str(path(value))
    if not re.fullmatch(r"[a-z0-9][\w./:@-]*", str(value)) or ".tar" in str(value):
        raise ValueError("No such folder or archive exists, and it is no image's name, such as debian:trixie.")
    return str(value)


PATH_READERS = (path, existing_file, file_or_folder, file_or_hub_id, interpreter, source, project, hub_id, image)


def one_of(*choices: str) -> Reader[str]:
    """Returns a reader of one of these choices, in any of its spellings."""

    def read(value: Any) -> str:
        if (choice := usual_spelling(text(value), choices)) is None:
            raise ValueError(suggest(str(value), choices))
        return choice

    # For the shell's completion.
    vars(read)["choices"] = choices
    return read


def list_of(read_item: Reader[T]) -> Reader[tuple[T, ...]]:
    """Returns a reader of lists, which takes a single item too."""

    def read(value: Any) -> tuple[T, ...]:
        return tuple(read_item(item) for item in (value if isinstance(value, list) else [value]))

    return read


def mapping_of(read_item: Reader[T]) -> Reader[dict[str, T]]:
    """Returns a reader of names with their values, which drops those that are null."""

    def read(value: Any) -> dict[str, T]:
        if not isinstance(value, dict):
            raise ValueError("Give names with their values, as NAME: value.")
        return {str(key): read_item(item) for key, item in value.items() if item is not None}

    return read


def requirements(value: Any) -> tuple[str, ...] | None:
    """Reads pip's requirements into one spelling and order, so that the same packages are the same point."""
    from packaging.requirements import InvalidRequirement, Requirement
    from packaging.utils import canonicalize_name

    found = set()
    for written in list_of(text)(value):
        try:
            requirement = Requirement(written)
        except InvalidRequirement:
            raise ValueError(
                f"'{written}' is no requirement. Write it as for pip, such as timm or timm>=1.0."
            ) from None
        if requirement.url:
            raise ValueError(
                "A lock holds no URL. Give a package's name, or install it yourself and use framework.python."
            )
        requirement.name = canonicalize_name(requirement.name)
        found.add(str(requirement))
    return tuple(sorted(found)) or None


def percentile(value: Any) -> int:
    """Reads a percentile that can be measured, written as 95, p95 or 95%."""
    return int(one_of(*map(str, SAMPLES_FOR_PERCENTILE))(str(value).lower().removeprefix("p").removesuffix("%")))


def parameter(value: Any) -> Any:
    """Reads an argument for the user's code. Text that JSON would take for a number or a truth value becomes one."""
    if isinstance(value, list):
        return list(map(parameter, value))
    if isinstance(value, dict):
        return mapping_of(parameter)(value)
    if isinstance(value, str) and re.fullmatch(
        r"true|false|-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,2})?", value, re.ASCII
    ):
        return json.loads(value)
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value


def variables(value: Any) -> dict[str, str]:
    """Reads environment variables with their values."""
    found = mapping_of(text)(value)
    for variable in found:
        if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
            raise ValueError(f"'{variable}' can't be a variable's name. Use letters, digits and '_'.")
    return found


def pattern(value: Any) -> str:
    """Reads a regular expression."""
    try:
        re.compile(text(value))
    except re.error as error:
        raise ValueError(
            f"'{value}' is no regular expression ({error}). Put a backslash before each bracket."
        ) from None
    return str(value)


def command(value: Any) -> tuple[str, ...]:
    """Reads a list of words, or a line that is split as a shell would. No shell runs it."""
    if not (words := list_of(text)(value) if isinstance(value, list) else tuple(shlex.split(text(value)))):
        raise ValueError("A command is empty. Give one.")
    return words


def as_written(value: Any) -> Any:
    """Keeps a value as it is, for a later stage to read."""
    return value
