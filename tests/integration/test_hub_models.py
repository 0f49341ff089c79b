"""model=hub and workload=generate: a small language model on a server of our own, and published models."""

import json
import os
import shutil

import pytest

from harness.system.locations import RECIPES, cache_root
from tests.calls import ADAPTERS, BRIEF, Harness, write
from tests.onnx_models import small_classifier
from tests.support.hub import COMMIT, save_language_model, save_translator, serving
from tests.support.real_data import TRANSFORMERS

pytestmark = pytest.mark.xdist_group("hub")
GENERATING = "workload=generate", "workload.prompt_tokens=7", "workload.new_tokens=6", "batch=3", *BRIEF


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hub")
    environment = Harness(folder)("framework=torch", TRANSFORMERS, "model=tiny", *BRIEF).record["environment"]["path"]
    save_language_model(f"{environment}/bin/python", folder / "small")
    return folder / "small"


@pytest.fixture
def hub(small, tmp_path, monkeypatch):
    """Its names are new for each test, since the cache remembers their commits."""
    owner = f"test-{os.urandom(4).hex()}"
    with serving({f"{owner}/small": small, f"{owner}/gated": None}) as server:
        server.owner = owner
        monkeypatch.setenv("HF_ENDPOINT", server.address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield server
    for pin in (cache_root() / "locks/hub").glob(f"*{owner}*"):
        pin.unlink()


def passed(call):
    return [record["correctness"]["passed"] for record in call.records]


def test_it_is_pinned_and_needs_no_network_again(harness, hub):
    model = f"model.id={hub.owner}/small", "framework=torch", "model.dims.sequence_length=8", *BRIEF
    first = harness(*model)
    request = first.record["request"]
    assert (request["model"], request["params"]["model.revision"], passed(first)) == ("small", COMMIT, [True])
    assert "Downloading" in first.stderr
    assert not any("pickle" in path for path in hub.requests)
    hub.head, hub.requests[:] = "1" * 40, []
    assert harness(*model, "resume=true").record["point_id"] == first.record["point_id"]
    assert hub.requests == []
    assert f"model.id={hub.owner}/small model.revision={COMMIT}" in harness("report", "--json").stdout


@pytest.mark.thorough
def test_the_answer_says_that_only_an_encoder_ran(harness, tmp_path):
    environment = harness("framework=torch", TRANSFORMERS, "model=tiny", *BRIEF).record["environment"]["path"]
    save_translator(f"{environment}/bin/python", tmp_path / "translator")
    call = harness("model.id=./translator", "framework=torch", "model.dims.sequence_length=8", *BRIEF)
    assert (call.records[-1]["model"]["part"], passed(call)[-1]) == ("encoder", True)
    assert "Only the encoder of translator ran." in call.stdout


@pytest.mark.thorough
def test_one_export_serves_every_length_and_framework(harness, small):
    call = harness(
        f"model.id={small}", "framework=onnxruntime,jax", "model.dims.sequence_length=5,40", "batch=3", *BRIEF
    )
    assert passed(call) == [True] * 4
    assert {record["correctness"]["against"] for record in call.records} == {"module"}
    assert call.stderr.count("Exporting") == 1


def test_it_generates_on_three_frameworks(harness, small):
    call = harness(f"model.id={small}", "framework=torch,onnxruntime,openvino", *GENERATING)
    assert passed(call) == [True] * 3
    for record in call.records:
        metrics = record["metrics"]
        parts = metrics["first_token_s"], 3 * 5 / metrics["tokens_per_s"]
        # Both lie within the step, and the medians of two steps add up. Noise can only widen the gap.
        assert 0 < min(parts) < sum(parts) <= record["timings"]["median_s"]
    assert "tokens/s" in call.stdout


NOTING_LOGITS = """
from harness.worker.importing import import_file

class Noting(import_file("shipped", {adapter!r}).ADAPTER):
    def decoder(self, batch, length):
        self.made = super().decoder(batch, length)
        return self.made

    def metrics(self):
        import numpy
        self.made.start()
        return dict(logits=str(self.made.advance(numpy.ones((1, 2), "int64"), 0).dtype))

ADAPTER = Noting
"""


@pytest.mark.thorough
def test_pytorchs_float16_logits_reach_numpy_as_float32(harness, small, tmp_path):
    noting = write(tmp_path / "noting.py", NOTING_LOGITS.format(adapter=str(RECIPES / "torch/adapter.py")))
    call = harness(f"model.id={small}", "framework=torch", f"framework.adapter={noting}", "dtype=float16", *GENERATING)
    assert (passed(call), call.record["effective"]["dtype"]) == ([True], "float16")
    assert call.record["metrics"]["logits"] == "float32"


@pytest.mark.thorough
def test_a_position_that_is_off_by_one_is_wrong(harness, small):
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FRAMEWORK=onnxruntime"
    call = harness(f"model.id={small}", *faulty, "framework.env.FAULT=position_off_by_one", *GENERATING)
    assert call.statuses == ["wrong"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["model.id={owner}/absent"], "There is no model"),
        (["model.id={owner}/gated"], "is gated. Accept its terms"),
        (["model.id={owner}/small", "model.revision=v9"], "has no revision 'v9'"),
        (["model.id={small}", "workload=generate", "workload.prompt_tokens=40"], "has a context of 48 tokens"),
        (["model.id={small}", "model.dims.sequence_length=49"], "takes from 1 to 48"),
        (["model.id={small}", "model.dims.seq_length=4"], "Did you mean 'sequence_length'"),
        (["model=hub"], "model.id=ORG/NAME"),
        (["model={owner}/small"], "Write model.id="),
    ],
)
def test_a_mistake_gets_one_message(harness, hub, small, arguments, words):
    call = harness(*(each.format(owner=hub.owner, small=small) for each in arguments))
    assert (call.status, call.records) == (2, [])
    assert words in call.stderr.splitlines()[-1]


