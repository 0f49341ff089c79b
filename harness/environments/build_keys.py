"""Names a build from source by all that goes into it."""

from harness.environments.compilers import cpu_identity, require_compilers
from harness.environments.selection import Selection
from harness.environments.sources import hash_folder
from harness.system import machine
from harness.system.hashing import hash_data


def machine_key(selection: Selection) -> str:
    """Returns a hash of the hardware and the compilers that a build is made for and with."""
    compilers = [(each.command, each.version) for each in require_compilers(selection)]
    # nvcc compiles for the GPUs that it finds.
    question = "nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"
    gpus = machine.output_of(*question) if "cuda" in selection.compilers else None
    return hash_data([cpu_identity(), compilers, sorted(set((gpus or "").split()))])[:12]


def build_key(selection: Selection, identity: str) -> str:
    """Returns the key of the build of the source with this identity."""
    recipe, build = selection.recipe, selection.recipe.build
    # Where the releases are built too, a build holds only the wheel, and other packages don't bear on it.
    made_from = [identity, selection.release.python if build.sdist else selection.fingerprint]
    made_from += [hash_folder(recipe.folder / build.files)] if build.files else []
    made_from += [machine_key(selection)] if selection.compilers else []
    return hash_data([*made_from, selection.variant, str(selection.target), build, recipe.allow_fixes])[:16]
