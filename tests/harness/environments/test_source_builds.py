"""Locks a framework that is given as a wheel. The solvers are stand-ins, and nothing is installed."""

import pytest

from harness.environments.installers import Installers
from harness.environments.recipe import find_recipe
from harness.environments.selection import select
from harness.environments.source_builds import obtain_source_lock
from harness.environments.sources import pin_source
from harness.environments.targets import Target
from tests.calls import write


@pytest.mark.usefixtures("empty_cache")
def test_what_the_recipe_leaves_out_stays_out_of_a_sources_lock(tmp_path, monkeypatch):
    left_out = []
    monkeypatch.setattr(Installers, "solve_conda", lambda *_: [])
    monkeypatch.setattr(Installers, "solve_wheels", lambda *_, skipped=(), **__: left_out.extend(skipped) or [])
    wheel = write(tmp_path / "openvino-2025.1-py3-none-any.whl", "")
    obtain_source_lock(
        select(find_recipe("openvino"), Target.named("linux-x86_64"), None), pin_source(str(wheel)), print
    )
    assert left_out == ["openvino-telemetry"]
