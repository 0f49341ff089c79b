"""Holds a run's outputs against the reference."""

import hashlib
import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from harness.config.spec import DtypeSpec
from harness.models.reference import expected_gradients, expected_logits
from harness.results.record import Correctness, GradientCheck
from harness.worker.network import Array, Network, load_gradient, load_logits

# plaidbench's precision. Its three figures are kept as it defines them, but don't decide.
_PRECISION = 5e-4
_CHUNK = 2**20
# Outputs that a user supplies were most likely computed in float32.
_USERS_TRUTH_TOLERANCE = 2e-4


@dataclass(frozen=True)
class Verdict:
    correctness: Correctness
    reason: str | None


def check_outputs(network: Network, order: list[int], outputs: Path, dtype: DtypeSpec, *, backward: bool) -> Verdict:
    found = load_logits(outputs).astype(np.float64)
    content = hashlib.sha256(found.tobytes()).hexdigest()
    if (truth := expected_logits(network)) is None:
        return Verdict(Correctness(output_sha256=content), None)
    if not np.isfinite(truth).all():
        note = "The model itself gives NaN or infinity on these examples. Give ones that suit it with model.input."
        return Verdict(Correctness(note=note, output_sha256=content), None)
    from_user = network.expected_file.exists()
    tolerance = max(dtype.logit_tolerance, _USERS_TRUTH_TOLERANCE) if from_user else dtype.logit_tolerance
    against = "model.expected" if from_user else "reference"
    expected = truth[order]
    if found.size != expected.size:
        misfit = f"The output has {found.size:,} values, and the {against} {expected.size:,}. Check which is right."
        return Verdict(Correctness(passed=False, against=against, tolerance=tolerance), misfit)
    found = found.reshape(expected.shape)
    with np.errstate(all="ignore"):
        absolute = np.abs(expected - found)
        relative = absolute / (np.abs(found) + 1e-6 / _PRECISION)
    # Outputs that hardly differ, such as one value or flat probabilities, can't be held to less than their rounding.
    error = float(absolute.max() / (max(expected.std(), np.abs(expected).max() / 100) or 1.0))
    reason = None if error <= tolerance else _logit_reason(found, error, dtype.name, tolerance)
    gradients = None
    if backward and dtype.gradient_tolerance:
        gradients = _compare(network, expected_gradients(network, order), outputs, dtype.gradient_tolerance)
        if not gradients.passed and reason is None:
            reason = _gradient_reason(network, order, outputs, gradients)
    correctness = Correctness(
        passed=reason is None,
        max_error=_finite(relative.max()),
        max_abs_error=_finite(absolute.max()),
        fail_ratio=float(np.mean(~(relative <= _PRECISION))),
        logit_error=_finite(error),
        tolerance=tolerance,
        against=against,
        gradients=gradients,
        output_sha256=content,
    )
    return Verdict(correctness, reason)


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _logit_reason(found: Array, error: float, dtype: str, tolerance: float) -> str:
    remedy = "Don't rely on these timings; try another framework.version, algo or device."
    if not_finite := int(np.sum(~np.isfinite(found))):
        return f"{not_finite:,} of {found.size:,} logits are NaN or infinite. {remedy}"
    return (
        f"The logits are off by up to {error:.2g} of their standard deviation, and {dtype} allows "
        f"{tolerance:g}. {remedy}"
    )


def _relative_l2(expected: Array, found: Array | None) -> float:
    if found is None or found.shape != expected.shape:
        return math.inf
    missed = size = 0.0
    expected, found = np.atleast_1d(expected, found)
    rows = max(1, _CHUNK * len(expected) // expected.size)
    for start in range(0, len(expected), rows):
        part = expected[start : start + rows].ravel()
        with np.errstate(all="ignore"):
            difference = found[start : start + rows].ravel() - part
            missed += difference @ difference
        size += part @ part
    error = math.sqrt(missed / size if size else missed)
    return math.inf if math.isnan(error) else error


def _compare(network: Network, expected: Path, outputs: Path, tolerance: float) -> GradientCheck:
    errors = {
        name: _relative_l2(load_gradient(expected, name), load_gradient(outputs, name))
        for name in network.graph.trainable
    }
    failing = [name for name, error in errors.items() if error > tolerance]
    worst = max(errors, key=lambda name: errors[name], default=None)
    return GradientCheck(
        passed=not failing,
        max_error=_finite(errors[worst]) if worst else None,
        tolerance=tolerance,
        checked=len(errors),
        worst=worst,
        failing=failing,
    )


def _gradient_reason(network: Network, order: list[int], outputs: Path, check: GradientCheck) -> str:
    size = "not finite or missing" if check.max_error is None else f"off by {check.max_error:.2g}"
    facts = (
        f"{len(check.failing)} of {check.checked} gradients are wrong; {check.worst} is {size} "
        f"(relative L2 error; {check.tolerance:g} is allowed)."
    )
    if any(node.op == "MaxPool" for node in network.graph.nodes):
        with_ties = expected_gradients(network, order, feeding_every_tie=True)
        if _compare(network, with_ties, outputs, check.tolerance).passed:
            return (
                f"{facts} The cause is pooling ties: this framework's max pooling sends the gradient to every tied "
                "maximum, and a reference that does the same matches it. Train this network on another framework."
            )
    return f"{facts} Don't rely on these timings; try another framework.version, algo or device."
