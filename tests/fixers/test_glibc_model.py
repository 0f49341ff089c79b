"""The model against the real loader, on generated layouts."""

import re
import subprocess
from collections import Counter

import pytest

from fixers.loaders.filesystem import FileSystem
from fixers.loaders.glibc import Glibc
from tests.support.layouts import Layout, compile_parts

pytestmark = pytest.mark.linux


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    return compile_parts(tmp_path_factory.mktemp("parts"), "cc")


class GlibcLayout(Layout):
    def by_loader(self):
        done = subprocess.run([self.program, *self.opened], env=self.env, capture_output=True, text=True, timeout=900)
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
        layout = GlibcLayout(tmp_path / str(seed), parts, seed)
        (real, really), (modelled, expected) = layout.by_loader(), layout.by_model()
        assert modelled == real, f"seed {seed}"
        # Of several libraries that are too old, the loader names one.
        assert really[0] in expected if real == "too old" else expected == really, f"seed {seed}"
        outcomes[real] += 1
    print(dict(outcomes))
    assert outcomes["loaded"] > len(seeds) / 5
    assert outcomes["missing"] > 0
    assert outcomes["too old"] > 0
