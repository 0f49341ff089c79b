"""Signs that a run's timings can't be trusted, each with its remedy."""

import itertools
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence

from harness.contract.job import Effective
from harness.contract.medians import median_interval, per_cycle
from harness.records.record import AT_CHANCE, Gpu, Host, Quality, Request, RunWarning, Timings
from harness.system.text import format_count, format_share

_NOTABLE_CHANGE = 0.05
_CROWDING_CORES = 0.3
_FEWEST_FOR_SHAPE = 18
_SMALLEST_HUMP = 0.2
# Splitting an even spread in two puts its halves 3.5 deviations apart, and a bell curve 2.7.
_HUMPS_APART = 5
_LEAST_BUSY_SHARE = 0.7
_ON_A_GPU = "On a GPU the CPU's launching of short kernels often causes this. Try a larger batch, and use rounds."


def find_warnings(
    request: Request, timings: Timings | None, host: Host, gpu: Gpu | None = None, *, is_paired: bool = False
) -> list[RunWarning]:
    """Returns the warnings that follow from a run's timings, its machine and its GPU."""
    if not timings:
        return []
    on_gpu = list(_gpu_warnings(request, gpu)) if gpu else []
    if is_paired:
        # Uneven steps affect both sides alike, and the spread of the pairs already shows the remaining noise.
        return [*on_gpu, *_machine_warnings(request, host)]
    # What the GPU tells explains uneven steps, and has the better remedy.
    uneven = [] if on_gpu else _step_warnings(request, timings)
    return [*_stopping_warnings(request, timings), *uneven, *on_gpu, *_machine_warnings(request, host)]


def quality_warnings(quality: Quality | None, limit: float | None) -> list[RunWarning]:
    """Warns if the labels don't fit, if a limit on the loss could not be judged, or if the interval reaches past it."""
    if quality and quality.note == AT_CHANCE:
        message, _, remedy = AT_CHANCE.partition(". ")
        return [RunWarning("at_chance", f"{message}.", remedy)]
    if not quality or limit is None:
        return []
    if quality.loss is None:
        return [RunWarning("unscored", "limits.quality_loss could not be judged.", quality.note or "")]
    if quality.proved is not False or not quality.interval:
        return []
    message = (
        f"The loss of {format_share(quality.loss)} is within the limit of {100 * limit:g}%, but that is unproved: "
        f"on {quality.counted}, its 95% interval reaches {format_share(quality.interval[1])}."
    )
    if not quality.examples_needed:
        return [
            RunWarning("unproved", message, f"It lies at the limit, so no number of {quality.unit}s would prove it.")
        ]
    return [RunWarning("unproved", message, f"About {quality.examples_needed:,} {quality.unit}s would prove it.")]


def thread_warnings(request: Request, effective: Effective) -> list[RunWarning]:
    """Warns if the framework used another number of threads than was asked for."""
    if not isinstance(effective.threads, int) or effective.threads == request.threads:
        return []
    used = format_count(effective.threads, "thread")
    message = f"The framework used {used}, although threads={request.threads} was asked for."
    return [RunWarning("threads_ignored", message, f"Compare it only with runs at threads={effective.threads}.")]


def synthetic_work(model: str, inputs: Sequence[str]) -> str:
    """Says that synthetic inputs decide how much work a step is, and what to do."""
    return (
        f"The made-up values of {' and '.join(inputs)} decide how much work {model} does, so its times say nothing "
        "of real use. Put real values into a .npz file, by input name, for model.input."
    )


def compiler_warnings(metrics: Mapping[str, object]) -> list[RunWarning]:
    """Warns if the framework compiled again during the steps."""
    if not (count := metrics.get("recompilations")):
        return []
    message = f"The framework compiled again after the first step ({count} in all), so some steps hold a compile."
    return [RunWarning("recompiled", message, "Run with framework.env.TORCH_LOGS=recompiles, and see why in the log.")]


def graph_warnings(metrics: Mapping[str, object]) -> Iterator[RunWarning]:
    """Warns if an ONNX file was rebuilt, or lists its weights as inputs."""
    how, _, why = str(metrics.get("graph")).partition(", ")
    if how == "rebuilt":
        message = f"A translation was timed in place of the file, {why}."
        remedy = "Export the file at this dtype and batch, or try another framework.version."
        yield RunWarning("rebuilt", message, remedy)
    if count := metrics.get("weights_as_inputs"):
        message = f"The file lists {count} of its weights as inputs, so they can't be folded or packed in advance."
        remedy = "Export it with keep_initializers_as_inputs=False, or remove them from the graph's inputs."
        yield RunWarning("weights_as_inputs", message, remedy)


def _stopping_warnings(request: Request, timings: Timings) -> Iterator[RunWarning]:
    wanted = request.params["measure.precision"]
    if "measure.steps" not in request.params and (timings.precision is None or timings.precision > wanted):
        reached = "too few steps for an interval" if timings.precision is None else f"{timings.precision:.1%}"
        message = f"The precision of {wanted:.1%} within this process was not reached: {reached}."
        yield RunWarning("imprecise", message, "Raise measure.max_time, or ask for a wider measure.precision.")
    if timings.steady is False:
        message = "The warm-up ran out of time before the steps were seen to be steady."
        yield RunWarning("unsteady", message, "Raise measure.max_time, or set measure.warmup.")


