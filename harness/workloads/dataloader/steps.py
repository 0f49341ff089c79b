"""A step is one pass over a PyTorch DataLoader, whose items and whose consumer each take a set time."""

from __future__ import annotations

import dataclasses
import time
from typing import Any

import torch

from harness.contract.adapter import Effective
from harness.worker.session import Session


class _Items:
    """Each waits like a read from a disk, and holds its own number."""

    def __init__(self, count: int, cost: float, dtype: Any) -> None:
        self._count, self._cost, self._dtype = count, cost, dtype

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> tuple[Any, int]:
        if self._cost:
            time.sleep(self._cost)
        return torch.zeros(3, 32, 32, dtype=self._dtype), index


def run(session: Session) -> None:
    job, options = session.job, session.job.workload_options
    items = _Items(options["items"], options["item_cost"], getattr(torch, job.dtype))
    device = (
        torch.device("cpu")
        if job.device == "cpu"
        else torch.device(job.device.replace("metal", "mps"), job.device_index)
    )
    loader = torch.utils.data.DataLoader(items, batch_size=job.batch, num_workers=options["workers"])
    consuming: list[float] = []
    latest: list[Any] = []

    def one_pass() -> None:
        seen, spent = [], 0.0
        for images, numbers in loader:
            latest[:] = [images.to(device)]
            session.adapter.synchronise()
            start = time.perf_counter()
            time.sleep(options["consumer_time"])
            spent += time.perf_counter() - start
            seen += numbers.tolist()
        consuming.append(spent)
        if seen != list(range(len(items))):
            raise RuntimeError("the loader did not deliver each item once and in order")

    samples = session.measure([one_pass])
    waiting = sum(samples) - sum(consuming[-len(samples) :])
    kind, dtype = latest[0].device.type.replace("mps", "metal"), str(latest[0].dtype).rpartition(".")[2]
    session.events.send(
        examples_per_step=len(items),
        metrics={"waiting_share": waiting / sum(samples), "waiting_s": waiting / len(samples)},
        effective=dataclasses.asdict(Effective(kind, dtype, None, torch.get_num_threads())),
    )
