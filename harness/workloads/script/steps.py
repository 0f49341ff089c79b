"""A step is a call of `step` in the user's own file, after one call of its `setup`."""

from __future__ import annotations

import functools
import inspect
import numbers
from pathlib import Path
from typing import Any, Callable, Iterator, Mapping

import numpy as np

from harness.contract.medians import median
from harness.contract.tensors import save_tensors, script_folders
from harness.errors import UnsupportedError
from harness.worker.importing import import_users_file
from harness.worker.session import Session
from harness.worker.snapshot import Snapshot


def _bind(function: Callable[..., Any], *offered: Any) -> Callable[[], Any]:
    """Binds the offered arguments to a function of the script's, if it takes any."""
    tests = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    if any(is_lazy(function) for is_lazy in tests):
        raise TypeError(
            f"{function.__name__} is async or a generator, so a call would not run it. Make it a plain function"
        )
    return functools.partial(function, *offered) if offered and inspect.signature(function).parameters else function


def run(session: Session) -> None:
    """Times the script's step, and hands over its outputs if the script gives their truth."""
    job, events = session.job, session.events
    path = job.workload_options["path"]
    with events.phase("load"):
        script = import_users_file(path, job.copies.get(path))
        if not callable(getattr(script, "step", None)):
            raise AttributeError(f"{path} defines no function step(). That is the one that is timed")
        dtype = getattr(script, "STEP_DTYPE", None)
        if dtype not in (None, job.dtype):
            raise UnsupportedError(f"The script's STEP_DTYPE is {dtype}. Use dtype={dtype}.")
        state = [_bind(script.setup, job)()] if hasattr(script, "setup") else []
    snapshot = functools.partial(Snapshot, [state, vars(script)], job.scratch_folder)
    after_setup = snapshot() if hasattr(script, "step_expected") else None
    step, synchronise = _bind(script.step, *state), session.adapter.synchronise

    def step_and_wait() -> None:
        step()
        synchronise()

    def step_and_evaluate() -> None:
        session.adapter.evaluate(step(), *state)
        synchronise()

    timed = step_and_evaluate if session.adapter.is_lazy else step if job.device == "cpu" else step_and_wait
    with events.phase("compile"):
        timed()
    # A user's loop may save, log or collect garbage in only some of its steps.
    samples = session.measure([timed], looks_for_rare_steps=True)
    with events.phase("check"):
        events.send(effective={"dtype": dtype})
        if hasattr(script, "step_metrics"):
            offered = [state[0] if state else None, median(samples)]
            taken = len(inspect.signature(script.step_metrics).parameters)
            events.send(metrics=_plain_metrics(script.step_metrics(*offered[:taken])))
        if after_setup:
            truth, scratch = _bind(script.step_expected, *state), Path(job.scratch_folder)
            has_moved_on = after_setup.has_changed()
            _hand_over(step, truth, snapshot() if has_moved_on else after_setup, *script_folders(scratch))
            if has_moved_on:
                # What the timed steps left may be all zeros, on which any step is right.
                after_setup.restore()
                _hand_over(step, truth, after_setup, *script_folders(scratch, from_setup=True))


def _plain_metrics(metrics: Any) -> dict[str, Any]:
    """Converts a script's metrics to numbers and texts that JSON can hold."""
    if not isinstance(metrics, Mapping):
        raise TypeError(f"step_metrics returned a {type(metrics).__name__}. Return a dict of numbers, by name")
    plain = {}
    for name, value in metrics.items():
        # The scalars of NumPy and of the frameworks.
        plain[str(name)] = value = value.item() if hasattr(value, "item") else value
        if not (value is None or isinstance(value, (numbers.Real, str))):
            raise TypeError(f"step_metrics gave a {type(value).__name__} for {name}. Give a number or a text")
    return plain


def _hand_over(
    step: Callable[[], Any], truth: Callable[[], Any], before: Snapshot, outputs: Path, expected: Path
) -> None:
    """Saves one step's outputs, and their truth, which is computed from the state `before` that step."""
    save_tensors(outputs, _named_arrays(step(), "step"))
    before.restore()
    save_tensors(expected, _named_arrays(truth(), "step_expected"))


def _named_arrays(result: Any, function: str) -> dict[str, Any]:
    arrays = {name: _on_host(each) for name, each in _leaves(result, "")}
    if not arrays or any(each.dtype == object for each in arrays.values()):
        raise TypeError(f"{function} gave nothing to compare. Return an array, or a tuple or dict of arrays")
    return arrays


def _leaves(result: Any, name: str) -> Iterator[tuple[str, Any]]:
    """Yields each array in a nesting of tuples and dicts, with its name."""
    if isinstance(result, tuple):
        for index, each in enumerate(result):
            yield from _leaves(each, f"{name or 'output'} {index}")
    elif isinstance(result, Mapping):
        for key, each in result.items():
            yield from _leaves(each, f"{name} {key}".lstrip())
    elif result is not None:
        yield name or "output", result


def _on_host(tensor: Any) -> Any:
    if hasattr(tensor, "detach"):
        tensor = tensor.detach().cpu().resolve_conj()
        # NumPy has no bfloat16. A wider type must stay as it is, since it tells how exact a truth is.
        tensor = tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor
    if str(getattr(tensor, "dtype", "")) == "mlx.core.bfloat16":
        tensor = tensor.astype(tensor.__array_namespace__().float32)
    array = np.asarray(tensor)
    # JAX's bfloat16 is no type that a .npy file can name.
    return array.astype(np.float32) if array.dtype.kind == "V" else array
