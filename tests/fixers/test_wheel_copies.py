"""`wheel` never puts a second copy of a library into a process. Linux wheels are held against the real loader."""

import json
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import fixers
from tests.support import apple
from tests.support.binaries import elf, extension_source, macho
from tests.support.faulty import extension, kinds
from tests.support.installs import pack_wheel, write_metadata

LINUX = f"linux_{os.uname().machine}"
MAC = "macosx_11_0_arm64"
STATE = "static int value; void set(int new) { value = new; } int get(void) { return value; }"
OPENS = "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), {!r})).set(42)\n"


def python(site, code, **variables):
    command = [sys.executable, "-SBc", code]
    return subprocess.run(command, cwd=site, env=os.environ | variables, capture_output=True, text=True, timeout=120)


def unzipped(result):
    assert result.remaining.errors == ()
    shutil.unpack_archive(result.wheel, folder := Path(result.wheel).parent / "site", "zip")
    return folder


def ask(module):
    """Code that prints what `get` returns in the copy of the library that the module is bound to."""
    return f"import ctypes, {module}; print(ctypes.CDLL({module}.__file__).get())"


@pytest.mark.parametrize("found_by", ["rpath", "variable", "path", "another library"])
def test_the_wheels_own_copy_is_linked(tmp_path, found_by):
    site, build = tmp_path / "site", tmp_path / "build"
    needed = elf(build / "libcore.so", STATE, soname=found_by != "path")
    elf(site / "demo/lib/libcore.so", f"{STATE} int only_in_this_build;")
    if found_by == "another library":
        needed = elf(build / "libmid.so", needs=[needed], runpath=build)
    extension(site, "demo.core", needs=[needed], runpath="/gone" if found_by == "variable" else build)
    (site / "demo/__init__.py").write_text(OPENS.format("lib/libcore.so"))
    env = {"LD_LIBRARY_PATH": str(build)} if found_by == "variable" else {}

    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX), tmp_path / "out", env=env)

    shutil.rmtree(build)
    assert [name for name in result.vendored if "libcore" in name] == []
    assert "duplicate-library" in kinds(result.repairs)
    assert python(unzipped(result), ask("demo.core")).stdout == "42\n"


@pytest.mark.parametrize("name", ["@rpath/libcore.dylib", "absolute"])
def test_a_macos_wheels_own_copy_is_linked(tmp_path, name):
    site, build = tmp_path / "site", tmp_path / "build"
    outside = macho(build / "libcore.dylib", name=str(build / "libcore.dylib") if name == "absolute" else name)
    macho(site / "demo/libcore.dylib")
    source = extension_source("core", "f")
    macho(site / "demo/core.abi3.so", "bundle", source=source, needs=[outside], rpaths=[str(build)])
    result = fixers.repair_wheel(pack_wheel(site, "demo", MAC), tmp_path / "out")
    core = unzipped(result) / "demo/core.abi3.so"
    assert (result.vendored, apple.rpaths(core), apple.signature_states(core)) == ((), [], ["valid"])
    assert "@loader_path/libcore.dylib" in apple.linked_libraries(core)


def test_a_vendored_macos_library_is_led_to_the_wheels_own_copy(tmp_path):
    site, build = tmp_path / "site", tmp_path / "build"
    outside = macho(build / "libcore.dylib", name=str(build / "libcore.dylib"))
    mid = macho(build / "libmid.dylib", name=str(build / "libmid.dylib"), needs=[outside])
    macho(site / "demo/lib/libcore.dylib")
    macho(site / "demo/core.abi3.so", "bundle", source=extension_source("core", "f"), needs=[mid])
    result = fixers.repair_wheel(pack_wheel(site, "demo", MAC), tmp_path / "out")
    [vendored] = (unzipped(result) / name for name in result.vendored)
    [name] = [name for name in apple.linked_libraries(vendored) if "libcore" in name]
    assert (name.endswith("/lib/libcore.dylib"), apple.unreached_libraries(vendored)) == (True, [])


