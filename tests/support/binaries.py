"""Builds real ELF and Mach-O files from a line or two of C."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.apple import run_apple_tool, toolchain

# What ld64.lld needs to know of libSystem, in place of Apple's SDK.
LIBSYSTEM = """--- !tapi-tbd
tbd-version: 4
targets: [ x86_64-macos, arm64-macos ]
install-name: /usr/lib/libSystem.B.dylib
exports:
  - targets: [ x86_64-macos, arm64-macos ]
    symbols: [ dyld_stub_binder, _dlopen, _exit ]
...
"""


def run(*command, timeout=900, **options) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="surrogateescape", timeout=timeout, **options)
    assert done.returncode == 0, f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout


def elf(
    path,
    source="int f(void) { return 1; }",
    *,
    needs=(),
    soname=True,
    rpath=None,
    runpath=None,
    flags=(),
    compiler="cc",
) -> Path:
    """A shared library, or a program if `source` has a main. `needs` are the files to link against."""
    if sys.platform != "linux":
        pytest.skip("ELF files are built and loaded on Linux alone")
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    linker = ["--no-as-needed", "--allow-shlib-undefined"]
    is_program = "main(" in source
    if soname and not is_program:
        linker += ["-soname", path.name if soname is True else soname]
    if rpath or runpath:
        linker += ["--disable-new-dtags" if rpath else "--enable-new-dtags", "-rpath", str(rpath or runpath)]
    kind = [] if is_program else ["-shared", "-fPIC"]
    passed = [word for option in linker for word in ("-Xlinker", option)]
    run(compiler, *kind, *passed, *flags, "-x", "c", "-", "-x", "none", *needs, "-o", path, input=source)
    return path


def versioned_elf(path, *versions, **options) -> Path:
    """A library with one function for each symbol version: v1() in the first, v2() in the second, and so on."""
    numbered = list(enumerate(versions, 1))
    script = Path(path).with_suffix(".map")
    script.parent.mkdir(parents=True, exist_ok=True)
    script.write_text("".join(f"{version} {{ global: v{number}; }};\n" for number, version in numbered))
    source = "".join(f"int v{number}(void) {{ return {number}; }}\n" for number, _ in numbered)
    elf(path, source, flags=[f"-Wl,--version-script={script}"], **options)
    script.unlink()
    return Path(path)


def extension_source(name, *calls) -> str:
    """A module for any CPython 3 that runs `calls` on import. Declared by hand, so that no Python.h is needed."""
    return f"""
        {"".join(f"int {call}(void);" for call in calls)}
        void *PyModuleDef_Init(void *);
        static struct {{ long count; void *type, *init; long index; void *copy; const char *name, *doc; long size;
                         void *rest[5]; }} definition = {{ .count = 1, .name = "{name}" }};
        void *PyInit_{name}(void) {{ {"".join(f"{call}();" for call in calls)} return PyModuleDef_Init(&definition); }}
    """


def macho(
    path,
    kind="dylib",
    *,
    arch="arm64",
    source=None,
    name=None,
    needs=(),
    weak=(),
    rpaths=(),
    padding=1024,
    min_os="11.0",
    sdk="14.0",
    flags=(),
) -> Path:
    """A "dylib", "bundle" or "execute" file; a fat one if `arch` is a tuple. arm64 code is signed by the linker."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    source = source or f"int data = 7; int {'main' if kind == 'execute' else 'f'}(void) {{ return data; }}"
    code, system = path.with_name("code.o"), path.with_name("libSystem.tbd")
    system.write_text(LIBSYSTEM)
    options = [f"-{kind}", "-headerpad", f"{padding:x}", "-platform_version", "macos", min_os, sdk]
    options += ["-install_name", name or f"@rpath/{path.name}"] if kind == "dylib" else []
    options += [word for rpath in rpaths for word in ("-rpath", rpath)]
    options += [word for library in weak for word in ("-weak_library", library)]
    slices = []
    for each in [arch] if isinstance(arch, str) else arch:
        target = f"--target={each}-apple-macos{min_os}"
        run(toolchain() / "clang-19", target, "-c", "-x", "c", "-", "-o", code, input=source)
        slices.append(path if isinstance(arch, str) else path.with_name(f"{path.name}.{each}"))
        link = [toolchain() / "ld64.lld", "-arch", each, "-undefined", "dynamic_lookup", *options, *flags]
        run(*link, code, *needs, system, "-o", slices[-1])
    if not isinstance(arch, str):
        join_slices(path, *slices)
    code.unlink()
    system.unlink()
    return path


def join_slices(path, *slices) -> Path:
    run_apple_tool("lipo", "-create", *slices, "-output", path)
    for each in slices:
        each.unlink()
    return path
