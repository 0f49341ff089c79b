"""The command that repeats a run."""

import functools
import operator
import re
from pathlib import Path
from typing import Any

import yaml

from harness.config.schema import Syntax
from harness.config.spec import KEYS, OPEN_PREFIXES, PATH_KEYS, VARIABLE_PREFIX
from harness.config.user_text import mask_setting, users_name
from harness.records.axes import format_setting
from harness.records.reading import StoredRun
from harness.records.record import number, plain
from harness.records.store import CONFIG
from harness.report.analysis.keys import DEFAULTS
from harness.report.analysis.points import LOSS_LIMIT
from harness.report.text import quote_prose, shell_word
from harness.system.credentials import is_mask, mask_name
from harness.system.locations import CONF

_Loader: Any = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
# A command spells out what it measures, even at the default.
_USUAL = {key: value for key, value in DEFAULTS.items() if key not in ("workload", "device", "dtype")}
_NAMED = ("workload", "device", "dtype", "algo", "runtime")
_BARE_NAME = re.compile(r"(?!(null|true|false|inf|nan)$)[a-z_/][\w/.:-]*", re.ASCII | re.IGNORECASE)
_KIND = operator.attrgetter("framework", "version", "platform", "arch", "model", *_NAMED)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _yaml(file: Path) -> dict[str, Any]:
    try:
        return _mapping(yaml.load(file.read_bytes(), Loader=_Loader)) if file.is_file() else {}
    except (OSError, ValueError, yaml.YAMLError):
        return {}


@functools.cache
def _built_in(group: str) -> dict[str, Path]:
    return {file.stem: file for file in (CONF / group).glob("*.yaml")}


@functools.cache
def _choice(group: str, name: str) -> dict[str, Any]:
    """Returns the keys of a built-in config, with those that it inherits from others of its group."""
    own = _yaml(_built_in(group)[name]) if name in _built_in(group) else {}
    parents = (_choice(group, each) for each in own.get("defaults", ()) if isinstance(each, str))
    return {key: value for each in (*parents, own) for key, value in each.items()}


