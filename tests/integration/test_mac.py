"""The real macOS trees, built on any host and judged by Apple's otool."""

import json
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.calls import BRIEF
from tests.support.apple import section_bytes, unreached_libraries

ENDING = "ok" if sys.platform == "darwin" else "prepared"


def test_nnabla_is_mended(harness, tmp_path):
    call = harness("platform=mac", "framework=nnabla", *BRIEF)
    record = call.record
    assert (call.status, record["status"], record["request"]["version"]) == (0, ENDING, "1.35.1")
    assert (record["timings"] is None) == (ENDING == "prepared")
    assert json.loads((call.folders[0] / "lock.json").read_text())["target"] == "mac-x86_64"

    for_mac = ["--python-platform", "x86_64-apple-darwin", "--python-version", "3.10", "--python", sys.executable]
    original = tmp_path / "original"
    subprocess.run(
        [find_uv_bin(), "pip", "install", "--no-deps", *for_mac, "--target", original, "nnabla==1.35.1"], check=True
    )
    broken = [file for file in (original / "nnabla/bin").iterdir() if file.is_file() and is_mach_o(file)]
    broken = [file for file in broken if unreached_libraries(file)]
    assert len(broken) == 14

    prefix = Path(record["environment"]["path"])
    mended = prefix / "lib/python3.10/site-packages/nnabla/bin"
    assert {prefix / fix["file"] for fix in record["environment"]["fixes"]} >= {mended / file.name for file in broken}
    for file in broken:
        assert unreached_libraries(mended / file.name) == []
        assert section_bytes(mended / file.name) == section_bytes(file)


def test_theanos_sdist_is_built_for_apple_silicon(harness):
    record = harness("platform=mac", "platform.arch=arm64", "framework=theano", "model=tiny", *BRIEF).record
    assert record["status"] in (ENDING, "prepared")
    assert Path(record["environment"]["path"], "lib/python3.10/site-packages/theano/__init__.py").exists()


def is_mach_o(file):
    with file.open("rb") as stream:
        return stream.read(4) == b"\xcf\xfa\xed\xfe"
