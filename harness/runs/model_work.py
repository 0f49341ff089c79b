"""Decides where work on a run's model is done: here if it is cached or known to be small, and else under a budget."""

from collections.abc import Callable
from typing import Any, TypeVar

from harness.models.budget import Budget, in_own_process
from harness.models.stored import NotCachedError, StoredModel, with_stored_model
from harness.stages import Planned

T = TypeVar("T")
# Starting a process would take longer than work of this size.
_SMALL_BYTES = 2**27


def on_the_model(
    run: Planned, announce: Callable[[str], None], task: Callable[..., T], *arguments: Any, is_light: bool = True
) -> T:
    """`task` takes the stored model first. If it `is_light`, it needs little beyond what it puts into the cache."""
    assert run.model
    said: list[str] = []
    if is_light:
        working_bytes = run.model.working_bytes(max(run.spec.batches))
        may_fill = working_bytes is not None and working_bytes < _SMALL_BYTES
        try:
            return task(StoredModel(run.model, run.spec.seed, announce, may_fill=may_fill), *arguments)
        except NotCachedError as absence:
            said = absence.announcements
            for line in said:
                announce(line)
    result, lines = in_own_process(
        Budget.of(run.spec.limits), with_stored_model, run.model, run.spec.seed, task, arguments
    )
    for line in dict.fromkeys(lines):
        if line not in said:
            announce(line)
    return result  # type: ignore[no-any-return]
