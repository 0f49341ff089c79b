"""`rigbench env`: the frameworks' environments and locks."""

import argparse
import re
import tempfile
import time
from datetime import datetime

from harness.cli.listing import recipes_by_framework
from harness.cli.tables import print_table
from harness.config import values
from harness.config.arguments import config_folders
from harness.config.composer import Composer
from harness.config.flags import Parser
from harness.config.overrides import read_arguments
from harness.environments import housekeeping
from harness.environments.export import export_environment, require_unused, require_wheels_only
from harness.environments.lock import read_lock
from harness.environments.locking import committed_lock_file, resolve_lock
from harness.environments.selection import listed_selections
from harness.errors import RigbenchError, UsageError, suggest
from harness.executors.progress import Messages, say
from harness.plan.expand import expand
from harness.plan.planning import plan_runs
from harness.records.store import require_writable
from harness.resolve.installs import resolve_installs
from harness.resolve.points import resolve_points
from harness.runs.build import Builder
from harness.stages import Built, Planned, Refused
from harness.system.atomic_files import write_atomically
from harness.system.cache import Announce, is_finished
from harness.system.locations import cache_root
from harness.system.text import format_bytes

_LAST_LINES = 30


def main(arguments: list[str]) -> int:
    """Runs the action that the arguments name, and returns its exit status."""
    parser = Parser(prog="rigbench env", description="Manage the frameworks' environments and locks.")
    actions = parser.add_subparsers(required=True, metavar="ACTION", dest="name")
    made = {}
    for action, purpose in (
        (_list, "show the cache: sizes and last use"),
        (_build, "build what a run with these keys needs, and run nothing"),
        (_lock, "write the locks that a recipe lacks, beside it"),
        (_export, "write an environment as wheels that install with no network"),
        (_prune, "remove environments that are not in use"),
    ):
        made[action] = actions.add_parser(action.__name__[1:], help=purpose, description=purpose)
        made[action].set_defaults(action=action)
    for action in (_build, _lock, _export):
        add = made[action].add_argument
        add("settings", nargs="*", metavar="key=value", help="as for a run")
        add("--config-dir", "-cd", action="append", default=[], metavar="DIR", help="your configs")
    made[_lock].add_argument("--upgrade", action="store_true", help="resolve current locks anew too")
    made[_export].add_argument("--to", "-o", required=True, metavar="DIR", help="a new or empty folder")
    made[_prune].add_argument("settings", nargs="*", metavar="NAME", help="only those whose names start so")
    made[_prune].add_argument("--older-than", metavar="TIME", help="only those not used for this long, such as 30d")
    made[_prune].add_argument("--all", action="store_true", help="weights, references, wheels, images and tools too")
    made[_prune].add_argument("--dry-run", action="store_true", help="only show what would go")
    # Keys may stand on both sides of a flag.
    flags, later = parser.parse_known_args(arguments)
    if unknown := [each for each in later if each.startswith("-") or "settings" not in flags]:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    flags.settings = [*getattr(flags, "settings", []), *later]
    return int(flags.action(flags))


def _list(_: argparse.Namespace) -> int:
    environments = housekeeping.cached_environments()
    rows = [
        [
            each.folder.name if each in environments else f"({each.folder.name})",
            format_bytes(each.size_bytes),
            f"{datetime.fromtimestamp(each.last_use):%Y-%m-%d %H:%M}",
            "in use" if each.in_use else "" if each not in environments or is_finished(each.folder) else "unfinished",
        ]
        for each in [*environments, *housekeeping.cached_shared_kinds()]
    ]
    if rows:
        print_table(["name", "size", "last use", ""], rows, numeric=["size"])
    print(f"\nThe cache is {cache_root()}." if rows else f"The cache {cache_root()} is empty. A run fills it.")
    return 0


def _prune(flags: argparse.Namespace) -> int:
    try:
        before = time.time() - (values.duration(flags.older_than) if flags.older_than else -1)
    except ValueError as error:
        raise UsageError(f"--older-than {flags.older_than} is not valid. {error}") from None
    cached = housekeeping.cached_environments() + (housekeeping.cached_shared_kinds() if flags.all else [])
    for start in flags.settings:
        if not any(each.folder.name.startswith(start) for each in cached):
            hint = suggest(start, (each.folder.name for each in cached))
            raise UsageError(f"Nothing in the cache starts with '{start}'. {hint}")
    freed = 0
    for each in cached:
        if each.folder.name.startswith(tuple(flags.settings) or "") and each.last_use < before:
            size = each.size_bytes
            gone = not each.in_use if flags.dry_run else each.remove()
            freed += size * gone
            verb = "kept, as it is in use:" if not gone else "would remove" if flags.dry_run else "removed"
            print(f"{verb} {each.folder.name} ({format_bytes(size)})")
    print(f"{format_bytes(freed)} {'would go' if flags.dry_run else 'removed'}.")
    return 0


