"""Builds llama.cpp with the bridge, and packs that and the tree's own converter into a wheel.

It runs in the source's folder, which is a tree of llama.cpp or an sdist that holds one.
"""

import argparse
import json
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

from llama_bridge import cpu_instructions

HERE = Path(__file__).parent
_CONVERTER = ("convert_hf_to_gguf.py", "conversion", "gguf-py/gguf")
_TELL_EVERY_S = 5


def find_tree(source: Path) -> Path:
    """Returns the top of llama.cpp."""
    for tree in (source, source / "vendor" / "llama.cpp"):
        if (tree / "include" / "llama.h").is_file():
            return tree
    sys.exit("It has no include/llama.h. Give a tree of llama.cpp, or an sdist of llama-cpp-python.")


def version_of(source: Path) -> str:
    """Returns an sdist's version. A commit has llama.cpp's own build number, which is its count of commits."""
    if (source / "PKG-INFO").is_file():
        return str(re.findall(r"^Version: (\S+)", (source / "PKG-INFO").read_text(), re.MULTILINE)[0])
    if (source / ".git").exists():
        return "0+b" + subprocess.check_output(["git", "rev-list", "--count", "HEAD"], text=True).strip()
    return "0"


def compile_bridge(tree: Path, build: Path, settings: list[str], jobs: str, progress: Path) -> str | None:
    """Runs CMake and Ninja, and tells of their progress. Returns Ninja's output if that fails."""
    launchers = [f"-DCMAKE_{language}_COMPILER_LAUNCHER=ccache" for language in ("C", "CXX", "CUDA")]
    configure = ["cmake", "-S", str(HERE), "-B", str(build), "-G", "Ninja", "--no-warn-unused-cli", *launchers]
    if subprocess.run([*configure, "-DCMAKE_BUILD_TYPE=Release", f"-DLLAMA_TREE={tree}", *settings]).returncode:
        sys.exit(1)
    told, lines = time.monotonic(), []
    with subprocess.Popen(["ninja", "-C", build, "-j", jobs], stdout=subprocess.PIPE, errors="replace") as ninja:
        for line in ninja.stdout or ():
            lines.append(line)
            if (steps := re.match(r"\[(\d+)/(\d+)\]", line)) and time.monotonic() > told + _TELL_EVERY_S:
                progress.write_text(f"Compiling llama.cpp: {int(steps[1]) / int(steps[2]):.0%}\n")
                told = time.monotonic()
    return "".join(lines) if ninja.returncode else None


def pack_wheel(tree: Path, build: Path, version: str, out: Path) -> None:
    """Lays out the package, and has `wheel` pack it."""
    package, metadata = build / "wheel" / "llama_bridge", build / "wheel" / f"llama_bridge-{version}.dist-info"
    for folder in (package / "converter", metadata):
        folder.mkdir(parents=True)
    shutil.copy(HERE / "llama_bridge.py", package / "__init__.py")
    shutil.copy(build / "libbridge.so", package)
    shutil.copy(tree / "LICENSE", package / "LICENSE.llama.cpp")
    for part in _CONVERTER:
        if (tree / part).exists():
            (shutil.copytree if (tree / part).is_dir() else shutil.copy)(tree / part, package / "converter" / part)
    facts = {"instructions": sorted(cpu_instructions()), "compiler": (build / "compiler.txt").read_text()}
    (package / "build.json").write_text(json.dumps(facts))
    system = re.sub(r"\W", "_", sysconfig.get_platform())
    if sys.platform == "darwin":
        system = f"macosx_{platform.mac_ver()[0].partition('.')[0]}_0_{platform.machine()}"
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: llama-bridge\nVersion: {version}\n")
    (metadata / "WHEEL").write_text(f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: py3-none-{system}\n")
    subprocess.run([sys.executable, "-m", "wheel", "pack", package.parent, "--dest-dir", out], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("--build", "--out", "--progress"):
        parser.add_argument(name, type=Path, required=True)
    parser.add_argument("--jobs", default="1")
    parser.add_argument("--variant", default="")
    flags, settings = parser.parse_known_args()
    # At one path, an sdist and a commit share what ccache holds.
    tree = find_tree(Path.cwd())
    (link := flags.build / "tree").symlink_to(tree)
    settings += ["-DGGML_CUDA=ON"] * (flags.variant == "cuda")
    if sys.platform == "darwin":
        # Apple has no OpenMP, and CMake might find the one that comes with the build's tools.
        settings.append("-DGGML_OPENMP=OFF")
        # The wheel's tag names no minor version.
        settings.append(f"-DCMAKE_OSX_DEPLOYMENT_TARGET={platform.mac_ver()[0].partition('.')[0]}.0")
    failure = compile_bridge(link, flags.build, settings, flags.jobs, flags.progress)
    if failure and re.search(r"^FAILED: .*unity_", failure, re.MULTILINE):
        # Two files of a group may define the same name.
        failure = compile_bridge(link, flags.build, [*settings, "-DJOIN_FILES=OFF"], flags.jobs, flags.progress)
    if failure:
        sys.exit(failure)
    pack_wheel(tree, flags.build, version_of(Path.cwd()), flags.out)


if __name__ == "__main__":
    main()
