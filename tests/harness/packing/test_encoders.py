"""A pack's light encoders give what the model's own library gives, on our samples and on the user's examples."""

import ast
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from onnx import TensorProto, helper, save_model
from scipy.signal import resample_poly

from harness.contract.items import read_examples
from harness.contract.tensors import load_tensors
from harness.packed.parts.resampling import resample
from harness.packing import samples
from harness.packing.encoders import light_encoder
from harness.packing.encoding_plan import plan_encoding
from harness.packing.tokenizer import language_tokenizer
from tests.calls import ROOT, write
from tests.support.language import GENERATING, tiny_llama

IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
_ENCODING = """
import pathlib, sys
from harness.contract.items import load_example, read_examples
from harness.contract.tensors import save_tensors
import inference
kind, path = sys.argv[1], pathlib.Path(sys.argv[2])
examples = [load_example(kind, each) for each in read_examples(path, kind).values]
save_tensors(pathlib.Path("encoded"), inference.encode(examples))
assert "transformers" not in sys.modules
"""


def onnx_file(folder, inputs, dtype=TensorProto.FLOAT, **beside):
    """Writes a model that gives its first input back, with these JSON files beside it, and returns its key."""
    infos = [helper.make_tensor_value_info(name, dtype, ["batch", *shape]) for name, shape in inputs.items()]
    output = helper.make_tensor_value_info("y", dtype, ["batch", *next(iter(inputs.values()))])
    graph = helper.make_graph([helper.make_node("Identity", [infos[0].name], ["y"])], "echo", infos, [output])
    for name, content in beside.items():
        write(folder / f"{name}.json", json.dumps(content))
    save_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), folder / "echo.onnx")
    return f"model.path={folder / 'echo.onnx'}"


class Packed:
    """A run's light encoder, written into a folder as a pack has it."""

    def __init__(self, run, folder, has_free_length=True):
        self.run, self.folder = run, folder
        self.encoder = encoder = light_encoder(run, has_free_length, print)
        assert not isinstance(encoder, str | None), encoder
        (folder / "model").mkdir(parents=True)
        for file in encoder.files:
            shutil.copy(file, folder / "model")
        module, unused = ast.parse(encoder.source), dict(encoder.constants)
        for each in module.body:
            if isinstance(each, ast.Assign) and (name := ast.unparse(each.targets[0])) in unused:
                each.value = ast.parse(repr(unused.pop(name)), mode="eval").body
        assert not unused
        assert "harness" not in encoder.source
        write(folder / "inference.py", ast.unparse(module))
        processor = plan_encoding(run, run.model, print).processor
        self.python = processor.environment.install.python if processor else sys.executable

    def call(self, path):
        command = [self.python, "-c", _ENCODING, self.encoder.kind, path]
        variables = {"PYTHONPATH": str(ROOT), "PYTHONDONTWRITEBYTECODE": "1"}
        return subprocess.run(command, cwd=self.folder, env=variables, capture_output=True, text=True, timeout=300)

    def encode(self, path):
        call = self.call(path)
        assert call.returncode == 0, call.stderr
        return load_tensors(self.folder / "encoded")

    def require_same(self, tolerance=1e-5):
        """Compares the part with the model's own library, on the samples and on the user's examples."""
        assert 4 <= len(read_examples(self.encoder.samples, self.encoder.kind).values) <= 8
        cases, model = {self.encoder.samples: load_tensors(self.encoder.sample_arrays)}, self.run.model
        if (data := model.source.users_data) and data.kind:
            cases[self.run.spec.model.input] = data.read(range(len(data.places)), model.inputs, {})
        for path, expected in cases.items():
            found = self.encode(path)
            assert list(found) == list(model.inputs)
            for name, truth in expected.items():
                assert (found[name].dtype, list(found[name].shape)) == (
                    truth.dtype,
                    model.inputs[name].shape_at(len(truth)),
                )
                if truth.dtype.kind == "f":
                    for ours, theirs in zip(found[name], truth, strict=True):
                        assert np.linalg.norm(ours - theirs) <= tolerance * np.linalg.norm(theirs)
                else:
                    assert np.array_equal(found[name], truth)
        return self


