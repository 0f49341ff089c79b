"""The public functions `fix` and `undo`."""

import os
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from fixers import arguments, bundles
from fixers.arguments import StrPath
from fixers.diagnosis.diagnose import find_faults, report_on
from fixers.diagnosis.openmp import KEEP_APART
from fixers.errors import InputError
from fixers.install.context import Conditions, InstallContext
from fixers.install.layout import active_environment, existing_path, is_managed, locate
from fixers.proof.imports import Interpreter, first_regression, with_imports
from fixers.repairs.apply import apply_plan
from fixers.repairs.journal import exclusive, fixes_in, remove_if_empty
from fixers.repairs.plan import Plan
from fixers.repairs.transaction import roll_back_unfinished, transaction
from fixers.reports import Finding, FixResult, Refusal, UndoResult

_MANAGED = "Homebrew or the system owns it. Use a virtual environment, or pass `--allow managed`"


def fix(
    path: StrPath | None = None,
    *,
    search: Iterable[StrPath] = (),
    allow: Iterable[str] = (),
    absolute: bool = False,
    dry_run: bool = False,
    env: Mapping[str, str] | None = None,
    python: StrPath | None = None,
    sysroot: StrPath | None = None,
    macos: str | None = None,
    self_contained: bool = False,
    journal: bool = True,
) -> FixResult:
    """Mend what can be mended at `path`, with a journal for `undo`. The other arguments are those of `check`.

    Args:
        allow: "execstack" to clear that flag; "managed" to change a Python that Homebrew or the system owns;
            "optional" to mend plug-ins and leftover test programs too; "preload" to have Python open a library at
            every start, where no path can lead to it; "shared-runtime" to lead all packages to one OpenMP runtime.
        absolute: Write absolute paths. The environment can't be moved after that.
        dry_run: Only plan.
        python: Import the modules before and after, and take the repairs back if any module is worse off.
        self_contained: Mend with copies inside the folder, so that it does without the host's. Plug-ins are mended too.
        journal: If false, keep neither a journal nor the originals once the repairs are in place.
    """
    kinds = arguments.allowed(allow)
    conditions = arguments.conditions(env, search, sysroot, macos)
    if self_contained:
        if absolute:
            raise InputError("A self-contained folder has to be movable. Leave out --absolute.")
        return _fix_bundle(bundles.bundle_conditions(path, conditions, python), kinds, dry_run=dry_run, journal=journal)
    interpreter = None if python is None else Interpreter(python, conditions)
    target = arguments.target_of(interpreter.environment if interpreter and path is None else path)
    if absolute and arguments.is_wheel(target):
        raise InputError("A wheel has no absolute place yet. Install it, and use --absolute on the environment.")

    executable = interpreter.executable if interpreter else None
    place = locate(target)
    writing = nullcontext() if dry_run else _writing(place.home, place.root, journal=journal)
    with writing, arguments.opened(target, executable) as (layout, wheel):
        context = InstallContext(layout, conditions)
        result, changed = mend(context, kinds, absolute=absolute, dry_run=dry_run, interpreter=interpreter)
        if wheel and changed:
            with transaction(place.root) as changes:
                wheel.pack(changes.stage(target), changed)
                changes.commit()
        return result


@contextmanager
def _writing(home: str, root: str, *, journal: bool) -> Iterator[None]:
    """Hold the environment's lock. Without `journal`, discard the journals that the block leaves when it succeeds."""
    with exclusive(home):
        roll_back_unfinished(root)
        earlier = {each.folder for each in fixes_in(root)}
        yield
        for each in () if journal else fixes_in(root):
            if each.folder not in earlier:
                each.discard()


def _fix_bundle(conditions: Conditions, allow: frozenset[str], *, dry_run: bool, journal: bool) -> FixResult:
    assert conditions.bundle is not None
    folder = conditions.bundle.folder
    with nullcontext() if dry_run else _writing(folder, folder, journal=journal):
        contexts = bundles.parts_of(conditions)
        results = [mend(context, allow, dry_run=dry_run)[0] for context in contexts]
    return FixResult(
        dry_run=dry_run,
        found=bundles.combined(contexts, [result.found for result in results]),
        repairs=tuple(dict.fromkeys(repair for result in results for repair in result.repairs)),
        refusals=tuple(dict.fromkeys(refusal for result in results for refusal in result.refusals)),
        remaining=bundles.combined(contexts, [result.remaining for result in results]),
    )


