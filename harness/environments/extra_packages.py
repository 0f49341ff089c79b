"""Adds framework.packages to a recipe's lock, and moves as little of that lock as it can."""

import dataclasses
import re

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from harness.environments.installers import Installers, with_remedy
from harness.environments.lock import CondaPackage, Lock, Wheel
from harness.environments.selection import Selection
from harness.errors import UnsupportedError


def extend_lock(base: Lock, selection: Selection) -> Lock:
    """Returns the lock `base` with the selection's packages added."""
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
    with with_remedy("Correct framework.packages, or try another framework.version."):
        wheels = _solve_wheels(conda, base, selection, installers)
        if _has_framework(conda, selection) and (linked := _linked_specs(wheels, selection)):
            conda = installers.solve_conda([*(f"{each.name} =={each.version} {each.build}" for each in conda), *linked])
            wheels = _solve_wheels(conda, base, selection, installers)
    return base.replace(fingerprint=selection.fingerprint, conda=conda, wheels=wheels)


def _solve_wheels(conda: list[CondaPackage], base: Lock, selection: Selection, installers: Installers) -> list[Wheel]:
    """Resolves wheels that agree with conda's Python packages, and replace none of them."""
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
    kept = [f"{each.name}=={each.version}" for each in base.wheels]
    found = installers.solve_wheels(
        wanted, base.python, recipe.build_constraints, pins=fixed, preferred=kept, skipped=skipped
    )
    return [each for each in found if each.name not in provided]


def _has_framework(conda: list[CondaPackage], selection: Selection) -> bool:
    return any(each.name in selection.recipe.package for each in conda)


def _linked_specs(wheels: list[Wheel], selection: Selection) -> list[str]:
    """Returns conda's specs for those wheels that are linked to the index's build of the framework."""
    asked = {canonicalize_name(each.name): each.specifier for each in map(Requirement, selection.packages)}
    linked = [each.name for each in wheels if each.name in selection.recipe.linked_packages]
    return [f"{name} {asked.get(canonicalize_name(name), '')}".strip() for name in linked]
