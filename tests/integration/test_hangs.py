import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.calls import BRIEF, is_alive, wait_until, write

STOPS_ITS_WARDEN = """\
import os, pathlib, signal, time
def step():
    pathlib.Path("pid").write_text(str(os.getpid()))
    while True:
        os.kill(os.getppid(), signal.SIGSTOP)
        pathlib.Path("stopped").touch()
        time.sleep(0.01)
"""


def within(seconds, harness, process):
    try:
        process.wait(seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        pytest.fail("it hangs")
    return harness.finish(process)


@pytest.fixture
def silent_mirror():
    """The kernel accepts for it, and nothing ever answers."""
    with socket.create_server(("127.0.0.1", 0), backlog=128) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


@pytest.mark.thorough
@pytest.mark.parametrize("variable", ["RIGBENCH_CONDA_CHANNEL", "UV_DEFAULT_INDEX"])
def test_a_mirror_that_never_answers_fails_the_build(harness, empty_cache, tmp_path, silent_mirror, variable):
    own_downloads = "RATTLER_CACHE_DIR" if "CONDA" in variable else "UV_CACHE_DIR"
    variables = {variable: silent_mirror, own_downloads: tmp_path / "downloads", "RIGBENCH_STALL_SECONDS": 5}
    call = within(120, harness, harness.start("model=tiny", env=variables))
    assert call.statuses == ["build_failed"]
    assert "nothing arrived for 5 seconds" in call.record["reason"]


@pytest.mark.thorough
@pytest.mark.parametrize(("limit", "status"), [("limits.timeout=8s", "timeout"), ("limits.timeout=1h", "interrupted")])
def test_a_stopped_watchdog_leaves_the_time_limit_and_sigterm_working(harness, tmp_path, limit, status):
    process = harness.start(f"workload.path={write(tmp_path / 'mine.py', STOPS_ITS_WARDEN)}", limit)
    wait_until(lambda: (tmp_path / "stopped").exists() or process.poll() is not None)
    worker = int((tmp_path / "pid").read_text())
    try:
        if status == "interrupted":
            process.terminate()
        assert within(60, harness, process).statuses == [status]
        wait_until(lambda: not is_alive(worker), seconds=30)
    finally:
        if is_alive(worker):
            os.kill(worker, signal.SIGKILL)


@pytest.mark.thorough
@pytest.mark.parametrize("stream", [1, 2])
@pytest.mark.parametrize("how", ["os.close({})", "ends = os.pipe(); os.dup2(ends[1], {})"], ids=["closed", "unread"])
def test_a_stream_that_is_closed_costs_no_record(harness, stream, how):
    wrapper = [sys.executable, "-c", f"import os, sys; {how.format(stream)}; os.execv(sys.argv[1], sys.argv[1:])"]
    call = harness("model=tiny", "batch=1,2", *BRIEF, wrapper=wrapper)
    assert call.statuses == ["ok", "ok"]
    assert call.status == (141 if stream == 1 and "pipe" in how else 0)
