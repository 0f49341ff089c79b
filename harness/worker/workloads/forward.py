"""A step computes the logits."""

from harness.worker.network_steps import measure_network
from harness.worker.session import Session


def run(session: Session) -> None:
    measure_network(session, backward=False)
