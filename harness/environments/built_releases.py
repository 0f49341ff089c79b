"""Locks a framework that has no wheels, so that its releases are built from source like its commits."""

import dataclasses

from harness.environments.build_keys import build_key
from harness.environments.lock import Lock, read_lock
from harness.environments.locking import obtain_lock
from harness.environments.selection import Selection
from harness.environments.sources import Source, wheel_folder
from harness.errors import BuildError
from harness.system.cache import Announce, find_damage


def obtain_built_lock(selection: Selection, source: Source | None, given: Lock | None, announce: Announce) -> Lock:
    """Returns the lock of a build of `source`, or else of the selection's release, for this machine.

    The other packages are those of a replay's `given` lock, or the recipe's, so all versions and commits share them.
    """
    built = _build(selection, source, announce)
    assert built.source
    earlier = given.source if given and given.version == built.version and not source else None
    if earlier and earlier["identity"] != built.source["identity"]:
        raise BuildError(
            f"The source of {selection.recipe.title} {built.version} is not the one that the earlier run was built "
            "from. Check the index, or run the keys again without `replay`."
        )
    others = given or obtain_lock(dataclasses.replace(selection, version=selection.release.version), announce)
    return others.replace(version=built.version, source=built.source)


def _build(selection: Selection, source: Source | None, announce: Announce) -> Lock:
    # A pinned release that is built already needs neither its sdist nor the installers.
    pin = None if source else selection.pinned_sdist
    if pin and not find_damage(folder := wheel_folder(build_key(selection, pin))):
        return read_lock(folder / "lock.json")
    from harness.environments.sdists import obtain_sdist
    from harness.environments.source_builds import obtain_source_lock

    return obtain_source_lock(selection, source or obtain_sdist(selection, announce), announce)
