"""Modules that were built for NumPy 1, under NumPy 2.

A module takes NumPy's C interface from a capsule, and the name that it imports for that tells its headers' version.
"""

import os
from collections.abc import Iterator

from fixers.diagnosis.faults import Fault, Suspect
from fixers.diagnosis.simulation import Simulation
from fixers.formats.constants import constants_with
from fixers.install.distributions import Distribution
from fixers.install.inventory import module_name
from fixers.install.scene import Scene
from fixers.loaders.process import Loaded

_IMPORTS_A_MODULE = {"PyImport_ImportModule", "_PyImport_ImportModule"}
_C_HEADER = "numpy.core._multiarray_umath"
_CYTHON = "numpy.core.multiarray failed to import"
_ON_FIRST_USE = "numpy.core.multiarray"  # as pybind11 has it
# Its modules are set up by a function that returns nothing. RDKit's print NumPy's refusal, and crash only on an array.
_BOOST_PYTHON = {f"{start}_ZN5boost6python6detail11init_moduleER11PyModuleDefPFvvE" for start in ("", "_")}


def built_for_numpy_1(scene: Scene, simulation: Simulation) -> Iterator[Suspect]:
    numpy = scene.installed.by_name.get("numpy")
    if numpy is None or numpy.version.startswith(("0.", "1.")):
        return
    packages: dict[str, dict[str, Loaded]] = {}
    for run in simulation.runs:
        entry = run.trace.entry
        if entry and run.before and module_name(entry.found_at):
            package = scene.layout.package_of(entry.found_at) or entry.found_at
            packages.setdefault(package, {})[entry.found_at] = entry
    for package, modules in packages.items():
        if os.path.basename(package) != "numpy" and "/lib-dynload/" not in package:
            yield from _in_package(scene, numpy, list(modules.values()))


def _in_package(scene: Scene, numpy: Distribution, modules: list[Loaded]) -> list[Suspect]:
    """A package is built at one go. So the first module that knows NumPy 2 clears them all."""
    suspects = []
    for module in modules:
        if not scene.symbols(module.path, module.image).mentions_any(_IMPORTS_A_MODULE):
            continue
        names = constants_with(scene.files.on_host(module.path), module.image, b"numpy.")
        if any("numpy._core" in name for name in names):
            return []
        if _C_HEADER in names or _CYTHON in names or _ON_FIRST_USE in names:
            is_boosts = scene.symbols(module.path, module.image).mentions_any(_BOOST_PYTHON)
            is_on_import = (_C_HEADER in names or _CYTHON in names) and not is_boosts
            suspects.append(Suspect(_fault(scene, numpy, module, is_on_import=is_on_import), module.found_at))
    return suspects


def _fault(scene: Scene, numpy: Distribution, module: Loaded, *, is_on_import: bool) -> Fault:
    owner = scene.distributions.owner(module.found_at)
    newer = f"Run {owner.command('--upgrade', owner.name)}" if owner else "Build it again with NumPy 2"
    return Fault(
        "numpy-abi",
        module.path,
        "can't be imported" if is_on_import else "will fail on being given an array",
        f"{newer}, or go back to NumPy 1 with {numpy.command('numpy<2')}.",
        tail=f": {owner or 'it'} was built for NumPy 1, and NumPy {numpy.version} is installed",
        severity="error" if is_on_import else "warning",
        arch=module.image.arch,
    )
