"""A mended library under this host's own loader: dyld on a Mac, and glibc's elsewhere."""

import subprocess
import sys

import pytest

from tests.calls import write

ON_MAC = sys.platform == "darwin"


def fixers(*arguments):
    return subprocess.run([sys.executable, "-m", "fixers", *arguments], capture_output=True, timeout=900).returncode


@pytest.mark.parametrize("flags", [[], ["--absolute"]])
def test_a_plug_in_loads_only_while_it_is_mended(tmp_path, flags):
    library = write(tmp_path / "app" / "lib" / f"libanswer.{'dylib' if ON_MAC else 'so'}", "")
    plug_in = write(tmp_path / "app" / "package" / "plug.cpython-311.so", "")
    named = ["-dynamiclib", "-install_name", f"@rpath/{library.name}"] if ON_MAC else ["-shared", "-fPIC"]
    loadable = ["-bundle", "-Wl,-headerpad_max_install_names"] if ON_MAC else ["-shared", "-fPIC"]
    linked = [f"-L{library.parent}", "-lanswer", "-Wl,-rpath,/a/build/folder/that/is/gone"]
    subprocess.run(
        ["cc", *named, "-o", library, write(tmp_path / "answer.c", "int answer(void) { return 42; }")],
        check=True,
        timeout=900,
    )
    asking = write(tmp_path / "plug.c", "int answer(void); int ask(void) { return answer(); }")
    subprocess.run(["cc", *loadable, "-o", plug_in, asking, *linked], check=True, timeout=900)

    def asked():
        code = "import ctypes, sys; print(ctypes.CDLL(sys.argv[1]).ask())"
        return subprocess.run([sys.executable, "-c", code, plug_in], capture_output=True, text=True, timeout=900)

    assert library.name in asked().stderr
    assert fixers("fix", tmp_path / "app", *flags) == 0
    assert asked().stdout == "42\n"
    if ON_MAC:
        subprocess.run(
            ["codesign", "--verify", plug_in],
            check=subprocess.run(["codesign", "-d", library], timeout=900).returncode == 0,
            timeout=900,
        )
    assert fixers("undo", tmp_path / "app") == 0
    assert library.name in asked().stderr
