"""Compiles a model's steps, and hands their answers to the parent to be checked."""

from __future__ import annotations

from pathlib import Path

from harness.contract.adapter import Feed, Optimizer, Step
from harness.contract.tensors import handover_folders, save_tensors
from harness.worker.kernels import KernelChooser
from harness.worker.session import Session


def compile_steps(session: Session, backward: bool, optimizer: Optimizer | None = None) -> dict[int, Step]:
    """One for each of the job's batches."""
    adapter, events, model = session.adapter, session.events, session.model()
    with events.phase("load"):
        adapter.load(model)
    with events.phase("choose"):
        chooser = KernelChooser(adapter, model, backward)
        kernels = {batch: chooser.for_batch(batch) for batch in model.batches}
    events.send(kernels=chooser.report())
    steps = {}
    with events.phase("compile"):
        for batch in kernels:
            order = model.examples.order(batch, session.job.seed)
            labels = model.labels(order) if backward else {}
            steps[batch] = adapter.compile(Feed(batch, model.inputs(order), labels, kernels[batch], optimizer))
            # Most frameworks finish compiling in the first call.
            steps[batch].run()
    return steps


def hand_over(session: Session, steps: dict[int, Step]) -> None:
    """After the timed steps, so that state which leaks from step to step shows."""
    with session.events.phase("check"):
        for batch, step in steps.items():
            if step.reset:
                step.reset()
            _save_answer(step, *handover_folders(Path(session.job.scratch_folder), batch))
        send_what_ran(session)


def send_what_ran(session: Session) -> None:
    session.events.send(effective=vars(session.adapter.effective()), metrics=session.adapter.metrics())


def _save_answer(step: Step, outputs: Path, gradients: Path) -> None:
    answer = step.read(step.run())
    save_tensors(outputs, answer.outputs)
    save_tensors(gradients, answer.gradients)


def measure_model(session: Session, backward: bool) -> None:
    steps = compile_steps(session, backward)
    session.measure([steps[batch].run for batch in session.job.batches])
    hand_over(session, steps)
