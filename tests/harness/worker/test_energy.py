import time

import pytest

from harness.worker.probes.energy import Energy, rapl_counters
from tests.calls import write


def zone(root, number, name, microjoules):
    for file, content in {"name": name, "energy_uj": microjoules, "max_energy_range_uj": 262_000_000_000}.items():
        write(root / f"intel-rapl:{number}" / file, f"{content}\n")


def test_the_packages_are_added_up_across_a_wrap(tmp_path):
    zones = {"0": "package-0", "0:0": "core", "1": "package-1", "2": "psys"}
    for number, name in zones.items():
        zone(tmp_path, number, name, 261_999_000_000)
    probe = Energy(rapl_counters(tmp_path))
    probe.start()
    time.sleep(probe.shortest_window_s)
    for number, name in zones.items():
        zone(tmp_path, number, name, 4_000_000 if number == "0" else 261_999_500_000)
    assert probe.stop()["energy"]["joules"] == {"cpu": pytest.approx(5.5)}


def test_with_one_package_unreadable_there_is_no_figure(tmp_path):
    zone(tmp_path, 0, "package-0", 1)
    zone(tmp_path, 1, "package-1", 1)
    (tmp_path / "intel-rapl:1/energy_uj").unlink()
    probe = Energy(rapl_counters(tmp_path))
    probe.start()
    assert probe.stop() == {}
