"""llama.cpp, built from its published source, on a tiny Llama."""

import json
import os
import shutil
from pathlib import Path

import pytest

from harness.environments.build_keys import build_key
from harness.environments.recipe import find_recipe
from harness.environments.sdists import obtain_sdist
from harness.environments.selection import select
from harness.environments.targets import Target
from harness.system import machine
from tests.calls import ADAPTERS, BRIEF, ROOT, write
from tests.support.language import GENERATING, UNSCORED
from tests.support.regressions import git

pytestmark = pytest.mark.xdist_group("hub")
SHIPPED = f"""
from harness.worker.importing import import_file
import llama_bridge
ADAPTER = import_file("shipped", {str(ROOT / "recipes/llama_cpp/adapter.py")!r}).ADAPTER
"""


@pytest.fixture
def tiny(llama):
    return "framework=llama_cpp", f"model.id={llama}", *GENERATING, UNSCORED


@pytest.fixture
def script(tmp_path):
    file = write(tmp_path / "mine.py", "import llama_bridge\ndef step(): llama_bridge.system_info()")
    return "framework=llama_cpp", f"workload.path={file}", *BRIEF


def default_selection():
    return select(find_recipe("llama_cpp"), Target.host(), None)


def test_float32_and_four_bits_pass(harness, tiny):
    call = harness(*tiny, "dtype=float32,int4", "batch=2")
    assert [(each["status"], each["correctness"]["passed"]) for each in call.records] == [("ok", True)] * 2, call.stdout
    exact, small = call.records
    assert exact["effective"]["options"] == {"cache_type": "f32", "flash_attention": False, "gpu_layers": 0}
    assert small["effective"]["options"] == {"cache_type": "f16", "flash_attention": True, "gpu_layers": 0}
    assert exact["metrics"]["bits_per_weight"] == 32
    assert 4.5 < small["metrics"]["bits_per_weight"] < 6
    assert next(iter(small["metrics"]["tensor_types"])) == "q4_K"
    assert small["request"]["params"]["framework.options.quant"] == "Q4_K_M"
    assert small["metrics"]["system_info"].count("CPU : ") == 1


@pytest.mark.thorough
def test_options_hold(harness, tiny):
    call = harness(*tiny, "framework.options.quant=Q5_0", "framework.options.cache_type=q8_0")
    assert (call.record["status"], call.record["request"]["dtype"]) == ("ok", "int8"), call.stdout
    assert (call.record["effective"]["options"]["cache_type"], call.record["correctness"]["passed"]) == ("q8_0", True)
    assert next(iter(call.record["metrics"]["tensor_types"])) == "q5_0"


@pytest.mark.thorough
def test_a_script_runs_and_only_the_pinned_release_replays_without_trust(harness, script):
    call = harness(*script)
    replay = "replay", "--strict", call.folders[0], script[1]
    first, again = harness(*replay).records
    assert (again["status"], again["point_id"]) == ("ok", first["point_id"])

    config = call.folders[0] / "config.yaml"
    config.write_text(config.read_text().replace("0.3.38", "0.3.37"))
    refused = harness(*replay)
    assert (refused.status, "llama-cpp-python 0.3.37" in refused.stderr + refused.stdout) == (2, True)


@pytest.mark.thorough
def test_a_position_that_is_off_by_one_is_wrong(harness, tiny):
    planted = "framework.env.FRAMEWORK=llama_cpp", "framework.env.FAULT=position_off_by_one"
    assert harness(*tiny, f"framework.adapter={ADAPTERS / 'miscalculating.py'}", *planted).statuses == ["wrong"]


@pytest.mark.thorough
def test_a_gap_in_the_positions_is_wrong_at_four_bits_too(harness, tiny):
    planted = f"framework.adapter={ADAPTERS / 'llama_cpp_with_a_gap.py'}"
    assert harness(*tiny, planted, "dtype=float32,int4").statuses == ["wrong", "wrong"]


@pytest.mark.thorough
def test_an_unknown_quant_is_one_message(harness, tiny):
    call = harness(*tiny, "framework.options.quant=Q4_K_X")
    assert (call.status, call.records) == (2, [])
    assert "framework.options.quant=Q4_K_X is not valid" in call.stderr
    assert "Q4_K_S" in call.stderr or "Q4_K_M" in call.stderr


@pytest.mark.thorough
def test_an_architecture_that_it_lacks_is_unsupported(harness, tmp_path, tiny):
    ran = Path(harness(*tiny, "dtype=int8").record["metrics"]["model_file"])
    (file := tmp_path / "lemur.gguf").write_bytes(ran.read_bytes().replace(b"llama", b"lemur"))
    record = harness("framework=llama_cpp", f"model.path={file}", *GENERATING, UNSCORED).records[-1]
    assert (record["status"], record["timings"]) == ("unsupported", None)
    assert "lacks the model architecture lemur" in record["reason"]