def _planned(flags: argparse.Namespace, announce: Announce) -> list[Planned]:
    composer = Composer(config_folders(flags.config_dir))
    points = expand(composer, read_arguments(flags.settings, composer, multirun=True))
    resolved = resolve_points(points, composer, announce)
    require_writable(cache_root(), "The cache", "Name another in the variable RIGBENCH_CACHE.")
    # The device may be on another machine, as on a cluster.
    return plan_runs(resolve_installs(resolved, announce, on_this_host=False), "", default_threads=1)


def _failure(run: Built | Refused) -> str | None:
    if isinstance(run, Built) or run.status.name == "prepared":
        return None
    status = run.status
    return "\n".join([*status.log.splitlines()[-_LAST_LINES:], f"{status.name}: {status.reason}"])


def _build(flags: argparse.Namespace) -> int:
    with (listener := Messages()).working():
        runs = list(map(Builder(listener.say, thorough=True).build, _planned(flags, listener.say)))
    for failure in dict.fromkeys(filter(None, map(_failure, runs))):
        say(failure)
    environments = [run.site.environment for run in runs if run.site and not _failure(run)]
    built = dict.fromkeys(each.project.layers[0] if each.project else each.prefix for each in environments)
    print("".join(f"{prefix}\n" for prefix in built), end="")
    return int(not built or any(run.status.name.endswith("_failed") for run in runs if isinstance(run, Refused)))


def _planned_for_export(flags: argparse.Namespace, announce: Announce) -> list[Planned]:
    """Plans the runs. A framework that can't run the default job is planned for a script, so it needs no model."""
    runs = _planned(flags, announce)
    if "forward" in runs[0].recipe.workloads or any(
        re.match(r"\+*(workload|model|experiment)\b", each) for each in flags.settings
    ):
        return runs
    with tempfile.NamedTemporaryFile(suffix=".py") as script:
        settings = [*flags.settings, "workload=script", f"workload.path={script.name}"]
        return _planned(argparse.Namespace(**vars(flags) | {"settings": settings}), announce)


def _export(flags: argparse.Namespace) -> int:
    require_unused(folder := values.path(flags.to))
    with (listener := Messages()).working():
        run, *others = _planned_for_export(flags, listener.say)
    lock = run.install.lock
    if any(each.project for each in (run, *others)):
        raise UsageError("An export holds the framework's environment alone. Drop project, and install it with pip.")
    if run.spec.framework.python or any(each.install.lock != lock for each in others):
        raise UsageError(
            "An export holds one environment that Rigbench builds. Give one framework, version and platform."
        )
    if lock:
        require_wheels_only(run.recipe, lock, run.spec.device.name)
    require_writable(folder.parent, "The folder", "Name another with --to.")
    with listener.working():
        built = Builder(listener.say, thorough=True).build(run)
        if failure := _failure(built):
            raise RigbenchError(failure)
        assert built.site
        export_environment(run.recipe, built.site.environment, folder)
    print(f"Exported to {folder}. Its README.txt says how to install it.")
    return 0


def _lock(flags: argparse.Namespace) -> int:
    composer = Composer(config_folders(flags.config_dir))
    recipes, axes = recipes_by_framework(composer), read_arguments(flags.settings, composer, multirun=True)
    if axes.keys() - {"framework"}:
        raise UsageError(
            "`env lock` takes only framework=NAME. To lock another version, add it to the recipe's releases."
        )
    for name in axes.get("framework", recipes):
        for selection in listed_selections(recipes[name]) if not recipes[name].source else []:
            file = committed_lock_file(selection)
            if flags.upgrade or not file.exists() or read_lock(file).fingerprint != selection.fingerprint:
                say(f"Resolving {name} {file.stem}")
                text = resolve_lock(selection).text
                file.parent.mkdir(exist_ok=True)
                write_atomically(file, text)
                print(file)
    return 0
