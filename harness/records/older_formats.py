"""All that is known of what earlier releases stored, so that their records keep their ids, resume and replay."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import UNSET

from harness.records.record import Host, Pair, Record
from harness.system.credentials import is_mask, without_credentials
from harness.system.hashing import hash_data

# Release 0.1.0 recorded these variables of the shell. Its records say nothing of any other.
FIRST_RECORDED = re.compile(
    r"(OMP|KMP|GOMP|MKL|OPENBLAS|DNNL|ONEDNN|MALLOC)_\w+|(LD|DYLD)_(LIBRARY_PATH|PRELOAD|INSERT_LIBRARIES)"
    r"|CUDA_VISIBLE_DEVICES|ATEN_CPU_CAPABILITY|GLIBC_TUNABLES|SLURM_(JOB_PARTITION|CPUS_PER_TASK)"
)
# It had fixed tolerances for these dtypes, and its ids hold them.
_FIRST_TOLERANCES = {"float16": 0.1, "int8": 0.3}
# Its ids also hold a plain hash of each variable that this rule took for a secret, such as MAX_NEW_TOKENS.
_FIRST_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(^|_)KEY($|_)", re.IGNORECASE)


def hashed_params(params: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    """Returns a request's parameters as release 0.1.0 put them into a point's id."""
    hashed = dict(params)
    for key, value in params.items():
        name = key.removeprefix("framework.env.")
        if (
            name != key
            and not is_mask(value)
            and (_FIRST_SECRET_NAME.search(name) or without_credentials(value) != value)
        ):
            hashed[key] = f"sha256:{hash_data(value)[:8]}"
    if dtype in _FIRST_TOLERANCES:
        hashed.setdefault("dtype.logit_tolerance", _FIRST_TOLERANCES[dtype])
    return hashed


def hashed_shapes(inputs: Sequence[Mapping[str, Any]], output_count: int) -> object:
    """Returns what an ONNX file's hash holds of its inputs. For one that release 0.1.0 ran, that is a shape."""
    is_plain = len(inputs) == 1 and inputs[0]["batch_axis"] == 0 and output_count == 1
    return inputs[0]["shape"] if is_plain else inputs


def runs_float64_file_in_float32(dtype: str | None, is_plain: bool) -> bool:
    """Tells whether a file runs in float32 unless asked otherwise, as release 0.1.0 ran a plain float64 file."""
    return dtype == "float64" and is_plain


def could_record(host: Host, condition: str) -> bool:
    """Tells whether the release that described this host knew of a condition."""
    if host.core_set is not UNSET:
        return True
    if (variable := condition.removeprefix("shell.")) != condition:
        return bool(FIRST_RECORDED.fullmatch(variable))
    return condition not in ("core_set", "driver")


def implied_settings(config: Mapping[str, Any], record: Record) -> dict[str, Any]:
    """Returns the keys that a replay needs beside a stored config, to do the work that its release did by default."""
    model, request = record.model, record.request
    # Release 0.1.0 took any first axis for the batch.
    implied: dict[str, Any] = {"model.batch_dim": "0"} if config["model"].get("path") and model.inputs is UNSET else {}
    # Up to 0.2.0 only ONNX Runtime's adapter quantised, in one way for each workload, and always guarded its kernels.
    has_that_adapter = request.framework == "onnxruntime" or "integer_kernels" in record.metrics
    if request.dtype == "int8" and "method" not in config["dtype"] and has_that_adapter:
        implied["dtype.method"] = "dynamic" if request.workload == "generate" else "static"
        if "precise_int8" not in (config["framework"].get("options") or {}):
            implied["framework.options.precise_int8"] = True
    return implied


def compared_total_time(pair: Pair) -> bool:
    """Tells whether a pair's ratio is that of the total time. Up to release 0.2.0 it was that of the typical step."""
    return bool(pair.typical_ratio)


def where_search_ran_out(probes: object, *, has_host_limit: bool) -> Any:
    """Returns which memory a search for the largest batch ran out of. The probes of release 0.1.0 don't say."""
    listed = probes if isinstance(probes, list) else []
    named = [each["where"] for each in listed if isinstance(each, dict) and each.get("where")]
    return named[-1] if named else "host" if has_host_limit else "device"


def without_retired_keys(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a recipe without a key that release 0.1.0 asked of those that borrow an adapter.

    Its records' ids hold the hash of the recipe's file, so an edit would keep them from being resumed.
    """
    supports, is_borrowing = recipe.get("supports"), not str(recipe.get("adapter", ".py")).endswith(".py")
    if not (is_borrowing and isinstance(supports, dict)):
        return dict(recipe)
    return {**recipe, "supports": {name: value for name, value in supports.items() if name != "onnx_files"}}
