"""Times a network's steps, and hands its outputs to the parent to be checked."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from harness.worker.adapter import Step
from harness.worker.kernels import KernelChooser
from harness.worker.network import Network, outputs_folder, save_outputs
from harness.worker.session import Session


def measure_network(session: Session, backward: bool) -> None:
    job, adapter, events = session.job, session.adapter, session.events
    assert job.network_folder
    network = Network(Path(job.network_folder))
    cycle = job.workload_options["batches"] or [job.batch]
    with events.phase("load"):
        adapter.load(network)
    with events.phase("choose"):
        chooser = KernelChooser(adapter, network.graph if network.graph_file.exists() else None, backward)
        kernels = {batch: chooser.for_batch(batch) for batch in dict.fromkeys(cycle)}
    events.send(kernels=chooser.report())
    with events.phase("compile"):
        steps = {batch: _compiled(session, network, batch, kernels[batch], backward) for batch in kernels}
    session.measure([steps[batch].run for batch in cycle])
    with events.phase("check"):
        # After the timed steps, so that state which leaks from step to step shows.
        for batch, step in steps.items():
            _hand_over(step, outputs_folder(Path(job.scratch_folder), batch))
        events.send(
            effective=dataclasses.asdict(adapter.effective()),
            device_peak_bytes=adapter.device_peak_bytes(),
            metrics=adapter.metrics(),
        )


def _compiled(session: Session, network: Network, batch: int, kernels: dict[str, str], backward: bool) -> Step:
    job = session.job
    order = network.order(batch, job.seed)
    inputs = network.examples.astype(job.float_type)[order]
    step = session.adapter.compile(inputs, network.labels[order] if backward else None, kernels)
    # Most frameworks finish compiling in the first call.
    step.run()
    return step


def _hand_over(step: Step, folder: Path) -> None:
    outputs = step.read(step.run())
    folder.mkdir(exist_ok=True)
    save_outputs(folder, outputs.logits, outputs.gradients)
