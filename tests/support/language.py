"""A tiny Llama with a tokenizer of its own, which every runtime takes. It is wide enough for llama.cpp's K types."""

import filelock

from harness.models.sources.tokens import SHIPPED_TEXT
from harness.system.hashing import hash_data
from harness.system.locations import cache_root
from tests.calls import BRIEF, Harness
from tests.support.hub import save_language_model
from tests.support.real_data import TRANSFORMERS

GENERATING = "workload=generate", "workload.prompt_tokens=7", "workload.new_tokens=6", "threads=1", *BRIEF
UNSCORED = "workload.scored_tokens=0"
_SAVING = f"""
import sys, sentencepiece, torch, transformers
folder = sys.argv[1]
sentencepiece.SentencePieceTrainer.train(
    input={str(SHIPPED_TEXT)!r}, model_prefix=folder + "/tokenizer", model_type="bpe", vocab_size=512,
    byte_fallback=True, normalization_rule_name="identity", num_threads=1, minloglevel=2,
)
transformers.LlamaTokenizer.from_pretrained(folder, add_bos_token=True).save_pretrained(folder)
torch.manual_seed(0)
config = transformers.LlamaConfig(
    vocab_size=512, hidden_size=256, intermediate_size=512, num_hidden_layers=2, num_attention_heads=4,
    num_key_value_heads=2, max_position_embeddings=512, initializer_range=0.07, tie_word_embeddings=True,
    rope_parameters=dict(rope_type="default", rope_theta=100000.0),
)
transformers.LlamaForCausalLM(config).to(torch.bfloat16).save_pretrained(folder)
"""


def models_python(folder):
    """Returns the Python of the environment that reads hub models."""
    call = Harness(folder)("framework=torch", TRANSFORMERS, "model=tiny", *BRIEF)
    return f"{call.records[-1]['environment']['path']}/bin/python"


def tiny_llama(tmp_path_factory):
    """Returns its folder, which is the same for all tests, so that they share its conversions. Don't edit it."""
    folder = cache_root().with_name("rigbench-tests") / hash_data(_SAVING)[:12] / "tiny-llama"
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not (folder / "model.safetensors").exists():
            save_language_model(models_python(tmp_path_factory.mktemp("llama")), folder, _SAVING)
    return folder
