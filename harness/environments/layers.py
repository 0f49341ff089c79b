"""Makes layers. A layer is a small venv with packages of its own, which sees those of the environment under it."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from harness.environments.environment import Environment
from harness.environments.installers import Installers
from harness.environments.recipe import Recipe
from harness.environments.targets import Target, hosts_version
from harness.environments.verification import probe_variables
from harness.errors import LoadError
from harness.frozen import Frozen
from harness.system.hashing import hash_data
from harness.system.locations import PACKAGE
from harness.system.supervise import run_tool

STARTUP = PACKAGE / "worker" / "layer_startup.py"
_MARK = "rigbench-probe "
_PROBE = f"""
import importlib.metadata, json, site, sys
sites = [site.getusersitepackages()] * bool(site.ENABLE_USER_SITE) + site.getsitepackages()
sites = getattr(sys.modules.get("_rigbench_layer"), "joined_sites", sites)
every = reversed([each for each in importlib.metadata.distributions() if each.metadata["Name"] and each.version])
found = dict((each.metadata["Name"], dict(version=each.version, requires=each.requires or [])) for each in every)
print({_MARK!r} + json.dumps(dict(sites=sites, installed=found)))
"""


class Distribution(Frozen):
    """An installed package's version and requirements."""

    version: str
    requires: list[str]


class Base(Frozen):
    """The framework's environment, as its own Python sees it."""

    recipe: Recipe
    environment: Environment
    # For a short process in its Python.
    variables: dict[str, str]
    sites: list[str]
    # By canonical name.
    installed: dict[str, Distribution]

    @property
    def identity(self) -> str:
        return hash_data([self.environment.python, self.environment.python_version, self.sites, self.versions])

    @property
    def versions(self) -> dict[str, str]:
        return {name: each.version for name, each in self.installed.items()}

    @property
    def python(self) -> str:
        """Its Python's version, such as 3.12."""
        return ".".join(str(self.environment.python_version).split(".")[:2])

    @property
    def target(self) -> Target:
        return Target.named(self.environment.lock.target) if self.environment.lock else Target.host()

    @property
    def system_version(self) -> str:
        lock = self.environment.lock
        return lock.system_version if lock else hosts_version(self.target) or self.recipe.releases[0].glibc

    def installers(self) -> Installers:
        """Returns new installers for its target."""
        return Installers(self.target, self.system_version)

    def make_layer(self, prefix: Path, installers: Installers) -> Path:
        """Makes an empty venv of its Python at `prefix`, and returns the venv's Python."""
        under = self.environment.base_prefix
        return installers.make_venv(under / "bin" / "python" if under else self.environment.python, prefix)


def examine_base(recipe: Recipe, environment: Environment) -> Base:
    """Asks an environment's Python where its packages lie, and which they are."""
    variables = probe_variables(recipe, environment.prefix, environment.compile_cache, managed=bool(environment.lock))
    output = run_tool([environment.python, "-c", _PROBE], variables=variables, seconds=120).output
    if _MARK not in output:
        raise LoadError(f"{environment.python} can't list its packages. Check what is installed there.", output)
    facts = json.loads(output.partition(_MARK)[2].splitlines()[0])
    installed = {str(canonicalize_name(name)): Distribution(**each) for name, each in facts["installed"].items()}
    return Base(recipe, environment, variables, facts["sites"], installed)


def site_packages(prefix: Path) -> Path:
    """Returns the folder of a prefix's Python packages."""
    return next(prefix.glob("lib/*/site-packages"))


def join_to_base(prefix: Path, base: Base, between: Sequence[Path] = (), first: Sequence[str] = ()) -> None:
    """Lets the venv at `prefix` see the layers `between`, and then the base. The modules in `first` always win."""
    layers, prefixes = [prefix, *between], base.environment.prefixes
    sites = [*(str(site_packages(each)) for each in layers), *base.sites]
    programs = [str(each / "bin") for each in (*layers, *(prefixes if base.environment.lock else ()))]
    arguments = (str(prefixes[-1]), programs, sites, list(first))
    shutil.copyfile(STARTUP, site_packages(prefix) / "_rigbench_layer.py")
    # Python reads these files in the order of their names, and a package's own may import from the base.
    (site_packages(prefix) / "00-rigbench.pth").write_text(
        f"import _rigbench_layer; _rigbench_layer.start(*{arguments!a})\n"
    )
