"""The manual names every key and field that the schemas have."""

import dataclasses
import re

import pytest

from harness.config.spec import KEYS
from harness.environments.recipe import RECIPE_KEYS
from harness.results import record
from harness.statuses import STATUSES
from tests.calls import ROOT, write

RECORD_FIELDS = {
    field.name for each in vars(record).values() if dataclasses.is_dataclass(each) for field in dataclasses.fields(each)
}


@pytest.mark.parametrize(
    ("page", "names"),
    [
        ("running.md models-and-workloads.md", {name.removesuffix(".name") for name in KEYS}),
        ("record.md", RECORD_FIELDS | set(STATUSES)),
        ("extending.md", {field.name for field in RECIPE_KEYS}),
    ],
)
def test_every_name_is_documented(page, names):
    text = "".join((ROOT / "docs" / name).read_text() for name in page.split())
    assert names - set(re.findall(r"`([\w.]+)`", text)) == set()


def yaml_examples(page):
    return re.findall(r"```yaml\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_example_experiment(points, tmp_path):
    write(tmp_path / "conf/experiment/shown.yaml", yaml_examples("running.md")[0])
    assert [point.expect and point.expect.statuses for point in points("experiment=shown")] == [None, None, ("oom",)]


def test_the_example_network(harness, tmp_path):
    write(tmp_path / "conf/model/shown.yaml", yaml_examples("extending.md")[0])
    assert harness("--config-dir", "conf", "model=shown").statuses == ["ok"]