def mend(
    context: InstallContext,
    allow: Collection[str],
    *,
    absolute: bool = False,
    dry_run: bool = False,
    interpreter: Interpreter | None = None,
) -> tuple[FixResult, list[str]]:
    """Diagnose, plan, apply and prove. Return the result, and the paths of the files that were changed."""
    faults = find_faults(context)
    found = report_on(context, faults)
    if interpreter:
        found = with_imports(context, found, interpreter.import_all(context))
    plan = Plan(context, faults, allow, absolute=absolute)
    plan.make()
    if not plan.is_empty and "managed" not in allow and is_managed(context.layout, context.conditions.sysroot):
        plan.refuse_all(_MANAGED)

    remaining = found
    if dry_run:
        remaining = found if plan.is_empty else report_on(context, plan.remaining)
    elif journal := apply_plan(context, plan):
        # What remains is read from the disk afresh, not taken from the plan.
        after = InstallContext(context.layout, context.conditions)
        remaining = report_on(after, find_faults(after))
        if interpreter:
            remaining = with_imports(after, remaining, interpreter.import_all(after))
            if worse := first_regression(found.imports, remaining.imports):
                journal.roll_back()
                plan.refuse_all(
                    f"the repairs did harm and were taken back. With them `import {worse.module}` gave: {worse.error}"
                )
                remaining = found
    # A file that was left alone may have come right through another's repair.
    faulty = {file for finding in (*remaining.errors, *remaining.warnings) for file in finding.files}
    reasons = sorted((context.layout.show(path), reason) for path, reason in plan.refusals.items())
    refusals = tuple(Refusal(file=file, reason=reason) for file, reason in reasons if file in faulty)
    remaining = replace(remaining, errors=tuple(_unless_refused(error, refusals) for error in remaining.errors))
    remaining = replace(remaining, warnings=tuple(_unless_unshared(each, refusals) for each in remaining.warnings))
    result = FixResult(dry_run=dry_run, found=found, repairs=plan.repairs(), refusals=refusals, remaining=remaining)
    if result.repairs and not (dry_run or interpreter or context.bundle):
        result = replace(result, proof_command=_proof_command(context))
    return result, [] if dry_run else list(plan.changes)


def _proof_command(context: InstallContext) -> str | None:
    """Write the command that really imports the modules, if the environment's own Python can run on this machine."""
    layout = context.layout
    if not (context.python and layout.python and context.python_runs_here):
        return None
    return f"python -m fixers check {shlex.join([layout.target, '--python', layout.python])}"


def _unless_refused(finding: Finding, refusals: tuple[Refusal, ...]) -> Finding:
    """Replace a finding's remedy with the reason why its repair was refused.

    Advice to run `fix` is no use to somebody who just has.
    """
    reason = next((refusal.reason for refusal in refusals if refusal.file in finding.files), None)
    if not (reason and finding.mendable):
        return finding
    return replace(finding, mendable=False, remedy=f"`fix` had to leave it, as {reason.rstrip('.')}.")


def _unless_unshared(finding: Finding, refusals: tuple[Refusal, ...]) -> Finding:
    """Drop the advice to share a runtime, once that has been refused."""
    if finding.kind == "duplicate-runtime" and any(refusal.file in finding.files for refusal in refusals):
        return replace(finding, remedy=KEEP_APART)
    return finding


def undo(path: StrPath | None = None) -> UndoResult:
    """Take back every `fix` that was made at `path`. A file that has changed since is left alone, and reported."""
    target = existing_path(active_environment(os.environ) if path is None else path)
    place = locate(target)
    restored: set[str] = set()
    refused: dict[str, str] = {}
    with exclusive(place.home):
        journals = {journal: journal.read() for journal in fixes_in(place.root)}
        for journal, entries in reversed(journals.items()):
            if target == place.root or not entries or any(entry.file == place.show(target) for entry in entries):
                done, left = journal.roll_back()
                restored.update(done)
                refused = left | refused
        remove_if_empty(place.root)
    refusals = tuple(Refusal(file=file, reason=why) for file, why in sorted(refused.items()))
    return UndoResult(path=target, restored=tuple(sorted(restored.difference(refused))), refusals=refusals)
