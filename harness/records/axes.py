"""Flattens a request into keys, and finds the keys that tell runs apart."""

from collections.abc import Mapping, Sequence
from typing import Any

from harness.records.conditions import MachineName
from harness.records.record import Request, plain
from harness.system.hashing import hash_data
from harness.system.text import format_bytes, format_seconds, one_line, shorten

# Each of these follows from another key, which is the one to show.
_IMPLIED_BY = {
    "version": ("framework", "platform", "arch"),
    "dtype.method": ("dtype", "model", "model.sha256"),
    "dtype.keep": ("dtype",),
    "dtype.logit_tolerance": ("dtype",),
    "dtype.gradient_tolerance": ("dtype",),
}
# A hash changes with these keys, which may come after it.
_COVERS = {"model.sha256": ("workload.prompt", "workload.prompt_tokens")}
_LONGEST_LIST, _LONGEST_PROMPT = 32, 24


def flat_request(request: Request) -> dict[str, Any]:
    """Returns a request's fields and parameters as one mapping."""
    fields = {name: value for name, value in request.as_dict().items() if name not in ("params", "changed_defaults")}
    return fields | request.params


def varying_keys(requests: Sequence[Mapping[str, Any]]) -> list[str]:
    """Returns the keys that tell these flat requests apart."""
    names = dict.fromkeys(name for request in requests for name in request)

    def distinct(keys: Sequence[str]) -> int:
        return len({tuple(str(request.get(name)) for name in keys) for request in requests})

    varying: list[str] = []
    for name in names:
        if distinct([name]) == 1:
            continue
        # A hash, or a choice's own default, adds nothing once the keys before it tell the runs apart.
        minor = name.endswith(("sha256", "identity")) or (name.partition(".")[0] in varying and "." in name)
        causes = _IMPLIED_BY.get(name, [*varying, *_COVERS.get(name, ())] if minor else None)
        if causes is None or distinct([*causes, name]) > distinct(causes):
            varying.append(name)
    return varying


def format_setting(name: str, value: Any) -> str:
    """Returns a key's value as tables and progress lines show it."""
    if value is None:
        # An option is left out of a request at its default.
        return "default" if name.startswith("framework.options.") else "-"
    if isinstance(value, MachineName):
        return value.short
    if isinstance(value, bool):
        return str(value).lower()
    if name in ("limits.memory", "limits.device_memory"):
        return format_bytes(value).replace(" ", "").replace(",", "")
    if name == "limits.quality_loss":
        return f"{float(value) * 100:.10g}%"
    if name == "dtype.keep":
        layers = str(plain(value))
        return f"[{layers.count(',') + 1} layers]" if len(layers) > _LONGEST_LIST and "," in layers else layers
    if name == "workload.prompt":
        # Long prompts often begin alike, so a hash tells them apart.
        is_long = len(one_line(str(value))) > _LONGEST_PROMPT
        return f'"{shorten(str(value), _LONGEST_PROMPT)}"' + (f"#{hash_data(value)[:4]}" if is_long else "")
    if name == "limits.timeout":
        return format_seconds(value).replace(" ", "").replace(",", "")
    return str(value)[:8] if name.endswith(("sha256", "identity")) else str(value)
