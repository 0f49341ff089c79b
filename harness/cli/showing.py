"""The flags that show something and run nothing."""

import argparse
import textwrap
from typing import Any

import hydra
from omegaconf import OmegaConf

from harness import __version__
from harness.cli.main import SUBCOMMANDS
from harness.config.composer import GROUPS, Composer, plain_errors
from harness.config.overrides import Axes
from harness.config.resolved import resolved_tree, to_yaml
from harness.config.spec import KEYS
from harness.config.workloads import declared_workloads
from harness.errors import UsageError, suggest
from harness.plan.expand import expand, first_choices

_INTRODUCTION = """\
Rigbench builds a framework's environment, mends it, times a network in it, and
checks the answer.

  python -m harness                        the default job
  python -m harness framework=theano model=vgg workload=forward_backward
  python -m harness -m framework=nnabla,onnxruntime batch=1,8
  python -m harness experiment=smoke
"""


def show(flags: argparse.Namespace, parser: argparse.ArgumentParser, composer: Composer, axes: Axes) -> None:
    if flags.version:
        print(f"Rigbench {__version__} (Hydra {hydra.__version__})")
    elif flags.help:
        print(_help(parser, composer))
    elif flags.shell_completion:
        from harness.cli.completion import shell_completion

        print(shell_completion(flags.overrides), end="")
    elif flags.cfg:
        print("---\n".join(dict.fromkeys(_configs(flags, composer, axes))), end="")
    else:
        _by_hydra(flags, parser, composer, axes)


def _rows(rows: dict[str, str]) -> str:
    lines = []
    for name, text in rows.items():
        lines += textwrap.wrap(text, 79, initial_indent=f"  {name:<25} ", subsequent_indent=" " * 28) or [f"  {name}"]
    return "\n".join(lines)


def _help(parser: argparse.ArgumentParser, composer: Composer) -> str:
    defaults = composer.config({}).hydra.runtime.choices
    groups = {
        group: ", ".join(sorted(composer.options(group), key=lambda option: option != defaults.get(group)))
        for group in GROUPS
    }
    keys = {
        name: _owners(name) + key.meaning + (f" ({key.default})" if isinstance(key.default, int | str) else "")
        for name, key in sorted(KEYS.items(), key=lambda pair: "." not in pair[0])
        if not name.endswith(".name")
    }
    return "\n".join(
        [
            _INTRODUCTION,
            "Commands:",
            _rows({name: purpose for name, (_, purpose) in SUBCOMMANDS.items()}),
            "\nGroups (the default first):",
            _rows(groups),
            "\nKeys:",
            _rows(keys),
            "\nFlags:" + parser.format_help().partition("options:")[2].rstrip(),
        ]
    )


def _owners(key: str) -> str:
    """The workloads that take this key, if it is a workload's."""
    group, _, name = key.partition(".")
    owners = [each for each, workload in declared_workloads().items() if group == "workload" and name in workload.keys]
    return f"{', '.join(owners)}: " if owners else ""


def _configs(flags: argparse.Namespace, composer: Composer, axes: Axes) -> list[str]:
    """One YAML document for each point."""
    trees: list[Any] = [{}] if flags.cfg == "hydra" else [resolved_tree(each.spec) for each in expand(composer, axes)]
    if flags.cfg != "job":
        config = composer.config(first_choices(composer, axes))
        with plain_errors():
            own = OmegaConf.to_container(composer.hydra.get_sanitized_hydra_cfg(config).hydra, resolve=flags.resolve)
        trees = [{"hydra": own, **tree} for tree in trees]
    for part in flags.package.split(".") if flags.package else ():
        if not all(isinstance(tree, dict) and part in tree for tree in trees):
            known = trees[0] if isinstance(trees[0], dict) else ()
            raise UsageError(f"The config has no part '{flags.package}'. {suggest(part, known)}")
        trees = [tree[part] for tree in trees]
    return [to_yaml(tree).removesuffix("...\n") for tree in trees]


def _by_hydra(flags: argparse.Namespace, parser: argparse.ArgumentParser, composer: Composer, axes: Axes) -> None:
    overrides = list(composer.overrides(first_choices(composer, axes)))
    with plain_errors():
        if flags.info:
            composer.hydra.show_info(flags.info, config_name=composer.config_name, overrides=overrides)
        else:
            composer.hydra.hydra_help(composer.config_name, parser, argparse.Namespace(overrides=[]))