@pytest.mark.thorough
def test_settings_that_llama_cpp_refuses_are_unsupported(harness, tiny):
    record = harness(*tiny, "framework.options.cache_type=q4_0", "framework.options.flash_attention=false").record
    assert (record["status"], record["timings"]) == ("unsupported", None)
    assert "requires flash_attn" in record["reason"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("keys", "variables", "status", "words"),
    [
        ((), {"PATH": "/nowhere", "CC": "", "CXX": ""}, "build_failed", "has no C compiler. Install one"),
        ((), {"CXX": "no-such-g++"}, "build_failed", "CXX=no-such-g++ doesn't run"),
        (("device=cuda",), {"CUDACXX": "no-such-nvcc"}, "build_failed", "CUDACXX=no-such-nvcc doesn't run"),
        (("platform=mac",), {}, "unsupported", "can't be prepared for mac-"),
        (("framework.python=/usr/bin/python3",), {}, "unsupported", "in framework.source"),
    ],
)
@pytest.mark.linux
def test_a_build_that_cannot_be_made_is_refused_before_any_download(harness, tmp_path, keys, variables, status, words):
    cache = {"RIGBENCH_CACHE": tmp_path / "cache", "HF_HOME": tmp_path / "hub", "HF_HUB_OFFLINE": 1}
    asked = "framework=llama_cpp", "model.id=HuggingFaceTB/SmolLM2-135M-Instruct", "workload=generate"
    record = harness(*asked, *keys, env=cache | variables).record
    assert (record["status"], words in record["reason"]) == (status, True), record["reason"]
    assert [each for each in (tmp_path / "cache").rglob("*") if each.is_file() and each.stat().st_size] == []


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("pretence", "words"),
    [
        ("llama_bridge.system_info = lambda: 'CPU : SSE3 = 1 | LLAMAFILE = 1'", "doesn't use the CPU's"),
        ("llama_bridge.cpu_instructions = set", "was made for a CPU with"),
    ],
)
def test_a_build_for_another_cpu_gives_no_timing(harness, tmp_path, script, pretence, words):
    record = harness(*script, f"framework.adapter={write(tmp_path / 'other.py', SHIPPED + pretence)}").record
    assert (record["status"], record["timings"]) == ("unsupported", None)
    assert words in record["reason"]


@pytest.mark.thorough
@pytest.mark.linux
def test_a_build_is_keyed_by_its_cpu_and_compiler(monkeypatch):
    keys = [build_key(default_selection(), "source")]
    monkeypatch.setenv("CXX", "c++ -fno-tree-vectorize")
    keys.append(build_key(default_selection(), "source"))
    monkeypatch.setattr(machine, "cpu_features", lambda: {"flags": "sse2"})
    assert len({*keys, build_key(default_selection(), "source")}) == 3


@pytest.mark.slow
def test_versus_and_tune(harness, tiny):
    # Within so wide a band, the first pairs decide.
    keys = *tiny, "dtype=int8", "--within=50"
    call = harness("versus", "framework.options.flash_attention=true,false", *keys)
    used = {each["effective"]["options"]["flash_attention"] for each in call.records}
    assert (set(call.statuses), used) == ({"ok"}, {True, False}), call.stdout
    shutil.rmtree(call.store)

    tuned = harness("tune", *keys, "framework.options.flash_attention=true")
    tried = {each["effective"]["options"]["cache_type"] for each in tuned.records}
    assert (set(tuned.statuses), tried) == ({"ok"}, {"f16", "q8_0"}), tuned.stdout


@pytest.mark.slow
def test_an_older_release_is_built_and_passes(harness, tiny):
    record = harness(*tiny, "framework.version=0.3.30").record
    assert (record["status"], record["request"]["version"], record["correctness"]["passed"]) == ("ok", "0.3.30", True)


@pytest.mark.slow
def test_bisect_finds_a_slow_commit(harness, tmp_path, tiny):
    obtain_sdist(default_selection(), print).copy_to(tmp_path / "sdist")
    tree = Path(shutil.move(tmp_path / "sdist/vendor/llama.cpp", tmp_path))
    for unused in ("models", "docs", "media", "tests", "examples", "ui"):
        shutil.rmtree(tree / unused)
    (tree / ".git").unlink(missing_ok=True)
    git(tree, "init", "--quiet")
    kernels, commits = tree / "ggml/src/ggml-cpu/ggml-cpu.c", []
    start = "enum ggml_status ggml_graph_compute(struct ggml_cgraph * cgraph, struct ggml_cplan * cplan) {"
    waiting = "for (int64_t end = ggml_time_us() + 5000; ggml_time_us() < end;) {}"
    for number in range(4):
        kernels.write_text(kernels.read_text().replace(start, start + (waiting if number == 2 else os.linesep)))
        git(tree, "add", "--all", "--force")
        git(tree, "commit", "--quiet", "--message", f"Change {number}")
        commits.append(git(tree, "rev-parse", "HEAD"))
    keys = [each for each in tiny if each not in BRIEF]
    call = harness("bisect", f"framework.source={tree}@{commits[0]}..HEAD", *keys, "dtype=int4", "--json")
    changes = json.loads(call.stdout)["changes"]
    assert [(each["before"], each["after"], each["kind"]) for each in changes] == [(*commits[1:3], "time")], call.stderr