def test_without_a_network_the_first_run_says_so(harness, tmp_path, closed_port):
    call = harness("model.id=some/model", env={"HF_ENDPOINT": closed_port, "HF_HOME": tmp_path})
    assert (call.status, len(call.stderr.splitlines())) == (2, 2)
    assert "The first run needs the network" in call.stderr


def copy_of(small, folder):
    return shutil.copytree(small, folder / "copy")


def test_pickles_are_not_loaded_unasked(harness, small, tmp_path):
    folder = copy_of(small, tmp_path)
    (folder / "model.safetensors").unlink()
    (folder / "weights.pickle").rename(folder / "pytorch_model.bin")
    assert "model.allow_pickles=true" in harness(f"model.id={folder}").stderr


def with_its_own_code(small, tmp_path):
    folder, mark = copy_of(small, tmp_path), tmp_path / "ran"
    code = f"""
import pathlib, transformers
pathlib.Path({str(mark)!r}).touch()
class Config(transformers.GPT2Config): model_type = "mine"
class Model(transformers.GPT2LMHeadModel): config_class = Config
"""
    write(folder / "mine.py", code)
    own = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config", "AutoModelForCausalLM": "mine.Model"}}
    write(folder / "config.json", json.dumps(json.loads((folder / "config.json").read_text()) | own))
    return folder, mark


def test_its_own_code_does_not_run_unasked(harness, small, tmp_path):
    folder, mark = with_its_own_code(small, tmp_path)
    assert "model.trust_remote_code=true" in harness(f"model.id={folder}").stderr
    assert not mark.exists()


@pytest.mark.thorough
def test_code_and_pickles_run_when_asked_for_and_a_replay_tells(harness, small, tmp_path):
    folder, mark = with_its_own_code(small, tmp_path)
    (folder / "model.safetensors").unlink()
    (folder / "weights.pickle").rename(folder / "pytorch_model.bin")
    trust = "model.trust_remote_code=true", "model.allow_pickles=true"
    call = harness(f"model.id={folder}", "framework=torch", *trust, *BRIEF, env={"HF_HOME": tmp_path})
    assert (passed(call), mark.exists()) == ([True], True)
    told = harness("replay", call.folders[0], "--dry-run").stdout
    assert "the code that comes with" in told
    assert "the pickled weights" in told


@pytest.mark.thorough
def test_generating_compiled_and_in_small_dtypes(harness, small):
    harness(f"model.id={small}", "framework=torch", "framework.options.compile=true", *GENERATING)
    harness(f"model.id={small}", "framework=torch", "dtype=bfloat16", "dtype.mixed=false,true", *GENERATING)
    call = harness(f"model.id={small}", "framework=onnxruntime,openvino", "dtype=int8", *GENERATING)
    assert passed(call) == [True] * 5
    assert not any(record["metrics"].get("recompilations") for record in call.records)


