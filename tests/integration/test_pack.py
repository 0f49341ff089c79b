"""Packs of ONNX files and of the built-in networks: what they hold, what they answer, and what is refused."""

import csv
import json
import re
import shutil
import signal
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import ExifTags, Image

import harness as rigbench
from harness.system.locations import cache_root
from tests.calls import ADAPTERS, BRIEF, ROOT, Harness, wait_until, write
from tests.onnx_models import Sketch
from tests.support.packs import Pack, files_with, pack_of
from tests.support.real_data import save_image

QUICK = ("threads=1", *BRIEF)
SECRET = "hunter2-hunter2-hunter2"
shared = pytest.mark.xdist_group("pack")


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A classifier of 4x4 images in three classes, its run at batch 2, and that run's pack."""
    folder = tmp_path_factory.mktemp("my models")
    s = Sketch(["batch", 1, 4, 4])
    bias = -(weights := 4 * s.drawn(3, 16)).sum(axis=1) / 2
    model = s.model({"logits": s.Gemm(s.Flatten("x"), weights, bias, transB=1)})
    model.graph.node[0].doc_string = f'File "{folder}/net.py", line 3'
    model.doc_string = "/srv/someone/export.py"
    onnx.helper.set_model_props(model, {"source": "https://someone:pass-of-theirs@example.invalid/", "kept": "yes"})
    onnx.save(model, folder / "net.onnx")
    pixels = np.random.default_rng(1).integers(256, size=(9, 4, 4))
    for number, each in enumerate(pixels):
        save_image(folder / "private" / ["=cat", "dog", "eel"][number // 3] / f"{number}.png", each)
    keys = "model.path=net.onnx", "model.input=private", "batch=2", f"framework.env.MY_TOKEN={SECRET}", *QUICK
    harness = Harness(folder)
    pack = pack_of(harness, *keys, "framework.env.GREETING=it's $me", flags=[f"framework.env.MY_TOKEN={SECRET}"])
    yield harness, pack, pixels.reshape(9, 16) / 255 @ weights.T + bias
    shutil.rmtree(folder)


@pytest.fixture
def pack(made):
    return made[1]


@pytest.fixture
def run(made):
    return next((made[0].folder / "outputs").glob("*/001*"))


def refusal(call, status=2):
    assert call.status == status, call.stderr
    return call.stderr.splitlines()[-1]


@shared
def test_a_pack_checks_itself_and_answers_as_the_model_does(made, pack):
    checked = json.loads(pack.run("check", "--json", "--seconds", "0.1").stdout)
    assert checked["passed"] and checked["median_s"] > 0 and checked["examples"] >= 4
    answers = pack.predict(made[0].folder / "private")
    assert np.allclose([each["logits"] for each in answers], made[2], atol=1e-5)
    assert [each["label"] for each in answers] == [["=cat", "dog", "eel"][each] for each in made[2].argmax(1)]
    assert np.allclose([each["score"] for each in answers], 1 / np.exp(made[2].T - made[2].max(1)).sum(0), atol=1e-5)


@shared
def test_it_holds_nothing_of_the_user_or_the_machine(made, pack):
    channel = "/conda-forge/linux-64/"
    for private in (SECRET, "pass-of-theirs", "/srv/someone", made[0].folder, cache_root(), ROOT, channel):
        assert files_with(private, pack.folder) == [], private
    theirs = {each.read_bytes() for each in made[0].folder.glob("private/*/*")}
    assert theirs.isdisjoint(each.read_bytes() for each in pack.folder.glob("examples/images/*"))
    assert [each.key for each in onnx.load(pack.folder / "model/model.onnx").metadata_props] == ["kept"]
    record = json.loads((pack.folder / "record/result.json").read_text())
    assert (record["status"], record["host"]["name"], record["metrics"]["model_file"]) == ("ok", "", "model.onnx")
    assert made[0]("report", pack.folder / "record").status == 0


@shared
def test_it_lists_what_it_holds_and_leaves_out_what_built_it(pack):
    listed = {each["name"]: each for each in json.loads((pack.folder / "packages.json").read_text())}
    assert {"python", "onnxruntime", "numpy", "pillow"} <= listed.keys()
    assert {"onnx", "tokenizers", "tk", "readline"}.isdisjoint(listed)
    assert (listed["python"]["licence"], listed["onnxruntime"]["licence"]) == ("Python-2.0", "MIT License")
    assert all((pack.folder / text).stat().st_size for each in listed.values() for text in each["texts"])
    assert listed["python"]["texts"] and not list(pack.folder.glob("python/**/*.h"))


@shared
def test_changed_weights_fail_by_the_answers(pack, tmp_path):
    copy = pack.copy(tmp_path / "copy")
    model = onnx.load(file := copy.folder / "model/model.onnx")
    weights = onnx.numpy_helper.to_array(model.graph.initializer[0])
    model.graph.initializer[0].raw_data = (weights * np.float32(1.01)).tobytes()
    onnx.save(model, file)
    assert re.search("the output logits is off by .* model/model.onnx has changed", copy.check()["reason"])
    manifest = json.loads((copy.folder / "pack.json").read_text())
    (copy.folder / "pack.json").write_text(json.dumps(manifest | {"sha256": {}}))
    assert not copy.check()["passed"]
    file.write_bytes(b"cut")
    assert copy.check()["reason"].startswith("It gave no answers.")


@shared
@pytest.mark.parametrize(
    ("old", "new", "said"),
    [("/ 255", "/ 250", "other x than"), ("row.argmax()", "row.argmin()", "the answer label")],
)
def test_changed_code_fails_too(pack, tmp_path, old, new, said):
    copy = pack.copy(tmp_path / "copy")
    code = (copy.folder / "inference.py").read_text()
    assert old in code
    (copy.folder / "inference.py").write_text(code.replace(old, new))
    assert said in copy.check()["reason"]


@shared
@pytest.mark.linux
@pytest.mark.parametrize(
    ("needs", "said"), [({"instructions": ["avx9000"]}, "a CPU with avx9000"), ({"system_version": "9.0"}, "glibc 9.0")]
)
def test_a_machine_that_lacks_something_is_refused_first(pack, tmp_path, needs, said):
    copy = pack.copy(tmp_path / "copy")
    write(copy.folder / "pack.json", json.dumps(json.loads((copy.folder / "pack.json").read_text()) | needs))
    write(copy.folder / "inference.py", "import os; os.abort()")
    assert said in copy.check()["reason"]
    assert said in copy.run("predict", "x.npz").stderr


@shared
def test_the_answers_go_into_each_kind_of_file(made, pack, tmp_path):
    np.savez(given := tmp_path / "given.npz", pixels=np.eye(16)[:3].reshape(3, 1, 4, 4), labels=[0, 1, 2])
    logits = [each["logits"] for each in pack.predict(given)]
    for name in ("a.json", "a.npz"):
        assert pack.predict(given, "--to", tmp_path / name) == []
    assert [each["logits"] for each in json.loads((tmp_path / "a.json").read_text())] == logits
    assert np.allclose(np.load(tmp_path / "a.npz")["logits"], logits) and len(logits) == 3
    pack.predict(made[0].folder / "private", "--to", tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as stream:
        labels = [row["label"] for row in csv.DictReader(stream)]
    assert labels == [["'=cat", "dog", "eel"][each] for each in made[2].argmax(1)] and "'=cat" in labels


@shared
def test_bad_input_gets_one_message_and_loses_nothing(pack, tmp_path):
    np.save(flat := tmp_path / "flat.npy", np.zeros(5))
    np.save(huge := tmp_path / "huge.npy", np.full((1, 4, 4), 1e300))
    np.save(unknown := tmp_path / "unknown.npy", np.full((1, 4, 4), np.nan))
    write(broken := tmp_path / "images/broken.png", "no image")
    earlier = write(tmp_path / "earlier.csv", "kept")
    for arguments, said in [
        ([tmp_path / "absent"], "There is no file or folder"),
        ([flat], "has the shape [5], and the model takes one like [2, 1, 4, 4]"),
        ([huge], "holds values that float32 can't hold"),
        ([unknown], "logits are not finite"),
        ([write(tmp_path / "a.txt", "words")], "holds texts, and this pack takes images"),
        ([broken.parent, "--to", earlier], "broken.png is damaged"),
        ([flat, "--to", flat], "would overwrite the input"),
        ([flat, "--to", tmp_path / "a.xlsx"], "names no known format"),
    ]:
        done = pack.run("predict", *arguments)
        assert (done.returncode, done.stderr.count("\n"), done.stdout) == (2, 1, ""), done.stderr
        assert said in done.stderr and "model.input" not in done.stderr
    assert earlier.read_text() == "kept" and not list(tmp_path.glob(".*"))


@shared
def test_a_service_imports_it_and_gets_the_runs_variables(made, pack, tmp_path):
    """The image is a phone's, which lies on its side."""
    exif, photo = Image.Exif(), tmp_path / "photo.png"
    exif[ExifTags.Base.Orientation] = 6
    Image.open(made[0].folder / "private/=cat/0.png").rotate(90).save(photo, exif=exif)
    code = "import inference, json, os, sys, PIL.Image\n(answer,) = inference.predict([PIL.Image.open(sys.argv[1])])\n"
    code += "print(json.dumps([os.environ['GREETING'], answer['logits'].tolist()]))"
    (link := tmp_path / "run").symlink_to(pack.folder / "run")
    greeting, logits = json.loads(subprocess.check_output([link, "python", "-c", code, photo], timeout=600))
    assert greeting == "it's $me" and np.allclose(logits, made[2][0], atol=1e-5)


@shared
def test_what_is_not_packed(made, pack, run, tmp_path):
    harness = Harness(tmp_path)
    for taken in (pack.folder, write(tmp_path / "file", "kept")):
        assert "exists already, and is never overwritten" in refusal(harness("pack", run, "--to", taken))
    assert "can't take threads" in refusal(harness("pack", run, "--to", "new", "threads=2"))
    here = f"framework.env.DATA={tmp_path}"
    assert f"DATA names {tmp_path}" in refusal(harness("pack", run, "--to", "new", here), 1)
    assert "one platform" in refusal(harness("pack", run, "--to", "new", "platform=mac,linux"))
    assert "Name one run's folder" in refusal(harness("pack", run.parent, "--to", "new"))
    faulty = f"framework.adapter={ADAPTERS / 'miscalculating.py'}"
    wrong = harness("model=tiny", "batch=3", faulty, *QUICK, env={"FRAMEWORK": "onnxruntime", "FAULT": "rows_reversed"})
    assert "status is wrong, so it is not packed" in refusal(harness("pack", wrong.folders[-1], "--to", "new"))
    assert not (tmp_path / "new").exists()


@shared
def test_only_someone_elses_run_needs_trust(run, tmp_path):
    harness, sent = Harness(tmp_path), shutil.copytree(run, tmp_path / "sent")
    assert "--trust" in refusal(harness("pack", sent, "--to", "new", env={"XDG_STATE_HOME": tmp_path / "another"}))
    config = (sent / "config.yaml").read_text()
    write(sent / "config.yaml", config.replace("GREETING:", "LD_PRELOAD:"))
    assert "--trust" in refusal(harness("pack", sent, "--to", "new"))
    with pytest.raises(rigbench.UsageError, match="LD_PRELOAD"):
        rigbench.pack(sent, to=tmp_path / "new")


@pytest.mark.thorough
def test_a_run_that_has_turned_wrong_is_not_packed(harness):
    faulty, right = f"framework.adapter={ADAPTERS / 'miscalculating.py'}", {"FRAMEWORK": "onnxruntime", "FAULT": "none"}
    (run,) = harness("model=tiny", "batch=3", faulty, *QUICK, env=right).folders
    call = harness("pack", run, "--to", "new", env=right | {"FAULT": "rows_reversed"})
    assert "the run now ends wrong" in refusal(call, 1) and not (harness.folder / "new").exists()


@shared
@pytest.mark.thorough
def test_a_killed_pack_leaves_nothing_and_the_next_has_the_same_bytes(pack, run, tmp_path):
    harness, scratch = Harness(tmp_path), cache_root() / "scratch"
    arguments = "pack", run, "--to", tmp_path / "deep" / "again", f"framework.env.MY_TOKEN={SECRET}"
    for stop in (signal.SIGINT, signal.SIGKILL):
        process = harness.start(*arguments)
        next(line for line in process.stderr if line.startswith("Copying Python"))
        wait_until(lambda: list(scratch.glob("*/pack/python/lib")))
        process.send_signal(stop)
        assert harness.finish(process).status in (130, -stop) and not any(tmp_path.iterdir())
    assert harness(*arguments, wrapper=["sh", "-c", 'umask 077; exec "$@"', "-"]).status == 0

    def archive(folder):
        with tarfile.open(file := tmp_path / "pack.tar", "w") as tar:
            tar.add(folder, "pack")
        return file.read_bytes()

    assert archive(tmp_path / "deep" / "again") == archive(pack.folder)


@shared
@pytest.mark.system
@pytest.mark.linux
def test_from_an_archive_in_a_bare_root(made, pack, tmp_path):
    shutil.unpack_archive(shutil.make_archive(tmp_path / "pack", "tar", pack.folder), tmp_path / "there", filter="data")
    there, given = Pack(tmp_path / "there"), shutil.copytree(made[0].folder / "private", tmp_path / "given")
    there.folder.chmod(0o755)
    assert there.in_a_bare_root("check", "--seconds", "0").startswith("Passed")
    answers = there.in_a_bare_root("predict", "/tmp/given", given=given).splitlines()
    assert np.allclose([json.loads(each)["logits"] for each in answers], made[2], atol=1e-5)


@pytest.mark.thorough
def test_tune_packs_its_winner_and_prints_the_same_code(harness, tmp_path):
    s = Sketch(["batch", 8])
    s.save(s.Tanh(s.MatMul("x", s.drawn(8, 4))), tmp_path / "net.onnx")
    np.save(tmp_path / "mine.npy", mine := s.drawn(5, 8))
    keys = "model.path=net.onnx", "model.input=mine.npy", "framework.options.entry.session.disable_prepacking=1"
    slower = "framework.options.optimization_level=basic,none"
    call = harness("tune", *keys, slower, "threads=1", "--budget=2s", "--json", "--pack", "won", "--with-examples")
    found, pack = json.loads(call.stdout), Pack(tmp_path / "won")
    assert found["pack"]["folder"] == str(pack.folder) and Path(found["run"], "result.json").exists()
    assert np.array_equal(np.load(pack.folder / "examples/inputs.npz")["x"], mine)
    code = (pack.folder / "inference.py").read_text().splitlines()
    assert "disable_prepacking" in "".join(code)
    assert [line[:6] for line in found["code"] if line not in code] == ["path ="] * bool(found["winner"])
    assert "exists already" in refusal(harness("tune", *keys, slower, "--pack", "won"))


@pytest.mark.parametrize(
    ("keys", "said"),
    [("framework=theano", "can't count on a compiler"), ("workload=forward_backward", "workload=forward or generate")],
)
def test_tune_refuses_before_it_searches(harness, keys, said):
    call = harness("tune", "model=tiny", "framework=torch", keys, "dtype=float32,float64", "--pack", "won")
    assert said in refusal(call) and call.records == []


@pytest.mark.thorough
def test_each_example_gets_its_own_outputs_and_the_users_arrays_stay_out(harness, tmp_path):
    """The model gives its own label. `anchors` has the batch's size by chance, and `kept` has it on these examples."""
    s = Sketch(x=("float32", ["batch", 4]), mask=("float32", ["batch", 4]))
    scores = s.Sigmoid(s.MatMul(s.Mul("x", "mask"), s.drawn(4, 3)))
    outputs = {"label": s.Add(s.ArgMax(scores, axis=1, keepdims=0), 1), "probabilities": scores}
    outputs["anchors"] = s.Identity(anchors := s.drawn(2, 3))
    outputs["kept"] = s.Compress("x", s.Less(s.ReduceMax("x", axes=[1], keepdims=0), 100.0), axis=0)
    s.save(outputs, tmp_path / "net.onnx")
    np.savez(tmp_path / "mine.npz", x=(x := s.drawn(5, 4)), mask=(masks := s.drawn(5, 4) ** 2))
    pack = pack_of(harness, "model.path=net.onnx", "model.input=mine.npz", "batch=2", *QUICK)
    assert not np.isin(np.load(pack.folder / "examples/inputs.npz")["mask"], np.sort(masks, None)[1:-1]).any()
    answers = pack.predict(tmp_path / "mine.npz")
    assert [each["label"] for each in answers] == [np.argmax(each["probabilities"]) + 1 for each in answers]
    assert np.allclose([each["anchors"] for each in answers], anchors) and np.allclose([a["kept"] for a in answers], x)
    np.savez(tmp_path / "other.npz", x=x + np.eye(5, 1) * 1000, mask=masks)
    assert "The size of kept depends on the data" in pack.run("predict", tmp_path / "other.npz").stderr


def packs_tiny(harness, *keys):
    """Packs the tiny network, and holds its answer against ONNX Runtime's."""
    pack = pack_of(harness, "model=tiny", *QUICK, *keys)
    np.save(given := harness.folder / "given.npy", np.random.default_rng(5).normal(size=(3, 3, 32, 32)))
    answers = pack.predict(given)
    truth = onnx.reference.ReferenceEvaluator(harness("model=tiny", *QUICK).records[-1]["metrics"]["model_file"])
    (logits,) = truth.run(None, {"input": np.load(given).astype(np.float32)})
    error = np.linalg.norm([each["logits"] for each in answers] - logits) / np.linalg.norm(logits)
    checked = json.loads((pack.folder / "record/result.json").read_text())["correctness"]["outputs"]["logits"]
    # int8 was calibrated on the checked examples, so new ones err more. The check's cosine of 0.95 is about 0.32.
    assert error < (0.32 if "dtype=int8" in keys else 1.5 * checked["relative_l2"] + 1e-5)
    return pack


@pytest.mark.thorough
def test_openvino_with_streams(harness):
    pack = packs_tiny(harness, "framework=openvino", "batch=2", "threads=2", "framework.options.streams=2")
    assert "start_async" in (pack.folder / "inference.py").read_text()


@pytest.mark.slow
@pytest.mark.linux
@pytest.mark.parametrize(
    "keys",
    [
        "framework=nnabla batch=2",
        "framework=jax",
        "framework=plaidml",
        "framework=openvino dtype=int8",
        "framework=onnxruntime framework.version=1.16 dtype=int8",
    ],
)
def test_other_frameworks_in_a_bare_root(harness, keys):
    assert packs_tiny(harness, *keys.split()).in_a_bare_root("check").startswith("Passed")


@pytest.mark.slow
def test_a_classifiers_maps_and_texts(harness, tmp_path):
    s = Sketch(words=("object", ["batch", 1]))
    domain = {"domain": "ai.onnx.ml"}
    value = s.LabelEncoder("words", keys_strings=["red", "one", "the"], values_floats=[1.0, -2.0, 0.5], **domain)
    model = s.model({"label": s.ArgMax(scores := s.Softmax(s.MatMul(value, s.drawn(1, 2))), axis=1, keepdims=0)})
    model.opset_import[-1].version = 2
    model.graph.output[0].type.tensor_type.elem_type = onnx.TensorProto.INT64
    model.graph.node.append(onnx.helper.make_node("ZipMap", [scores], ["scores"], classlabels_int64s=[0, 1], **domain))
    model.graph.output.add(name="scores")
    onnx.save(model, tmp_path / "net.onnx")
    texts = write(tmp_path / "texts.txt", "red\none\nblue\n")
    pack = pack_of(harness, "model.path=net.onnx", f"model.input={texts}", *QUICK, flags=["--with-examples"])
    answers = pack.predict(texts)
    assert [each["label"] for each in answers] == [np.argmax(each["scores"]) for each in answers]
    assert answers[2]["scores"] == [0.5, 0.5] != answers[0]["scores"]
