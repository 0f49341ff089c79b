"""Texts, images, sounds and arrays with their labels, and the quality that runs get on them."""

import json
import shutil

import numpy as np
import pytest
from scipy.io import wavfile

from tests.calls import BRIEF, write
from tests.onnx_models import Sketch
from tests.support.packs import files_with, pack_of
from tests.support.real_data import save_classifiers, save_image, with_a_sensitive_layer

QUICK = ("threads=1", *BRIEF)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    save_classifiers(folder := tmp_path_factory.mktemp("classifiers"))
    return folder


def answers(saved, kind):
    return np.array(json.loads((saved / f"{kind}.json").read_text()))


def table(saved, file, labels):
    rows = zip((saved / "texts.txt").read_text().splitlines(), labels, strict=True)
    return f"model.input={write(file, 'text,label' + ''.join(f'{chr(10)}{text},{label}' for text, label in rows))}"


@pytest.mark.xdist_group("classifiers")
def test_texts_get_the_accuracy_of_a_separate_script(harness, saved, tmp_path):
    labels = answers(saved, "text") ^ (np.arange(40) < 7)
    data = table(saved, tmp_path / "a.csv", np.array(["low", "High"])[labels])
    call = harness(f"model.id={saved / 'text'}", data, "framework=torch", "batch=1,3", *QUICK)
    for record in call.records:
        quality = record["quality"]
        assert (record["correctness"]["passed"], record["request"]["params"]["model.dims.sequence_length"]) == (
            True,
            10,
        )
        assert [quality[each] for each in ("examples", "accuracy", "reference_accuracy", "loss")] == [
            40,
            0.825,
            0.825,
            0,
        ]
    assert "82.5%" in call.stdout


