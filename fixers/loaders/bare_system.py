"""Models a host that has only what its system promises, and a folder that has been moved onto it."""

import os
import re

from fixers.loaders.filesystem import FileSystem, is_within

# Not libgcc_s, libstdc++ or libz: manylinux promises them, but a root that is little more than glibc lacks them.
BARE_GLIBC = re.compile(
    r"(ld-linux[\w-]*|ld64)\.so\.\d|lib(c|m)\.so\.6|lib(dl|resolv)\.so\.2|libpthread\.so\.0"
    r"|lib(rt|util|anl|mvec|nsl|BrokenLocale|thread_db)\.so\.1"
)
BARE_MUSL = re.compile(r"libc\.(musl-\w+\.so\.1|so)|ld-musl-\w+\.so\.1")
# Each name has the versions that macOS has it in. A library of the same name in another version is somebody's own.
_IN_USR_LIB = (
    r"System(\.B)?|objc(\.A)?|c|m|dl|pthread|info|poll|proc|dbm|rpcsvc|util|c\+\+(\.1)?|c\+\+abi|stdc\+\+(\.6)?"
    r"|gcc_s\.1|z(\.1(\.1\.3|\.2\.\d+)?)?|bz2(\.1\.0(\.\d)?)?|lzma(\.5)?|compression|archive(\.2)?|xar(\.1)?"
    r"|iconv(\.2(\.4\.0)?)?|charset(\.1(\.0\.0)?)?|icucore(\.A)?|sqlite3(\.0)?|xml2(\.2)?|xslt(\.1)?|exslt(\.0)?"
    r"|expat(\.1)?|tidy(\.A)?|curl(\.[34])?|edit(\.[23](\.0)?)?|readline|n?curses|ncurses\.5(\.4)?|termcap"
    r"|(panel|form|menu)(\.5\.4)?|ffi|resolv(\.9)?|network|pcap(\.A)?|sasl2(\.2)?|ldap(_r)?|lber|krb5|gssapi_krb5"
    r"|k5crypto|com_err|pam(\.[12])?|bsm(\.0)?|sandbox(\.1)?|cups(image)?(\.2)?|dtrace|apr(util)?-1(\.0)?"
    r"|c?blas|c?lapack|pmenergy|pmsample|IOReport|MobileGestalt|AppleArchive|EndpointSecurity|DiagnosticMessagesClient"
)
_IN_MACOS = (
    rf"/usr/lib/(lib({_IN_USR_LIB})|swift/libswift\w+|system/lib\w+)\.dylib"
    r"|/System/(iOSSupport/System/)?Library/(Private)?Frameworks/(?!(Python|QTKit|AGL)\.)\w+\.framework/.*"
)
_SYSTEM_PATH = rf"/(usr/)?lib(32|64)?(/\w+-linux-\w+)?(/({BARE_GLIBC.pattern}|{BARE_MUSL.pattern}))?"


def is_part_of_macos(path: str) -> bool:
    """Tell whether macOS has a library at this path."""
    return re.fullmatch(_IN_MACOS, path) is not None


class BareFileSystem(FileSystem):
    """Shows one folder as it would be under another name, and of the host only its C library."""

    is_bare = True

    def __init__(self, folder: str, sysroot: str | None) -> None:
        super().__init__(sysroot, [folder])
        self._folder = folder
        self._host = FileSystem(sysroot)

    def as_written(self, path: str) -> str:
        # Only a path that starts with the folder's own spelling counts as inside it, and this one no longer does.
        return f"/.{path}" if is_within(path, self._folder) else path

    def on_host(self, path: str) -> str:
        return path if is_within(path, self._folder) else self._host.on_host(path)

    def real(self, path: str) -> str | None:
        if is_within(path, self._folder):
            return super().real(path)
        return self._host.real(path) if re.fullmatch(_SYSTEM_PATH, path) else None

    def _follow_last(self, folder: str, leaf: str) -> str | None:
        if f"{folder}/{leaf}" == self._folder:
            return self._folder
        return None if leaf == ".." and self._follow(folder) == self._folder else super()._follow_last(folder, leaf)

    def _follow_link(self, folder: str, target: str) -> str | None:
        return None if os.path.isabs(target) else super()._follow_link(folder, target)

    def names_in(self, real_folder: str) -> list[str]:
        names = super().names_in(real_folder)
        if is_within(real_folder, self._folder):
            return names
        return [name for name in names if BARE_GLIBC.fullmatch(name) or BARE_MUSL.fullmatch(name)]
