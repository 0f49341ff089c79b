"""A folder that shows other machines' new files late, as NFS does: the kernel remembers that a name was not there."""

import contextlib
from pathlib import Path

from tests.calls import wait_until
from tests.daemons import running


@contextlib.contextmanager
def late_disk(folder, seconds):
    """Gives what to put before a command, so that it sees the folder in that way. All others see it as it is."""
    folder.mkdir(exist_ok=True)
    mount = ["bindfs", "-f", "-o", f"nonempty,negative_timeout={seconds}", folder, folder]
    with running(["unshare", "--mount", *mount]) as server:
        wait_until(lambda: f" {folder} " in Path(f"/proc/{server.pid}/mounts").read_text(), 30)
        yield ["nsenter", f"--mount=/proc/{server.pid}/ns/mnt", f"--wd={folder.parent}"]