@pytest.mark.thorough
@pytest.mark.xdist_group("classifiers")
def test_a_pack_of_texts_answers_as_the_separate_script_and_knows_its_tokenizer(harness, saved, tmp_path):
    pack = pack_of(harness, f"model.id={saved / 'text'}", f"model.input={saved / 'texts.txt'}", "batch=3", *QUICK)
    texts, found = (saved / "texts.txt").read_text().splitlines(), pack.predict(saved / "texts.txt")
    assert [(each["input"], each["label"] == "HIGH") for each in found] == list(
        zip(texts, answers(saved, "text"), strict=True)
    )
    assert files_with(max(texts, key=len), pack.folder) == files_with(saved, pack.folder) == []
    assert len(pack.predict("--text", "bad " * 14)) == 1
    too_long = pack.run("predict", write(tmp_path / "a.csv", "id,words\n1," + "bad " * 15), "--text-column=words")
    assert "row 2 of" in too_long.stderr and "takes 16 at most" in too_long.stderr
    tokenizer = json.loads((file := pack.folder / "model/tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["the"], vocabulary["was"] = vocabulary["was"], vocabulary["the"]
    file.write_text(json.dumps(tokenizer))
    assert pack.check()["reason"].startswith("The answers are wrong, since the examples become other input_ids")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["image", "sound"])
def test_a_pack_of_images_or_sounds_answers_as_the_separate_script(harness, saved, kind):
    pack = pack_of(
        harness, f"model.id={saved / kind}", f"model.input={saved / f'{kind}s'}", "framework=openvino", *QUICK
    )
    assert [each["label"] == "HIGH" for each in pack.predict(saved / f"{kind}s")] == answers(saved, kind).tolist()


@pytest.mark.thorough
@pytest.mark.xdist_group("classifiers")
def test_a_text_that_is_too_long_or_an_unknown_label_names_its_row(harness, saved, tmp_path):
    def refusal(content, *keys):
        call = harness(f"model.id={saved / 'text'}", f"model.input={write(tmp_path / 'a.csv', content)}", *keys)
        assert (call.status, call.records) == (2, [])
        return call.stderr.splitlines()[-1].replace(f" of {tmp_path}/a.csv", "")

    assert "row 3 is too long. It has 22 tokens, and the model takes 16 at most" in refusal("text\nbad\n" + "bad " * 20)
    mixed = "text,label\ngood,low\nnot very good,middle\n"
    assert "row 3 is too long. It has 5 tokens, and model.dims.sequence_length is 4. Raise that to 5" in refusal(
        mixed, "model.dims.sequence_length=4"
    )
    assert "row 3 has the label 'middle', which is unknown" in refusal(mixed, "model.dims.sequence_length=6")
    assert "has no column 'stars'" in refusal(mixed, "model.label_column=stars")
    assert "holds images, and" in harness(f"model.id={saved / 'text'}", f"model.input={saved / 'images'}").stderr


@pytest.mark.thorough
@pytest.mark.xdist_group("classifiers")
@pytest.mark.parametrize("kind", ["image", "sound"])
def test_folders_go_through_the_models_processor(harness, saved, kind):
    record = harness(f"model.id={saved / kind}", f"model.input={saved}/{kind}s", "framework=torch", *QUICK).record
    expected = np.mean(answers(saved, kind) == [1] * 10 + [0] * 10)
    assert (record["correctness"]["passed"], record["quality"]["accuracy"]) == (True, expected)


@pytest.mark.thorough
@pytest.mark.xdist_group("classifiers")
def test_a_file_in_a_repository_gets_its_tokenizer_and_its_pooling(harness, saved, tmp_path):
    repository = shutil.copytree(saved / "text", tmp_path / "repository")
    write(repository / "1_Pooling/config.json", '{"pooling_mode_cls_token": false, "pooling_mode_mean_tokens": true}')
    s = Sketch(input_ids=("int64", ["batch", "length"]), attention_mask=("int64", ["batch", "length"]))
    (repository / "onnx").mkdir()
    s.save(
        {"hidden": s.MatMul(s.Gather(s.drawn(15, 32), "input_ids"), s.drawn(32, 32))}, repository / "onnx/model.onnx"
    )
    job = "model.id=./repository", "model.file=onnx/model.onnx", f"model.input={saved / 'texts.txt'}", "dtype=int8"
    short, padded = (each["quality"] for each in harness(*job, "model.dims.length=10,24", *QUICK).records)
    assert (short["measure"], short["examples"], 0 < short["loss"] < 1e-3) == ("cosine", 40, True)
    assert padded["loss"] == pytest.approx(short["loss"], rel=0.5)


@pytest.fixture
def shades(tmp_path):
    """A file that tells dark images from light ones, and 50 of them, of which 5 lie in the wrong folder."""
    s = Sketch(["batch", 1, 4, 4])
    weight = np.float32([[-1, 1]] * 16) + s.drawn(16, 2) / 10
    s.save({"y": s.Gemm(s.Flatten("x"), weight, np.float32([8, -8]))}, tmp_path / "shades.onnx")
    for number in range(50):
        is_light = number % 2
        pixels = s.random.integers(90, size=(8, 6, 3)) + 160 * is_light
        save_image(tmp_path / "images" / ["dark", "light"][is_light ^ (number < 5)] / f"{number}.png", pixels)
    return "model.path=shades.onnx", "model.input=images", *QUICK


def test_images_in_folders_are_scored_and_calibration_takes_others(harness, shades, tmp_path):
    call = harness(*shades, "dtype=float32,int8", "dtype.method=static", "limits.quality_loss=2%")
    floats, quantised = (record["quality"] for record in call.records)
    assert (call.statuses, floats["examples"], floats["accuracy"], quantised["examples"]) == (["ok"] * 2, 50, 0.9, 25)
    assert (floats["calibration_examples"], len(set(quantised["calibration_examples"]))) == ([], 25)
    assert (floats["proved"], floats["examples_needed"]) == (False, 189)
    assert "About 189 examples would prove it." in [each["remedy"] for each in call.records[0]["warnings"]]

    (tmp_path / "images/dark/6.png").write_bytes((tmp_path / "images/dark/6.png").read_bytes()[:60])
    assert "images has changed since that run" in harness("replay", call.folders[0]).stderr
    assert "images/dark/6.png is damaged" in harness(*shades).stderr.splitlines()[-1]


def test_beyond_the_limit_a_run_is_wrong_and_tune_keeps_the_sensitive_layer(harness, tmp_path):
    job, layer = with_a_sensitive_layer(tmp_path)
    call = harness(
        "tune",
        *job,
        "limits.quality_loss=1%",
        "dtype=int8",
        "dtype.method=dynamic",
        "framework=onnxruntime",
        *QUICK,
        "--json",
    )
    plain, kept = call.records[:2]
    assert (plain["status"], plain["quality"]["loss"] > 0.05, kept["status"]) == ("wrong", True, "ok")
    assert kept["request"]["params"]["dtype.keep"] == [layer]
    found = json.loads(call.stdout)
    assert (found["quality"]["loss"], len(found["winner"]), layer in found["winner"][0]) == (0, 1, True)
    assert any(kept["metrics"]["model_file"] in line for line in found["code"])


@pytest.fixture
def a_little_lossy(tmp_path):
    """int8 changes a few of its answers, all in examples that the check doesn't see."""
    s = Sketch(["batch", 16])
    s.save({"logits": s.MatMul("x", np.eye(16, 2, dtype=np.float32))}, tmp_path / "m.onnx")
    x = np.zeros((200, 16), np.float32)
    x[:, :2] = np.float32([[1, 3], [3, 1]] * 100) * s.random.uniform(1, 2, (200, 1))
    x[-12::2, 2] = 1e5
    np.savez(tmp_path / "x.npz", x=x)
    return "model.path=m.onnx", "model.input=x.npz", *QUICK


def test_the_limit_decides_and_without_one_tune_allows_two_percent(harness, a_little_lossy):
    call = harness(*a_little_lossy, "dtype=int8", "limits.quality_loss=3%,2.9%")
    assert [(each["status"], each["quality"]["loss"]) for each in call.records] == [("ok", 0.03), ("wrong", 0.03)]
    assert "It loses 3.00% in answers that changed on 200 examples" in call.records[1]["reason"]
    found = json.loads(harness("tune", *a_little_lossy, "dtype=float32,int8", "--json").stdout)
    assert [(each["overrides"], each["status"]) for each in found["rejected"]] == [(["dtype=int8"], "lossy")]


@pytest.mark.thorough
def test_under_a_limit_the_check_of_int8_catches_only_what_is_gross(harness, a_little_lossy, tmp_path):
    for factor in (1, 1.35, 3):
        s = Sketch(["batch", 16])
        weight = np.pad(np.float32([[1, -1], [-1, 1]]) * np.float32(factor), ((0, 14), (0, 0)))
        s.save({"logits": s.MatMul("x", weight)}, tmp_path / f"{factor}.onnx")

    def statuses(factor, *keys):
        job = f"model.path={factor}.onnx", "model.reference=1.onnx", *a_little_lossy[1:], "dtype=int8"
        return harness(*job, *keys).statuses

    statuses(1.35)
    statuses(1.35, "limits.quality_loss=5%")
    assert statuses(3, "limits.quality_loss=5%") == ["wrong", "ok", "wrong"]


@pytest.mark.thorough
def test_a_lenient_check_gives_no_pass_where_the_loss_turns_out_unknown(harness, a_little_lossy, tmp_path):
    s = Sketch(["batch", 16])
    logits = s.MatMul("x", np.eye(16, 2, dtype=np.float32))
    s.save({"logits": logits, "found": s.NonZero("x")}, tmp_path / "m.onnx")
    record = harness(*a_little_lossy, "dtype=int8", "limits.quality_loss=1%").record
    assert (record["quality"]["loss"], record["correctness"]["passed"]) == (None, None)
    assert "left the worst examples to the loss. The output found has no one shape" in record["correctness"]["note"]


@pytest.mark.thorough
def test_with_only_a_limit_tune_tries_the_runtimes_dtypes_and_methods(harness, a_little_lossy):
    found = json.loads(harness("tune", *a_little_lossy, "limits.quality_loss=1%", "--within=90", "--json").stdout)
    tried = {" ".join(each["overrides"]) for each in found["setups"]}
    assert {"", "dtype=int8 dtype.method=dynamic", "framework=openvino dtype=int8 dtype.method=static"} <= tried
    assert found["quality"]["loss"] <= 0.01


def test_on_made_up_inputs_the_loss_is_unknown(harness):
    record = harness("model=tiny", "limits.quality_loss=1%", *QUICK).record
    assert (record["status"], record["quality"]["loss"]) == ("ok", None)
    assert "unscored" in [each["kind"] for each in record["warnings"]]


@pytest.mark.thorough
def test_a_quantised_file_is_scored_against_its_reference_only(harness, a_little_lossy):
    quantised = harness(*a_little_lossy, "dtype=int8").record["metrics"]["model_file"]
    job = f"model.path={quantised}", *a_little_lossy[1:]
    harness(*job)
    alone, against = (each["quality"] for each in harness(*job, "model.reference=m.onnx").records[1:])
    assert (alone["loss"], "model.reference" in alone["note"], against["loss"]) == (None, True, 0.03)


def test_a_fault_in_the_last_example_is_named(harness, a_little_lossy, tmp_path):
    x = np.load(tmp_path / "x.npz")["x"]
    np.savez(tmp_path / "x.npz", x=x, labels=[0] * 199)
    assert "200 for x, 199 for labels" in harness(*a_little_lossy).stderr
    x[171, 3] = np.nan
    np.savez_compressed(tmp_path / "x.npz", x=x)
    assert (
        "NaN or infinite values. Give finite ones. It is first so in the example with index 171"
        in harness(*a_little_lossy).stderr
    )


OWN = """
import numpy, torch
def build():
    net = torch.nn.Linear(2, 2)
    net.weight.data, net.bias.data = torch.eye(2), torch.zeros(2)
    return net, torch.randn(1, 2)
def preprocess(sound):
    return torch.tensor([0.25, numpy.abs(sound).mean()])
"""


@pytest.mark.thorough
def test_a_modules_own_preprocess_gets_each_example(harness, tmp_path):
    for label, loudness in (("0", 0.1), ("1", 0.4), ("1", 0.3), ("1", 0.2)):
        (tmp_path / "sounds" / label).mkdir(parents=True, exist_ok=True)
        wavfile.write(
            tmp_path / f"sounds/{label}/{loudness}.wav", 8000, np.full((80, 2), 128 + 128 * loudness, np.uint8)
        )
    job = f"model.path={write(tmp_path / 'own.py', OWN)}", "model.input=sounds", "framework.packages=[einops]"
    assert harness(*job, "framework=torch", *QUICK).record["quality"]["accuracy"] == 0.75
    write(tmp_path / "sounds/1/cut.wav", "RIFF")
    assert "cut.wav is damaged" in harness(*job).stderr


@pytest.mark.thorough
def test_blame_looks_at_the_examples_that_lost(harness, a_little_lossy, tmp_path):
    s = Sketch(["batch", 16])
    clipped = s.Clip(s.Identity("x"), -1e3, 1e3)
    s.save({"y": s.Relu(clipped)}, tmp_path / "clipped.onnx")
    s = Sketch(["batch", 16])
    s.save({"y": s.Relu(s.Clip(s.Identity("x"), -1e9, 1e9))}, tmp_path / "whole.onnx")
    call = harness(
        "model.path=clipped.onnx", "model.reference=whole.onnx", *a_little_lossy[1:], "limits.quality_loss=1%"
    )
    assert (call.record["status"], call.record["correctness"]["passed"]) == ("wrong", True)
    assert json.loads(harness("blame", call.folders[0], "--json").stdout)["first"] == clipped


@pytest.mark.thorough
def test_the_classes_are_found_among_outputs_and_axes_and_the_others_are_scored_too(harness, tmp_path):
    """The sequence comes first, the batch is as large as the classes are many, and the file takes float16."""
    x = np.random.default_rng(0).standard_normal((2, 60, 3)).astype(np.float16).astype(np.float32)
    np.savez(tmp_path / "x.npz", x=x, labels=x[0].argmax(1))
    for dtype, most in (("float32", 99), ("float16", 1.5)):
        s = Sketch(x=(dtype, [2, "batch", 3]))
        first = s.Gather(s.Cast("x", to=1), 0)
        s.save({"features": s.Min(s.Tile(first, [1, 4]), float(most)), "y": first}, tmp_path / f"{dtype}.onnx")
    job = "model.input=x.npz", "batch=3", *QUICK
    harness("model.path=float32.onnx", *job)
    whole, cut = (
        each["quality"] for each in harness("model.path=float16.onnx", "model.reference=float32.onnx", *job).records
    )
    assert (whole["accuracy"], whole["loss"], cut["accuracy"], cut["measure"]) == (1, 0, 1, "cosine")
    assert cut["loss"] > 0.001