@pytest.fixture
def packed(plan, tmp_path):
    def make(*keys, framework="onnxruntime"):
        (run,) = plan(f"framework={framework}", *keys)
        return Packed(run, tmp_path / f"pack {len(list(tmp_path.glob('pack *')))}")

    return make


@pytest.fixture
def reason(plan):
    return lambda *keys: light_encoder(plan("framework=onnxruntime", *keys)[0], True, print)


@pytest.fixture
def photos(tmp_path):
    samples.write_images(tmp_path / "photos", [(50, 37), (33, 71), (300, 450)])
    return "model.input=photos"


@pytest.fixture
def sounds(tmp_path):
    samples.write_sounds(tmp_path / "sounds", [(22050, 3001), (22050, 1000)])
    return "model.input=sounds"


def with_a_vocabulary(folder):
    """Writes an ONNX file with an old kind of tokenizer beside it, which has no tokenizer.json."""
    write(folder / "vocab.txt", "[UNK]\n[CLS]\n[SEP]\n[PAD]\n[MASK]\nthe\nfilm\nbad\ncafe\n东\n,\n##s")
    inputs = {name: ["length"] for name in ("attention_mask", "input_ids", "token_type_ids")}
    config = {"tokenizer_class": "BertTokenizer", "model_max_length": 70}
    return onnx_file(folder, inputs, TensorProto.INT32, tokenizer_config=config)


def test_texts_get_the_runs_tokens_and_are_never_cut(packed, tmp_path):
    write(tmp_path / "a.txt", "The BAD films, the café\nodd")
    keys = with_a_vocabulary(tmp_path), "model.input=a.txt"
    free = packed(*keys).require_same()
    fixed = Packed(free.run, tmp_path / "fixed", has_free_length=False)
    assert [each.partition("==")[0] for each in free.encoder.requirements] == ["tokenizers"]
    lengths = [free.encode(write(tmp_path / "b.txt", "film " * count))["input_ids"].shape[1] for count in (7, 8, 68)]
    assert lengths == [9, 32, 70]
    assert "A text has 71 tokens, and the model takes 70" in free.call(write(tmp_path / "b.txt", "film " * 69)).stderr
    assert "A text has 10 tokens, and the model takes 9" in fixed.call(write(tmp_path / "b.txt", "film " * 8)).stderr


@pytest.mark.parametrize(("rate", "wanted"), [(44100, 16000), (8000, 16000), (48000, 16000), (16001, 16000)])
@pytest.mark.parametrize("length", [1, 7, 5000])
def test_the_resampler_is_scipys(rate, wanted, length):
    sound = np.random.default_rng(0).uniform(-1, 1, length).astype(np.float32)
    np.testing.assert_allclose(resample(sound, rate, wanted), resample_poly(sound, wanted, rate), atol=2e-6)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        pytest.param([3, 8, 12], TensorProto.FLOAT, marks=pytest.mark.slow),
        pytest.param([8, 12, 1], TensorProto.UINT8, marks=pytest.mark.slow),
        pytest.param([50 * 37], TensorProto.FLOAT16, marks=pytest.mark.slow),
    ],
)
def test_images_without_a_processor(packed, tmp_path, photos, shape, dtype):
    packed(onnx_file(tmp_path, {"x": shape}, dtype), photos).require_same(0)


@pytest.mark.slow
def test_waveforms_without_a_processor(packed, tmp_path, sounds):
    fixed = packed(onnx_file(tmp_path, {"x": [4000]}), sounds).require_same()
    samples.write_sounds(tmp_path / "long", [(22050, 4410)])
    assert "A sound lasts 0.2 s, and the model takes 0.18" in fixed.call(tmp_path / "long").stderr


