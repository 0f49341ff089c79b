"""Names the platforms that environments are built for, in each installer's words."""

import platform

from packaging.version import InvalidVersion, Version

from harness.errors import UnsupportedError
from harness.frozen import Frozen
from harness.system import machine

TARGET_NAMES = ("linux-x86_64", "linux-arm64", "mac-x86_64", "mac-arm64")
_NEWEST_GLIBC_UV_KNOWS = (2, 40)


class Target(Frozen):
    """An operating system and an architecture."""

    platform: str
    arch: str

    @classmethod
    def named(cls, name: str) -> "Target":
        return cls(*name.split("-"))

    @classmethod
    def host(cls) -> "Target":
        return cls(machine.host_platform(), machine.host_arch())

    def __str__(self) -> str:
        return f"{self.platform}-{self.arch}"

    @property
    def conda_subdir(self) -> str:
        return dict(zip(TARGET_NAMES, ("linux-64", "linux-aarch64", "osx-64", "osx-arm64"), strict=True))[str(self)]

    def uv_platform(self, system_version: str) -> str:
        arch = "aarch64" if self.arch == "arm64" else self.arch
        system = "apple-darwin" if self.platform == "mac" else f"manylinux_{system_version.replace('.', '_')}"
        return f"{arch}-{system}"

    @property
    def translated(self) -> bool:
        """Whether this host runs the target through Rosetta."""
        return str(self) == "mac-x86_64" and str(Target.host()) == "mac-arm64"

    @property
    def runs_here(self) -> bool:
        return self == Target.host() or self.translated

    def require_host_support(self, system_version: str, framework: str) -> None:
        """Refuses a target of this host's own kind if the host is too old for it, or lacks Rosetta."""
        if self.translated and not machine.has_rosetta():
            raise UnsupportedError(
                f"This build of {framework} is for Intel Macs, and this Mac lacks Rosetta. "
                "Install it with `softwareupdate --install-rosetta`."
            )
        system, has = "macOS" if self.platform == "mac" else "glibc", host_system_version()
        # Pythons built with an old SDK see every newer macOS as 10.16.
        if self.runs_here and has not in ("", "10.16") and release_of(has) < release_of(system_version):
            raise UnsupportedError(
                f"This build of {framework} needs {system} {system_version}, and this machine has {has}. "
                "Choose an older framework.version."
            )


def host_system_version() -> str:
    """Returns this host's version of macOS or glibc."""
    return platform.mac_ver()[0] if machine.host_platform() == "mac" else platform.libc_ver()[1]


def hosts_version(target: Target) -> str | None:
    """Returns this host's glibc or macOS version if it runs the target. A wheel built here may need that."""
    release = release_of(host_system_version())
    if not (target.runs_here and release):
        return None
    return ".".join(map(str, (min(release, _NEWEST_GLIBC_UV_KNOWS) if target.platform == "linux" else release)[:2]))


def release_of(version: str) -> tuple[int, ...]:
    """Returns a version's numbers, for ordering, or none if it has no such form."""
    try:
        return Version(version).release
    except InvalidVersion:
        return ()
