"""Holds what a user's script computed against the truth that the script gives for it."""

from pathlib import Path

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.tensors import Array, load_tensors, script_folders
from harness.models.checks import outputs
from harness.models.checks.outputs import Advice, OutputVerdict, unchecked
from harness.models.checks.pairs import Pair
from harness.models.checks.summary import RunVerdict, require_power, summarise_outputs
from harness.models.precision import epsilon_of, smallest_of, stored_as

_AGAINST = "step_expected"
# A script has no rounded reference. These are five times the errors measured on correct transformers.
_RELATIVE_L2 = {"bfloat16": 5e-2, "float16": 1e-2, "tf32": 1e-2}
_IF_WRONG = "Don't rely on these timings; look for the fault in step or in step_expected."
_CHANGES_STATE = "The step changes its state, and step_expected gets that as it was before the step."


def check_script(dtype: DtypeSpec, scratch: Path) -> RunVerdict:
    """Checks the outputs that a script's worker left in `scratch`."""
    found, expected = map(load_tensors, script_folders(scratch))
    from_setup = script_folders(scratch, from_setup=True)
    if not from_setup[1].exists():
        return _check(found, expected, dtype)
    checked = _check(load_tensors(from_setup[0]), load_tensors(from_setup[1]), dtype)
    # This shows what leaks from step to step, unless the steps have driven the state out of the dtype's range.
    if not checked.reason and all(_is_in_range(each, dtype.name) for each in expected.values()):
        after_the_steps = _check(found, expected, dtype)
        checked = after_the_steps if after_the_steps.reason else checked
    return RunVerdict(checked.correctness, checked.reason and f"{checked.reason} {_CHANGES_STATE}")


def _check(found: dict[str, Array], expected: dict[str, Array], dtype: DtypeSpec) -> RunVerdict:
    judged = {name: _judge(name, found.get(name), truth, dtype) for name, truth in expected.items()}
    judged |= {name: unchecked(f"step_expected gives no truth for {name}.") for name in found if name not in expected}
    judged = outputs.excuse_zero_outputs(judged, dtype.name)
    return require_power(summarise_outputs(judged, found, None), judged)


def _is_in_range(truth: Array, dtype: str) -> bool:
    if truth.dtype.kind not in "fc":
        return True
    dtype = "float32" if dtype == "int8" else dtype
    sizes = np.abs(truth[np.isfinite(truth)])
    largest, most = float(sizes[sizes < 1e38].max(initial=0)), float(np.finfo(stored_as(dtype)).max)
    return largest == 0 or smallest_of(dtype) / epsilon_of(dtype) < largest < most


def _judge(name: str, found: Array | None, truth: Array, dtype: DtypeSpec) -> OutputVerdict:
    if unfit := outputs.check_shape(name, found, truth, _AGAINST):
        return unfit
    assert found is not None
    advice = Advice(f"The truth of {name} is empty, or holds NaN or infinity. Give finite values.", _IF_WRONG)
    if not truth.size:
        return unchecked(advice.if_not_finite)
    limit = outputs.limit_for(dtype, is_exact=truth.dtype.kind not in "fc" or truth.real.itemsize >= 8)
    if limit.tolerance is None:
        limit = limit.replace(tolerance=_RELATIVE_L2[dtype.name])
    truth = np.atleast_1d(truth)
    pair = Pair(found.reshape(truth.shape), truth, np.ones(truth.shape, bool))
    return outputs.judge(name, pair, _AGAINST, limit, advice)
