import random

import pytest

from harness.contract.job import Effective
from harness.contract.medians import precision_of
from harness.records.host import describe_host
from harness.records.record import Request
from harness.records.statistics import summarise_steps
from harness.records.warnings import find_warnings, thread_warnings


def kinds(samples, *, threads=1, steady=True, params=None, **machine):
    names = dict.fromkeys(Request.__struct_fields__, "any")
    request = Request(**names | {"threads": threads, "params": {"measure.precision": 0.02} | (params or {})})
    facts = {"samples_s": samples, "warmup_samples_s": [], "precision": precision_of(samples), "steady": steady}
    host = describe_host([0, 0, 0], 0.0, None, {}, translated=False)
    host = host.replace(**{"cores": 4, "usable_cores": 4, "cpu": "real"} | machine)
    found = find_warnings(request, summarise_steps(facts, 1), host)
    assert all(warning.remedy for warning in found)
    return [warning.kind for warning in found]


def noisy(levels, seed=0):
    draw = random.Random(seed)
    return [level * draw.lognormvariate(0, 0.015) for level in levels]


FIXED = {"measure.steps": 60}


def test_quiet_work_is_rarely_warned_of():
    assert sum(bool(kinds(noisy([1] * 40, seed))) for seed in range(300)) <= 3


@pytest.mark.parametrize(
    ("samples", "options", "expected"),
    [
        ([1, 2, 3, 2, 1, 3, 2], {}, ["imprecise"]),
        ([1, 1], {}, ["imprecise"]),
        ([1, 2, 3, 2, 1, 3, 2], {"params": FIXED}, []),
        ([1] * 10, {"steady": False}, ["unsteady"]),
        (noisy(1 + step / 300 for step in range(60)), {"params": FIXED}, ["drift"]),
        (noisy([1, 1, 1.3] * 20), {"params": FIXED}, ["two_humps"]),
        (noisy([1, 1, 1.3] * 20), {"params": FIXED | {"workload.batches": [1, 1, 2]}}, []),
        (noisy([1] * 57 + [3] * 3)[::-1], {"params": FIXED}, []),
        ([1] * 10, {"threads": 4, "other_load": 1.0}, ["busy"]),
        ([1] * 10, {"threads": 2, "other_load": 1.0}, []),
        ([1] * 10, {"threads": 5}, ["too_many_threads"]),
        ([1] * 10, {"translated": True}, ["emulated"]),
    ],
)
def test_each_warning(samples, options, expected):
    assert kinds(samples, **options) == expected


@pytest.mark.parametrize(("used", "said"), [(1, ["used 1 thread,"]), (2, []), (None, []), (4, ["used 4 threads,"])])
def test_another_number_of_threads_than_was_asked_for(used, said):
    request = Request(**dict.fromkeys(Request.__struct_fields__, "any") | {"threads": 2})
    found = thread_warnings(request, Effective(threads=used))
    assert [each.message.removeprefix("The framework ").partition(" although")[0] for each in found] == said
