"""The command line: its subcommands, and their flags and output."""

import pkgutil

# By name: the module and function, and what it does.
SUBCOMMANDS = {
    "list": ("listing:main", "what exists, and what is supported where"),
    "versus": ("searches:versus", "whether B is slower than A, from runs that take turns"),
    "bisect": ("searches:bisect", "since which release or commit it is slower, wrong or broken"),
    "tune": ("searches:tune", "the fastest setup that is still right"),
    "blame": ("blame:main", "which layer makes a run wrong or lossy"),
    "pack": ("pack:main", "make a folder that runs a run's setup anywhere"),
    "report": ("report:main", "tables and pages from stores of records"),
    "compare": ("compare:main", "whether one store or setting is faster than another"),
    "replay": ("replay:main", "run again from a run's folder, and say what differs"),
    "env": ("env:main", "manage the frameworks' environments and locks"),
}


def run_subcommand(name: str, arguments: list[str]) -> int:
    """Imports and runs a subcommand, and returns its exit status."""
    return int(pkgutil.resolve_name(f"harness.cli.{SUBCOMMANDS[name][0]}")(arguments))