def test_a_library_that_gets_the_own_copy_only_through_its_user_is_led_to_it(tmp_path):
    site, build = tmp_path / "site", tmp_path / "build"
    own = elf(site / "demo/libcore.so", STATE)
    mid = elf(site / "demo/libmid.so", needs=[elf(build / "libcore.so", STATE)], runpath=build)
    extension(site, "demo.core", needs=[own, mid], runpath="$ORIGIN")
    (site / "demo/__init__.py").write_text(OPENS.format("libmid.so"))
    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX), tmp_path / "out")
    shutil.rmtree(build)
    assert (result.vendored, python(unzipped(result), ask("demo.core")).stdout) == ((), "42\n")


def test_an_own_copy_that_lacks_a_symbol_is_no_reason_to_load_two(tmp_path, cli):
    site, build = tmp_path / "site", tmp_path / "build"
    outside = elf(build / "libcore.so", f"{STATE} int newer(void) {{ return 0; }}")
    elf(site / "demo/libcore.so", STATE)
    extension(site, "demo.core", "get", "newer", needs=[outside], runpath=build)
    (site / "demo/__init__.py").write_text(OPENS.format("libcore.so"))
    done = cli("wheel", pack_wheel(site, "demo", LINUX), "-w", tmp_path / "out")
    assert (done.returncode, "[duplicate-library]" in done.words, (tmp_path / "out").exists()) == (1, True, False)


def two_modules_with_two_builds(tmp_path, name="libwork.so.1", functions=("get", "get")):
    for number, (module, function) in enumerate(zip("ab", functions, strict=True), 1):
        library = elf(tmp_path / module / name, f"int {function}(void) {{ return {number}; }}")
        extension(tmp_path / "site", f"demo.{module}", function, needs=[library], runpath=library.parent)
    return tmp_path / "site"


def test_of_two_outside_copies_the_one_that_the_import_loads_is_vendored(tmp_path):
    site = two_modules_with_two_builds(tmp_path)
    (site / "demo/__init__.py").write_text("from . import b\n")
    assert python(site, ask("demo.a")).stdout == "2\n"
    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX), tmp_path / "out")
    assert (len(result.vendored), python(unzipped(result), ask("demo.a")).stdout) == (1, "2\n")


@pytest.mark.parametrize(("name", "kind"), [("libwork.so.1", "duplicate-library"), ("libomp.so", "duplicate-runtime")])
def test_two_builds_for_two_modules_are_refused(tmp_path, name, kind):
    site = two_modules_with_two_builds(tmp_path, name)
    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX), tmp_path / "out")
    [error] = result.remaining.errors
    assert (result.wheel, error.kind) == (None, kind)
    assert "demo/a.abi3.so" in error.message and "demo/b.abi3.so" in error.message


def test_two_libraries_that_share_only_a_name_are_both_vendored(tmp_path):
    site = two_modules_with_two_builds(tmp_path, functions=("one", "other"))
    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX), tmp_path / "out")
    assert (len(result.vendored), python(unzipped(result), "import demo.a, demo.b").stderr) == (2, "")


def test_the_libraries_of_a_required_package_are_linked_and_not_vendored(tmp_path):
    site, packages = tmp_path / "site", tmp_path / "env/site-packages"
    runtime = elf(packages / "engine/lib/libgomp.so.1", STATE)
    engine = elf(packages / "engine/lib/libengine.so", needs=[runtime], runpath="$ORIGIN")
    (packages / "engine/__init__.py").write_text(OPENS.format("lib/libgomp.so.1"))
    write_metadata(packages, "engine")
    other_runtime = elf(tmp_path / "system/libgomp.so.1", STATE)
    rpath = f"{other_runtime.parent}:{engine.parent}"
    extension(site, "demo.core", "f", "get", needs=[engine, other_runtime], runpath=rpath)

    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX, requires=["engine"]), tmp_path / "out")

    installed = unzipped(result)
    shutil.move(packages / "engine", installed)
    assert result.vendored == ()
    assert python(installed, f"import demo.core, engine; {ask('demo.core')}").stdout == "42\n"


def test_a_required_packages_library_with_a_hash_in_its_name_gets_a_warning(tmp_path, cli):
    packages = tmp_path / "env/site-packages"
    library = elf(packages / "engine/libwork-0a1b2c3d.so.1")
    write_metadata(packages, "engine")
    extension(tmp_path / "site", "demo.core", "f", needs=[library], runpath=library.parent)
    done = cli("wheel", pack_wheel(tmp_path / "site", "demo", LINUX, requires=["engine"]), "-w", tmp_path / "out")
    assert (done.returncode, "Another release of engine" in done.words) == (0, True)


