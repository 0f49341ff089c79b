"""Reads a call's arguments, which the command line and the Python API both take."""

import argparse
import importlib.util
import itertools
from pathlib import Path

from harness.config.composer import Composer
from harness.config.flags import Parser
from harness.config.overrides import Axes, is_for_hydra, read_arguments
from harness.errors import UsageError
from harness.frozen import Frozen
from harness.system.credentials import forget

_HYDRAS_FOLDERS = ("hydra.run.dir", "hydra.sweep.dir")
_SHOWING_FLAGS = ("help", "hydra_help", "version", "cfg", "info", "shell_completion")


def build_parser() -> Parser:
    """Returns a parser of Hydra's flags. Hydra's own refuses a flag between keys, and fails on Python 3.14."""
    parser = Parser(prog="rigbench", add_help=False, usage="%(prog)s [-m] [key=value ...]")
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
    """Returns the absolute paths of the user's config folders, which must exist."""
    folders = [Path(name).expanduser().absolute() for name in names]
    for folder in folders:
        if not folder.is_dir():
            raise UsageError(f"There is no config folder {folder}. Check the path after --config-dir.")
    return folders


class Call(Frozen):
    """A call's flags, the configs that it can choose from, and the values of each key that it gives."""

    flags: argparse.Namespace
    composer: Composer
    axes: Axes

    @property
    def only_shows(self) -> bool:
        """Tells whether a flag asks for information, so that nothing is run."""
        return any(getattr(self.flags, name) for name in _SHOWING_FLAGS)


def read_call(arguments: list[str]) -> Call:
    """Parses the arguments of a new call."""
    forget()
    flags = build_parser().parse_intermixed_args(_with_info_topic(arguments))
    if flags.experimental_rerun:
        raise UsageError("Rigbench keeps no pickled configs. Use `rigbench replay RUN_DIR`.")
    settings = [_as_store(each) for each in flags.overrides]
    composer = Composer(
        config_folders(flags.config_dir + flags.config_path),
        flags.config_name.removesuffix(".yaml"),
        [each for each in settings if is_for_hydra(each)],
    )
    wants_slurm = any("launcher=submitit" in each for each in composer.hydra_overrides)
    if wants_slurm and not importlib.util.find_spec("submitit"):
        raise UsageError('Slurm needs an extra. In the checkout, install it with `pip install ".[slurm]"`.')
    ours = [] if flags.shell_completion else [each for each in settings if not is_for_hydra(each)]
    return Call(flags, composer, read_arguments(ours, composer, multirun=flags.multirun))


def _with_info_topic(arguments: list[str]) -> list[str]:
    """Gives a bare `--info` its default topic where a key follows, which it would take for the topic."""
    pairs = itertools.pairwise([*arguments, ""])
    return ["--info=all" if each in ("--info", "-i") and "=" in after else each for each, after in pairs]


def _as_store(setting: str) -> str:
    """Turns Hydra's keys for its output folder into `output`, which names the store."""
    key, _, value = setting.partition("=")
    return f"output={value}" if key in _HYDRAS_FOLDERS else setting
