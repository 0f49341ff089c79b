"""Language models on ONNX Runtime and OpenVINO: the builder's graph, the export behind it, and their few bits."""

import json
import shutil
from pathlib import Path

import pytest

from harness.models.sources.model_builder import ARCHITECTURES
from harness.system.locations import RECIPES
from tests.calls import ADAPTERS, write
from tests.support.hub import save_language_model
from tests.support.language import GENERATING, UNSCORED, models_python, tiny_llama

pytestmark = pytest.mark.xdist_group("hub")
_SAVING = """
import sys, torch, transformers
torch.manual_seed(0)
sizes = dict(
    vocab_size=300, hidden_size=64, intermediate_size=96, num_hidden_layers=2, num_attention_heads=2,
    num_key_value_heads=1, head_dim=32, max_position_embeddings=64, initializer_range=0.15, pad_token_id=0,
)
for name, further in {models!r}.items():
    model = getattr(transformers, name + "ForCausalLM")
    module = model(model.config_class(**sizes | further))
    for each in module.parameters():
        each.data += 0.1 * torch.randn_like(each) * (each.ndim == 1)
    module.to(torch.bfloat16).save_pretrained(sys.argv[1] + "/" + name)
"""
_AS_FOR_CUDA = f"""
import dataclasses
from harness.worker.importing import import_file

class Pretending(import_file("shipped", {str(RECIPES / "onnxruntime/adapter.py")!r}).ADAPTER):
    def convert(self, model, folder):
        self.job = dataclasses.replace(self.job, device="cuda")
        super().convert(model, folder)

ADAPTER = Pretending
"""
_WINDOW = {"sliding_window": 4}
_MIXED = {**_WINDOW, "layer_types": ["sliding_attention", "full_attention"]}
_FURTHER = {
    "Gemma2": _MIXED,
    "Granite": {"embedding_multiplier": 2.0, "residual_multiplier": 0.5, "logits_scaling": 3.0},
    "Mistral": _WINDOW,
    "Phi3": {**_WINDOW, "original_max_position_embeddings": 64},
    "Qwen2": {**_MIXED, "use_sliding_window": True},
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    return f"model.id={tiny_llama(tmp_path_factory)}"


def save_models(folder, models):
    save_language_model(models_python(folder), folder, _SAVING.format(models=models))
    return [folder / name for name in models]


def verdicts(call):
    return [(each["effective"]["dtype"], each["correctness"]["passed"]) for each in call.records]


def test_onnx_runtime_runs_the_builders_graph_in_floats_and_in_four_bits(harness, llama):
    call = harness(llama, "framework=onnxruntime", "dtype=float32,int4", "batch=2", *GENERATING, UNSCORED)
    assert verdicts(call) == [("float32", True), ("int4", True)]
    floats, narrow = (each["metrics"] for each in call.records)
    assert [each["model"]["conversions"] for each in call.records] == [["genai_builder", "convert"]] * 2
    # Each block of 32 has a scale in float32, and the tied embedding is stored once.
    assert (floats["bits_per_weight"], round(narrow["bits_per_weight"], 1)) == (32, 5)
    assert 5 / 32 < narrow["model_bytes"] / floats["model_bytes"] < 0.2
    assert call.records[1]["correctness"]["against"] == "dequantised weights"


@pytest.mark.thorough
def test_a_position_that_is_off_by_one_is_wrong(harness, llama):
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FAULT=position_off_by_one"
    for name in ("onnxruntime", "openvino"):
        call = harness(llama, f"framework={name}", *faulty, f"framework.env.FRAMEWORK={name}", *GENERATING, UNSCORED)
        assert (call.statuses[-1], call.records[-1]["model"]["conversions"][0]) == ("wrong", "genai_builder")


@pytest.mark.thorough
def test_openvino_keeps_its_cache_as_state_and_its_weights_in_sixteen_bits(harness, llama):
    call = harness(llama, "framework=openvino", "dtype=float32,bfloat16", "batch=2", *GENERATING, UNSCORED)
    assert verdicts(call) == [("float32", True), ("bfloat16", True)]
    floats, narrow = (each["metrics"] for each in call.records)
    assert [round(each["bits_per_weight"]) for each in (floats, narrow)] == [32, 16]
    assert 0.5 < narrow["model_bytes"] / floats["model_bytes"] < 0.55
    assert 'type="ReadValue"' in Path(narrow["model_file"]).read_text()


@pytest.mark.parametrize(
    "framework",
    [pytest.param("onnxruntime", marks=pytest.mark.thorough), pytest.param("openvino", marks=pytest.mark.slow)],
)
def test_kept_layers_stay_in_floats(harness, llama, framework):
    asked = llama, f"framework={framework}", "dtype=int8", *GENERATING, UNSCORED
    harness(*asked)
    call = harness(*asked, "dtype.keep=[model.layers.0.mlp.*]")
    assert verdicts(call)[-1] == ("int8", True)
    # That block has 30% of the weights.
    assert 15 < call.records[-1]["metrics"]["bits_per_weight"] < 16.5


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["onnxruntime", "openvino"])
def test_each_method_passes_and_fewer_bits_lose_more(harness, llama, framework):
    asked = llama, f"framework={framework}", *GENERATING, "workload.scored_tokens=256"
    call = harness(*asked, "dtype=int8,int4")
    assert verdicts(call) == [("int8", True), ("int4", True)]
    wide, narrow = (each["quality"]["kl"] for each in call.records)
    assert 0 < 10 * wide < narrow
    other = "dynamic" if framework == "onnxruntime" else "weights"
    assert harness(*asked, "dtype=int8", f"dtype.method={other}").statuses[-1] == "ok"


