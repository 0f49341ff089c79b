"""A step computes every output, and the gradients of the mean softmax cross-entropy. Nothing is updated."""

from harness.worker.model_steps import measure_model
from harness.worker.session import Session


def run(session: Session) -> None:
    measure_model(session, backward=True)
