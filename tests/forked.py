"""Runs the command line in a fork of a process that has imported it, which saves each call a Python's start."""

import multiprocessing.forkserver
import os
import runpy
import sys
import tempfile
from pathlib import Path

_AT_THE_START = {}
_SERVER = multiprocessing.get_context("forkserver")
# Nothing here may read a variable as it is imported, as huggingface_hub does.
_SERVER.set_forkserver_preload(
    [
        __name__,
        *(f"harness.cli.{name}" for name in ("main", "run", "summary", "report", "compare", "searches", "replay")),
        "harness.models.checks.batch",
        "harness.models.sources.onnx_model",
        "hydra._internal.core_plugins.basic_sweeper",
        "numpy.ma",
    ]
)


def can_fork(variables):
    """Tells whether the server runs, and a fork can take these variables. The loader's act only at a start."""
    changed = {name for name, _ in variables.items() ^ _AT_THE_START.items()}
    early = [name for name in changed if name.startswith(("LD_", "DYLD_", "PYTHON", "LC_", "LANG"))]
    return bool(_AT_THE_START) and not early


def run_forked(arguments, folder, variables, seconds):
    """Returns the call's exit status, and what it printed to each stream."""
    with tempfile.TemporaryDirectory() as scratch:
        streams = Path(scratch, "stdout"), Path(scratch, "stderr")
        process = _SERVER.Process(target=_main, args=(arguments, folder, variables, streams))
        process.start()
        try:
            process.join(seconds)
            assert process.exitcode is not None, f"it hangs: {arguments}"
        finally:
            process.kill()
        return process.exitcode, *(each.read_text() for each in streams)


def start_server():
    """Starts the server. That must come before any test changes a variable."""
    _AT_THE_START.update(os.environ)
    multiprocessing.forkserver.ensure_running()


def _main(arguments, folder, variables, streams):
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None
    for descriptor, file in enumerate(streams, start=1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_APPEND), descriptor)
    # As `python -m` has them.
    sys.argv[1:], sys.path[0] = arguments, str(folder)
    runpy.run_module("harness", run_name="__main__", alter_sys=True)
