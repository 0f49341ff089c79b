"""Proves, in a new pack's own Python, that its inference.py gives the answers of the run that was checked."""

import json
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from harness.contract.decoder import LOGITS
from harness.contract.rows import read_rows
from harness.contract.tensors import Array, load_tensors, save_tensors
from harness.errors import RigbenchError
from harness.models.budget import Budget
from harness.packed.distances import distance
from harness.packed.manifest import ANSWERS, EXAMPLES, PYTHON, Manifest
from harness.packed.observing import OUTPUT
from harness.packing.code import starting_variables
from harness.packing.repeating import Repeat
from harness.system.cache import scratch_folder
from harness.system.locations import WORKER_ENTRY_POINT
from harness.system.supervise import ProcessExit, run_tool

# The least tolerance, and its factor on the run's own error. On one CPU a runtime repeats itself all but exactly. If
# on another it rounds wholly otherwise, the two errors add up to the root of 2 times one. int8's overflow gives 2.
_SAME_CPU = (1e-4, 0.05)
_OTHER_CPU = (1e-3, 1.5)
# An answer of zeros is off by 1.
_WIDEST = 0.5
_SMALL_DTYPES_MISMATCHES = 0.2
# A language model's own error may come from one short prompt, so it gets a larger factor. In a small dtype it counts as
# what rounding to int8 or bfloat16 does at least: a CPU with instructions for those may round where this one doesn't.
_LANGUAGE_FACTOR, _NARROW_ROUNDING = 2.0, 0.04
_ENCODING_TOLERANCE = 0.01
# A GPU's driver needs these.
_INHERITED = ("CUDA_VISIBLE_DEVICES", "TMPDIR")


class EncodingError(RigbenchError):
    """The pack makes other inputs of an example than the model's own library does."""


class Encoding(NamedTuple):
    """Some texts or files, with the arrays that the model's own library made of them."""

    values: list[str]
    arrays: Mapping[str, Array]


def users_encoding(repeat: Repeat, values: Mapping[int, str]) -> Encoding:
    """Returns these of the user's examples, by index, with the arrays that the run had for them."""
    data = repeat.users_data
    assert data
    return Encoding(list(values.values()), {name: read_rows(file, list(values)) for name, file in data.files.items()})


def tolerances_of(repeat: Repeat) -> dict[str, list[float]]:
    """Returns the most error for each output that passed the run's check: on this CPU, and on any other."""
    checks, outputs, tolerances = repeat.record.correctness.outputs, repeat.batches[0][1], {}
    for name in (each for each in outputs if each in checks and checks[each].passed):
        if outputs[name].dtype.kind in "fc":
            own = checks[name].relative_l2 or 0
            same, other = (max(least, factor * own) for least, factor in (_SAME_CPU, _OTHER_CPU))
            if repeat.model.generates:
                other = max(other, _LANGUAGE_FACTOR * max(own, _NARROW_ROUNDING * repeat.run.spec.dtype.is_small))
            tolerances[name] = [float(f"{min(each, _WIDEST):.2g}") for each in (same, other)]
        else:
            tolerances[name] = [0.0, _SMALL_DTYPES_MISMATCHES if repeat.run.spec.dtype.is_small else _OTHER_CPU[0]]
    return tolerances


def _run_bare(command: Sequence[str | Path], variables: Mapping[str, str], seconds: float) -> ProcessExit:
    """Runs a command as on a machine that has nothing to lend: no program, and an empty home."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with tempfile.TemporaryDirectory() as home:
        return run_tool(command, variables=inherited | {"PATH": home, "HOME": home, **variables}, seconds=seconds)


def prove(repeat: Repeat, pack: Path, encodings: Sequence[Encoding]) -> list[Path]:
    """Holds the pack against the run, and stores its examples' answers in it. Returns the modules that it loaded."""
    manifest, spec = Manifest.read(pack), repeat.run.spec
    with scratch_folder() as scratch:
        batches = [scratch / f"inputs-{number}" for number in range(len(repeat.batches))]
        for folder, (inputs, _) in zip(batches, repeat.batches, strict=True):
            save_tensors(folder, inputs)
        task = {"pack": str(pack), "batches": list(map(str, batches)), "encodings": [x.values for x in encodings]}
        (file := scratch / "task.json").write_text(json.dumps(task))
        python: list[str | Path] = [pack / PYTHON / "bin" / "python3", "-I", "-B", "-X", "utf8"]
        command = [*python, WORKER_ENTRY_POINT, file, "harness.packed.proving"]
        ended = _run_bare(command, starting_variables(repeat.run), spec.timeout_s + Budget.of(spec.limits).seconds)
        if not (scratch / "found.json").exists():
            last = (ended.output.strip().splitlines() or [f"It ended with status {ended.returncode}"])[-1]
            raise RigbenchError(
                f"Nothing was packed, since the model does not run without this machine. {last[:500].rstrip('.')}. "
                "Pack another setup or framework."
            )
        for number, encoding in enumerate(encodings):
            _require_same_encoding(load_tensors(scratch / f"encoded-{number}"), encoding)
        _require_same_outputs(repeat, manifest, scratch)
        if manifest.new_tokens and manifest.batch > 1:
            _require_same_alone(repeat, manifest, load_tensors(scratch / "alone")[LOGITS])
        found = json.loads((scratch / "found.json").read_bytes())
    _require_power(pack, manifest)
    _require_nothing_borrowed(repeat, found["opened"])
    return [file for file in map(Path, found["modules"]) if file.is_relative_to(pack) and file.suffix == ".py"]


