"""Settles which build of a framework each point gets. Each lock, source and failure is worked out once."""

import dataclasses
import functools
from collections.abc import Sequence

from harness.config.spec import RunSpec
from harness.environments.lock import Lock, read_lock
from harness.environments.locking import obtain_lock
from harness.environments.recipe import Recipe
from harness.environments.selection import Selection, select
from harness.environments.sources import Source, pin_source
from harness.environments.targets import Target
from harness.environments.verification import examine_install
from harness.errors import RunStoppedError, UnsupportedError
from harness.plan.devices import require_device
from harness.plan.support import is_exported, require_method_in, require_support
from harness.stages import Install, ResolvedPoint, Status
from harness.system.cache import Announce, hold_shared_kinds


def resolve_installs(points: Sequence[ResolvedPoint], announce: Announce, *, on_this_host: bool) -> list[ResolvedPoint]:
    """Gives each point its lock, or the reason why it can't run. A point that is refused already keeps its reason."""
    installs = _Installs(announce, on_this_host=on_this_host)

    def resolve(each: ResolvedPoint) -> Install:
        install = installs.resolve(each)
        return install.replace(refusal=each.install.refusal) if each.install.refusal else install

    return [each.replace(install=resolve(each)) for each in points]


def require_buildable(spec: RunSpec, recipe: Recipe, target: Target) -> None:
    """Raises if a framework that is always built from source can't be built here. It downloads nothing."""
    if not recipe.build.sdist:
        return
    if spec.framework.python:
        raise UnsupportedError(
            f"Rigbench compiles its own bindings against the source of {recipe.title}, so it can't measure the "
            "install in framework.python. Name that install's source in framework.source."
        )
    from harness.environments.compilers import require_compilers

    require_compilers(select(recipe, target, spec.framework.version, spec.device.name))


class _Installs:
    def __init__(self, announce: Announce, *, on_this_host: bool) -> None:
        self._announce, self._on_this_host = announce, on_this_host
        self._known: dict[object, Install] = {}
        self._pinned = functools.cache(pin_source)
        hold_shared_kinds()

    def resolve(self, point: ResolvedPoint) -> Install:
        """Returns a point's install. A refused one still holds what is known of its version and source."""
        spec, framework, recipe, target = point.spec, point.spec.framework, point.recipe, point.target
        written = None if framework.python or framework.version else framework.source or recipe.source
        known = Install(framework.version)
        try:
            selection = None if framework.python else select(recipe, target, framework.version, spec.device.name)
            packages = point.model_dependencies.packages or framework.packages
            # A framework that gets a module as its export needs none of the packages.
            if selection and packages and not is_exported(point.model, recipe):
                selection = dataclasses.replace(selection, packages=packages)
            if selection and (method := recipe.supports.methods.get(spec.dtype.method or "")):
                selection = dataclasses.replace(selection, packages=(*selection.packages, *method.packages))
            if written:
                # The source as it was written tells this point from others, even though it could not be pinned.
                known = Install(None, source=Source("unknown", written, None, "unknown"))
            elif selection:
                known = Install(selection.version)
            require_support(recipe, spec, point.model)
            require_method_in(known.version, recipe, spec)
            require_device(spec.device, target, look_here=self._on_this_host and target.runs_here)
            if framework.python and not target.runs_here:
                raise UnsupportedError(f"framework.python runs on this host, which is not {target}. Drop one of them.")
            if spec.project and not target.runs_here:
                raise UnsupportedError(f"A project can be built for {target} only on such a machine. Run it there.")
        except RunStoppedError as refusal:
            return known.replace(refusal=Status.of(refusal))
        if point.install.refusal and not spec.project:
            # Its model is too large, and a build from source would only delay that news.
            return known
        identity = (selection, written) if selection else (recipe.folder, framework.python, *framework.env.items())
        if identity not in self._known:
            try:
                known = Install(None, source=self._pinned(written)) if written else known
                if selection:
                    self._known[identity] = self._lock_install(point, selection, known.source)
                else:
                    assert framework.python
                    own = examine_install(recipe, framework.python, framework.env)
                    self._known[identity] = Install(recipe.version_among(own.packages), own=own)
            except RunStoppedError as failure:
                self._known[identity] = known.replace(refusal=Status.of(failure))
        return self._known[identity]

    def _lock_install(self, point: ResolvedPoint, selection: Selection, source: Source | None) -> Install:
        """Returns the install from a replay's lock, from the selection's, or from a build of the source."""
        given = read_lock(point.lock_file) if point.lock_file else None
        selection.target.require_host_support((given or selection).system_version, selection.recipe.title)
        if selection.recipe.build.sdist:
            from harness.environments.built_releases import obtain_built_lock

            lock = obtain_built_lock(selection, source, given, self._announce)
            return Install(lock.version, lock, source)
        if not source:
            lock = given or without_needless_cuda(obtain_lock(selection, self._announce), selection)
            return Install(lock.version, lock)
        from harness.environments.source_builds import obtain_source_lock

        # A replay keeps its lock while the source is the same, though it may have to build the wheel again.
        built = given.source if given and given.source and given.source["identity"] == source.identity else None
        # Another machine's key would name a build for another CPU.
        key = built["build"] if built and not selection.compilers else None
        fresh = obtain_source_lock(selection, source, self._announce, key)
        lock = given.replace(source=fresh.source) if given and built else fresh
        return Install(lock.version, lock, source)


def without_needless_cuda(lock: Lock, selection: Selection) -> Lock:
    """Returns the lock, unless it brings CUDA into a run for the CPU, as PyTorch's newer ARM wheels do."""
    if selection.recipe.is_shipped and not selection.variant and any(w.name.startswith("nvidia-") for w in lock.wheels):
        remedy = (
            "Leave out of framework.packages what needs it"
            if selection.packages
            else f"Use framework.version={selection.release.version}"
        )
        raise UnsupportedError(
            f"{selection.recipe.title} {lock.version} for {lock.target} would download gigabytes of CUDA. "
            f"{remedy}, or name an install of your own with framework.python."
        )
    return lock
