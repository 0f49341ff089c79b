"""Packs of a tiny Llama, on each runtime that generates."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness.packing.code import code_of
from harness.records.record import RecordParser
from harness.system.hashing import hash_file
from harness.system.locations import cache_root
from tests.calls import BRIEF, ROOT, Harness, write
from tests.support.conda_tools import conda_prefix
from tests.support.hub import save_language_model
from tests.support.language import UNSCORED, models_python
from tests.support.packs import files_with, pack_of

pytestmark = pytest.mark.xdist_group("hub")
PROMPT = "Quixotic zebras vex the"
PROMPTED = "workload=generate", f"workload.prompt={PROMPT}", "workload.new_tokens=6", "threads=1", UNSCORED, *BRIEF
FOUR_BITS = "framework=llama_cpp", "dtype=int4"
_LOADED = """
import inference
maps = [line for line in open("/proc/self/maps") if "libgomp" in line or "libstdc" in line]
print(*{line.split(maxsplit=5)[5] for line in maps}, sep="")
"""
_FROM_THREADS = """
import concurrent.futures, inference
prompts = [["a " * length] for length in range(1, 40)]
with concurrent.futures.ThreadPoolExecutor(4) as pool:
    assert list(pool.map(inference.predict, prompts)) == list(map(inference.predict, prompts))
"""


@pytest.fixture(scope="module")
def packed(llama, tmp_path_factory):
    """The tiny model on llama.cpp in four bits. Its harness holds the run."""
    harness = Harness(tmp_path_factory.mktemp("packed"))
    yield pack_of(harness, f"model.id={llama}", *FOUR_BITS, *PROMPTED)
    shutil.rmtree(harness.folder)


@pytest.fixture(autouse=True)
def _without_leftovers(tmp_path):
    yield
    shutil.rmtree(tmp_path)


def run_of(pack):
    return max(pack.folder.parent.glob("outputs/*/001-*"))


def record_of(pack):
    return json.loads((run_of(pack) / "result.json").read_bytes())


def model_files(pack):
    return sorted(each.name for each in (pack.folder / "model").rglob("*") if each.is_file())


def require_the_runs_text(pack, answers=None):
    """The run shows the new tokens by themselves, and so without a space before the first."""
    [answer] = answers or pack.predict("--text", PROMPT)
    assert (answer["text"].lstrip(), answer["tokens"]) == (record_of(pack)["metrics"]["text"].lstrip(), 6)


def require_only_what_ran(pack):
    size = sum(each.stat().st_size for each in (pack.folder / "model").rglob("*") if each.is_file())
    assert size < record_of(pack)["metrics"]["model_bytes"] + 200_000, model_files(pack)


def require_failure_by_weights(pack, folder):
    """Changes 2% of the largest file's bytes, in its last layers."""
    changed = pack.copy(folder / "changed")
    file = max((changed.folder / "model").rglob("*"), key=lambda each: each.stat().st_size)
    data = np.fromfile(file, np.uint8)
    data[len(data) * 90 // 100 : len(data) * 92 // 100] = 0
    data.tofile(file)
    reason = changed.check()["reason"]
    assert reason.startswith("The answers are wrong: the output logits"), reason
    assert reason.endswith(f"{file.name} has changed since it was packed.")


def refusal(pack, *arguments):
    done = pack.run("predict", *arguments)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1), done.stderr
    return done.stderr


def test_a_pack_gives_the_runs_text_and_fails_by_its_answers(packed, tmp_path):
    assert (packed.check()["passed"], model_files(packed)) == (True, ["model.gguf", "tokenizer.json"])
    require_the_runs_text(packed)
    require_failure_by_weights(packed, tmp_path)

    file = (changed := packed.copy(tmp_path / "swapped")).folder / "model/tokenizer.json"
    words = (tokenizer := json.loads(file.read_bytes()))["model"]["vocab"]
    words["▁of"], words["▁that"] = words["▁that"], words["▁of"]
    file.write_text(json.dumps(tokenizer))
    assert "the examples become other input_ids" in changed.check()["reason"]


@pytest.mark.system
def test_it_runs_in_a_bare_root_on_its_own_libraries(packed, tmp_path):
    (given := tmp_path / "given").mkdir()
    write(given / "prompts.csv", f"id,text\n1,{PROMPT}\n")
    assert packed.in_a_bare_root("check", "--seconds", "0").startswith("Passed")
    require_the_runs_text(packed, [json.loads(packed.in_a_bare_root("predict", "/tmp/given/prompts.csv", given=given))])
    loaded = packed.in_a_bare_root("python", "-c", _LOADED).strip().splitlines()
    assert [str(Path(each).parent) for each in loaded] == ["/tmp/my pack/python/lib"] * 2


