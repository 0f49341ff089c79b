"""A model that can't fit in memory or on disk is refused at once, and a long download or conversion says its needs."""

import json
import os
import shutil

import pytest

from harness import run
from harness.config.spec import ModelSpec
from harness.models.needs import NoDiskError, NoRoomError, require_room_to_convert
from harness.models.sources import hub_repository
from harness.models.sources.hub_files import hub_files
from harness.models.sources.hub_sizes import estimate_parameters
from harness.system import activity, memory
from harness.system.locations import cache_root
from tests.calls import BRIEF, write
from tests.support.hub import serving

GIB = 2**30
LLAMA_405B = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "hidden_act": "silu",
    "hidden_size": 16384,
    "intermediate_size": 53248,
    "num_attention_heads": 128,
    "num_key_value_heads": 8,
    "num_hidden_layers": 126,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
}
# No machine that runs the tests holds this, even in four bits.
HUGE = LLAMA_405B | {"num_hidden_layers": 12600}


def repository(folder, config, claimed_bytes=None):
    write(folder / "config.json", json.dumps(config))
    if claimed_bytes:
        index = {"metadata": {"total_size": claimed_bytes}, "weight_map": {"a": "model-1.safetensors"}}
        write(folder / "model.safetensors.index.json", json.dumps(index))
    write(folder / ("model-1.safetensors" if claimed_bytes else "model.safetensors"), "x" * 3000)
    return folder


@pytest.fixture
def hub(tmp_path, monkeypatch):
    owner = f"test-{os.urandom(4).hex()}"
    with serving({}) as server:
        server.name = f"{owner}/large"
        server.repositories[server.name] = tmp_path / "served"
        monkeypatch.setenv("HF_ENDPOINT", server.address)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
        yield server
    for pin in (cache_root() / "locks/hub").glob(f"*{owner}*"):
        pin.unlink()


@pytest.mark.parametrize(
    ("config", "params", "file_bytes", "billions"),
    [
        (LLAMA_405B, {}, 0, 405.8),
        (LLAMA_405B, {}, 700e9, 350),
        (LLAMA_405B, {"num_hidden_layers": 2}, 812e9, 10.6),
        (LLAMA_405B | {"architectures": ["AlbertModel"], "num_key_value_heads": None}, {}, 2e9, 1),
        ({"architecture": "resnet"}, {}, 4e9, 1),
        ({"architecture": "resnet"}, {"depth": 1}, 4e9, 0),
    ],
)
def test_the_estimate_errs_towards_the_smaller(config, params, file_bytes, billions):
    assert estimate_parameters(config, params, int(file_bytes)) / 1e9 == pytest.approx(billions, abs=0.1)


def test_a_config_that_claims_too_much_ends_its_points_before_the_model_is_read(harness, tmp_path):
    model = f"model.id={repository(tmp_path / 'huge', HUGE)}"
    call = harness(model, "framework=torch", "workload=forward,generate", "dtype=bfloat16")
    assert (call.status, call.statuses, "to see what it takes" in call.stderr) == (1, ["oom"] * 2, False)
    assert {record["reason"].partition(", and the machine has")[0] for record in call.records} == {
        "huge is too large for this machine: its 40,168.9 billion parameters in bfloat16 need 74,820.3 GiB of memory"
    }


def test_it_is_refused_before_its_download(harness, hub, tmp_path):
    repository(tmp_path / "served", HUGE, claimed_bytes=80 * 10**12)
    call = harness(f"model.id={hub.name}", "workload=generate")
    assert (call.statuses, "large is too large for this machine" in call.stderr) == (["oom"], True)
    assert not any(path.endswith(".safetensors") and "model-1" in path for path in hub.requests)


@pytest.mark.parametrize("elsewhere", ["device=cuda", "platform=mac"])
@pytest.mark.linux
def test_for_another_machine_or_a_gpu_only_the_disk_counts(harness, hub, tmp_path, elsewhere):
    repository(tmp_path / "served", HUGE, claimed_bytes=8 * 10**15)
    call = harness(f"model.id={hub.name}", "framework=torch", elsewhere)
    assert call.statuses == ["build_failed"]
    assert "The download of large needs at least 7,450,580.6 GiB of disk" in call.record["reason"]
    assert not any("model-1" in path for path in hub.requests)


@pytest.mark.thorough
def test_the_sweeps_other_dtypes_go_on_and_the_remedy_names_one(tmp_path, monkeypatch):
    # 33.5 million parameters take 128 MiB in float32.
    write(tmp_path / "conf/model/wide.yaml", "shape: [4096]\nlayers: [{dense: 8192}]")
    monkeypatch.setattr(memory, "usable_bytes", lambda: 100 * 2**20)
    monkeypatch.chdir(tmp_path)
    keys = "model=wide", "framework=torch", "dtype=float32,bfloat16", "limits.preparation_memory=4GiB", *BRIEF
    runs = run(*keys, config_dir="conf").set_index("dtype")
    assert dict(runs["status"]) == {"float32": "oom", "bfloat16": "ok"}
    assert runs["reason"]["float32"].endswith(
        "need 128 MiB of memory, and the machine has 100 MiB. Use fewer bits, as with dtype=bfloat16 (64 MiB), "
        "or a smaller model."
    )


def test_a_download_is_measured_first_and_counts_its_bytes(hub, tmp_path, monkeypatch):
    repository(tmp_path / "served", {})
    constants, sizes, counts = hub_repository.constants, [], []
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hf"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1024)
    monkeypatch.setattr(
        constants, "HUGGINGFACE_CO_URL_TEMPLATE", hub.address + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(constants, "ENDPOINT", hub.address)
    monkeypatch.setattr(hub_repository.tqdm, "__exit__", lambda *_: counts.append(activity.done_so_far()), False)
    hub_files(ModelSpec(name="hub", id=hub.name), print, sizes.append)
    assert [(each.file_bytes, each.missing_bytes) for each in sizes] == [(3000, 3000), (3000, 0)]
    assert counts == ["2 bytes", "3 KiB"]


def test_a_long_conversion_says_what_it_needs_or_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "usable_bytes", lambda: 16 * GIB)
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: shutil._ntuple_diskusage(0, 0, 20 * GIB))
    said = []
    require_room_to_convert(1000, "int4", tmp_path, said.append)
    require_room_to_convert(GIB, "int4", tmp_path, said.append, holds="float32")
    assert said == ["Writing the model in int4 takes at least 512 MiB of disk and 4,608 MiB of memory"]
    with pytest.raises(NoRoomError, match=r"at least 32\.0 GiB of memory, and this machine has 16\.0 GiB"):
        require_room_to_convert(8 * GIB, "int4", tmp_path, print, holds="float32")
    with pytest.raises(NoDiskError, match=r"at least 32\.0 GiB of disk, and .* has 20\.0 GiB free"):
        require_room_to_convert(8 * GIB, "float32", tmp_path, print)
