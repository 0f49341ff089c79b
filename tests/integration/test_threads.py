"""The default of `threads` in a whole run. tests/harness/system/test_machine.py has the other topologies."""

import os

import pytest

from tests.calls import BRIEF, write

PRETENDING = (
    "import pathlib, runpy, sys; from harness.system import machine; machine._CPUS = pathlib.Path('cpus'); "
    "sys.argv = sys.argv[3:]; runpy.run_module('harness', run_name='__main__')"
)


@pytest.mark.linux
def test_logical_cpus_that_share_a_core_get_one_thread(harness, tmp_path):
    for cpu in os.sched_getaffinity(0):
        write(tmp_path / f"cpus/cpu{cpu}/topology/thread_siblings_list", "all of them\n")
    record = harness("model=tiny", *BRIEF, wrapper=(harness.python, "-c", PRETENDING)).record
    assert (record["request"]["threads"], record["effective"]["threads"], record["host"]["physical_cores"]) == (1, 1, 1)
