"""Random layouts of ELF libraries, with a program that opens two of them, to hold a loader's model against."""

import os
import random
from pathlib import Path

from tests.support.binaries import run

NAMES = "abdef"  # To musl, libc.so is itself.
FOLDERS = ["bin", "one", "one/deep", "two", "three", "three/x/y"]
HOST = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { puts(info->dlpi_name); return 0; }
int main(int count, char **paths) {
    for (int i = 1; i < count; i++)
        if (!dlopen(paths[i], RTLD_LAZY)) { fputs(dlerror(), stderr); return 1; }
    return dl_iterate_phdr(show, 0);
}
"""


def compile_parts(folder, compiler):
    """Objects compiled once, so that a layout costs only links."""

    def compile_to(name, source):
        run(compiler, "-c", "-fPIC", "-x", "c", "-", "-o", folder / f"{name}.o", input=source)

    compile_to("host", HOST)
    for name in NAMES:
        compile_to(name, f"void {name}1(void) {{}} void {name}2(void) {{}}")
        (folder / f"{name}1.map").write_text(f"V1 {{ global: {name}1; local: *; }};")
        (folder / f"{name}2.map").write_text(f"V1 {{ global: {name}1; local: *; }}; V2 {{ global: {name}2; }};")
        for version in "12":
            compile_to(
                f"use{name}{version}", f"void {name}{version}(void); void use{name}(void) {{ {name}{version}(); }}"
            )
        script = f"--version-script={folder}/{name}2.map"
        run("ld", "-shared", "-soname", f"lib{name}.so", script, folder / f"{name}.o", "-o", folder / f"{name}.stub")
    return folder


class Layout:
    compiler = "cc"
    separators = ":;"
    foreign_share = 0.1  # of copies that are for another machine

    def __init__(self, root, parts, seed):
        self.root, self.parts, self.random = root, parts, random.Random(seed)
        self.folders = [root / folder for folder in FOLDERS]
        for folder in self.folders:
            folder.mkdir(parents=True)
        for name in ("alias", "two/alias"):
            (root / name).symlink_to(self.random.choice(self.folders))
        self.spellings = [*self.folders, root / "alias", root / "two/alias", root / "alias/..", root / "gone"]
        self.libraries = []
        for name in NAMES:
            for folder in self.random.sample(self.folders, self.random.randint(2, 5)):
                self.place(name, folder / f"lib{name}.so")
        self.program = self.folders[0] / "host"
        options = [word for option in self.link_options(self.folders[0], NAMES, 0.1) for word in ("-Xlinker", option)]
        run(self.compiler, parts / "host.o", *options, "-ldl", "-o", self.program)
        if self.chance(0.3):
            (root / "two/host").symlink_to(self.program)
            self.program = root / "two/host"
        self.opened = self.random.sample(self.libraries, 2)
        self.env = {}
        if self.chance(0.4):
            self.env["LD_LIBRARY_PATH"] = self.random.choice(self.separators).join(self.search_path(self.folders[0], 2))
        if self.chance(0.1):
            self.env["LD_PRELOAD"] = str(self.random.choice(self.libraries))

    def chance(self, probability):
        return self.random.random() < probability

    def search_path(self, origin, most):
        def spell(folder):
            token = self.random.choice(["", "$ORIGIN", "${ORIGIN}"])
            return (
                f"{token}/{os.path.relpath(self.root, origin)}/{str(folder)[len(str(self.root)) + 1 :]}"
                if token
                else str(folder)
            )

        return [spell(folder) for folder in self.random.sample(self.spellings, self.random.randint(1, most))]

    def link_options(self, origin, candidates, density):
        options = ["--no-as-needed", "--allow-shlib-undefined"]
        if self.chance(0.8):
            tags = self.random.choice(["--enable-new-dtags", "--disable-new-dtags"])
            options += [tags, "-rpath", ":".join(self.search_path(origin, 6))]
        for name in self.random.sample(candidates, len(candidates)):
            if self.chance(density):
                options += [self.parts / f"use{name}{self.random.choice('1112')}.o", self.parts / f"{name}.stub"]
        if self.libraries and self.chance(0.1):
            options.append(self.stub_named(self.random.choice(self.libraries), origin))
        return options

    def stub_named(self, library, origin):
        name = self.random.choice([str(library), f"$ORIGIN/{os.path.relpath(library, origin)}"])
        run(
            "ld",
            "-shared",
            "-soname",
            name,
            "--version-script",
            self.parts / "a1.map",
            self.parts / "a.o",
            "-o",
            self.root / "stub",
        )
        return self.root / "stub"

    def place(self, name, path):
        twins = [library for library in self.libraries if library.name == path.name]
        if twins and self.chance(0.25):
            twin = self.random.choice(twins)
            (path.symlink_to if self.chance(0.7) else path.hardlink_to)(twin.resolve())
        elif twins and self.chance(self.foreign_share):
            content = bytearray(twins[0].read_bytes())
            content[18] = 21
            path.write_bytes(content)
            return
        elif twins and self.chance(0.04):
            path.write_text("INPUT(something else, as a linker script would say, and long enough for an ELF header)")
            return
        else:
            script = f"--version-script={self.parts}/{name}{self.random.choice('1222')}.map"
            soname = ["-soname", path.name] if self.chance(0.85) else []
            others = self.link_options(path.parent, NAMES.replace(name, ""), 0.3)
            run("ld", "-shared", "-z", "noexecstack", *soname, script, self.parts / f"{name}.o", *others, "-o", path)
        self.libraries.append(path)

    def ours(self, paths):
        return [Path(path).stat().st_ino for path in paths if path.startswith(str(self.root)) and "host" not in path]
