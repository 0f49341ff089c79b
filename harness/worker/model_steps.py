"""Compiles a model's steps, and hands their answers to the parent to be checked."""

from __future__ import annotations

import dataclasses
from pathlib import Path

from harness.contract.adapter import Adapter, Answer, Feed, ModelFiles, Optimizer, Step
from harness.contract.tensors import Array, handover_folders, save_tensors
from harness.worker.kernels import KernelChooser
from harness.worker.session import Session


class Steps:
    """A loaded model's step for each batch size."""

    def __init__(self, adapter: Adapter, model: ModelFiles) -> None:
        self._adapter, self.model = adapter, model
        self._feeds: dict[int, Feed] = {}
        self._steps: dict[int, Step] = {}

    def __getitem__(self, batch: int) -> Step:
        return self._steps[batch]

    def compile(self, feed: Feed) -> None:
        # Two steps for one batch size would raise the run's peak memory.
        self._steps.pop(feed.batch, None)
        self._feeds[feed.batch], self._steps[feed.batch] = feed, self._adapter.compile(feed)

    def set_inputs(self, batch: int, inputs: dict[str, Array]) -> None:
        """Makes the step for this batch size work on other inputs."""
        if set_inputs := self[batch].set_inputs:
            self._feeds[batch].inputs.update(inputs)
            set_inputs(inputs)
        else:
            _reset(self[batch])
            self.compile(dataclasses.replace(self._feeds[batch], inputs=inputs))


def compile_steps(session: Session, backward: bool, optimizer: Optimizer | None = None) -> Steps:
    """Loads the model, and compiles a step for each of the job's batch sizes."""
    adapter, events, model = session.adapter, session.events, session.model()
    with events.phase("load"):
        adapter.load(model)
    with events.phase("choose"):
        chooser = KernelChooser(adapter, model, backward)
        kernels = {batch: chooser.for_batch(batch) for batch in model.batches}
    events.send(kernels=chooser.report())
    steps = Steps(adapter, model)
    with events.phase("compile"):
        for batch in kernels:
            order = model.examples.order(batch, session.job.seed)
            labels = model.labels(order) if backward else {}
            steps.compile(Feed(batch, model.inputs(order), labels, kernels[batch], optimizer))
            # Most frameworks finish compiling in the first call.
            steps[batch].run()
    return steps


def hand_over(session: Session, steps: Steps) -> None:
    """Saves each step's answer to every example.

    It comes after the timed steps, so that state which leaks from step to step shows.
    """
    scratch, model = Path(session.job.scratch_folder), steps.model
    with session.events.phase("check"):
        for batch in model.batches:
            _save_answer(steps[batch], *handover_folders(scratch, batch))
        send_what_ran(session)
        for batch in model.batches:
            for number, order in enumerate(model.examples.orders(batch, session.job.seed)[1:], start=1):
                steps.set_inputs(batch, model.inputs(order))
                _save_answer(steps[batch], handover_folders(scratch, batch, number)[0])


def send_what_ran(session: Session) -> None:
    """Sends the settings that the adapter says really held, and its metrics."""
    session.events.send(effective=vars(session.adapter.effective()), metrics=session.adapter.metrics())


def _reset(step: Step) -> None:
    if step.reset:
        step.reset()


def answer_of(step: Step) -> Answer:
    """Takes a step from its first state, and returns what it computed."""
    _reset(step)
    answer: Answer = step.read(step.run())
    return answer


def _save_answer(step: Step, outputs: Path, gradients: Path | None = None) -> None:
    answer = answer_of(step)
    save_tensors(outputs, answer.outputs)
    if gradients:
        save_tensors(gradients, answer.gradients)


def measure_model(session: Session, backward: bool) -> None:
    """Compiles and times a model's steps, and hands over their answers."""
    steps = compile_steps(session, backward)
    session.measure([steps[batch].run for batch in session.job.batches])
    hand_over(session, steps)
