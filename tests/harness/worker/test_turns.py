import json
import socket
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from harness.worker.loop import Turns
from harness.worker.probes.host import Counters, time_used


def test_it_is_ready_only_with_the_first_order_that_counts_and_keeps_only_such_steps():
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        ThreadPoolExecutor(1) as worker,
        socket.socket(socket.AF_UNIX) as door,
    ):
        door.bind(f"{folder}/turns")
        door.listen()
        ready = worker.submit(Turns, f"{folder}/turns", lambda count: [float(count)] * count, 1)
        with door.accept()[0] as line:
            line.sendall(json.dumps({"untimed": 5, "timed": 3, "counts": False}).encode() + b"\n")
            # Or its probes would take the other side's start for other work.
            assert not wait([ready], timeout=0.2).done
            orders = [{"untimed": 5, "timed": 2, "counts": True}, {"then": "finish"}]
            line.sendall("".join(json.dumps(each) + "\n" for each in orders).encode())
            assert ready.result(60).serve() == [2.0, 2.0]


def test_a_wait_is_told_from_computing():
    def used(step):
        before, started = Counters.read(), time.perf_counter()
        step()
        return time_used(time.perf_counter() - started, before, Counters.read())

    asleep, busy = used(lambda: time.sleep(0.2)), used(lambda: sum(range(10**6)))
    assert (asleep["waited_s"] > 0.19, asleep["cpu_s"] < 0.05, busy["waited_s"]) == (True, True, 0)
    assert busy["wall_s"] - busy["preempted_s"] == pytest.approx(busy["cpu_s"], rel=0.1)