@pytest.mark.slow
def test_an_architecture_that_the_builder_lacks_is_exported_and_quantised(harness, tmp_path, tmp_path_factory):
    save_language_model(models_python(tmp_path_factory.mktemp("python")), folder := tmp_path / "gpt2")
    asked = f"model.id={folder}", "framework=onnxruntime,openvino", "dtype=int8,int4"
    call = harness(*asked, *GENERATING, UNSCORED)
    assert verdicts(call) == [("int8", True), ("int4", True)] * 2
    assert {(each["model"]["conversions"][0], each["correctness"]["against"]) for each in call.records} == {
        ("export", "dequantised weights")
    }


@pytest.mark.slow
def test_a_builder_that_fails_leaves_the_export(harness, llama, tmp_path):
    folder = shutil.copytree(llama.partition("=")[2], tmp_path / "scaled")
    config = json.loads((folder / "config.json").read_text())
    config["rope_parameters"] |= {"rope_type": "linear", "factor": 2.0}
    (folder / "config.json").write_text(json.dumps(config))
    record = harness(f"model.id={folder}", "framework=onnxruntime", *GENERATING, UNSCORED).record
    assert (record["correctness"]["passed"], record["model"]["conversions"][0]) == (True, "export")
    assert "RoPE of the kind linear" in record["metrics"]["graph"]


@pytest.mark.slow
def test_the_first_release_for_the_builders_graph_runs_it_and_an_older_one_gets_the_export(harness, llama):
    call = harness(
        llama, "framework=onnxruntime", "framework.version=1.16.3,1.23.2", "dtype=int8", *GENERATING, UNSCORED
    )
    assert call.statuses == ["ok", "ok"]
    assert [each["model"]["conversions"][0] for each in call.records] == ["export", "genai_builder"]


@pytest.mark.slow
def test_each_listed_architecture_is_built_rightly(harness, tmp_path):
    folders = save_models(tmp_path, {name: _FURTHER.get(name, {}) for name in ARCHITECTURES})
    for folder in folders:
        call = harness(f"model.id={folder}", "framework=onnxruntime,openvino", *GENERATING, UNSCORED)
        assert verdicts(call)[-2:] == [("float32", True)] * 2, folder.name
        assert call.records[-2]["model"]["conversions"][0] == "genai_builder", folder.name


@pytest.mark.slow
def test_the_four_bit_file_for_cuda_computes_in_float16(harness, llama, tmp_path):
    adapter = f"framework.adapter={write(tmp_path / 'adapter.py', _AS_FOR_CUDA)}"
    call = harness(llama, "framework=onnxruntime", adapter, "dtype=int4", *GENERATING, UNSCORED)
    assert verdicts(call) == [("int4", True)]
    # Its scales have 16 bits too.
    assert round(call.record["metrics"]["bits_per_weight"], 1) == 4.5
