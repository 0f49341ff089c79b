"""The default of `threads`, on machines that we can only pretend to be."""

import os

import pytest

from harness.system import machine
from tests.calls import write


@pytest.fixture(autouse=True)
def unknown_cores(monkeypatch, tmp_path):
    """Four cores, each with the logical CPUs n and n + 4, in a control group of the test's own."""
    for cpu in range(8):
        write(tmp_path / f"cpu{cpu}/topology/thread_siblings_list", f"{cpu % 4},{cpu % 4 + 4}\n")
    monkeypatch.setattr(machine, "_CPUS", tmp_path)
    monkeypatch.setattr(machine, "_control_groups", lambda: [tmp_path])
    for name in ("usable_cores", "physical_cores"):
        monkeypatch.setattr(machine, name, getattr(machine, name).__wrapped__)


@pytest.mark.parametrize(
    ("affinity", "quota", "cores"),
    [
        (range(8), "max", 4),
        ({0, 4}, "max", 1),
        ({0, 1, 2}, "max", 3),
        (range(8), "150000", 2),
        (range(8), "600000", 4),
        # The kernel tells nothing of these.
        ({8, 9}, "max", 2),
    ],
)
def test_linux_counts_the_cores_that_affinity_and_quota_leave(monkeypatch, tmp_path, affinity, quota, cores):
    write(tmp_path / "cpu.max", f"{quota} 100000\n")
    monkeypatch.setattr(machine, "host_platform", lambda: "linux")
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(affinity), raising=False)
    assert machine.physical_cores() == cores


@pytest.mark.parametrize(
    ("told", "cores"),
    [({"hw.perflevel0.physicalcpu": "8", "hw.physicalcpu": "12"}, 8), ({"hw.physicalcpu": "6"}, 6), ({}, 12)],
)
def test_a_mac_counts_its_performance_cores(monkeypatch, told, cores):
    monkeypatch.setattr(machine, "host_platform", lambda: "mac")
    monkeypatch.setattr(machine, "output_of", lambda *command: told.get(command[-1]))
    monkeypatch.delattr(os, "sched_getaffinity", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 12)
    assert machine.physical_cores() == cores
