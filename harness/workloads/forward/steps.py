"""A step computes every output of the model."""

from harness.worker.model_steps import measure_model
from harness.worker.session import Session


def run(session: Session) -> None:
    measure_model(session, backward=False)
