"""Small broken packages that several test modules start from."""

from pathlib import Path

import fixers
from tests.support.binaries import elf, extension_source, macho
from tests.support.installs import run_python, write_metadata


def extension(site, dotted_name, *calls, **options) -> Path:
    """A real extension module, in packages that are made as needed."""
    *packages, name = dotted_name.split(".")
    for depth in range(len(packages)):
        folder = Path(site, *packages[: depth + 1])
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "__init__.py").touch()
    return elf(Path(site, *packages, f"{name}.abi3.so"), extension_source(name, *calls), soname=False, **options)


def linux_package(site, name="demo", modules=1) -> Path:
    """`import demo` fails, as no rpath leads to demo/lib/libdemo.so.1. Returns the first extension."""
    library = elf(Path(site, name, "lib", f"lib{name}.so.1"))
    extensions = [extension(site, f"{name}.core{index or ''}", "f", needs=[library]) for index in range(modules)]
    Path(site, name, "__init__.py").write_text("from . import core\n")
    write_metadata(site, name)
    return extensions[0]


def mac_package(site, name="demo", *, arch="arm64", **options) -> Path:
    """The same fault, for macOS."""
    library = macho(Path(site, name, "lib", f"lib{name}.dylib"), arch=arch)
    core = macho(Path(site, name, "core.abi3.so"), "bundle", arch=arch, needs=[library], **options)
    Path(site, name, "__init__.py").write_text("from . import core\n")
    write_metadata(site, name)
    return core


def with_duplicate_rpath(path, **options) -> Path:
    """Today's linkers drop a repeated rpath, so it is made by renaming one. That spoils any signature, too."""
    macho(path, "bundle", rpaths=["/same", "/other", "/sam2"], **options)
    path.write_bytes(path.read_bytes().replace(b"/sam2", b"/same"))
    return path


def the_error(env, code="import demo.core", **variables):
    """The one error that `check` finds, once the real import has been seen to fail."""
    assert run_python(env, code, **variables).returncode
    [error] = fixers.check(env, env=variables).errors
    return error


def kinds(findings) -> list[str]:
    return sorted(finding.kind for finding in findings)
