"""Runs a command on a real terminal."""

import os
import pty
import select
import subprocess
import termios
import time


def on_a_terminal(command, *, streams=("stdin", "stdout", "stderr"), typed="", seconds=600, **options):
    """Its exit status, and what it showed on 80 columns.

    A Mac's terminal holds only a kilobyte, and may drop that when its last user leaves. So it is read while the command
    runs, and kept open until all is read.
    """
    ours, theirs = pty.openpty()
    with os.fdopen(ours, "r+b", buffering=0) as terminal, os.fdopen(theirs, "r+b", buffering=0):
        termios.tcsetwinsize(theirs, (40, 80))
        terminal.write(typed.encode())
        shown, deadline = b"", time.monotonic() + seconds
        with subprocess.Popen(command, **dict.fromkeys(streams, theirs), **options) as process:
            while time.monotonic() < deadline:
                has_ended = process.poll() is not None
                if select.select([terminal], [], [], 0.1)[0]:
                    shown += terminal.read(4096)
                elif has_ended:
                    return process.returncode, shown.decode()
            process.kill()
    raise AssertionError(f"it hangs, after {shown!r}")
