"""Describes a container that is ready, and makes the command that enters it."""

import os
import re
import resource
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.frozen import Frozen
from harness.system import machine
from harness.system.text import last_line

_PROVIDED = ("/dev", "/proc", "/sys", "/tmp")
# The engine failed, the command can't be run, the command isn't there.
_ENGINE_STATUSES = (125, 126, 127)
# The two clients, bubblewrap, and the small programs that start a container's command. Some of them exit with 1.
_ENGINE_LINE = re.compile(
    r"^(docker: |Error: |Cannot connect to |bwrap: |\[FATAL tini |ERROR \(catatonit).*", re.MULTILINE
)
_LOST_DAEMON = re.compile(r"(?i)error waiting for container.*")
# The loader exits with 127 too.
_LOADER = re.compile("error while loading shared libraries|symbol lookup error")


class Entry(Frozen):
    """What a worker needs inside. Each path is the same there as outside."""

    readable: Sequence[Path]
    writable: Sequence[Path]
    variables: Mapping[str, str]
    # Variables that hold no secret, and would mislead an engine's client if they were its own.
    places: Mapping[str, str]
    memory_bytes: int | None
    wants_gpu: bool
    name: str


class Container(Frozen):
    """An image, and the engine that runs it."""

    engine: str
    program: str
    image: str
    # The image's files, for the fixers to judge by, and for bubblewrap to run in.
    root: Path
    # Changes when the image's content does.
    identity: str
    # What makes the worker this user, so that it can open our files and we can open its.
    user_options: tuple[str, ...] = ()

    @property
    def has_own_processes(self) -> bool:
        """Whether a daemon starts its processes, so that they are not our descendants."""
        return self.engine != "bubblewrap"

    def command(self, inner: Sequence[str | Path], entry: Entry) -> list[str | Path]:
        """Returns the command that runs `inner` in the container."""
        enter = self._daemon_arguments if self.has_own_processes else self._bubblewrap_arguments
        return [self.program, *enter(entry, inner[0]), *inner[1:]]

    def remove(self, name: str) -> None:
        """Removes the daemon's container of this name, if it is still there."""
        if self.has_own_processes:
            machine.output_of(self.program, "rm", "--force", name)

    def _bubblewrap_arguments(self, entry: Entry, program: str | Path) -> list[str | Path]:
        arguments: list[str | Path] = ["--unshare-net", "--unshare-pid", "--unshare-ipc", "--die-with-parent"]
        arguments += _root_mounts(self.root, Path("/"), [*entry.readable, *entry.writable])
        arguments += ["--dev", "/dev", "--proc", "/proc", "--ro-bind", "/sys", "/sys", "--tmpfs", "/tmp"]
        for path, writable in _mounts(entry):
            arguments += ["--bind" if writable else "--ro-bind", path, path]
        return [*arguments, "--chdir", "/tmp", program]

    def _daemon_arguments(self, entry: Entry, program: str | Path) -> list[str | Path]:
        arguments: list[str | Path] = ["run", "--rm", "--init", "--name", entry.name, "--network", "none"]
        arguments += self.user_options
        arguments += ["--pull", "never", "--security-opt", "label=disable", "--shm-size", "1g", "--workdir", "/tmp"]
        arguments += _limits_within_reach() if self.engine == "podman" else []
        if entry.wants_gpu:
            arguments += ["--gpus", "all"] if self.engine == "docker" else ["--device", "nvidia.com/gpu=all"]
        if limit := entry.memory_bytes:
            arguments += ["--memory", str(limit), "--memory-swap", str(limit)]
            arguments += [] if entry.wants_gpu else ["--ulimit", f"data={limit}"]
        for path, writable in _mounts(entry):
            quoted = str(path).replace('"', '""')
            arguments += [
                "--mount",
                f'type=bind,"source={quoted}","target={quoted}"' + ("" if writable else ",readonly"),
            ]
        # By name alone, so that no value shows in the list of processes.
        arguments += [each for name in entry.variables for each in ("--env", name)]
        arguments += [each for name, value in entry.places.items() for each in ("--env", f"{name}={value}")]
        return [*arguments, "--entrypoint", program, self.identity]


def _limits_within_reach() -> list[str]:
    """Returns limits that Podman may set. As root it asks for a million files and processes, and may fail."""
    files, processes = (resource.getrlimit(kind)[1] for kind in (resource.RLIMIT_NOFILE, resource.RLIMIT_NPROC))
    # Podman has by then lowered its own limit to this.
    most = int(Path("/proc/sys/kernel/pid_max").read_text())
    processes = most if processes == resource.RLIM_INFINITY else min(processes, most)
    return ["--ulimit", f"nofile={files}", "--ulimit", f"nproc={processes}"]


def _mounts(entry: Entry) -> list[tuple[Path, bool]]:
    """Lists each path, and whether it is writable. Outer folders come first, so that they hide no inner one."""
    return sorted((dict.fromkeys(entry.readable, False) | dict.fromkeys(entry.writable, True)).items())


def _root_mounts(root: Path, folder: Path, mounts: Sequence[Path]) -> Iterator[str | Path]:
    """Yields the image's read-only mounts. A folder with a mount under it is bound in pieces, to leave room."""
    for source in sorted((root / folder.relative_to("/")).iterdir()):
        inside = folder / source.name
        if str(inside) in _PROVIDED or inside in mounts:
            continue
        if source.is_symlink():
            yield from ("--symlink", source.readlink(), inside)
        elif any(mount.is_relative_to(inside) for mount in mounts):
            yield from _root_mounts(root, inside, mounts) if os.access(source, os.R_OK) else ()
        else:
            yield from ("--ro-bind", source, inside)


def engine_error(status: int, output: str, *, worker_began: bool) -> str | None:
    """Returns what the engine said if the failure is its own, and otherwise None."""
    if worker_began:
        lost = _LOST_DAEMON.search(output) if status == _ENGINE_STATUSES[0] else None
        return lost[0] if lost else None
    if line := _ENGINE_LINE.search(output):
        return line[0].removeprefix("docker: ")
    if status in _ENGINE_STATUSES and not _LOADER.search(output):
        return last_line(output)
    return None
