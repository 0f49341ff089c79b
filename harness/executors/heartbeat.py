"""Says that a call goes on, whenever it has been silent for some seconds."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

from harness.system.activity import done_so_far

SILENCE_S = 8.0


class Heartbeat:
    """A thread that sleeps until the silence is too long. It wakes far too seldom to disturb a timing."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show, self._is_beating = show, False
        self._spoke_at = self._shown_at = time.monotonic()
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def speaking(self) -> Iterator[None]:
        """Keeps it from printing while something else is, and counts the silence from there."""
        with self._lock:
            yield
            self._spoke_at = self._shown_at = time.monotonic()

    @contextlib.contextmanager
    def beating(self) -> Iterator[None]:
        """Runs the thread meanwhile, unless it is running already."""
        if self._is_beating:
            yield
            return
        ended = threading.Event()
        thread = threading.Thread(target=self._beat, args=[ended], daemon=True)
        thread.start()
        try:
            self._is_beating = True
            yield
        finally:
            self._is_beating = False
            ended.set()
            thread.join()

    def _beat(self, ended: threading.Event) -> None:
        # A signal that this thread took would not wake the main one.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        while not ended.wait(self._shown_at + SILENCE_S - time.monotonic()):
            with self._lock:
                if (now := time.monotonic()) >= self._shown_at + SILENCE_S:
                    self._shown_at = now
                    minutes, seconds = divmod(round(now - self._spoke_at), 60)
                    since = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
                    self._show(", ".join(filter(None, [f"... still going after {since}", done_so_far()])))
