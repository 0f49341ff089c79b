"""Tells machines apart by what their records say, and gives each a short name."""

import collections
from collections.abc import Iterable
from typing import Any, NamedTuple

from harness.results.fields import number, sequence
from harness.units import counted


class Machine(NamedTuple):
    name: str
    cpu: str
    gpu: str
    cores: str
    memory: str
    os: str
    kernel: str
    libc: str

    @property
    def description(self) -> str:
        return ", ".join(filter(None, self[1:])) or "undescribed"


def machine_of(host: dict[str, Any]) -> Machine:
    def said(name: str, prefix: str = "") -> str:
        return f"{prefix}{host[name]}" if host.get(name) else ""

    cores, memory = number(host.get("cores")), number(host.get("memory_bytes"))
    return Machine(
        # Slurm picks the nodes, so rounds on equal nodes belong together.
        name="cluster" if host.get("slurm_job") else said("name") or "unnamed",
        cpu=said("cpu") or said("arch"),
        gpu=" + ".join(map(str, sequence(host.get("gpu")))),
        cores=counted(int(cores), "core") if cores else "",
        # The total differs by a few pages from one boot to the next.
        memory=f"{memory / 2**30:.0f} GiB" if memory else "",
        os=said("os"),
        kernel=said("kernel", "kernel "),
        libc=said("libc"),
    )


def short_names(machines: Iterable[Machine]) -> dict[Machine, str]:
    """The host's name, and where that is not enough, whatever differs."""
    namesakes = collections.defaultdict(list)
    for machine in dict.fromkeys(machines):
        namesakes[machine.name].append(machine)
    names = {}
    for name, group in namesakes.items():
        differing = [place for place, values in enumerate(zip(*group, strict=True)) if len(set(values)) > 1]
        for machine in group:
            details = ", ".join(machine[place] or "-" for place in differing)
            names[machine] = f"{name} ({details})" if details else name
    return names
