"""Control groups of the tests' own, which are removed afterwards. No other group is changed."""

import contextlib
import os
from pathlib import Path

from harness.contract.memory_kills import counter_file


@contextlib.contextmanager
def private_name():
    name = f"rigbench-{os.urandom(4).hex()}"
    try:
        yield name
    finally:
        for group, _, _ in os.walk("/sys/fs/cgroup", topdown=False):
            if name in Path(group).parts:
                Path(group).rmdir()


@contextlib.contextmanager
def memory_limited(limit_bytes):
    """Gives what to put before a command, so that the kernel kills one of its processes when they pass the limit."""
    own = counter_file()
    with private_name() as name:
        if own.name == "memory.oom_control":
            group, limits = own.parent / name, {"memory.limit_in_bytes": limit_bytes, "memory.swappiness": 0}
        else:
            # In version 2, a group that holds processes can't limit groups under it.
            group, limits = own.parent.parent / name, {"memory.max": limit_bytes, "memory.swap.max": 0}
        group.mkdir()
        for file, value in limits.items():
            (group / file).write_text(str(value))
        yield ["sh", "-c", 'echo $$ > "$0" && exec "$@"', group / "cgroup.procs"]
