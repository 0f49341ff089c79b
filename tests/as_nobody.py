"""python as_nobody.py SCRATCH COMMAND...: runs it as another user. Call it in a mount namespace of its own.

Python and the checkout may lie in root's home, so in that namespace they are given a path that anyone can follow.
"""

import os
import stat
import subprocess
import sys
from pathlib import Path

scratch, *command = sys.argv[1:]
needed = {
    Path(scratch, "python"): Path(sys.base_prefix),
    Path(scratch, "checkout"): Path(__file__).resolve().parent.parent,
}
for spare, folder in needed.items():
    spare.mkdir(exist_ok=True)
    subprocess.run(["mount", "--bind", folder, spare], check=True, timeout=900)
parents = {parent for folder in needed.values() for parent in folder.parents}
for closed in sorted(each for each in parents if not each.stat().st_mode & stat.S_IXOTH):
    if closed.exists():
        subprocess.run(["mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", closed], check=True, timeout=900)
for spare, folder in needed.items():
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["mount", "--bind", spare, folder], check=True, timeout=900)
os.setgroups([])
os.setgid(65534)
os.setuid(65534)
os.execv(command[0], command)