def _in_hydras_grammar(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ",".join(f"{name}:{_in_hydras_grammar(item)}" for name, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{','.join(map(_in_hydras_grammar, value))}]"
    if isinstance(value, str) and not value.isidentifier():
        return f"'{value}'"
    return "null" if value is None else str(value)


def format_layers(names: list[Any]) -> str:
    """Writes a list of layers. A name is quoted if Hydra would split it, or take it for something else than text."""
    words = (each if _BARE_NAME.fullmatch(each) else '"' + each.replace('"', '\\"') + '"' for each in map(str, names))
    return f"[{','.join(words)}]"


@functools.lru_cache(maxsize=4096, typed=True)
def _argument(key: str, value: Any, dtype: str = "") -> str:
    """Returns `key=value` as a shell's word, or nothing where the value goes without saying."""
    if value is None or _USUAL.get(key) == value:
        return ""
    text = format_setting(key, value) if key == LOSS_LIMIT and number(value) is not None else str(value)
    if key.startswith("dtype."):
        usual = str(_choice("dtype", dtype).get(key.removeprefix("dtype."), "nan"))
        if usual != "None" and str(float(usual)) == text:
            return ""
    if is_mask(text):
        name = re.sub(r"^(?=\d)|\W", "_", users_name(key) or key, flags=re.ASCII)
        return f'{shell_word(key)}="${name if key.startswith(VARIABLE_PREFIX) else name.upper()}"'
    if key in KEYS and KEYS[key].syntax is Syntax.PROSE:
        return shell_word(f"{key}={quote_prose(text)}")
    is_text = key.startswith(VARIABLE_PREFIX) or key in PATH_KEYS
    would_sweep = "," in text and key in KEYS and KEYS[key].syntax is Syntax.TEXT
    if would_sweep or (is_text and (text == "null" or text != text.strip() or text.startswith(("'", '"')))):
        text = f'"{text}"' if "'" in text else f"'{text}'"
    return shell_word(f"{key}={text}")


class Commands:
    """Writes the commands that repeat runs. A user's file or network is looked up in config.yaml, once for each."""

    def __init__(self) -> None:
        self._from_config: dict[tuple[Any, ...], str] = {}
        # Most runs differ from an earlier one in a number or two, and share the rest of its command.
        self._latest: dict[tuple[Any, ...], tuple[dict[str, Any], str, str]] = {}

    def to_repeat(self, run: StoredRun) -> str:
        """Returns the command that repeats a run."""
        request = run.record.request
        prompt = request.params.get("workload.prompt")
        if request.framework not in _built_in("framework") or (prompt and quote_prose(str(prompt)) is None):
            # Only the user knows where the config of a framework of their own lies, and no argument holds that prompt.
            return f"rigbench replay {shell_word(mask_name(run.path))}"
        elsewhere = not run.record.timings or request.arch != run.record.host.arch
        kind = (elsewhere, *_KIND(request))
        latest = self._latest.get(kind)
        if latest is None or latest[0] != request.params:
            latest = self._latest[kind] = (request.params, self._choices(run, elsewhere), self._parameters(run))
        seed = f" seed={request.seed}" if request.seed else ""
        return f"{latest[1]} batch={request.batch} threads={request.threads}{seed}{latest[2]}"

    def _choices(self, run: StoredRun, elsewhere: bool) -> str:
        request = run.record.request
        params = request.params
        words = ["rigbench", _argument("framework", request.framework)]
        if "framework.python" not in params and "framework.source" not in params:
            words.append(_argument("framework.version", request.version))
        if elsewhere:
            words += [_argument("platform", request.platform), _argument("platform.arch", request.arch)]
        if request.model:
            words.append(self._from_its_config(run, "model", request.model, plain(params.get("model.sha256"))))
        return " ".join(filter(None, [*words, *(_argument(key, getattr(request, key)) for key in _NAMED)]))

    def _parameters(self, run: StoredRun) -> str:
        request = run.record.request
        params, words = request.params, []
        for key, value in params.items():
            if key in PATH_KEYS and (content := params.get(f"{key}.sha256") or params.get(f"{key}.identity")):
                words.append(self._from_its_config(run, key, plain(value), plain(content)))
            elif key == "dtype.keep" and isinstance(value, list):
                words.append(_argument(key, format_layers(value)))
            elif key in KEYS or key.startswith(OPEN_PREFIXES):
                words.append(_argument(key, plain(value), request.dtype))
        # A workload may set what this run left open.
        preset = _choice("workload", request.workload).get("measure") or {}
        words += [f"measure.{name}=null" for name in preset if f"measure.{name}" not in params]
        return "".join(f" {word}" for word in words if word)

    def to_add_a_round(self, run: StoredRun) -> str:
        """Returns the command that repeats a run into the store that it lies in."""
        folder = run.folder
        if folder.absolute().parent.name != run.record.sweep_id:
            return self.to_repeat(run)
        store = folder.parent.parent if len(folder.parts) > 1 else folder.absolute().parent.parent
        return f"{self.to_repeat(run)} {_argument('output', mask_setting('output', str(store)))}"

    def _from_its_config(self, run: StoredRun, key: str, name: Any, content_hash: Any) -> str:
        """Returns the arguments that name a user's file or network, which a record knows only by name and hash."""
        if (words := self._from_config.get((key, name, content_hash))) is None:
            group, _, field = key.partition(".")
            config = _yaml(run.folder / CONFIG)
            section, field = (config, key) if key == "project" else (_mapping(config.get(group)), field)
            words = _argument(key, plain(section.get(field)) or name) if field else _network(name, section)
            self._from_config[key, name, content_hash] = words
        return words


def _network(name: str, described: dict[str, Any]) -> str:
    """Returns the arguments that choose a network. A user's own is spelled out, so that no other file is needed."""
    if described.get("id") or str(described.get("path")).endswith(".py"):
        # model.id or model.path comes later in the command, and chooses the model.
        return "" if described.get("name") in ("hub", "module") else _argument("model.name", name)
    if name in _built_in("model") or not described:
        basis, words = name, [_argument("model", name)]
    else:
        basis = "onnx" if described.get("path") else "tiny_transformer" if described.get("dims") else "tiny"
        words = [_argument("model", basis), _argument("model.name", name)]
    for field in ("shape", "layers", "blocks"):
        if described.get(field) not in (None, _choice("model", basis).get(field)):
            words.append(_argument(f"model.{field}", _in_hydras_grammar(described[field])))
    return " ".join(words)
