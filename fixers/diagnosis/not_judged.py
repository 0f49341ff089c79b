"""Reports what the fixers could not look at, so that silence is never taken for health."""

import os
import re
import shlex
from collections.abc import Iterator

from fixers.diagnosis.faults import Fault
from fixers.install.context import InstallContext
from fixers.install.distributions import Distribution
from fixers.install.import_order import Route
from fixers.install.interpreter import venv_settings
from fixers.install.inventory import take_inventory
from fixers.loaders.filesystem import is_within, text_of

_UNJUDGED = Fault("not-judged", "", "", "", severity="warning")
_ONLY_THESE = "Only the loaders of Linux and macOS are modelled. Import the package on its own system."


def unmodelled_wheel(context: InstallContext) -> Fault | None:
    """Return the fault for a wheel whose system has no model here, or None."""
    if not context.layout.unpacked_from or context.promised or not any(map(_is_another_system, context.tags)):
        return None
    system = "Windows" if context.tags[0].startswith("win") else context.tags[0]
    return _UNJUDGED._replace(
        file=context.layout.unpacked_from, lead=f"can't be judged, being built for {system}", remedy=_ONLY_THESE
    )


def _is_another_system(tag: str) -> bool:
    return (
        re.match(r"win(32|_)|(ios|android|pyodide|pyemscripten|emscripten|wasi|\w+bsd|aix|solaris|cygwin)_", tag)
        is not None
    )


def left_unjudged(context: InstallContext, route: Route | None) -> Iterator[Fault]:
    """Find the parts of an install that can't be entered, listed or followed."""
    inventory, layout = context.inventory, context.layout
    for path in inventory.environments:
        yield _UNJUDGED._replace(
            file=path, lead="won't be entered, being another environment", remedy="Check it by itself."
        )
    for path in inventory.unreadable:
        yield _UNJUDGED._replace(file=path, lead="can't be listed", remedy="Run as a user who may read the folder.")
    if not context.bundle:  # There, a way out of the folder is an error.
        yield from _linked_packages(context, route)
    if context.conditions.modules:
        return
    yield from _for_windows(context)
    if layout.target != layout.home or layout.unpacked_from or context.bundle:
        return
    for distribution in context.installed.all:
        if folder := _unfollowed_editable(context, distribution):
            yield _UNJUDGED._replace(
                file=distribution.folder,
                lead="is an editable install whose native files can't be found",
                tail=f": an import hook takes them from somewhere in {folder}",
                remedy=f"Check its build folder, or all of it: `python -m fixers check {folder}`.",
            )
    if venv_settings(layout.home).get("include-system-site-packages", "").lower() == "true":
        yield _UNJUDGED._replace(
            file=f"{layout.home}/pyvenv.cfg",
            lead="lets in the packages of the base Python, which are not judged",
            remedy="Check that Python's site-packages by itself.",
        )


def _linked_packages(context: InstallContext, route: Route | None) -> Iterator[Fault]:
    """Find the packages and subpackages with native files that a symlink brings in from elsewhere."""
    layout = context.layout
    for link in context.inventory.linked_folders:
        is_importable = os.path.basename(link).isidentifier() and layout.package_of(f"{link}/x")
        if not is_importable or (route and not any(is_within(source, link) for source in route.sources)):
            continue
        real = os.path.realpath(link)
        # A link to a folder above leads to nothing new, and could have the whole disk walked.
        if not (layout.holds(real) or is_within(link, real)) and take_inventory(real, context.files).natives:
            yield _UNJUDGED._replace(
                file=link,
                lead="won't be entered, being a symlink to a folder outside the environment",
                remedy=f"Check that folder by itself: `python -m fixers check {shlex.quote(real)}`.",
            )


def _for_windows(context: InstallContext) -> Iterator[Fault]:
    """Find the Windows files of packages that have no others. Beside files for Linux or macOS they are spares."""
    if not context.inventory.for_windows:
        return
    package_of = context.layout.package_of
    served = {package_of(path) or os.path.dirname(path) for path in context.inventory.natives}
    for path in context.inventory.for_windows:
        is_spare = (package_of(path) or os.path.dirname(path)) in served or (
            context.platforms and path.endswith(".dll")
        )
        if not is_spare:
            yield _UNJUDGED._replace(file=path, lead="can't be judged, being built for Windows", remedy=_ONLY_THESE)


def _unfollowed_editable(context: InstallContext, distribution: Distribution) -> str | None:
    """Return an editable's project folder, if none of the native files that it is likely to have were found."""
    origin = text_of(f"{distribution.folder}/direct_url.json")
    match = re.search(r'"editable": *true', origin) and re.search(r'"url": *"file://([^"]*)"', origin)
    if not match:
        return None
    parts = [part for each in context.layout.editables if distribution.holds(each.added_by) for part in each.parts]
    if parts and not distribution.platforms:
        return None
    if any(
        distribution.holds(path) or any(is_within(path, part) for part in parts) for path in context.inventory.natives
    ):
        return None
    from urllib.parse import unquote

    return unquote(match[1])
