"""Tells how far work on many examples has come."""

import contextlib
from pathlib import Path

from harness.contract.rows import rows_written
from harness.system.activity import counting


def counting_rows(folder: Path, count: int) -> contextlib.AbstractContextManager[None]:
    """Has the heartbeat say meanwhile how many rows this process or another has written into a folder."""
    return counting(lambda: f"{rows_written(folder):,} of {count:,} examples")
