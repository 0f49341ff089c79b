"""Picks, from a recipe, what is to be installed for one request."""

import re
from dataclasses import dataclass, field

from harness.environments.lock import CondaPackage, Lock, Wheel
from harness.environments.recipe import Recipe, Release
from harness.environments.targets import Target, release_of
from harness.errors import UnsupportedError
from harness.system import machine
from harness.system.hashing import hash_data


@dataclass(frozen=True)
class Selection:
    """Everything that a lock is resolved from."""

    recipe: Recipe = field(compare=False)
    recipe_folder: str
    target: Target
    version: str
    # A version that the recipe doesn't list uses the pins of the nearest release.
    release: Release
    variant: str | None
    from_source: bool = False
    # The user's framework.packages.
    packages: tuple[str, ...] = ()

    @property
    def is_listed(self) -> bool:
        return self.version == self.release.version

    @property
    def version_pattern(self) -> str:
        """The version as a requirement names it. A short one stands for its last patch."""
        return self.version if self.is_listed or len(release_of(self.version)) > 2 else f"{self.version}.*"

    @property
    def pinned_sdist(self) -> str | None:
        """The hash that the recipe gives for this version's sdist."""
        return self.release.sha256 if self.is_listed else None

    @property
    def compilers(self) -> tuple[str, ...]:
        return (*self.recipe.build.compilers, *(self.recipe.variants[self.variant].compilers if self.variant else ()))

    @property
    def system_version(self) -> str:
        return self.release.macos if self.target.platform == "mac" else self.release.glibc

    @property
    def wheels(self) -> list[str]:
        variants = self.recipe.variants[self.variant].wheels if self.variant else None
        own = self._with_version((*(self.recipe.wheels if variants is None else variants), *self.release.wheels))
        return [*own, *self.packages]

    @property
    def conda(self) -> list[str]:
        variants = self.recipe.variants[self.variant].conda if self.variant else None
        specs = self._with_version((*self.recipe.conda, *self.release.conda) if variants is None else variants)
        # conda takes no == before a wildcard.
        return [re.sub(r"\s*==", " ", spec) if spec.endswith("*") else spec for spec in specs]

    @property
    def lock_name(self) -> str:
        return "-".join(filter(None, [self.version, str(self.target), self.variant])) + ".lock"

    @property
    def fingerprint(self) -> str:
        """A hash of what the recipe asks for, by which a stale lock is noticed."""
        asked = [self.wheels, self.conda, self.recipe.build_constraints, self.release.python, self.system_version]
        return hash_data([*asked, *self.recipe.leaves_out])[:16]

    def lock_of(self, version: str, python: str, conda: list[CondaPackage], wheels: list[Wheel]) -> Lock:
        """Returns the lock of the packages that it was resolved to."""
        target, constraints = str(self.target), list(self.recipe.build_constraints)
        return Lock(
            self.recipe.name, version, target, python, self.system_version, self.fingerprint, constraints, conda, wheels
        )

    def _with_version(self, requirements: tuple[str, ...]) -> list[str]:
        if self.from_source:
            return [each for each in requirements if "{version}" not in each]
        return [each.replace("{version}", self.version_pattern) for each in requirements]


def choose_target(recipe: Recipe, platform: str, arch: str, version: str | None) -> Target:
    """Returns the target for the keys platform and platform.arch, either of which may be auto."""
    platform = machine.host_platform() if platform == "auto" else platform
    if arch != "auto":
        return Target(platform, arch)
    native, intel = Target(platform, machine.host_arch()), Target(platform, "x86_64")
    if native == Target.host() and not intel.runs_here:
        return native
    # From a Mac, Linux meant x86-64 before our recipes had ARM builds, and points' ids hold to that.
    if platform == "linux" and recipe.is_shipped:
        return intel
    releases = _matching(recipe.releases, version) or recipe.releases
    return native if any(str(native) in each.targets for each in releases) else intel


def select(recipe: Recipe, target: Target, version: str | None, device: str = "cpu") -> Selection:
    """Picks a recipe's release and variant for a target, a version and a device."""
    releases = tuple(release for release in recipe.releases if str(target) in release.targets)
    if not releases:
        known = sorted({name for release in recipe.releases for name in release.targets})
        raise UnsupportedError(f"{recipe.title} has no build for {target}. {_remedy(recipe, target, known)}")
    variants = {name: each for name, each in recipe.variants.items() if device in each.devices}
    variant = next((name for name, each in variants.items() if str(target) in each.targets), None)
    if variants and not variant and recipe.is_shipped and str(target) == "linux-arm64":
        raise UnsupportedError(
            f"Rigbench has no build of {recipe.title} for device={device} on {target}. "
            "Use device=cpu, or an install of your own with framework.python."
        )
    if listed := _matching(releases, version):
        return Selection(recipe, str(recipe.folder), target, listed[0].version, listed[0], variant)
    assert version
    ascending = sorted(releases, key=lambda release: release_of(release.version))
    nearest = next((each for each in ascending if release_of(each.version) >= release_of(version)), ascending[-1])
    return Selection(recipe, str(recipe.folder), target, version, nearest, variant)


def _remedy(recipe: Recipe, target: Target, known: list[str]) -> str:
    others = f"platform and platform.arch to one of: {', '.join(known)}."
    if target != Target.host() or any(Target.named(name).runs_here for name in known):
        return f"Set {others}"
    here = "Choose another framework" if recipe.is_shipped else f"Add {target} to the targets in its recipe"
    return (
        f"{here}, or name an install of your own in framework.python. To prepare it for another machine, set {others}"
    )


def listed_selections(recipe: Recipe) -> list[Selection]:
    """Returns a selection for each lock that a recipe should hold: its releases, and the default's variants."""
    plain = [select(recipe, Target.named(name), each.version) for each in recipe.releases for name in each.targets]
    variants = recipe.variants.values()
    return plain + [
        select(recipe, Target.named(name), None, each.devices[0]) for each in variants for name in each.targets
    ]


def _matching(releases: tuple[Release, ...], version: str | None) -> tuple[Release, ...]:
    if version is None:
        return releases
    if version == "latest":
        return (max(releases, key=lambda release: release_of(release.version)),)
    return tuple(each for each in releases if f"{each.version}.".startswith(f"{version}."))