@pytest.mark.slow
def test_string_tensors(packed, tmp_path):
    packed(onnx_file(tmp_path, {"words": [1]}, TensorProto.STRING)).require_same()


@pytest.mark.slow
def test_a_model_of_arrays_has_no_encoder_and_one_with_more_inputs_says_so(reason, tmp_path, photos):
    assert reason("model=tiny") is None
    assert reason(onnx_file(tmp_path, {"pixel_values": [3, 8, 8]})) is None
    assert "also takes scale" in reason(onnx_file(tmp_path, {"x": [3, 8, 8], "scale": [1]}), photos)


def test_the_samples_are_the_same_every_time(tmp_path):
    for name in "ab":
        samples.write_images(tmp_path / f"images {name}", samples.IMAGE_SIZES)
        samples.write_sounds(tmp_path / f"sounds {name}", samples.sound_sizes(16000, 800))
    first, second = ([each.read_bytes() for each in sorted(tmp_path.glob(f"* {name}/*"))] for name in "ab")
    assert first == second
    assert len(set(first)) == 9


CONVNEXT = {"image_processor_type": "ConvNextImageProcessor", "crop_pct": 0.875, "resample": 3, **IMAGENET}
BIT = {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 37}, "crop_size": 32, **IMAGENET}


@pytest.mark.parametrize(
    ("shape", "config"),
    [
        pytest.param([3, 32, 32], CONVNEXT, marks=pytest.mark.thorough),
        pytest.param([24, 24, 3], BIT, marks=pytest.mark.slow),
        pytest.param([3, 384, 384], CONVNEXT, marks=pytest.mark.slow),
        pytest.param([3, 16, 16], {"image_processor_type": "ViTImageProcessor"}, marks=pytest.mark.slow),
        pytest.param([3, 16, 16], {"image_processor_type": "DeiTImageProcessor"}, marks=pytest.mark.slow),
        pytest.param([3, 16, 16], {"image_processor_type": "CLIPImageProcessor"}, marks=pytest.mark.slow),
        pytest.param([3, 40, 40], {"image_processor_type": "DetrImageProcessor"}, marks=pytest.mark.slow),
    ],
    ids=lambda each: str(each.get("image_processor_type") if isinstance(each, dict) else each[1]),
)
def test_image_processors(packed, tmp_path, shape, config):
    packed(onnx_file(tmp_path, {"pixel_values": shape}, preprocessor_config=config)).require_same()


@pytest.mark.parametrize(
    ("inputs", "config"),
    [
        pytest.param(
            {"input_values": [3000]}, {"feature_extractor_type": "Wav2Vec2FeatureExtractor"}, marks=pytest.mark.slow
        ),
        pytest.param(
            {"input_features": [80, 100]},
            {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1},
            marks=pytest.mark.thorough,
        ),
    ],
    ids=["wav2vec2", "whisper"],
)
def test_feature_extractors(packed, tmp_path, inputs, config):
    packed(onnx_file(tmp_path, inputs, preprocessor_config=config)).require_same(1e-4)


@pytest.mark.slow
def test_a_processor_that_has_no_light_form_says_so(reason, tmp_path):
    config = {"feature_extractor_type": "ASTFeatureExtractor"}
    key = onnx_file(tmp_path, {"input_values": [1024, 128]}, preprocessor_config=config)
    assert reason(key) == "The model's ASTFeatureExtractor can't run without transformers."


OWN = """
import json, re
from pathlib import Path
import numpy as np, torch
HERE = Path(__file__).parent
LABELS = json.loads((HERE / "words.json").read_text())
model = torch.nn.Embedding(9, 2)
def build():
    return model, torch.zeros(1, 5, dtype=torch.int64)
def encode(word):
    return LABELS.get(word, 1)
def preprocess(text):
    # Five words at most.
    model = [encode(each) for each in re.findall(r"\\w+", text.lower())]
    return np.pad(model, (0, 5 - len(model)))
"""


