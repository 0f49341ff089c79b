"""The model against the real loader, on generated layouts."""

import os
import random
import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from fixers.loaders.filesystem import FileSystem
from fixers.loaders.glibc import Glibc
from tests.support.binaries import run

pytestmark = pytest.mark.linux

NAMES = "abcde"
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


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Objects compiled once, so that a layout costs only links."""
    folder = tmp_path_factory.mktemp("parts")

    def compile_to(name, source):
        run("cc", "-c", "-fPIC", "-x", "c", "-", "-o", folder / f"{name}.o", input=source)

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
        run("cc", parts / "host.o", *options, "-ldl", "-o", self.program)
        if self.chance(0.3):
            (root / "two/host").symlink_to(self.program)
            self.program = root / "two/host"
        self.opened = self.random.sample(self.libraries, 2)
        self.env = {}
        if self.chance(0.4):
            self.env["LD_LIBRARY_PATH"] = self.random.choice(":;").join(self.search_path(self.folders[0], 2))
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
        elif twins and self.chance(0.1):  # for another machine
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

    def by_loader(self):
        done = subprocess.run([self.program, *self.opened], env=self.env, capture_output=True, text=True)
        if done.returncode == 0:
            return "loaded", self.ours(done.stdout.split())
        if missing := re.search(r"(lib\w\.so): cannot open shared object file", done.stderr):
            return "missing", missing[1]
        if garbage := re.search(r"(\S+): invalid ELF header", done.stderr):
            return "damaged", self.ours([garbage[1]])
        if old := re.search(r"(\S+): version `V2' not found", done.stderr):
            return "too old", self.ours([old[1]])
        raise AssertionError(done.stderr)

    def by_model(self):
        files = FileSystem()
        program = files.binary(str(self.program))
        loader = Glibc(files, program.images[0].arch, self.env)
        process, first = loader.start(program)
        loaded = []
        for trace in [first, *(loader.dlopen(process, str(path)) for path in self.opened)]:
            for miss in trace.misses:
                garbage = [binary.path for binary in miss.unusable if binary.damage]
                return ("damaged", self.ours(garbage)) if garbage else ("missing", miss.need.leaf)
            if old := [link.provider.path for link in trace.links if loader.lacking_versions(link)]:
                return "too old", self.ours(old)
            loaded += [each.path for each in trace.loaded]
        return "loaded", self.ours(loaded)


@pytest.mark.parametrize(
    "seeds", [range(80), pytest.param(range(1000, 2000), marks=pytest.mark.slow)], ids=["quick", "full"]
)
def test_the_model_picks_the_files_that_the_loader_picks(tmp_path, parts, seeds):
    outcomes = Counter()
    for seed in seeds:
        layout = Layout(tmp_path / str(seed), parts, seed)
        (real, really), (modelled, expected) = layout.by_loader(), layout.by_model()
        assert modelled == real, f"seed {seed}"
        # Of several libraries that are too old, the loader names one.
        assert really[0] in expected if real == "too old" else expected == really, f"seed {seed}"
        outcomes[real] += 1
    print(dict(outcomes))
    assert outcomes["loaded"] > len(seeds) / 5
    assert outcomes["missing"] > 0
    assert outcomes["too old"] > 0
