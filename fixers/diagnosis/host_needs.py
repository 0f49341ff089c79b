"""Tells what a bundle asks of its host: a release of the system, and the libraries that no folder can carry."""

import os
import re

from fixers.diagnosis import known_libraries
from fixers.diagnosis.faults import Fault
from fixers.formats.image import Version, dotted
from fixers.install.bundle import Bundle
from fixers.install.context import InstallContext
from fixers.loaders.glibc import glibc_release

# NVIDIA's others are known to `known_libraries`. libOpenCL is not among them: it only finds the drivers.
_OTHER_DRIVERS = re.compile(r"lib(nvoptix|nvidia-[\w-]+|amdocl\d*|igdrcl|intelocl|ze_intel_[gn]pu|MesaOpenCL)\.so")


def for_a_bundle(bundle: Bundle, fault: Fault) -> Fault:
    """Turn the lack of a library that only the host can have into a warning, and suit the remedy to a bundle."""
    leaf = os.path.basename(fault.library)
    is_lacking = fault.is_miss or fault.kind in ("dlopen-only", "not-judged")
    if is_lacking and (known_libraries.is_driver(leaf) or _OTHER_DRIVERS.match(leaf)):
        why, remedy = "a GPU's driver can't be carried", "Install the driver on each host that is to use its GPU."
    elif (
        is_lacking
        and leaf == "libz.so.1"
        and any(each.libpython and each.path == fault.file for each in bundle.launchers)
    ):
        why = "PyInstaller's bootloader needs it before it sets the search path"
        remedy = (
            "Debian and most other systems have it. For an image without it, build the bootloader with `--static-zlib`."
        )
    else:
        # What `fix` does for a bundle includes the plug-ins.
        remedy = re.sub("fixers fix( --allow optional)?", "fixers fix --self-contained", fault.remedy)
        return fault._replace(remedy=remedy, opt_in="" if fault.opt_in == "optional" else fault.opt_in)
    return Fault(
        "host-library", fault.file, "will need the host's", remedy, leaf, f": {why}", "warning", arch=fault.arch
    )


def oldest_systems(context: InstallContext) -> dict[str, Version]:
    """Map each system that the files are for to its oldest release that all of them load on."""
    oldest: dict[str, Version] = {}
    for binary in filter(None, map(context.files.binary, context.inventory.natives)):
        for image in binary.images:
            if context.platforms and image.platform not in context.platforms:
                continue
            if image.format == "macho":
                system, release = "macOS", image.min_os[:2]
            else:
                releases = (glibc_release(version) for need in image.needs for version in need.versions)
                system, release = image.libc or "", max(releases, default=())
            is_spare = context.python and context.libc not in (None, system) and not image.is_program
            if system and not is_spare:
                oldest[system] = max(oldest.get(system, ()), release if system != "musl" else ())
    return oldest


def describe_systems(parts: list[dict[str, Version]]) -> list[str]:
    """Name what all the parts of a bundle need together, as "glibc 2.28"."""
    systems = sorted({system for part in parts for system in part})
    return [f"{system} {dotted(max(part.get(system, ()) for part in parts))}".strip() for system in systems]
