"""Reads what each workload declares in its workload.yaml: its keys, its metrics and its check."""

import functools

from harness.config import values
from harness.config.schema import Option, Schema, build, key, nested
from harness.config.yaml_files import read_mapping
from harness.system.locations import WORKLOADS


class DeclaredMetric(Schema):
    """A figure that a workload reports besides its time."""

    meaning: str = key(values.text, "its definition, as a sentence")
    unit: str = key(values.text, "s, bytes, 0 to 1, or a plain word", "")
    more_is_better: bool = key(values.boolean, "whether a larger value is the better one", False)
    heading: str | None = key(values.text, "its column's title, if tables show it unasked", None)


class Workload(Schema):
    """The content of a workload.yaml."""

    aliases: tuple[str, ...] = key(values.list_of(values.text), "its other names", ())
    check: str | None = key(
        values.one_of("outputs", "gradients", "updates", "generation"), "what is checked, if it runs a model", None
    )
    runs_with: str | None = key(values.name, "it runs on every framework that supports this other workload", None)
    throughput: str | None = key(values.text, "what its batch counts, if tables show that many a second", None)
    setup_keys: tuple[str, ...] = key(values.list_of(values.text), "those of its keys that leave the work the same", ())
    keys: dict[str, Option] = key(values.mapping_of(nested(Option)), "what workload.NAME can set", {})
    metrics: dict[str, DeclaredMetric] = key(
        values.mapping_of(nested(DeclaredMetric)), "what it finds besides time", {}
    )


@functools.cache
def declared_workloads() -> dict[str, Workload]:
    """Returns the shipped workloads by name."""
    return {file.parent.name: build(Workload, read_mapping(file)) for file in sorted(WORKLOADS.glob("*/workload.yaml"))}


def declared_metrics() -> dict[str, DeclaredMetric]:
    """Returns the metrics of all workloads by name."""
    return {name: metric for each in declared_workloads().values() for name, metric in each.metrics.items()}
