"""Which keys tell points apart, which only follow from others, and which are the same throughout."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

from harness.config.spec import KEYS, OPTION_PREFIX
from harness.config.workloads import declared_workloads
from harness.records.axes import format_setting, varying_keys
from harness.records.conditions import CONDITIONS, SHELL_PREFIX
from harness.report.analysis.points import OUTCOMES, Point, Settings
from harness.system.text import one_line

_LEADING = (
    *("model", "workload", "framework", "version", "platform", "arch", "device", "dtype", "algo", "runtime"),
    *("batch", "threads", "seed"),
)
_TRAILING = (*CONDITIONS, *OUTCOMES, "round", "started_at")
_INSTALL = ("framework", "version", "platform", "arch", "device", "framework.python", "framework.source.identity")
# A condition is left out of a table where these keys account for it.
_CAUSES = {
    "usable_cores": ("machine", "runtime"),
    "core_set": ("machine", "usable_cores"),
    "emulated": ("machine", "platform", "arch"),
    "container": ("runtime", "runtime.image"),
    "driver": ("machine", "device"),
    "framework.source.identity": ("framework.source",),
    "project.identity": ("project",),
    "lock": (*_INSTALL, "framework.recipe", "framework.recipe.sha256", "runtime", "dtype.method"),
    "build": _INSTALL,
}
# These are shown only where nothing else tells two points apart.
_LAST_RESORT = (*OUTCOMES, "started_at")
QUANTISING_KEYS = ("dtype.method", "dtype.keep")
_DURATIONS = ("workload.item_cost", "workload.consumer_time", "measure.max_time")
# What a run has unless it is told otherwise.
DEFAULTS = {
    "workload": "forward",
    "device": "cpu",
    "dtype": "float32",
    "algo": "guess_once",
    "runtime": "host",
    **{key: KEYS[key].default for key in ("batch", "seed", "device.index", "verify")},
    **{key: KEYS[key].default for key in ("measure.precision", "measure.max_time")},
    "workload.scored_tokens": declared_workloads()["generate"].keys["scored_tokens"].as_key().default,
    "limits.timeout": 600,
}
_OF_THE_HOST = ("platform", "arch", "rigbench", "core_set", "driver", "container")
_NOT_WORTH_STATING = ("sha256", "_tolerance", "lock", "build", "usable_cores", "machine", "verify", *_LAST_RESORT)


def in_order(names: Iterable[str]) -> list[str]:
    """Sorts keys as tables show them: the work first, and the conditions last."""

    def rank(name: str) -> tuple[int, int, str]:
        if name in _LEADING:
            return 0, _LEADING.index(name), name
        return (3, _TRAILING.index(name), name) if name in _TRAILING else (1 + name.startswith(SHELL_PREFIX), 0, name)

    return sorted(names, key=rank)


def setting_text(name: str, value: Any) -> str:
    """Writes a key's value for a reader, whatever an edited record holds."""
    try:
        if name in _DURATIONS and value is not None:
            return f"{value * 1000:g}ms" if 0 < value < 1 else f"{value:g}s"
        return format_setting(name, value)[: 12 if name.endswith(".identity") else None]
    except (TypeError, ValueError, OverflowError):
        return str(value)


def assignments(settings: Settings, names: Iterable[str]) -> str:
    """Writes those of the named keys that have a value, as `key=value`."""
    pairs = ((name, settings.get(name)) for name in names)
    return one_line(" ".join(f"{name}={setting_text(name, value)}" for name, value in pairs if value is not None))


def self_explaining(name: str, value: Any, label: str) -> str:
    """Returns a value's label, with the key where the bare value would not say what it is."""
    return label if isinstance(value, str) and label[:1].isalpha() and "." not in name else f"{name}={label}"


def brief_name(settings: Settings, names: Iterable[str]) -> str:
    """Names a point by its values of these keys, in as few words as are clear."""
    pairs = ((name, value) for name in names if (value := settings.get(name)) is not None)
    return ", ".join(self_explaining(name, value, setting_text(name, value)) for name, value in pairs) or "the defaults"