@pytest.mark.slow
def test_predict_takes_texts_and_tokens_of_any_length_within_the_context(packed, tmp_path):
    prompts = write(tmp_path / "prompts.txt", f"{PROMPT}\n{'the ' * 400}\n")
    assert packed.run("predict", prompts, "--new-tokens", "9", "--to", tmp_path / "answers.json").returncode == 0
    assert [each["tokens"] for each in json.loads((tmp_path / "answers.json").read_bytes())] == [9, 9]
    assert "exceed the context of 512" in refusal(packed, "--text", "the " * 510)
    assert "no chat template" in refusal(packed, "--text", PROMPT, "--chat")

    example = json.loads((packed.folder / "examples/prompts.json").read_bytes())[0]
    np.savez(file := tmp_path / "tokens.npz", input_ids=[example["tokens"]] * 2)
    assert packed.predict(file) == [{"tokens": example["continued"][:6]}] * 2
    assert "holds tokens" in refusal(packed, file, "--chat")
    np.savez(file, input_ids=[[1, 512]])
    assert "row 1: The prompt is empty, or holds a token that the model lacks" in refusal(packed, file)
    assert packed.run("python", "-c", _FROM_THREADS).returncode == 0


@pytest.mark.slow
def test_a_chat_is_put_into_its_template_and_a_text_ends_at_its_stop(harness, llama, packed, tmp_path):
    shutil.copytree(llama, folder := tmp_path / "chatting")
    write(folder / "chat_template.jinja", "{{ bos_token }}The best {{ messages[0].content }} is")
    example = json.loads((packed.folder / "examples/prompts.json").read_bytes())[0]
    write(folder / "generation_config.json", json.dumps({"eos_token_id": [2, example["continued"][3]]}))
    pack = pack_of(harness, f"model.id={folder}", *FOUR_BITS, *PROMPTED)
    [reply] = pack.predict("--chat", "--text", "way to learn a new language")
    [plain] = pack.predict("--text", "<s>The best way to learn a new language is")
    assert (reply["text"], pack.predict("--text", example["text"])[0]["tokens"]) == (plain["text"], 3)


@pytest.mark.slow
def test_two_packs_are_alike_and_hold_the_users_prompt_only_if_asked(harness, packed, tmp_path):
    def hashes(folder):
        return {each.relative_to(folder): hash_file(each) for each in folder.rglob("*") if each.is_file()}

    assert harness("pack", run_of(packed), "--to", "again").status == 0
    assert hashes(tmp_path / "again") == hashes(packed.folder)
    generated = json.dumps(record_of(packed)["metrics"]["text"])
    private = PROMPT, generated, str(cache_root()), str(ROOT), str(packed.folder.parent)
    assert [files_with(each, packed.folder) for each in private] == [[]] * 5

    assert harness("pack", run_of(packed), "--to", "theirs", "--with-examples").status == 0
    assert "examples/prompts.json" in files_with(PROMPT, tmp_path / "theirs")
    assert files_with(generated, tmp_path / "theirs") == ["record/result.json"]


@pytest.mark.slow
@pytest.mark.linux
def test_another_cpu_or_platform_is_refused(harness, packed, tmp_path):
    needed = json.loads((packed.folder / "pack.json").read_bytes())["instructions"]
    assert "compiled for one kind of CPU" in " ".join((packed.folder / "README.txt").read_text().split())
    older = write(tmp_path / "cpuinfo", f"flags : {' '.join(needed[1:])}\nFeatures : {' '.join(needed[1:])}\n")
    sandbox = conda_prefix("bubblewrap 0.11.*") / "bin/bwrap", "--dev-bind", "/", "/", "--bind", older, "/proc/cpuinfo"
    # Without a model, only a refusal that comes before the loading can name the instruction.
    (copy := packed.copy(tmp_path / "copy")).folder.joinpath("model/model.gguf").unlink()
    for arguments in (["check"], ["predict", "--text", PROMPT]):
        done = copy.run(*arguments, wrapper=sandbox)
        [said] = (done.stdout + done.stderr).splitlines()
        assert (done.returncode, f"for a CPU with {needed[0]}, which this one lacks" in said) == (1, True)

    call = harness("pack", run_of(packed), "--to", "mac", "platform=mac")
    assert (call.status, len(call.stderr.splitlines()), (tmp_path / "mac").exists()) == (1, 1, False)
    assert "is compiled for the CPU that runs it" in call.stderr


