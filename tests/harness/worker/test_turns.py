import json
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor, wait

from harness.worker.turns import Turns


def test_it_is_ready_only_with_the_first_order_and_keeps_only_the_steps_that_count():
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as folder,
        ThreadPoolExecutor(1) as worker,
        socket.socket(socket.AF_UNIX) as door,
    ):
        door.bind(f"{folder}/turns")
        door.listen()
        ready = worker.submit(Turns, f"{folder}/turns", lambda count: [float(count)] * count, 1)
        with door.accept()[0] as line:
            # Or its probes would take the other side's start for other work.
            assert not wait([ready], timeout=0.2).done
            orders = [{"untimed": 5, "timed": 3, "counts": False}, {"untimed": 5, "timed": 2, "counts": True}]
            line.sendall("".join(json.dumps(each) + "\n" for each in [*orders, {"then": "finish"}]).encode())
            assert ready.result(60).serve() == [2.0, 2.0]
