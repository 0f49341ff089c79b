"""Small models with their tokenizers and processors, and examples as people keep them."""

import subprocess

import numpy as np
from PIL import Image
from scipy.io import wavfile

from tests.calls import BRIEF, Harness
from tests.onnx_models import Sketch

TRANSFORMERS = (
    "framework.packages=[gguf==0.19.*,onnx==1.24.*,onnxscript==0.7.2,pillow,sentencepiece,transformers==5.27.1]"
)
WORDS = ["good", "bad", "film", "plot", "very", "not", "slow", "fine", "the", "was"]
# It also answers the examples, one at a time and without padding, as a user's own script would.
_SAVING = """
import json, pathlib, sys, wave
import numpy, PIL.Image, torch, transformers as t
folder, words = pathlib.Path(sys.argv[1]), sys.argv[2:]
torch.manual_seed(0)
sizes = dict(hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16, initializer_range=0.6)
sizes["id2label"] = {0: "LOW", 1: "HIGH"}
vocabulary = {word: number for number, word in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *words])}
def sound(file):
    with wave.open(str(file)) as opened:
        return numpy.frombuffer(opened.readframes(10**6), "<i2") / numpy.float32(32768)
kinds = {
    "text": (
        t.BertForSequenceClassification(t.BertConfig(vocab_size=15, max_position_embeddings=16, **sizes)),
        t.BertTokenizer(vocab=vocabulary), (folder / "texts.txt").read_text().splitlines(), {},
    ),
    "image": (
        t.ViTForImageClassification(t.ViTConfig(image_size=8, patch_size=4, **sizes)),
        t.ViTImageProcessorPil(size={"height": 8, "width": 8}),
        [PIL.Image.open(each).convert("RGB") for each in sorted(folder.glob("images/*/*"))], {},
    ),
    "sound": (
        t.Wav2Vec2ForSequenceClassification(t.Wav2Vec2Config(
            conv_dim=[4], conv_stride=[40], conv_kernel=[40], num_conv_pos_embeddings=4,
            num_conv_pos_embedding_groups=2, classifier_proj_size=4, **sizes,
        )),
        t.Wav2Vec2FeatureExtractor(),
        [sound(each) for each in sorted(folder.glob("sounds/*/*"))], {"sampling_rate": 16000},
    ),
}
for name, (model, processor, examples, keys) in kinds.items():
    with torch.no_grad():
        logits = torch.cat([model.eval()(**processor(each, return_tensors="pt", **keys)).logits for each in examples])
        # Half of the examples get each class.
        model.classifier.bias -= (offset := (logits - logits[:, :1]).quantile(0.5, 0))
    model.save_pretrained(folder / name)
    processor.save_pretrained(folder / name)
    (folder / f"{name}.json").write_text(json.dumps((logits - offset).argmax(1).tolist()))
"""


def save_classifiers(folder):
    """Writes the models text, image and sound, their examples, and each one's answers in NAME.json."""
    random = np.random.default_rng(0)
    (folder / "texts.txt").write_text(
        "\n".join(" ".join(random.choice(WORDS, random.integers(2, 9))) for _ in range(40))
    )
    for number in range(20):
        label = "high" if number % 2 else "low"
        save_image(folder / f"images/{label}/{number}.png", random.integers(256, size=(9 + number, 12, 3)))
        (folder / "sounds" / label).mkdir(parents=True, exist_ok=True)
        tone = np.sin(np.arange(1600) * random.uniform(0.05, 3)) * random.uniform(3000, 9000)
        wavfile.write(folder / f"sounds/{label}/{number}.wav", 16000, tone.astype(np.int16))
    environment = Harness(folder)("framework=torch", TRANSFORMERS, "model=tiny", *BRIEF).record["environment"]["path"]
    variables = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "1", "USER": "test"}
    subprocess.run([f"{environment}/bin/python", "-c", _SAVING, folder, *WORDS], env=variables, check=True, timeout=300)


def save_image(file, pixels):
    file.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file)


def with_a_sensitive_layer(folder, count=400, depth=6, planted=3, width=64):
    """Writes a classifier and its labelled examples. One product's input has a huge channel, which it ignores.

    Returns the keys, and that layer's name.
    """
    s, x = Sketch(["batch", width]), np.random.default_rng(1).standard_normal((count, width)).astype(np.float32)
    y, truth, names = "x", x, []
    for layer in range(depth):
        weight = np.linalg.qr(s.drawn(width, width))[0].astype(np.float32)
        if layer == planted:
            y, weight[0] = s.Add(y, np.float32([400] + [0] * (width - 1))), 0
        y, truth = s.MatMul(y, weight), truth @ weight
        names.append(y)
    last = s.drawn(width, 2)
    s.save({"logits": s.MatMul(y, last)}, folder / "sensitive.onnx")
    scores = truth @ last
    # Close calls are left out, so that only the planted layer changes answers.
    clear = np.abs(scores[:, 0] - scores[:, 1]) > 0.15 * scores.std()
    np.savez(folder / "sensitive.npz", x=x[clear], labels=scores[clear].argmax(1))
    return ("model.path=sensitive.onnx", "model.input=sensitive.npz"), names[planted]
