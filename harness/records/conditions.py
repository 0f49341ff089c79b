"""The conditions that can change a result beside its request, such as the machine.

`resume` and `report` both tell runs apart by them.
"""

import collections
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from harness.records.record import EnvironmentFacts, Host, Record
from harness.system.hashing import hash_data
from harness.system.text import format_count

# `shell.NAME` stands for each variable of the calling shell.
CONDITIONS = ("machine", "usable_cores", "core_set", "emulated", "container", "driver", "lock", "build", "rigbench")
SHELL_PREFIX = "shell."
_LONGEST_PART = 16
_SALES_WORDS = re.compile(
    r"\((R|TM)\)|@.*|with .*|\b(\d+-Core|\d+th Gen|Intel|AMD|NVIDIA|GeForce|CPU|Processor|Platinum|Gold|Silver)\b"
)


def conditions_of(record: Record) -> dict[str, Any]:
    """Returns the conditions of a stored run."""
    driver = record.gpu.driver if record.gpu else None
    return describe_conditions(record.host, record.environment, driver, record.rigbench_version)


def describe_conditions(
    host: Host, environment: EnvironmentFacts, driver: str | None, rigbench: str | None = None
) -> dict[str, Any]:
    """Returns each of CONDITIONS but the machine, which `machine_of` describes, and the shell's variables."""
    # An install of the user's own has no lock, and is known by its packages.
    lock = environment.lock_sha256 or (hash_data(environment.packages) if environment.packages else "")
    source, container = environment.source or {}, host.container.as_dict() if host.container else {}
    # Slurm picks the cores, as it does the nodes.
    cores = host.core_set if isinstance(host.core_set, list) and not host.slurm_job else []
    return {
        "usable_cores": host.usable_cores,
        "core_set": ",".join(map(str, cores)) or None,
        "emulated": "yes" if host.translated else None,
        "container": ", ".join(value for _, value in sorted(container.items()) if value) or None,
        "driver": driver,
        "lock": lock[:12] or None,
        "build": (source.get("commit") or source.get("sha256") or "")[:12] or None,
        "rigbench": rigbench,
        **{SHELL_PREFIX + name: value for name, value in sorted(host.variables.items()) if name != "SLURM_JOB_ID"},
    }


def modules_hash(record: Record) -> str | None:
    """Returns a hash of the user's modules that the run imported, which is the same wherever their files lie."""
    modules = record.environment.modules
    return hash_data({name: each.get("sha256") for name, each in modules.items()})[:12] if modules else None


class Machine(NamedTuple):
    """What tells one machine from another, in words."""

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


def machine_of(host: Host) -> Machine:
    """Returns the machine that a record's host describes."""
    return Machine(
        # Slurm picks the nodes, so rounds on equal nodes belong together.
        name="cluster" if host.slurm_job else host.name or "unnamed",
        cpu=host.cpu or host.arch,
        gpu=" + ".join(host.gpu or ()),
        cores=format_count(host.cores, "core") if host.cores else "",
        # The total differs by a few pages from one boot to the next.
        memory=f"{host.memory_bytes / 2**30:.0f} GiB" if host.memory_bytes else "",
        os=host.os,
        kernel=host.kernel and f"kernel {host.kernel}",
        libc=host.libc or "",
    )


class MachineName(str):
    """A machine's name in data, with all that tells it from its namesakes. Readers are shown `short`."""

    short: str


def name_machines(machines: Iterable[Machine]) -> dict[Machine, MachineName]:
    """Names each machine by its host's name, and where that is not enough, by whatever differs."""
    namesakes = collections.defaultdict(list)
    for machine in dict.fromkeys(machines):
        namesakes[machine.name].append(machine)
    names = {}
    for (host, group), short_host in zip(namesakes.items(), _short_hosts(list(namesakes)), strict=True):
        differing = [index for index, values in enumerate(zip(*group, strict=True)) if len(set(values)) > 1]
        for machine, suffix in zip(group, _short_suffixes(group), strict=True):
            details = ", ".join(machine[index] or "-" for index in differing)
            names[machine] = MachineName(f"{host} ({details})" if details else host)
            names[machine].short = short_host + suffix
    return names


def _short_hosts(hosts: list[str]) -> list[str]:
    """Drops the domain of long host names, unless that makes two alike."""
    cut = [host.partition(".")[0] if len(host) > _LONGEST_PART else host for host in hosts]
    return cut if len(set(cut)) == len(hosts) else hosts


def _short_suffixes(namesakes: list[Machine]) -> list[str]:
    """Tells namesakes apart by the first fact that does so in a few words, or else by their order of measuring."""
    if len(namesakes) == 1:
        return [""]
    for field in Machine._fields[1:]:
        facts = [getattr(machine, field) or ("no GPU" if field == "gpu" else "-") for machine in namesakes]
        for words in (facts, [" ".join(_SALES_WORDS.sub(" ", fact).split()) for fact in facts]):
            if len(set(words)) == len(namesakes) and all(0 < len(each) <= _LONGEST_PART for each in words):
                return [f" ({each})" for each in words]
    return [f" #{index}" for index in range(1, len(namesakes) + 1)]
