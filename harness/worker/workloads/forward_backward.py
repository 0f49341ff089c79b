"""A step computes the logits, and the gradients of the mean softmax cross-entropy. Nothing is updated."""

from harness.worker.network_steps import measure_network
from harness.worker.session import Session


def run(session: Session) -> None:
    measure_network(session, backward=True)
