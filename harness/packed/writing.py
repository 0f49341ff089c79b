"""Writes the answers of `run predict`, as JSON, as a table or as arrays."""

from __future__ import annotations

import csv
import json
import os
from pathlib import Path
from typing import IO, Any, Iterable, Mapping

import numpy as np

from harness.errors import UsageError
from harness.packed.arrays import write_arrays

Answers = Iterable[Mapping[str, Any]]
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_lines(answers: Answers, stream: IO[str]) -> None:
    """Writes one JSON object on each line, as soon as it is known."""
    for answer in answers:
        print(_as_json(answer), file=stream, flush=stream.isatty())


def write_file(answers: Answers, file: Path) -> None:
    """Writes the answers in the format that the file's name gives. The file appears only once it is whole."""
    writers = {".jsonl": write_lines, ".json": _write_list, ".csv": _write_table, ".npz": None, ".npy": None}
    if (suffix := file.suffix.lower()) not in writers:
        raise UsageError(f"--to {file} names no known format. End it in {', '.join(writers)}.")
    file = file.resolve()
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    try:
        # A file that is replaced stays as private as it was.
        draft.touch(file.stat().st_mode & 0o777 | 0o200 if file.exists() else 0o666)
        if write := writers[suffix]:
            # Without the mark, spreadsheets take a table for their local encoding.
            encoding = "utf-8-sig" if suffix == ".csv" else "utf-8"
            with draft.open("w", encoding=encoding, errors="backslashreplace", newline="") as text:
                write(answers, text)
        else:
            with draft.open("wb") as stream:
                _write_arrays(answers, stream, suffix)
        draft.replace(file)
    except OSError as error:
        raise UsageError(f"{file} can't be written ({error.strerror}). Name another file with --to.") from None
    finally:
        if draft.exists():
            draft.unlink()


def _plain(value: Any) -> Any:
    """Converts arrays to lists. JSON has no NaN and no infinity, so those become null."""
    if not isinstance(value, (np.ndarray, np.generic, float)):
        return value
    array = np.asarray(value)
    if array.dtype.kind == "f":
        # Through text, a float32 keeps its few digits.
        return np.where(np.isfinite(array), array.astype(str).astype(float), np.array(None)).tolist()
    return array.astype(str).tolist() if array.dtype.kind == "c" else array.tolist()


def _as_json(answer: Mapping[str, Any]) -> str:
    return json.dumps({name: _plain(value) for name, value in answer.items()}, ensure_ascii=False)


def _write_list(answers: Answers, stream: IO[str]) -> None:
    stream.write("[")
    for number, answer in enumerate(answers):
        stream.write(",\n" * bool(number) + _as_json(answer))
    stream.write("]\n")


def _write_table(answers: Answers, stream: IO[str]) -> None:
    table = csv.writer(stream)
    for number, answer in enumerate(answers):
        if not number:
            table.writerow(map(_cell, answer))
        table.writerow(_cell(_plain(each)) for each in answer.values())


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        # A spreadsheet would run such a text as a formula.
        return f"'{value}" if value.startswith(_FORMULA_STARTS) else value
    return json.dumps(value) if isinstance(value, list) else value


def _write_arrays(answers: Answers, stream: IO[bytes], suffix: str) -> None:
    """Writes each field of the answers as an array with a row for each example. A .npy file holds the first."""
    columns: dict[str, list[Any]] = {}
    for answer in answers:
        # A model's own output may be named input too.
        fields = [name for name, value in answer.items() if name != "input" or not isinstance(value, str)]
        for name in fields[: 1 if suffix == ".npy" else None]:
            columns.setdefault(name, []).append(answer[name])
    if uneven := [name for name, rows in columns.items() if len(set(map(np.shape, rows))) > 1]:
        raise UsageError(f"The examples' {uneven[0]} differ in shape, so they make no array. Write a .jsonl file.")
    arrays: dict[str, Any] = {name: np.stack(rows) for name, rows in columns.items()}
    if suffix == ".npy":
        np.save(stream, *arrays.values())
    else:
        write_arrays(stream, arrays)
