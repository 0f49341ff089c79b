"""A two-node Slurm from Debian's packages, in a network namespace of its own that has only loopback."""

import contextlib
import os
import platform
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from tests.calls import wait_until
from tests.daemons import running

CONFIG = """\
ClusterName=private
SlurmctldHost={host}(127.0.0.1)
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
CredType=cred/munge
SlurmUser=root
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
CommunicationParameters=NoCtldInAddrAny
KillWait=20
ReturnToService=2
# A job with two cores has a node to itself, and leaves one for the probe, which goes first.
PriorityType=priority/multifactor
PriorityFavorSmall=YES
PriorityWeightJobSize=1000
NodeName=one NodeAddr=127.0.0.1 Port=7001 CPUs=3 RealMemory=8000
NodeName=two NodeAddr=127.0.0.1 Port=7002 CPUs=3 RealMemory=8000
PartitionName=main Nodes=one Default=YES State=UP
PartitionName=both Nodes=ALL Hidden=YES State=UP
"""
# Each node has its own name, and a disk of its own.
NODE = 'hostname "$0" && mount -t tmpfs tmpfs "$1" && exec slurmd -D -N "$0"'


@dataclass
class Slurm:
    # Put before a command, to run it where the cluster is.
    inside: list[str]
    # Each node has a disk of its own here.
    unshared: Path

    def __call__(self, *command):
        return subprocess.run([*self.inside, *command], capture_output=True, text=True, timeout=120).stdout


@contextlib.contextmanager
def private_slurm():
    with tempfile.TemporaryDirectory(prefix="slurm-") as folder:
        # Other users than root call it too.
        Path(folder).chmod(0o755)
        yield from _running_in(Path(folder))


def _running_in(folder):
    (folder / "slurm.conf").write_text(CONFIG.format(host=platform.node().partition(".")[0], folder=folder))
    (key := folder / "munge.key").write_bytes(os.urandom(128))
    key.chmod(0o600)
    (unshared := folder / "unshared").mkdir()
    with contextlib.ExitStack() as daemons, (folder / "daemons.log").open("w") as log:

        def start(*command):
            return daemons.enter_context(running(command, stdout=log, stderr=log))

        holder = start("unshare", "--net", "sleep", "infinity")
        wait_until(lambda: Path(f"/proc/{holder.pid}/ns/net").readlink() != Path("/proc/self/ns/net").readlink(), 30)
        slurm = Slurm(
            ["nsenter", f"--net=/proc/{holder.pid}/ns/net", "env", f"SLURM_CONF={folder}/slurm.conf"], unshared
        )
        slurm("ip", "link", "set", "lo", "up")
        # Slurm resolves no name on a host whose only address is 127.0.0.1.
        slurm("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "pid", "seed")]
        start(*slurm.inside, "munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists, 30)
        start(*slurm.inside, "slurmctld", "-D")
        for node in ("one", "two"):
            start(*slurm.inside, "unshare", "--mount", "--uts", "sh", "-c", NODE, node, unshared)
        wait_until(lambda: slurm("sinfo", "--noheader", "--partition=both", "--format=%D %T") == "2 idle\n", 90)
        try:
            yield slurm
        finally:
            slurm("scancel", "--me")
            wait_until(lambda: not slurm("squeue", "--all", "--noheader"), 90)