NAMES = ("liba.so.1", "libb.so.1")
PROCESSES = ("demo", "demo.x", "demo.y", "demo.x, demo.y", "demo.y, demo.x")
REPORT_COPIES = """
import json
try:
    import {modules}
finally:
    files = {{line.split()[-1] for line in open("/proc/self/maps")}}
    print(json.dumps([sum(f"/lib{{name}}" in file and ".so.1" in file and "{root}" in file for file in files)
                      for name in "ab"]))
"""


def make_random_layout(root, seed):
    """A package whose two modules link two libraries, each of which has several copies inside it and outside."""
    chance, site = random.Random(seed), root / "site"
    folders = [site / "demo", site / "demo/lib", root / "build/one", root / "build/two"]

    def search_path(origin):
        chosen = chance.sample(folders, chance.randint(2, 4))
        is_relative = {folder: folder.is_relative_to(site) and origin.is_relative_to(site) for folder in chosen}
        spelled = (f"$ORIGIN/{os.path.relpath(each, origin)}" if is_relative[each] else str(each) for each in chosen)
        return {chance.choice(["rpath", "runpath"]): ":".join(spelled)}

    copies = {name: [] for name in NAMES}
    for name in NAMES:
        function = name[3]
        for folder in chance.sample(folders, chance.randint(2, 3)):
            if copies[name] and chance.random() < 0.4:
                folder.mkdir(parents=True, exist_ok=True)
                copies[name].append(Path(shutil.copy(copies[name][0], folder)))
                continue
            source = f"int {function}(void) {{ return {len(copies[name])}; }}"
            source += f"int {function}_newer(void) {{ return 0; }}" if chance.random() < 0.8 else ""
            needs = copies[NAMES[0]][:1] if name != NAMES[0] and chance.random() < 0.5 else []
            copies[name].append(elf(folder / name, source, needs=needs, **(search_path(folder) if needs else {})))
    for module in "xy":
        linked = chance.sample(NAMES, chance.randint(1, 2))
        calls = [name[3] + chance.choice(["", "", "_newer"]) for name in linked]
        needs = [copies[name][0] for name in linked]
        extension(site, f"demo.{module}", *calls, needs=needs, **search_path(site / "demo"))
    own = [path.relative_to(site / "demo") for name in NAMES for path in copies[name] if path.is_relative_to(site)]
    steps = [f"ctypes.CDLL(os.path.join(os.path.dirname(__file__), '{path}'))" for path in own]
    steps += ["from . import x", "from . import y"]
    chosen = chance.sample(steps, chance.randint(0, 2))
    (site / "demo/__init__.py").write_text("\n".join(["import ctypes, os", *chosen]))
    return site


def observe(site, root):
    """For each process: whether its imports work, and how many copies of each library it maps."""
    runs = {modules: python(site, REPORT_COPIES.format(modules=modules, root=root)) for modules in PROCESSES}
    return {modules: (done.returncode == 0, json.loads(done.stdout)) for modules, done in runs.items()}


def repair_does_no_harm(root, seed):
    """Returns whether a wheel was written."""
    site = make_random_layout(root, seed)
    before = observe(site, root)
    result = fixers.repair_wheel(pack_wheel(site, "demo", LINUX), root / "out", env={})
    if result.wheel is None:
        assert result.remaining.errors
        return False
    assert "missing-library" not in kinds(result.remaining.warnings), f"seed {seed}: it leans on an outside library"
    shutil.rmtree(site)
    shutil.rmtree(root / "build", ignore_errors=True)
    for modules, (imports, counts) in observe(unzipped(result), root).items():
        imported, old_counts = before[modules]
        assert imports or not imported, f"seed {seed}: `import {modules}` stopped working"
        for old, new in zip(old_counts, counts, strict=True):
            assert new <= max(old, 1), f"seed {seed}: `import {modules}` maps {new} copies, and mapped {old}"
    return True


@pytest.mark.thorough
@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 150), marks=pytest.mark.slow)], ids=len)
def test_no_random_layout_is_made_worse(tmp_path, seeds):
    written = [repair_does_no_harm(tmp_path / str(seed), seed) for seed in seeds]
    assert sum(written) > len(seeds) / 2  # To refuse everything would do no harm either.
