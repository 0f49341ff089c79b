"""Times a network's steps, and hands its outputs to the parent to be checked."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from harness.worker.adapter import Step
from harness.worker.network import Network, save_outputs
from harness.worker.session import Session


def compile_step(session: Session, network: Network, batch: int, backward: bool) -> Step:
    job = session.job
    order = network.order(batch, job.seed)
    inputs = network.examples.astype("float32" if job.dtype == "int8" else job.dtype)[order]
    return session.adapter.compile(inputs, network.labels[order] if backward else None)


def measure_network(session: Session, backward: bool) -> None:
    job = session.job
    assert job.network_folder
    network = Network(Path(job.network_folder))
    with session.events.phase("load"):
        session.adapter.load(network)
    with session.events.phase("compile"):
        step = compile_step(session, network, job.batch, backward)
        # Most frameworks finish compiling in the first call.
        step.run()
    session.measure(step.run)
    with session.events.phase("check"):
        # After the timed steps, so that state which leaks from step to step shows.
        outputs = step.read(step.run())
        save_outputs(Path(job.scratch_folder), outputs.logits, outputs.gradients)
    session.events.send(effective=dataclasses.asdict(session.adapter.effective()))
