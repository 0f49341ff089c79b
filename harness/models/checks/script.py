"""Holds what a user's script computed against the truth that the script gives for it."""

from pathlib import Path

import numpy as np

from harness.config.spec import DtypeSpec
from harness.contract.tensors import Array, load_tensors, script_folders
from harness.models.checks import outputs
from harness.models.checks.batch import FLOAT32_TOLERANCE, MISMATCHES, Checked, summary_of
from harness.models.checks.measures import Pair
from harness.models.checks.outputs import Judged, Limit, unchecked

_AGAINST = "step_expected"
# A script has no rounded reference. These are five times the errors measured on correct transformers.
_RELATIVE_L2 = {"bfloat16": 5e-2, "float16": 1e-2, "tf32": 1e-2}


def check_script(dtype: DtypeSpec, scratch: Path) -> Checked:
    found, expected = map(load_tensors, script_folders(scratch))
    pairs: list[Pair] = []
    judged = {name: _judge(name, found.get(name), truth, dtype, pairs) for name, truth in expected.items()}
    judged |= {name: unchecked(f"step_expected gives no truth for {name}.") for name in found if name not in expected}
    reason = next((each.reason for each in judged.values() if each.reason), None)
    note = next((each.check.note for each in judged.values() if each.check.note), None)
    return Checked(summary_of(judged, pairs, found, reason, note), reason)


def _judge(name: str, found: Array | None, truth: Array, dtype: DtypeSpec, pairs: list[Pair]) -> Judged:
    if unfit := outputs.misfit(name, found, truth, _AGAINST):
        return unfit
    assert found is not None
    found, every = found.reshape(truth.shape), np.ones(truth.shape, bool)
    if not truth.size or (truth.dtype.kind == "f" and not np.isfinite(truth).all()):
        return unchecked(f"The truth of {name} is empty, or holds NaN or infinity. Give finite values.")
    if truth.dtype.kind != "f":
        return outputs.judge_exactly(name, Pair(found, truth, every, 1), _AGAINST, MISMATCHES.get(dtype.name, 0.0))
    pairs.append(Pair(found.astype(np.float64), truth.astype(np.float64), every, 1))
    if dtype.logit_tolerance:
        limit = Limit("logit_error", max(dtype.logit_tolerance, FLOAT32_TOLERANCE if truth.itemsize < 8 else 0))
    else:
        limit = outputs.BY_COSINE if dtype.name == "int8" else Limit("relative_l2", _RELATIVE_L2[dtype.name])
    return outputs.judge(name, pairs[-1], _AGAINST, limit, dtype.name)