class Keys:
    """The keys of some points, and which of them vary."""

    def __init__(self, points: Iterable[Point]) -> None:
        self._points = list(points)
        settings = [point.settings for point in self._points]
        names = in_order(set().union(*settings))
        # Visiting each point once is several times quicker than visiting all of them for each key.
        rows = [list(map(each.get, names)) for each in settings]
        columns = dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
        self.varying = [name for name, column in columns.items() if column.count(column[0]) < len(column)]
        # Every key that has a value somewhere, and that value for each point.
        self.columns = {name: each for name, each in columns.items() if name in self.varying or each[0] is not None}

    @functools.cached_property
    def shown(self) -> list[str]:
        """The varying keys that tell the points apart, without those that follow from others."""
        asked = [name for name in self.varying if name not in _CAUSES and name not in _LAST_RESORT]
        # Only a key with a dot, or the version, can follow from another, and the search for those is slow.
        shown = asked
        if any("." in name or name == "version" for name in asked):
            shown = varying_keys([dict(zip(asked, values, strict=True)) for values in set(self.tuples(asked))])
        for name, causes in _CAUSES.items():
            if name in self.varying:
                # A run that never got an environment has no lock, which says nothing new.
                known = {each for each in self.tuples([name, *causes]) if each[0] is not None or name != "lock"}
                if len(known) > len({each[1:] for each in known}):
                    shown.append(name)
        distinct = self.distinct(shown)
        for name in self.varying:
            if distinct < len(self.columns[name]) and (more := self.distinct([*shown, name])) > distinct:
                shown.append(name)
                distinct = more
        return in_order(shown)

    @property
    def constant(self) -> Settings:
        return {name: column[0] for name, column in self.columns.items() if name not in self.varying}

    @property
    def stated(self) -> Settings:
        """The constant keys that a reader wants to know."""
        return {name: value for name, value in self.constant.items() if not name.endswith(_NOT_WORTH_STATING)}

    @property
    def not_default(self) -> Settings:
        """The stated keys that someone chose, and those that say what was measured with which framework."""
        # Where a record lacks the physical cores, its release took all the usable ones.
        hosts = (point.runs[0].record.host for point in self._points)
        threads = {host.physical_cores or host.usable_cores for host in hosts}
        defaults = DEFAULTS | {"threads": threads.pop() if len(threads) == 1 else None}
        implied = (*_OF_THE_HOST, *(("model", "model.revision") if "model.id" in self.stated else ()))
        chosen = (name for name in self.stated if not (name in implied or name.startswith(SHELL_PREFIX)))
        return {name: value for name in chosen if (value := self.columns[name][0]) != defaults.get(name)}

    @property
    def of_one_choice(self) -> Settings:
        """Keys that have no column, since they are set for one framework or dtype and the others don't have them."""
        own = (OPTION_PREFIX, *QUANTISING_KEYS)
        unseen = (name for name in self.varying if name.startswith(own) and name not in self.shown)
        values = {name: {each for each in self.columns[name] if each is not None} for name in unseen}
        return {name: each.pop() for name, each in values.items() if len(each) == 1}

    def tuples(self, names: Sequence[str]) -> Iterable[tuple[Any, ...]]:
        """Returns each point's values of these keys."""
        count = len(self.columns["workload"])
        columns = [self.columns.get(name) or [None] * count for name in names]
        return zip(*columns, strict=True) if columns else itertools.repeat((), count)

    def distinct(self, names: Sequence[str]) -> int:
        """Counts the combinations of these keys' values."""
        return len(set(self.tuples(names)))

    def follows(self, name: str, causes: Sequence[str]) -> bool:
        """Tells whether the `causes` decide a key's value."""
        return self.distinct([*causes, name]) == self.distinct(causes)
