"""Language models: real prompts, the two checks, the loss, and GGUF files of the user's."""

import json
import math
import shutil
import subprocess

import numpy as np
import pytest

from harness.models.sources.tokens import SHIPPED_TEXT
from tests.calls import ADAPTERS, BRIEF, Harness, write
from tests.support.gguf_faults import spoil
from tests.support.language import GENERATING, UNSCORED, models_python

pytestmark = pytest.mark.xdist_group("hub")
PROMPT = 'The ferry, he said, ${costs} "little"\n'
ONE_PASSAGE = "workload.scored_tokens=256"
# What a user's own script gets: the prompt's length, the greedy text, and the perplexity of the first passage.
_BY_TRANSFORMERS = """
import json, sys, torch, transformers
folder, prompt, text = sys.argv[1:]
tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
tokens = tokenizer(prompt, return_tensors="pt").input_ids
new = model.generate(tokens, max_new_tokens=6, do_sample=False, eos_token_id=None)[0, tokens.shape[1]:]
passage = tokenizer(open(text).read(), return_tensors="pt").input_ids[:, :256]
labels = passage.masked_fill(torch.arange(256) <= 128, -100)
print(json.dumps([tokens.shape[1], tokenizer.decode(new), model(passage, labels=labels).loss.exp().item()]))
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    return models_python(tmp_path_factory.mktemp("python"))


@pytest.fixture(scope="module")
def four_bits(llama, tmp_path_factory):
    """The record of the tiny model in four bits, which names its GGUF file."""
    harness = Harness(tmp_path_factory.mktemp("gguf"))
    return harness(f"model.id={llama}", "framework=llama_cpp", "dtype=int4", *GENERATING, ONE_PASSAGE).record


def test_a_prompt_gives_the_text_and_the_perplexity_that_transformers_does(harness, llama, python):
    asked = f"model.id={llama}", "framework=torch", f"workload.prompt={PROMPT}", "workload.new_tokens=6"
    record = harness(*asked, ONE_PASSAGE, *BRIEF).record
    command = [python, "-c", _BY_TRANSFORMERS, llama, PROMPT, SHIPPED_TEXT]
    printed = subprocess.check_output(command, env={"HF_HUB_OFFLINE": "1", "USER": "test"}, timeout=300)
    length, text, perplexity = json.loads(printed)
    assert (record["correctness"]["passed"], record["request"]["params"]["workload.prompt"]) == (True, PROMPT)
    assert (record["model"]["input_shape"], record["metrics"]["text"]) == ([1, length], text)
    quality = record["quality"]
    assert quality["perplexity"] == pytest.approx(perplexity, rel=1e-4)
    assert (quality["examples"], quality["agreement"], quality["kl"] < 1e-9) == (127, 1, True)


def test_four_bits_pass_against_their_own_weights_and_lose_against_the_original(four_bits):
    checks, quality = four_bits["correctness"]["outputs"], four_bits["quality"]
    assert {(each["passed"], each["against"]) for each in checks.values()} == {(True, "dequantised weights")}
    assert checks.keys() == {"logits", "logits_on_text"}
    assert 1e-3 < quality["interval"][0] < quality["loss"] == pytest.approx(math.expm1(quality["kl"]))
    assert quality["agreement_interval"][0] < quality["agreement"] < quality["agreement_interval"][1] < 1


@pytest.mark.thorough
def test_a_gguf_file_alone_is_checked_and_its_loss_is_unknown(harness, four_bits):
    call = harness(f"model.path={four_bits['metrics']['model_file']}", *GENERATING[1:], ONE_PASSAGE)
    record = call.record
    assert (record["request"]["framework"], record["request"]["dtype"]) == ("llama_cpp", "int4")
    assert (record["correctness"]["passed"], record["quality"]["loss"]) == (True, None)
    assert record["quality"]["perplexity"] == pytest.approx(four_bits["quality"]["perplexity"], rel=0.05)
    assert "model.reference" in call.stdout


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("rope_base=10000", "logits"),
        pytest.param("zero_a_fifth=blk.0.attn_q.weight", "attn_q.weight differs", marks=pytest.mark.slow),
        pytest.param("misspell", "spells 1 of its tokens otherwise", marks=pytest.mark.slow),
        pytest.param(
            "swap=blk.0.ffn_up.weight,blk.1.ffn_up.weight", "ffn_up.weight differs", marks=pytest.mark.thorough
        ),
    ],
)
def test_a_fault_in_a_file_is_wrong_at_four_bits(harness, llama, python, four_bits, tmp_path, fault, words):
    file = spoil(python, fault, four_bits["metrics"]["model_file"], tmp_path / "spoiled.gguf")
    record = harness(f"model.path={file}", f"model.reference={llama}", *GENERATING, ONE_PASSAGE).record
    assert record["status"] == "wrong"
    assert words in record["reason"]


@pytest.mark.thorough
def test_with_its_original_a_file_has_the_loss_of_the_hub_model_and_a_limit_holds(harness, llama, four_bits):
    asked = f"model.path={four_bits['metrics']['model_file']}", f"model.reference={llama}", *GENERATING, ONE_PASSAGE
    record = harness(*asked, "limits.quality_loss=0.1%").record
    assert record["quality"]["loss"] == pytest.approx(four_bits["quality"]["loss"], rel=0.05)
    assert (record["status"], record["correctness"]["passed"]) == ("wrong", True)
    assert "on 127 scored tokens" in record["reason"]


@pytest.mark.thorough
def test_a_quantised_file_is_no_original(harness, four_bits):
    file = four_bits["metrics"]["model_file"]
    assert "is quantised itself" in harness(f"model.path={file}", f"model.reference={file}", *GENERATING).stderr


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["llama_cpp", "onnxruntime", "openvino"])
def test_healthy_runs_pass_on_three_seeds(harness, llama, framework):
    asked = f"model.id={llama}", f"framework={framework}", "dtype=float32,int4", "seed=0,1,2"
    call = harness(*asked, *GENERATING, ONE_PASSAGE)
    assert [record["correctness"]["passed"] for record in call.records] == [True] * 6


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["onnxruntime", "openvino"])
def test_a_position_that_is_off_by_one_is_wrong_at_four_bits(harness, llama, framework):
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", f"framework.env.FRAMEWORK={framework}"
    asked = f"model.id={llama}", f"framework={framework}", "dtype=int4", *GENERATING, ONE_PASSAGE
    assert harness(*asked, *faulty, "framework.env.FAULT=position_off_by_one").statuses == ["wrong"]


@pytest.mark.slow
def test_a_wrong_rope_base_in_a_trained_model_is_wrong(harness, python, tmp_path):
    name, asked = "HuggingFaceTB/SmolLM2-135M-Instruct", ("workload=generate", ONE_PASSAGE, *BRIEF)
    sound = harness(f"model.id={name}", "framework=llama_cpp", "framework.options.quant=Q4_0", *asked).record
    file = spoil(python, "rope_base=50000", sound["metrics"]["model_file"], tmp_path / "spoiled.gguf")
    call = harness(f"model.path={file}", f"model.reference={name}", *asked)
    assert [record["correctness"]["passed"] for record in call.records] == [True, False]


@pytest.mark.thorough
@pytest.mark.parametrize(("kept", "words"), [(0.9, "is cut short"), (0.001, "is cut short"), (0, "is no GGUF file")])
def test_a_cut_file_gets_one_message(harness, four_bits, tmp_path, kept, words):
    with shutil.copyfile(four_bits["metrics"]["model_file"], tmp_path / "cut.gguf").open("r+b") as file:
        file.truncate(int(kept * four_bits["metrics"]["model_bytes"]))
    call = harness("model.path=cut.gguf")
    assert (call.status, call.records) == (2, [])
    assert words in call.stderr.splitlines()[-1]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["workload.prompt=Hello", "workload.prompt_tokens=9"], "Keep one of them"),
        (["model.input=short.txt"], "the loss takes at least 16"),
        (["workload.prompt_tokens=500"], "has a context of 512 tokens"),
    ],
)
def test_a_mistake_gets_one_message(harness, llama, tmp_path, arguments, words):
    write(tmp_path / "short.txt", "Hello")
    call = harness(f"model.id={llama}", "workload=generate", *arguments)
    assert (call.status, call.records) == (2, [])
    assert words in call.stderr.splitlines()[-1]


@pytest.mark.thorough
def test_prompts_as_tokens_have_their_own_length(harness, llama, tmp_path):
    np.savez(tmp_path / "prompts.npz", input_ids=np.arange(22).reshape(2, 11))
    asked = f"model.id={llama}", "framework=torch", "workload=generate", "model.input=prompts.npz", UNSCORED, *BRIEF
    record = harness(*asked).record
    assert (record["metrics"]["prompt_tokens"], record["correctness"]["examples"]) == (11, 2)
