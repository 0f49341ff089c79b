"""Writes each packed package's name, version and licence, with the texts of the licences."""

import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.environments.installers import Installers
from harness.environments.lock import CondaPackage
from harness.environments.targets import Target
from harness.pack.packages import Package
from harness.system.cache import Announce, fill_once, scratch_folder
from harness.system.locations import cache_root

LISTING, _TEXTS = "packages.json", "licences"
_LICENCE_FILE = re.compile(r"(.*/)?(licen[cs]e|copying|notice|thirdpartynotices)(?!.*\.py$)[^/]*", re.IGNORECASE)
_LONGEST_NAME = 100


def write_licences(packages: Sequence[Package], target: Target, pack: Path, announce: Announce) -> None:
    """Writes packages.json, and conda's licences into licences/. A wheel's stay where it has them."""
    listed = []
    for each in packages:
        if each.conda:
            kept = _conda_licences(each, target, announce)
            licence = json.loads((kept / "about.json").read_bytes()).get("license")
            if (kept / "licenses").is_dir():
                shutil.copytree(kept / "licenses", pack / _TEXTS / each.name)
            texts = [str(file.relative_to(pack)) for file in (pack / _TEXTS / each.name).rglob("*") if file.is_file()]
        else:
            licence = _declared_licence(each)
            texts = [f"python/{x}" for x in each.files if _LICENCE_FILE.fullmatch(x) and (pack / "python" / x).exists()]
        source = "conda-forge" if each.conda else "wheel"
        licence = licence or ("see its texts" if texts else "unknown")
        facts = {"name": each.name, "version": each.version, "from": source, "licence": licence, "texts": sorted(texts)}
        listed.append(json.dumps(facts))
    (pack / LISTING).write_text("[\n" + ",\n".join(listed) + "\n]\n", encoding="utf-8")


def _declared_licence(package: Package) -> str | None:
    """Returns a wheel's licence by name. Some put its whole text where the name belongs."""
    assert package.distribution
    fields = package.distribution.metadata
    named = [each for name in ("License-Expression", "License") for each in fields.get_all(name, [])]
    classified = [each.rpartition(" :: ")[2] for each in fields.get_all("Classifier", []) if each.startswith("License")]
    short = (each for each in named if len(each) < _LONGEST_NAME and each.strip() not in ("", "UNKNOWN"))
    return next(short, None) or " or ".join(classified) or None


def _conda_licences(package: Package, target: Target, announce: Announce) -> Path:
    """Returns the cache's copy of a package's about.json and licenses/, which conda doesn't install."""
    record = {name: str(value) for name, value in (package.conda or {}).items() if isinstance(value, str)}

    def copy_from(unpacked: Path, folder: Path) -> None:
        shutil.copyfile(unpacked / "info" / "about.json", folder / "about.json")
        if (unpacked / "info" / "licenses").is_dir():
            shutil.copytree(unpacked / "info" / "licenses", folder / "licenses")

    def fill(folder: Path) -> None:
        if (unpacked := Path(record.get("extracted_package_dir", folder))).joinpath("info", "about.json").exists():
            return copy_from(unpacked, folder)
        announce(f"Downloading {package.name} again, for its licence")
        fields = (record[name] for name in ("name", "version", "build", "subdir", "fn", "sha256"))
        with scratch_folder() as scratch:
            Installers(target, "").unpack_conda(CondaPackage(*fields), scratch / "package")
            return copy_from(scratch / "package", folder)

    return fill_once(cache_root() / "files" / f"licence-{record['sha256'][:24]}", fill, announce, what="licence")
