"""The commit of the repository that a call is made from."""

from pathlib import Path

from harness.machine import output_of


def calling_commit() -> str | None:
    # Outside a repository, no process is started.
    here = Path.cwd()
    if not any((folder / ".git").exists() for folder in (here, *here.parents)):
        return None
    return output_of("git", "rev-parse", "--verify", "--quiet", "HEAD") or None