@pytest.mark.thorough
def test_minilm_side_by_side(harness):
    call = harness(
        "model.id=sentence-transformers/all-MiniLM-L6-v2",
        "framework=onnxruntime,torch,openvino,jax",
        "model.dims.sequence_length=16,128",
        "measure.percentile=95",
        "measure.max_time=0.1",
    )
    assert passed(call) == [True] * 8
    assert all(record["timings"]["p95_s"] for record in call.records)


@pytest.mark.slow
def test_the_export_loads_on_old_runtimes(harness):
    call = harness("model.id=sentence-transformers/all-MiniLM-L6-v2", "framework.version=1.14,1.16", *BRIEF)
    assert passed(call) == [True] * 2


@pytest.mark.slow
@pytest.mark.parametrize("name", ["timm/resnet18.a1_in1k", "google/vit-base-patch16-224", "openai/whisper-tiny"])
def test_encoders_of_images_and_speech(harness, name):
    assert passed(harness(f"model.id={name}", "framework=onnxruntime,torch,openvino", *BRIEF)) == [True] * 3


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "frameworks"),
    [("distilbert/distilgpt2", "torch,onnxruntime,openvino"), ("HuggingFaceTB/SmolLM2-135M-Instruct", "torch")],
)
def test_published_language_models(harness, name, frameworks):
    asked = f"model.id={name}", "workload=generate", *BRIEF
    assert set(passed(harness(*asked, f"framework={frameworks}"))) == {True}
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", "framework.env.FRAMEWORK=torch"
    call = harness(*asked, "framework=torch", *faulty, "framework.env.FAULT=position_off_by_one")
    assert call.statuses[-1] == "wrong"


@pytest.mark.slow
def test_generation_has_a_profile_on_three_frameworks(harness):
    job = ("framework=torch,onnxruntime,openvino", "model.id=distilbert/distilgpt2", "threads=1", "profile=true")
    shares = [record["profile"]["accounted_share"] for record in harness(*job, *GENERATING).records]
    assert len(shares) == 3
    assert all(0.5 < share < 1.05 for share in shares), shares


def test_a_file_in_a_repository_is_downloaded_with_its_weights_and_pinned(harness, hub, tmp_path):
    (tmp_path / "served/onnx").mkdir(parents=True)
    sketch, output = small_classifier()
    sketch.save(output, tmp_path / "served/onnx/m.onnx", save_as_external_data=True, location="m.onnx_data")
    hub.repositories[name := f"{hub.owner}/files"] = tmp_path / "served"
    call = harness(f"model.id={name}", "model.file=onnx/m.onnx", *BRIEF)
    assert (passed(call), call.record["request"]["params"]["model.revision"]) == ([True], COMMIT)
    assert len({each["point_id"] for each in harness("replay", call.folders[0]).records}) == 1
    assert "has no file m.onnx" in harness(f"model.id={name}", "model.file=m.onnx").stderr
    assert "no file inside a repository" in harness(f"model.id={name}", "model.file=../m.onnx").stderr


@pytest.mark.thorough
def test_code_in_another_repository_is_fetched_and_pinned(harness, hub, small, tmp_path):
    folder, mark = with_its_own_code(small, tmp_path)
    write(tmp_path / "code/mine.py", "from .parts import Config, Model\n")
    (folder / "mine.py").rename(tmp_path / "code/parts.py")
    hub.repositories[name := f"{hub.owner}/code"] = tmp_path / "code"
    write(folder / "config.json", (folder / "config.json").read_text().replace('"mine.', f'"{name}--mine.'))
    job = (
        f"model.id={folder}",
        "model.trust_remote_code=true",
        "framework=torch",
        "model.dims.sequence_length=4",
        *BRIEF,
    )
    record = harness(*job).record
    assert (record["correctness"]["passed"], mark.exists()) == (True, True)
    assert record["request"]["params"]["model.code_revision"] == COMMIT
    hub.head, hub.requests[:] = "1" * 40, []
    assert (harness(*job, "resume=true").record["point_id"], hub.requests) == (record["point_id"], [])


@pytest.mark.slow
def test_detr_runs_whole_and_gets_its_backbones_package(harness):
    call = harness("model.id=facebook/detr-resnet-50", "framework=onnxruntime,torch", *BRIEF)
    assert passed(call) == [True] * 2
    assert {"logits", "pred_boxes"} <= call.records[0]["correctness"]["outputs"].keys()
