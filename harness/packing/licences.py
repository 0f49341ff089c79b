"""Writes each packed package's name, version and licence, with the texts of the licences."""

import functools
import json
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from harness.environments.installers import Installers
from harness.environments.lock import CondaPackage
from harness.environments.targets import Target
from harness.packed.manifest import PYTHON
from harness.packing.packages import Package
from harness.system.cache import Announce, fill_once, find_damage, scratch_folder
from harness.system.locations import cache_root
from harness.system.text import format_count

_LISTING, _TEXTS, _ABOUT = "packages.json", "licences", "about.json"
_LICENCE_FILE = re.compile(
    r"share/licenses/.*|.*/(licen[cs]e|copying|notice|thirdparty)(?!.*\.py$)[^/]*", re.IGNORECASE
)
_LONGEST_NAME = 100


def write_licences(packages: Sequence[Package], target: Target, pack: Path, announce: Announce) -> None:
    """Writes packages.json, and conda's licences into licences/. A wheel's stay where it has them."""
    listed, of_conda = [], _obtain_conda_licences(packages, target, announce)
    for each in packages:
        texts = [f"{PYTHON}/{x}" for x in each.files if _LICENCE_FILE.fullmatch(x) and (pack / PYTHON / x).exists()]
        if each.conda:
            licence = json.loads((of_conda[each.name] / _ABOUT).read_bytes()).get("license")
            if (kept := of_conda[each.name] / "licenses").is_dir():
                copy = shutil.copytree(kept, pack / _TEXTS / each.name)
                texts = [str(file.relative_to(pack)) for file in copy.rglob("*") if file.is_file()]
        else:
            licence = _declared_licence(each)
        source = "conda-forge" if each.conda else "wheel"
        licence = licence or ("see its texts" if texts else "unknown")
        facts = {"name": each.name, "version": each.version, "from": source, "licence": licence, "texts": sorted(texts)}
        listed.append(json.dumps(facts))
    (pack / _LISTING).write_text("[\n" + ",\n".join(listed) + "\n]\n", encoding="utf-8")


def _declared_licence(package: Package) -> str | None:
    """Returns a wheel's licence by name. Some put its whole text where the name belongs."""
    assert package.distribution
    fields = package.distribution.metadata
    named = [each for name in ("License-Expression", "License") for each in fields.get_all(name, [])]
    classified = [each.rpartition(" :: ")[2] for each in fields.get_all("Classifier", []) if each.startswith("License")]
    short = (each for each in named if len(each) < _LONGEST_NAME and each.strip() not in ("", "UNKNOWN"))
    return next(short, None) or " or ".join(classified) or None


def _obtain_conda_licences(packages: Sequence[Package], target: Target, announce: Announce) -> dict[str, Path]:
    """Returns the cache's copy of each package's about.json and licenses/, which conda doesn't install."""
    records = {each.name: each.conda for each in packages if each.conda}
    entries = {name: cache_root() / "files" / f"licence-{each['sha256'][:24]}" for name, each in records.items()}
    unpacked = {name: Path(each.get("extracted_package_dir", "/"), "info") for name, each in records.items()}
    lost = [name for name in records if find_damage(entries[name]) and not (unpacked[name] / _ABOUT).exists()]
    with scratch_folder() as scratch:
        if lost:
            announce(f"Downloading the licences of {format_count(len(lost), 'package')}")
            fields = ("name", "version", "build", "subdir", "fn", "sha256")
            Installers(target, "").unpack_conda([CondaPackage(*(records[x][f] for f in fields)) for x in lost], scratch)
            unpacked |= {name: scratch / name / "info" for name in lost}
        for name, entry in entries.items():
            fill_once(entry, functools.partial(_copy_licences, unpacked[name]), announce, what=f"licence of {name}")
    return entries


def _copy_licences(info: Path, folder: Path) -> None:
    shutil.copyfile(info / _ABOUT, folder / _ABOUT)
    if (info / "licenses").is_dir():
        shutil.copytree(info / "licenses", folder / "licenses")
