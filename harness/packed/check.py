"""`run check`: holds a pack's answers on this machine against the right ones, and times its step."""

from __future__ import annotations

import hashlib
import math
import statistics
import time
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from harness.contract.tensors import Array
from harness.packed.distances import distance
from harness.packed.machine import cpu_identity
from harness.packed.manifest import ANSWERS, EXAMPLES, Manifest
from harness.packed.observing import ANSWER, INPUT, observe

# Pillow and NumPy may round otherwise on another CPU.
_INPUT_TOLERANCE = 1e-3
_WARMUP_SHARE, _FEWEST_STEPS = 0.2, 3


def check(inference: Any, manifest: Manifest, pack: Path, seconds: float) -> dict[str, Any]:
    """Returns what `check --json` prints. Steps are timed for about this long, and only if the answers are right."""
    observed, is_same_cpu = observe(inference, manifest, pack), manifest.cpu and manifest.cpu == cpu_identity()
    with np.load(pack / EXAMPLES / ANSWERS) as stored:
        errors = dict(_errors(observed.values, dict(stored), manifest, is_same_cpu=bool(is_same_cpu)))
    reasons = [_fault(name, *each) for name, each in errors.items() if not each[0] <= each[1]][:1]
    reasons += changed_files(manifest, pack)
    return {
        "passed": not reasons,
        "reason": " ".join(reasons) or None,
        "median_s": None if reasons else _median_step(observed.step, seconds),
        "run_median_s": manifest.run_median_s,
        "examples": observed.examples,
        "same_cpu": bool(is_same_cpu),
        "errors": {
            name: {"error": error if math.isfinite(error) else None, "tolerance": tolerance}
            for name, (error, tolerance) in errors.items()
        },
    }


def _errors(
    found: Mapping[str, Array], right: Mapping[str, Array], manifest: Manifest, *, is_same_cpu: bool
) -> Iterator[tuple[str, tuple[float, float]]]:
    """Yields the error and the tolerance of each input, output and answer, in that order."""
    tolerances = {name: each[not is_same_cpu] for name, each in manifest.tolerances.items()}
    for key, values in right.items():
        (stage, _, name), is_float = key.partition(" "), values.dtype.kind in "fc"
        if stage == INPUT:
            tolerance = _INPUT_TOLERANCE if is_float else 0.0
        elif stage == ANSWER:
            if not (is_float or is_same_cpu):
                # Elsewhere a near tie may fall the other way. The outputs that it comes from are held all the same.
                continue
            tolerance = max(tolerances.values()) if is_float else 0.0
        else:
            tolerance = tolerances[name]
        yield key, (distance(found.get(key), values), tolerance)


def _fault(key: str, error: float, tolerance: float) -> str:
    stage, _, name = key.partition(" ")
    if stage == INPUT:
        return f"The answers are wrong, since the examples become other {name} than they did: their encoding differs."
    how = f"off by {error:.2g}, where {tolerance:.2g} is allowed" if math.isfinite(error) else "missing or misshapen"
    return f"The answers are wrong: the {stage} {name} is {how}."


def hash_file(file: Path) -> str:
    """Returns a file's SHA-256."""
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while piece := stream.read(2**20):
            digest.update(piece)
    return digest.hexdigest()


def changed_files(manifest: Manifest, pack: Path) -> list[str]:
    """Says which of the model's files is not as it was packed. A few examples can't reach every weight and word."""
    for name, sha256 in manifest.sha256.items():
        if not (pack / name).is_file():
            return [f"{name} is missing."]
        if hash_file(pack / name) != sha256:
            return [f"{name} has changed since it was packed."]
    return []


def _median_step(step: Callable[[], Any], seconds: float) -> float:
    def times(fewest: int, budget: float) -> list[float]:
        samples: list[float] = []
        end = time.perf_counter() + budget
        while len(samples) < fewest or time.perf_counter() < end:
            start = time.perf_counter()
            step()
            samples.append(time.perf_counter() - start)
        return samples

    times(1, seconds * _WARMUP_SHARE)
    return statistics.median(times(_FEWEST_STEPS if seconds else 1, seconds))