def require_own_check(pack: Path, seconds: float) -> None:
    """Runs the finished pack's check as its user will, and refuses the pack unless that passes."""
    report = pack.with_name("check.json")
    ended = _run_bare(["/bin/sh", "-c", '"$0" check --json --seconds 0 > "$1"', pack / "run", report], {}, seconds)
    if ended.returncode:
        reason = json.loads(report.read_bytes())["reason"] if report.stat().st_size else ended.output[-500:]
        raise RigbenchError(f"Nothing was packed, since its own check fails. {reason} Pack another setup.")


def _require_same_encoding(found: Mapping[str, Array], encoding: Encoding) -> None:
    for name, arrays in encoding.arrays.items():
        allowed = _ENCODING_TOLERANCE if arrays.dtype.kind == "f" else 0
        if name not in found or any(distance(*rows) > allowed for rows in zip(found[name], arrays, strict=True)):
            raise EncodingError(f"NumPy, tokenizers and Pillow give other {name} than the model's own library.")


def _require_same_outputs(repeat: Repeat, manifest: Manifest, scratch: Path) -> None:
    for number, (_, outputs) in enumerate(repeat.batches):
        found = load_tensors(scratch / f"outputs-{number}")
        for name, tolerances in manifest.tolerances.items():
            if not (error := distance(found.get(name), outputs[name])) <= tolerances[manifest.cpu is None]:
                raise RigbenchError(
                    f"Nothing was packed, since the pack's {name} is off from the run's by {error:.2g}. A variable "
                    "of your shell may steer the framework: name it in framework.env, and run again."
                )


def _require_same_alone(repeat: Repeat, manifest: Manifest, logits: Array) -> None:
    """Holds one prompt by itself, as `predict` reads it, against its row of the run's batch. Other kernels round it."""
    if not (error := distance(logits, repeat.batches[0][1][LOGITS][:1])) <= manifest.tolerances[LOGITS][1]:
        raise RigbenchError(
            f"Nothing was packed, since the logits of a prompt by itself are off from those in a batch by {error:.2g}. "
            "Run with batch=1, and pack that."
        )


def _require_power(pack: Path, manifest: Manifest) -> None:
    """Refuses examples whose answers could not show a fault."""
    with np.load(pack / EXAMPLES / ANSWERS) as stored:
        outputs = [stored[f"{OUTPUT} {name}"] for name in manifest.tolerances]
    floats = [each for each in outputs if each.dtype.kind == "f"]
    if any(np.isnan(each).any() for each in floats) or not any(len(np.unique(each)) > 1 for each in outputs):
        raise RigbenchError(
            "Nothing was packed, since the model's answers to made-up examples are NaN or all alike, so `run check` "
            "would prove nothing. Give real ones with model.input, and pack a few of them with --with-examples."
        )


def _require_nothing_borrowed(repeat: Repeat, opened: Sequence[str]) -> None:
    """Refuses a pack that has read one of the user's own files, which it won't find elsewhere."""
    theirs = {*(repeat.model.dependencies.files or ()), *map(str, repeat.run.users_code)}
    theirs |= {str(path) for key, path in repeat.run.spec.users_files().items() if key != "model.input"}
    if borrowed := [each for each in opened if each in theirs]:
        raise RigbenchError(
            f"Nothing was packed, since the pack's code reads {borrowed[0]}. Find that file relative to __file__."
        )