def _step_warnings(request: Request, timings: Timings) -> Iterator[RunWarning]:
    on_gpu = request.device not in ("cpu", "opencl_cpu")
    turns = per_cycle(timings.samples_s, len(request.params.get("workload.batches") or [1]))
    if len(turns) < _FEWEST_FOR_SHAPE or min(turns) <= 0:
        return
    if change := drift(turns):
        direction = "slower" if change > 0 else "faster"
        message = f"The last third of the steps was {abs(change):.0%} {direction} than the first."
        remedy = "Let the machine cool, and stop other work." if change > 0 else "Set a longer measure.warmup."
        yield RunWarning("drift", message, _ON_A_GPU if on_gpu else remedy)
    elif ratio := two_humps(turns):
        message = f"The steps fall into two groups, one {ratio - 1:.0%} slower, so the median may jump between them."
        start = "Try threads=1 or pin" if request.threads > 1 else "Pin"
        remedy = f"{start} the call with taskset, and compare by rounds."
        yield RunWarning("two_humps", message, _ON_A_GPU if on_gpu else remedy)


def _gpu_warnings(request: Request, gpu: Gpu) -> Iterator[RunWarning]:
    computes = request.model or request.workload == "script"
    if computes and gpu.busy_share is not None and gpu.busy_share < _LEAST_BUSY_SHARE:
        message = (
            f"The GPU was busy for only {gpu.busy_share:.0%} of the time, so the CPU, which launches its kernels, "
            "sets the time of a step."
        )
        remedy = "To measure the GPU, use a larger batch. To compare at this one, use rounds, since the time varies."
        if request.framework == "torch" and request.model and not request.params.get("framework.options.cuda_graphs"):
            remedy = "Use a larger batch, or launch each step at once with framework.options.cuda_graphs=true."
        yield RunWarning("launch_bound", message, remedy)
    clock, most = gpu.clock_mhz, gpu.max_clock_mhz
    if gpu.throttled_by and clock and most and clock < most * (1 - _NOTABLE_CHANGE):
        message = f"The GPU was slowed by {' and '.join(gpu.throttled_by)}, to {clock:,} of {most:,} MHz."
        remedy = "Compare it only with runs at the same clock, or fix a lower one with `nvidia-smi --lock-gpu-clocks`."
        yield RunWarning("throttled", message, remedy)
    if gpu.other_processes:
        message = f"{gpu.other_processes} other process{'es' if gpu.other_processes > 1 else ''} used the GPU."
        yield RunWarning("shared_gpu", message, "Stop the other work, or choose a free GPU with device.index.")


def _machine_warnings(request: Request, host: Host) -> Iterator[RunWarning]:
    others = host.other_load
    if others is not None and min(others, others + request.threads - (host.cores or 1)) > _CROWDING_CORES:
        message = f"Other work kept {others:.1f} of {host.cores} cores busy during the steps."
        yield RunWarning("busy", message, "Stop it, or leave it room with fewer threads.")
    if request.threads > host.usable_cores:
        message = f"{request.threads} threads shared {host.usable_cores} cores."
        yield RunWarning("too_many_threads", message, f"Use threads={host.usable_cores} or fewer.")
    if (request.framework, request.device) == ("mlx", "cpu"):
        message = "MLX ran on its slow CPU backend, so these times say nothing of its speed on a Mac's GPU."
        remedy = "Add device=metal." if request.platform == "mac" else "Time it on Apple silicon, with device=metal."
        yield RunWarning("slow_backend", message, remedy)
    if host.translated or any(name in (host.cpu or "") for name in ("QEMU TCG", "VirtualApple")):
        message = "The framework ran under emulation, so these are not this hardware's own timings."
        remedy = "Use a build for this machine's architecture, or a machine of the build's."
        yield RunWarning("emulated", message, remedy)


def drift(samples: Sequence[float]) -> float | None:
    """Returns how much the last third of the steps differs from the first, if that is notable and beyond chance."""
    third = len(samples) // 3
    first, last = samples[:third], samples[-third:]
    early, late = median_interval(first), median_interval(last)
    change = statistics.median(last) / statistics.median(first) - 1
    apart = early and late and (early[1] < late[0] or late[1] < early[0])
    return change if apart and abs(change) > _NOTABLE_CHANGE else None


def two_humps(samples: Sequence[float]) -> float | None:
    """Returns the slower group's time over the faster's, if the steps fall into two clear groups."""
    logarithms = sorted(map(math.log, samples))
    count, sums = len(logarithms), [0.0, *itertools.accumulate(logarithms)]
    least = math.ceil(count * _SMALLEST_HUMP)
    splits = range(least, count - least + 1)
    split = max(splits, key=lambda at: (sums[-1] * at / count - sums[at]) ** 2 / (at * (count - at)))
    groups = logarithms[:split], logarithms[split:]
    centres = [statistics.median(group) for group in groups]
    # The median deviation, scaled to match a bell curve's, so that a few stray steps don't hide the humps.
    spread = max(
        1.4826 * statistics.median(abs(each - centre) for each in group)
        for group, centre in zip(groups, centres, strict=True)
    )
    gap = centres[1] - centres[0]
    return math.exp(gap) if gap > max(_HUMPS_APART * spread, _NOTABLE_CHANGE) else None
