"""`python -m harness replay RUN_DIR`: runs again from that folder's lock and config, and says what differs."""

from pathlib import Path

from harness.cli.parser import Parser
from harness.cli.progress import Progress, say
from harness.cli.run import conclude
from harness.config import values
from harness.config.composer import GROUPS, Composer
from harness.config.overrides import read_arguments
from harness.errors import UsageError
from harness.launch.sweep import run_sweep
from harness.plan.replay import replayed_point
from harness.results.differences import differences
from harness.results.reading import read_stores
from harness.results.store import CONFIG, RESULT


def main(arguments: list[str]) -> int:
    parser = Parser(prog="python -m harness replay", description="Run again from a run's lock and config.")
    parser.add_argument("folder", metavar="RUN_DIR", help=f"the folder that holds {RESULT}")
    parser.add_argument("settings", nargs="*", metavar="key=value", help="such as output=DIR, or a moved file's path")
    flags = parser.parse_args(arguments)
    folder = values.path(flags.folder)
    folder = folder.parent if folder.name == RESULT else folder
    earlier = _only_record(folder)
    composer = Composer()
    axes = read_arguments(flags.settings, composer, multirun=False)
    for key in axes:
        if key in GROUPS or key.startswith(("framework.version", "platform.")) or len(axes[key]) > 1:
            raise UsageError(
                f"A replay is one run with the same lock and choices, so it can't take this {key}. Start a new run."
            )
    point = replayed_point(folder, earlier, {key: found[0] for key, found in axes.items()}, say)
    result = run_sweep(composer, {}, [point], Progress())
    status = conclude(result)
    if result.outcomes:
        print()
        for aspect, lines in differences(earlier, result.outcomes[0].record).items():
            print(f"{aspect}:" + ("".join(f"\n  {line}" for line in lines) or " the same"))
    return status


def _only_record(folder: Path) -> dict[str, object]:
    contents = read_stores([folder] if folder.is_dir() else [])
    if not (folder / RESULT).exists() or not (folder / CONFIG).exists():
        example = (
            f", such as {contents.runs[-1].folder}" if contents.runs and contents.runs[-1].folder != folder else ""
        )
        raise UsageError(f"{folder} does not hold both {RESULT} and {CONFIG}. Name one run's folder{example}.")
    if not contents.runs:
        raise UsageError(contents.problems[0])
    return contents.runs[0].record
