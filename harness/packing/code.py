"""A setup in its framework's own code. `tune` prints these lines, and a pack's inference.py holds the same."""

import ast
import fnmatch
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.config.user_text import mask_setting
from harness.environments.variables import thread_variables
from harness.models.sources.module_source import ModuleSource
from harness.records.record import Record, plain
from harness.stages import Planned
from harness.system.credentials import mask_variables

MODEL_FILE = '"{model_file}"'
_QUOTE = re.compile(r"\{adapter\.(\w+)\}")
# The settings that start so are code, and stand between no quotes.
_SOURCE = "call."
_CONDITION = re.compile(r"([^=!]+)(?:(!?)=(.*))?")


def code_of(run: Planned, record: Record | None = None, *, in_a_pack: Mapping[str, Any] | None = None) -> list[str]:
    """Returns the recipe's lines for the run's setup, after those that set its variables.

    `in_a_pack` holds what the adapter said of the files that it packed, with their `model_file` in the folder MODEL.
    """
    text = "\n".join(_pieces(run, _settings_of(run, record, in_a_pack), is_packed=in_a_pack is not None))
    lines = re.sub(r"\n{4,}", "\n\n\n", text).strip("\n").splitlines()
    return [*variable_lines(run), *lines] if is_whole(lines, run) else lines


def why_not_packable(run: Planned, *, runs_here: bool = True) -> str | None:
    """Returns the recipe's reason why no pack can hold the run's setup, for a platform that `runs_here` or not."""
    settings = _settings_of(run, None, None) | {"runs_here": str(plain(runs_here))}
    reasons = (why for *conditions, why in run.recipe.cannot_pack if all(_matches(x, settings) for x in conditions))
    return next(reasons, None)


def is_whole(lines: list[str], run: Planned) -> bool:
    """Tells whether the lines define the function that takes the run's step, so that a pack can be made of them."""
    function = "make_decoder" if run.spec.workload.check == "generation" else "run"
    return any(line.startswith(f"def {function}(") for line in lines)


def variables_of(run: Planned) -> dict[str, str]:
    """Returns the recipe's and the user's variables, but for secrets and for those that name the cache."""
    chosen = {name: value for name, value in run.recipe.variables.items() if "{" not in value}
    masked = mask_variables(users := run.spec.framework.env)
    return chosen | {name: value for name, value in users.items() if masked[name] == value}


def starting_variables(run: Planned) -> dict[str, str]:
    """Returns the variables that a pack's Python starts with."""
    return thread_variables(run.request.threads) | variables_of(run)


def variable_lines(run: Planned) -> list[str]:
    """Returns the lines that set the run's variables, which a framework reads at its import."""
    lines = [f'os.environ["{_escaped(name)}"] = "{_escaped(value)}"' for name, value in variables_of(run).items()]
    return ["import os", "", *lines] if lines else []


def _settings_of(run: Planned, record: Record | None, in_a_pack: Mapping[str, Any] | None) -> dict[str, str]:
    spec, request = run.spec, run.request
    given: dict[str, Any] = {name: getattr(request, name) for name in ("threads", "dtype", "device", "algo", "batch")}
    given |= {"workload": request.workload, "mixed": bool(spec.dtype.mixed), "method": spec.dtype.method}
    given |= {"device_index": spec.device.index, "packed": in_a_pack is not None}
    given |= _settings_of_module(run)
    given |= run.recipe.option_defaults
    given |= mask_setting("framework.options", spec.framework.options, run.recipe.choice_keys)
    if record:
        given |= {f"effective.{name}": value for name, value in (record.effective.options or {}).items()}
        given |= {f"metrics.{name}": value for name, value in record.metrics.items()}
        given["model_file"] = record.metrics.get("model_file")
    inputs = run.model.inputs if run.model else {}
    outputs = [name for name, each in run.model.outputs.items() if each.dtype] if run.model else []
    shapes = {name: tuple(each.shape_at(spec.batch)) for name, each in inputs.items()}
    texts = {name: str(plain(value)) for name, value in {**given, **(in_a_pack or {})}.items() if value is not None}
    texts = {name: text if name.startswith(_SOURCE) else _escaped(text) for name, text in texts.items()}
    return texts | {"shapes": repr(shapes), "outputs": repr(outputs)}


def _settings_of_module(run: Planned) -> dict[str, Any]:
    """Returns what is known of a PyTorch module, with the source code of its call in a forward pass."""
    if not (run.model and isinstance(source := run.model.source, ModuleSource)):
        return {}
    call = source.description.call if run.request.workload == "forward" else {}
    facts = {"training": source.origin.training, "keeps_state": source.origin.keeps_state}
    return facts | {f"{_SOURCE}{name}": text for name, text in call.items()}


def _escaped(text: str) -> str:
    """Writes text as it must stand between double quotes."""
    return json.dumps(text, ensure_ascii=not text.isprintable())[1:-1]


def _pieces(run: Planned, settings: dict[str, str], *, is_packed: bool) -> Iterator[str]:
    for *conditions, code in run.recipe.code:
        matches = [_matches(each, settings) for each in conditions]
        if not all(matches):
            continue
        if quoted := _QUOTE.fullmatch(code):
            yield f"\n\n{quote_function(run.recipe.adapter_file, quoted[1]) or code}\n\n"
            continue
        if is_packed:
            code = code.replace(MODEL_FILE, f"str(MODEL / {MODEL_FILE})")
        # A pattern such as entry.* gives the line once for each option that it stands for.
        for name in matches[-1] if matches else [""]:
            words = settings | {"name": _escaped(name.partition(".")[2]), "value": settings.get(name, "")}
            # A function is set apart, as a formatter would.
            yield _fill(f"\n\n{code}\n" if code.startswith(("def ", "@")) else code, words)


def quote_function(file: Path, name: str) -> str | None:
    """Returns the source of a file's function, without its types, which only that file may know."""
    lines = (source := file.read_text(encoding="utf-8")).splitlines()
    found = next((x for x in ast.parse(source).body if isinstance(x, ast.FunctionDef) and x.name == name), None)
    if not found:
        return None
    typed = [each for each in ast.walk(found) if isinstance(each, ast.FunctionDef) and each.returns]
    lines = lines[: found.end_lineno]
    for function in sorted(typed, key=lambda each: -each.lineno):
        assert function.returns
        for argument in (each for each in ast.walk(function.args) if isinstance(each, ast.arg)):
            argument.annotation = None
        header = f"{' ' * function.col_offset}def {function.name}({ast.unparse(function.args)}):"
        lines[function.lineno - 1 : function.returns.end_lineno] = [header]
    return "\n".join(lines[min([found.lineno, *(each.lineno for each in found.decorator_list)]) - 1 :])


def _matches(condition: str, settings: Mapping[str, str]) -> list[str]:
    """Returns the names of the settings that meet a condition: NAME, NAME=A,B or NAME!=A,B."""
    found = _CONDITION.fullmatch(condition)
    assert found
    key, is_negated, wanted = found.groups()
    names = [name for name in fnmatch.filter(settings, key) if not wanted or settings[name] in wanted.split(",")]
    return ([] if names else [key]) if is_negated else names


def _fill(line: str, words: Mapping[str, str]) -> str:
    return re.sub(r"\{([\w.]+)\}", lambda found: words.get(found[1], found[0]), line)
