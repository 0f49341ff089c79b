"""py-rattler, in a process of its own: its threads can't be interrupted, and its output belongs in a log.

python -m harness.environments.conda_process solve RESULT_FILE SUBDIR SYSTEM_VERSION SPEC...
python -m harness.environments.conda_process install PACKAGES_FILE SUBDIR PREFIX
python -m harness.environments.conda_process unpack PACKAGES_FILE SUBDIR FOLDER
"""

import asyncio
import json
import os
import sys
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import rattler
from rattler.package_streaming import download_and_extract

from harness.environments.lock import CondaPackage


def _channel() -> rattler.Channel:
    return rattler.Channel(os.environ.get("RIGBENCH_CONDA_CHANNEL") or "conda-forge")


def _client() -> rattler.Client:
    """Returns a client that honours pip's trusted hosts. Rattler reads its other settings from variables."""
    channel = urlsplit(_channel().base_url)
    names = {channel.hostname, f"{channel.hostname}:{channel.port or 443}"}
    trusted = names & set(os.environ.get("PIP_TRUSTED_HOST", "").split())
    return rattler.Client.from_config(rattler.Config.from_toml("tls-no-verify = true" if trusted else ""))


async def _solve(result: Path, subdir: str, system_version: str, *specs: str) -> None:
    system = {"__osx": system_version} if subdir.startswith("osx") else {"__glibc": system_version, "__linux": "4.18"}
    virtual = [
        rattler.GenericVirtualPackage(rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0"))
        for name, version in (system | {"__unix": "0"}).items()
    ]
    platforms = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
    gateway = rattler.Gateway(client=_client())
    records = await rattler.solve([_channel()], specs, gateway, platforms, virtual_packages=virtual)
    packages = [
        CondaPackage(
            name=record.name.normalized,
            version=str(record.version),
            build=str(record.build),
            subdir=str(record.subdir),
            file=record.file_name,
            sha256=(record.sha256 or b"").hex(),
            noarch="python" if record.noarch.python else "generic" if record.noarch.generic else None,
        )
        for record in sorted(records, key=lambda record: record.name.normalized)
    ]
    result.write_text(json.dumps([package.as_dict() for package in packages]))


def _record(package: CondaPackage) -> rattler.RepoDataRecord:
    base = _channel().base_url.rstrip("/")
    described = rattler.PackageRecord(
        name=package.name,
        version=package.version,
        build=rattler.BuildString(package.build),
        build_number=0,
        subdir=package.subdir,
        noarch="python" if package.noarch == "python" else "generic" if package.noarch else None,
        sha256=bytes.fromhex(package.sha256),
    )
    return rattler.RepoDataRecord(described, package.file, f"{base}/{package.subdir}/{package.file}", base)


async def _install(listing: Path, subdir: str, prefix: str) -> None:
    records = [_record(CondaPackage(**package)) for package in json.loads(listing.read_text())]
    # Linking for macOS calls Apple's codesign. Elsewhere we link as for the host, and the fixers sign.
    platform = rattler.Subdir(subdir) if sys.platform == "darwin" else rattler.Subdir.current()
    # Damage to a hard link would reach rattler's own cache, and from there the environment that is built to mend it.
    copies = rattler.Config.from_toml("allow-hard-links = false")
    await rattler.install(records, prefix, platform=platform, show_progress=False, config=copies, client=_client())
    print(f"Installed {len(records)} conda packages")


async def _unpack(listing: Path, _subdir: str, folder: str) -> None:
    client, records = _client(), [_record(CondaPackage(**package)) for package in json.loads(listing.read_text())]
    await asyncio.gather(*(download_and_extract(client, x.url, Path(folder, x.name.source), x.sha256) for x in records))


def main(action: str, file: str, *arguments: str) -> None:
    """Solves, installs or unpacks, and ends the process."""
    status = 0
    try:
        actions: dict[str, Any] = {"solve": _solve, "install": _install, "unpack": _unpack}
        asyncio.run(actions[action](Path(file), *arguments))
    except Exception as error:
        print(f"error: {error}")
        status = 1
    sys.stdout.flush()
    # Rattler's threads may still be winding down, and can crash an interpreter that is being finalised.
    os._exit(status)


if __name__ == "__main__":
    main(*sys.argv[1:])
