"""Dispatches to a subcommand, and turns every foreseen failure into one message."""

import errno
import gc
import io
import os
import signal
import sys
from collections.abc import Sequence

from harness.cli import SUBCOMMANDS, run_subcommand
from harness.errors import RigbenchError, UsageError, suggest
from harness.system.credentials import mask_text
from harness.system.text import printable_lines


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status."""
    if sys.platform in ("win32", "cygwin", "msys"):
        print(
            "error: On Windows, Rigbench needs WSL. Run `wsl --install`, and install Rigbench there.", file=sys.stderr
        )
        return 1
    # The objects that imports and Hydra create live until the exit, so collecting garbage would only delay the start.
    gc.set_threshold(200_000)
    _reopen_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    for polite_stop in (signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is meant to be ignored.
        if signal.getsignal(polite_stop) is not signal.SIG_IGN:
            signal.signal(polite_stop, signal.default_int_handler)
    try:
        status = _dispatch(list(sys.argv[1:] if arguments is None else arguments))
        sys.stdout.flush()
        return status
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    except RigbenchError as error:
        print(f"error: {printable_lines(mask_text(str(error)))}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader has what it wanted, as with `| head`. This keeps the last flush from failing too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        print(f"error: {printable_lines(mask_text(_explained(error)))}", file=sys.stderr)
        return 1


def _reopen_closed_streams() -> None:
    """Opens closed standard streams, or the next file to be opened would take their place, and get what is printed."""
    while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(descriptor, True)
    os.close(descriptor)
    sys.stdout = sys.stdout or os.fdopen(1, "w", closefd=False)
    sys.stderr = sys.stderr or os.fdopen(2, "w", closefd=False)


def _dispatch(arguments: list[str]) -> int:
    first = arguments[0] if arguments else ""
    if first in SUBCOMMANDS:
        return run_subcommand(first, arguments[1:])
    if first.isalpha() and first != "help":
        raise UsageError(f"There is no command '{first}'. {suggest(first, SUBCOMMANDS)} A run takes key=value.")
    from harness.cli import run

    return run.main(["--help"] if first == "help" else arguments)


def _explained(error: OSError) -> str:
    where = f" at {error.filename}" if error.filename else ""
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return f"The disk is full{where}. Earlier records are safe. Free some space, and go on with resume=true."
    return f"{error.strerror or error}{where}. Check the store (output=) and the cache (RIGBENCH_CACHE), and run again."