@pytest.mark.thorough
def test_a_modules_own_preprocess_is_cut_out_with_its_file(packed, tmp_path):
    write(tmp_path / "words.json", '{"the": 2, "film": 3, "bad": 4}')
    write(tmp_path / "a.txt", "the film\nbad, bad film")
    own = packed(f"model.path={write(tmp_path / 'own.py', OWN)}", "model.input=a.txt")
    (tmp_path / "words.json").unlink()
    own.require_same()
    assert ("torch" in own.encoder.source, own.encoder.requirements) == (False, [])


WITH_TORCH = """
import numpy, torch
def build():
    return torch.nn.Linear(2, 2), torch.randn(1, 2)
def preprocess(example):
    values = numpy.asarray(example, numpy.float32)
    return {"features": torch.tensor([values.std(), values.mean()])}
"""


@pytest.mark.slow
@pytest.mark.parametrize("examples", ["photos", "sounds"])
def test_a_preprocess_that_uses_torch_goes_only_where_torch_is(packed, reason, request, tmp_path, examples):
    keys = f"model.path={write(tmp_path / 'own.py', WITH_TORCH)}", request.getfixturevalue(examples)
    packed(*keys, framework="torch").require_same()
    assert "preprocess() needs torch" in reason(*keys)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (('(HERE / "words.json")', 'Path("words.json")'), "reads words.json"),
        (("def encode(word):\n    return LABELS.get(word, 1)", "from beside import encode"), "needs beside"),
        (('(HERE / "words.json")', '(HERE / ("words" + ".json"))'), "preprocess() raises FileNotFoundError"),
        (("LABELS.get(word, 1)", "{'odd': 1}[word]"), "Too few of Rigbench's sample texts"),
    ],
)
def test_a_preprocess_that_cannot_move_says_why(reason, tmp_path, change, expected):
    write(tmp_path / "words.json", "{}")
    write(tmp_path / "beside.py", "encode = len")
    write(tmp_path / "a.txt", "odd\nodd odd")
    assert expected in reason(f"model.path={write(tmp_path / 'own.py', OWN.replace(*change))}", "model.input=a.txt")


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "Xenova/all-MiniLM-L6-v2 model.file=onnx/model.onnx model.dims.sequence_length=8",
        "google-t5/t5-small",
        "distilbert/distilgpt2",
        "timm/resnet18.a1_in1k",
        "timm/resnet18.a1_in1k model.dims.image_size=160",
        "microsoft/resnet-50",
        "facebook/dinov2-small",
        "openai/whisper-tiny",
        "facebook/wav2vec2-base-960h",
    ],
)
def test_hub_models(packed, keys):
    hub = packed(*f"model.id={keys}".split())
    hub.require_same(1e-4)
    if keys.startswith("timm"):
        assert (len(hub.encoder.classes), hub.encoder.classes[1]) == (1000, "goldfish")


@pytest.mark.thorough
def test_a_language_models_tokenizer(plan, tmp_path, tmp_path_factory):
    folder = shutil.copytree(tiny_llama(tmp_path_factory), tmp_path / "chatty")
    write(folder / "generation_config.json", '{"eos_token_id": [2, 7]}')
    write(folder / "chat_template.jinja", "<s>Q: {{ messages[0].content }}{{ ' A:' if add_generation_prompt }}")
    (run,) = plan("framework=torch", f"model.id={folder}", *GENERATING, "workload.scored_tokens=0")
    found = language_tokenizer(run, print)
    assert (found.start, found.stops, found.chat) == ([1], [2, 7], ["<s>Q: ", " A:"])
    code = (
        "import sys, tokenizers; tokenizer = tokenizers.Tokenizer.from_file(sys.argv[1]); "
        "print([[1, *tokenizer.encode(each, add_special_tokens=False).ids] for each in sys.argv[2:]])"
    )
    command = [run.model.dependencies.environment.python, "-c", code, found.file, *found.samples]
    assert json.loads(subprocess.check_output(command, timeout=300)) == list(found.samples.values())
