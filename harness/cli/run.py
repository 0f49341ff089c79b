"""`python -m harness [-m] [key=value ...]`: tidies the arguments, then has Hydra compose and sweep."""

import argparse
import importlib.util
import sys
from pathlib import Path

from hydra.core.plugins import Plugins

from harness.cli.parser import Parser
from harness.config.composer import Composer, plain_errors
from harness.config.overrides import is_for_hydra, read_arguments
from harness.config.points import Point, expand, first_choices
from harness.errors import UsageError
from harness.execution.outcomes import SweepResult
from harness.execution.sweep import SweepContext

_OUR_SWEEPER = "hydra_plugins.rigbench_sweeper.RigbenchSweeper"
_HYDRAS_FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")


def build_parser() -> Parser:
    """Hydra's flags. Its own parser refuses a flag between keys, and can't be built on Python 3.14."""
    parser = Parser(prog="python -m harness", add_help=False, usage="%(prog)s [-m] [key=value ...]")
    add = parser.add_argument
    add("overrides", nargs="*", help=argparse.SUPPRESS)
    add("--help", "-h", action="store_true", help="show this help")
    add("--multirun", "-m", action="store_true", help="sweep over values that are separated by commas")
    add("--run", "-r", action="store_true", help="run, which is the default")
    add("--cfg", "-c", choices=["job", "hydra", "all"], help="show each point's config, and run nothing")
    add("--package", "-p", help="with --cfg: show only this part")
    add("--resolve", action="store_true", help="with --cfg: resolve interpolations in Hydra's part too")
    add("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="a folder with your own configs")
    add("--config-path", "-cp", action="append", default=[], metavar="DIR", help="the same as --config-dir")
    add("--config-name", "-cn", default="config", metavar="NAME", help="your own primary config")
    topics = ["all", "config", "defaults", "defaults-tree", "plugins", "searchpath"]
    add("--info", "-i", nargs="?", const="all", choices=topics, metavar="TOPIC", help="Hydra's diagnostics")
    add("--shell-completion", "-sc", action="store_true", help="with install=bash, fish or zsh: tab completion")
    add("--hydra-help", action="store_true", help="Hydra's own help")
    add("--version", action="store_true", help="show the versions of Rigbench and Hydra")
    add("--experimental-rerun", help=argparse.SUPPRESS)
    return parser


def config_folders(names: list[str]) -> list[Path]:
    folders = [Path(name).expanduser().absolute() for name in names]
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no config folder {folder}. Check the path after --config-dir.")
    return folders


def main(arguments: list[str]) -> int:
    parser = build_parser()
    flags = parser.parse_intermixed_args(_with_info_topic(arguments))
    if flags.experimental_rerun:
        raise UsageError("Rigbench keeps no pickled configs. Use `python -m harness replay RUN_DIR`.")
    settings = [_as_store(each) for each in flags.overrides]
    composer = Composer(
        config_folders(flags.config_dir + flags.config_path),
        flags.config_name.removesuffix(".yaml"),
        [each for each in settings if is_for_hydra(each) and each != "hydra/sweeper=basic"],
    )
    if any("launcher=submitit" in each for each in composer.hydra_overrides) and not importlib.util.find_spec(
        "submitit"
    ):
        raise UsageError('Slurm needs an extra. In the checkout, install it with `pip install ".[slurm]"`.')
    ours = [] if flags.shell_completion else [each for each in settings if not is_for_hydra(each)]
    axes = read_arguments(ours, composer, multirun=flags.multirun)
    if flags.help or flags.hydra_help or flags.version or flags.cfg or flags.info or flags.shell_completion:
        from harness.cli.showing import show

        show(flags, parser, composer, axes)
        return 0
    if flags.resolve or flags.package:
        raise UsageError("--resolve and --package go with --cfg. Add `--cfg job`, or leave them out.")
    points = expand(composer, axes)
    if endings := {point.ending for point in points if point.ending}:
        from harness.cli.closing import check_endings

        check_endings(endings)
    return conclude(sweep(composer, first_choices(composer, axes), points))


def conclude(result: SweepResult) -> int:
    from harness.cli.closing import print_closing

    print_closing(result)
    if result.interrupted:
        print(
            f"Interrupted after {len(result.outcomes)} of {result.planned} runs. Add resume=true to go on.",
            file=sys.stderr,
        )
    return result.exit_status


def _with_info_topic(arguments: list[str]) -> list[str]:
    """`--info key=value` would take the key for its topic."""
    following = [*arguments[1:], ""]
    pairs = zip(arguments, following, strict=False)
    return ["--info=all" if each in ("--info", "-i") and "=" in after else each for each, after in pairs]


def _as_store(setting: str) -> str:
    """Who sets Hydra's output folder means the store."""
    key, _, value = setting.partition("=")
    return f"output={value}" if key in _HYDRAS_FOLDERS else setting


def sweep(composer: Composer, choices: dict[str, str], points: list[Point]) -> SweepResult:
    from hydra._internal.callbacks import Callbacks

    config = composer.config(choices)
    if config.hydra.sweeper._target_ != _OUR_SWEEPER:
        raise UsageError("Rigbench plans its own sweeps, and can't use another sweeper. Leave hydra/sweeper out.")
    with plain_errors():
        callbacks = Callbacks(config)
        context = SweepContext(composer.hydra.config_loader, callbacks, composer, points)
        sweeper = Plugins.instance().instantiate_sweeper(hydra_context=context, task_function=print, config=config)
    callbacks.on_multirun_start(config=config, config_name=composer.config_name)
    result: SweepResult = sweeper.sweep([])
    callbacks.on_multirun_end(config=config, config_name=composer.config_name)
    return result
