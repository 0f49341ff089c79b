"""Adds framework.packages to a recipe's lock, and moves as little of that lock as it can."""

import dataclasses
import re
from collections.abc import Sequence

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.environments.installers import Installers
from harness.environments.lock import CondaPackage, Lock, Wheel
from harness.environments.selection import Selection
from harness.errors import BuildError, DownloadError, UnsupportedError


def extended(base: Lock, selection: Selection) -> Lock:
    recipe = selection.recipe
    for name in (Requirement(each).name for each in selection.packages):
        if name in recipe.leaves_out:
            raise UnsupportedError(
                f"The recipe of {recipe.title} leaves {name} out. Take it out of framework.packages."
            )
        if name in recipe.package:
            raise UnsupportedError(
                f"{name} is the framework itself. Choose it with framework.version, not framework.packages."
            )
    installers, conda = Installers(selection.target, selection.system_version), base.conda
    try:
        wheels = _wheels_over(conda, base, selection, installers)
        if _has_framework(conda, selection) and (tied := _tied_specs(wheels, selection)):
            conda = installers.solve_conda([*(f"{each.name} =={each.version} {each.build}" for each in conda), *tied])
            wheels = _wheels_over(conda, base, selection, installers)
    except DownloadError:
        raise
    except BuildError as error:
        raise BuildError(f"{error} Correct framework.packages, or try another framework.version.", error.log) from None
    return dataclasses.replace(base, fingerprint=selection.fingerprint, conda=conda, wheels=wheels)


def _wheels_over(conda: list[CondaPackage], base: Lock, selection: Selection, installers: Installers) -> list[Wheel]:
    """Those that agree with conda's Python packages, and replace none of them."""
    recipe = selection.recipe
    # conda's tzdata, for one, is not the Python package of that name.
    provided = {
        canonicalize_name(each.name): each.version
        for each in conda
        if each.noarch == "python" or re.search(r"py\d", each.build)
    }
    # The index's build of a framework has other needs than conda's, such as CUDA.
    skipped = [*recipe.leaves_out, *(recipe.package if _has_framework(conda, selection) else ())]
    fixed = [f"{name}=={version}" for name, version in provided.items() if name not in skipped]
    wanted = dataclasses.replace(selection, version=base.version).wheels

    def solve(pins: Sequence[str]) -> list[Wheel]:
        found = installers.solve_wheels(wanted, base.python, recipe.build_constraints, pins=pins, skipped=skipped)
        return [each for each in found if each.name not in provided]

    try:
        return solve([*fixed, *(f"{each.name}=={each.version}" for each in base.wheels)])
    except DownloadError:
        raise
    except BuildError:
        return solve(fixed)


def _has_framework(conda: list[CondaPackage], selection: Selection) -> bool:
    return any(each.name in selection.recipe.package for each in conda)


def _tied_specs(wheels: list[Wheel], selection: Selection) -> list[str]:
    """Of the packages whose wheels are linked to the index's build of the framework, and fail beside conda's."""
    asked = {canonicalize_name(each.name): each.specifier for each in map(Requirement, selection.packages)}
    tied = [each.name for each in wheels if each.name in selection.recipe.linked_packages]
    return [f"{name} {asked.get(canonicalize_name(name), '')}".strip() for name in tied]
