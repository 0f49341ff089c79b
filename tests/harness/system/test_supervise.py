import os
import re
import signal
import sys

from harness.system.supervise import BoundedLog, supervise
from tests.calls import is_alive, wait_until


def test_the_peak_is_the_commands_own_and_not_its_parents():
    ballast = b"x" * 300 * 2**20
    small = supervise(["true"]).peak_bytes
    large = supervise([sys.executable, "-c", "b'x' * 100 * 2**20"]).peak_bytes
    assert small < 50 * 2**20 < 100 * 2**20 < large < len(ballast)


def test_a_program_that_is_missing():
    process_exit = supervise(["/nowhere/python"])
    assert (process_exit.returncode, process_exit.output) == (
        127,
        "/nowhere/python can't be started: No such file or directory\n",
    )


def test_the_command_goes_even_if_its_watchdog_is_killed():
    script = (
        "import os, time; print(os.getpid(), flush=True); time.sleep(0.2); os.kill(os.getppid(), 9); time.sleep(900)"
    )
    process_exit = supervise([sys.executable, "-c", script])
    assert process_exit.returncode == -signal.SIGKILL
    assert int(process_exit.output) != os.getpid()
    wait_until(lambda: not is_alive(int(process_exit.output)), seconds=30)


def test_a_flooded_log_keeps_its_start_and_end(tmp_path):
    log = BoundedLog(tmp_path / "log")
    for piece in [b"first", *[b"x" * 2**16] * 100, b"last"]:
        log.write(piece)
    text = log.close()
    assert text == (tmp_path / "log").read_text()
    assert (text[:5], text[-5:], "bytes of output left out" in text) == ("first", "last\n", True)
    assert len(text) < 2**21 + 100


def test_a_secret_that_arrives_in_pieces_is_masked_in_the_file(tmp_path):
    log = BoundedLog(tmp_path / "log", {"DB_PWD": "correct-horse"})
    for piece in (b"a corr", b"ect-ho", b"rse, and a corr"):
        log.write(piece)
    assert log.close() == "a correct-horse, and a corr\n"
    assert re.fullmatch(r"a sha256:\w{8}, and a corr\n", (tmp_path / "log").read_text())