@pytest.mark.slow
def test_other_rounding_passes_on_another_cpu_and_a_fault_does_not(packed, tmp_path):
    copy = packed.copy(tmp_path / "elsewhere")
    manifest, code = copy.folder / "pack.json", copy.folder / "inference.py"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"cpu": "another"}))
    code.write_text(code.read_text().replace('"f16"', '"q8_0"'))
    found = copy.check()
    assert (found["passed"], found["errors"]["output logits"]["error"] > 1e-3) == (True, True)
    require_failure_by_weights(copy, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("has_reference", [False, True])
def test_a_users_gguf_file_in_a_batch_with_options(harness, llama, packed, tmp_path, has_reference):
    shutil.copy(packed.folder / "model/model.gguf", tmp_path / "mine.gguf")
    keys = "model.path=mine.gguf", "batch=2", "framework.options.cache_type=q8_0"
    pack = pack_of(harness, *keys, *[f"model.reference={llama}"] * has_reference, *PROMPTED)
    assert 'settings["cache_type"] = "q8_0"' in (pack.folder / "inference.py").read_text()
    require_the_runs_text(pack)
    require_only_what_ran(pack)


@pytest.mark.slow
def test_a_gguf_file_whose_tokenizer_cannot_be_read_needs_its_original(harness, llama, packed, tmp_path):
    # Without its scores, transformers can't make the merges. llama.cpp takes them for zeros.
    data = (packed.folder / "model/model.gguf").read_bytes().replace(b"tokenizer.ggml.scores", b"tokenizer.ggml.scorez")
    (tmp_path / "mine.gguf").write_bytes(data)
    refused = harness("pack", harness("model.path=mine.gguf", *PROMPTED[2:]).folders[-1], "--to", "pack")
    assert (refused.status, "in model.reference" in refused.stderr) == (2, True)
    require_the_runs_text(pack_of(harness, "model.path=mine.gguf", f"model.reference={llama}", *PROMPTED))


@pytest.mark.parametrize(
    "keys",
    [
        pytest.param("framework=onnxruntime dtype=int4", marks=pytest.mark.thorough),
        pytest.param("framework=onnxruntime dtype=float32 batch=2", marks=pytest.mark.slow),
        pytest.param("framework=openvino dtype=int4 batch=2", marks=pytest.mark.slow),
        pytest.param("framework=openvino dtype=bfloat16", marks=pytest.mark.slow),
        pytest.param("framework=mlx dtype=int4 batch=2", marks=pytest.mark.slow),
        pytest.param("framework=mlx dtype=bfloat16", marks=pytest.mark.slow),
    ],
)
def test_a_runtime_is_packed_by_its_own_code(harness, llama, tmp_path, keys):
    pack = pack_of(harness, f"model.id={llama}", *keys.split(), *PROMPTED)
    assert "harness" not in (pack.folder / "inference.py").read_text()
    require_the_runs_text(pack)
    require_only_what_ran(pack)
    require_failure_by_weights(pack, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["onnxruntime", "openvino"])
def test_an_export_without_a_tokenizer_takes_tokens(harness, tmp_path, tmp_path_factory, framework):
    save_language_model(models_python(tmp_path_factory.mktemp("python")), folder := tmp_path / "gpt2")
    np.savez(tokens := tmp_path / "theirs.npz", input_ids=np.arange(20, 31).reshape(1, 11))
    keys = f"model.id={folder}", f"model.input={tokens}", f"framework={framework}", "dtype=int8"
    pack = pack_of(harness, *keys, "workload=generate", *PROMPTED[2:])
    assert len(pack.predict(tokens)[0]["tokens"]) == 6
    assert "20, 21, 22" not in (pack.folder / "examples/prompts.json").read_text()
    assert "takes only arrays" in refusal(pack, write(tmp_path / "prompts.txt", PROMPT))
    code = (pack.folder / "inference.py").read_text()
    assert (code.count("def decode_"), "def decode_by_copies" in code, pack.check()["passed"]) == (1, True, True)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["llama_cpp", "onnxruntime", "openvino", "mlx"])
def test_an_adapter_of_the_users_own_is_packed(harness, llama, tmp_path, framework):
    adapter = shutil.copy(ROOT / "recipes" / framework / "adapter.py", tmp_path / "mine.py")
    keys = f"framework={framework}", f"framework.adapter={adapter}", "dtype=int4", "batch=2"
    pack = pack_of(harness, f"model.id={llama}", *keys, *PROMPTED)
    require_the_runs_text(pack)
    require_only_what_ran(pack)
    assert files_with(PROMPT, pack.folder) == []


@pytest.mark.slow
@pytest.mark.linux
def test_mlx_is_packed_for_apple_silicon(harness, llama):
    pack = pack_of(harness, f"model.id={llama}", "framework=mlx", "dtype=int4", *PROMPTED, flags=["platform=mac"])
    command = [harness.python, "-m", "fixers", "check", pack.folder, "--self-contained"]
    assert subprocess.run(command, capture_output=True, timeout=600).returncode == 0
    assert any(pack.folder.rglob("mlx.metallib"))


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["llama_cpp", "onnxruntime", "openvino", "mlx"])
def test_the_lines_that_tune_prints_run_as_they_are(harness, plan, llama, framework):
    keys = f"model.id={llama}", f"framework={framework}", "dtype=int4", *PROMPTED
    call = harness(*keys)
    lines = code_of(*plan(*keys), RecordParser().parse((call.folders[0] / "result.json").read_bytes()))
    use = (
        "import numpy",
        "start, advance = make_decoder(2, 8)",
        "start()",
        "print(advance(numpy.eye(2, dtype=int), 0).shape)",
    )
    python = f"{call.records[-1]['environment']['path']}/bin/python"
    done = subprocess.run([python, "-I", "-c", "\n".join([*lines, *use])], capture_output=True, text=True, timeout=600)
    assert done.stdout == "(2, 512)\n", done.stderr
