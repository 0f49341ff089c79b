"""The public function `check`."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

from fixers import arguments
from fixers.arguments import StrPath
from fixers.diagnosis.diagnose import find_faults, report_on
from fixers.install.context import InstallContext
from fixers.reports import Report


def check(
    path: StrPath | None = None,
    *,
    env: Mapping[str, str] | None = None,
    search: Iterable[StrPath] = (),
    python: StrPath | None = None,
    sysroot: StrPath | None = None,
    macos: str | None = None,
    module: str | Iterable[str] | None = None,
    self_contained: bool = False,
) -> Report:
    """Find what would keep the native files at `path` from loading. Changes nothing, and without `python` runs nothing.

    Args:
        path: An environment, a folder, a binary or a wheel. By default `python`'s environment, or the active one.
        env: The variables that the files will be loaded under, in place of this process's own.
        search: More folders in which a missing library may lie.
        python: An interpreter in which to really import the modules, in subprocesses.
        sysroot: A Linux root file system to judge for, in place of this machine's.
        macos: The version of macOS to judge for. On a Mac, by default, the running one.
        module: Answer for `import module` alone, and leave out what that doesn't load. Several modules, in a list or
            with commas, are imported in that order into one process.
        self_contained: Judge a folder as if it were moved to a host that has only what its system promises.
    """
    conditions = replace(arguments.conditions(env, search, sysroot, macos), modules=arguments.modules_to_import(module))
    if self_contained:
        from fixers import bundles

        return bundles.check_bundle(bundles.bundle_conditions(path, conditions, python))
    if python is None:
        with arguments.opened(arguments.target_of(path), None) as (layout, _):
            context = InstallContext(layout, conditions)
            return report_on(context, find_faults(context))

    from fixers.proof.imports import Interpreter, with_imports

    interpreter = Interpreter(python, conditions)
    target = arguments.target_of(interpreter.environment if path is None else path)
    with arguments.opened(target, interpreter.executable) as (layout, _):
        context = InstallContext(layout, conditions)
        return with_imports(context, report_on(context, find_faults(context)), interpreter.import_all(context))
