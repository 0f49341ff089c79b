"""Carries out a plan."""

import errno
import logging
import os
import shutil

from fixers.errors import RepairError
from fixers.install.context import InstallContext
from fixers.install.distributions import Distribution
from fixers.install.pth_files import preload_text
from fixers.install.record import record_with
from fixers.loaders.filesystem import is_within
from fixers.repairs.journal import Journal, flush
from fixers.repairs.plan import Plan
from fixers.repairs.rewrite import rewrite
from fixers.repairs.transaction import Transaction, transaction

_log = logging.getLogger("fixers")


def apply_plan(context: InstallContext, plan: Plan) -> Journal | None:
    """Make the planned changes, and return their journal if there are any.

    A file that defeats the tools is planned around.
    """
    while not plan.is_empty:
        with transaction(context.layout.root) as changes:
            failures = _stage_binaries(plan, changes)
            if not failures:
                _stage_links_and_records(context, plan, changes)
                _stage_preloads(context, plan, changes)
                _log_warnings(plan)
                changes.commit()
                return changes.fix
        plan.refusals.update(failures)
        plan.make()
    return None


def _log_warnings(plan: Plan) -> None:
    files: dict[str, list[str]] = {}
    for repair in plan.repairs():
        if repair.warning:
            files.setdefault(repair.warning, []).append(repair.file)
    for warning, (first, *others) in files.items():
        _log.warning("%s%s: %s", first, f" and {len(others)} more" if others else "", warning)


def _stage_binaries(plan: Plan, changes: Transaction) -> dict[str, str]:
    failures = {}
    for path, change in plan.changes.items():
        if change.rewrites:
            replacement = shutil.copyfile(path, changes.stage(path))
            try:
                rewrite(replacement, change.original.images, change.images)
            except RepairError as error:
                if os.strerror(errno.ENOSPC) in str(error):  # The disk's fault, not the file's.
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
                failures[path] = str(error)
    return failures


def _stage_links_and_records(context: InstallContext, plan: Plan, changes: Transaction) -> None:
    replaced = dict(changes.staged)
    owners = context.distributions.owners
    links_by_owner: dict[str, list[str]] = {}
    for link, change in plan.links.items():
        target = change.links[link]
        is_inside = is_within(target, context.layout.movable)
        os.symlink(os.path.relpath(target, os.path.dirname(link)) if is_inside else target, changes.stage(link))
        for owner in owners(change.original.path):
            if not owner.holds(link):
                links_by_owner.setdefault(owner.record, []).append(link)
    for owner in dict.fromkeys(owner for path in plan.changes for owner in owners(path)):
        if not os.path.islink(owner.record):
            _stage_record(owner, replaced, links_by_owner.get(owner.record, []), changes)


def _stage_preloads(context: InstallContext, plan: Plan, changes: Transaction) -> None:
    for path, fault in plan.preloads.items():
        with open(staged := changes.stage(path), "w", encoding="ascii") as file:
            file.write(preload_text(context.layout.home, fault.preload))
        flush(staged)


def _stage_record(owner: Distribution, replaced: dict[str, str], links: list[str], changes: Transaction) -> None:
    with open(changes.stage(owner.record), "wb") as file:
        file.write(record_with(owner.record, lambda name: replaced.get(owner.path_of(name)), links))
