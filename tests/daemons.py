"""Servers that run for as long as a test needs them."""

import contextlib
import subprocess

_SECONDS_TO_STOP = 120


@contextlib.contextmanager
def running(command, **options):
    process = subprocess.Popen(command, **options)
    try:
        yield process
    finally:
        process.terminate()
        try:
            process.wait(_SECONDS_TO_STOP)
        finally:
            process.kill()
