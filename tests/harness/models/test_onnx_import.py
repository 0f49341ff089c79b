import numpy as np
import onnx
import pytest

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.models import reference
from harness.models.catalogue import Models
from harness.models.numpy_operators import OPERATORS
from harness.models.onnx_import.lowering import lower
from harness.models.onnx_import.rebatching import free_batch
from harness.models.onnx_import.tracing import LackingError
from tests.onnx_models import Sketch, every_operator, onnx_own_answer, small_classifier

NEWEST = onnx.defs.onnx_opset_version()
IMAGE = [1, 4, 9, 8]
FORMS = {
    "grouped dilated conv": lambda s: s.Conv("x", s.drawn(6, 2, 3, 2), s.drawn(6), group=2, dilations=[2, 3]),
    "unevenly padded conv": lambda s: s.Conv("x", s.drawn(2, 4, 3, 3), pads=[0, 1, 2, 3], strides=[2, 1]),
    "same lower conv": lambda s: s.Conv("x", s.drawn(2, 4, 2, 4), auto_pad="SAME_LOWER"),
    "one-dimensional conv": lambda s: s.Conv(s.Reshape("x", [1, 4, 72]), s.drawn(2, 4, 5), pads=[2, 1], strides=[3]),
    "ceil max pool": lambda s: s.MaxPool("x", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "dilated max pool": lambda s: s.MaxPool("x", kernel_shape=[2, 2], dilations=[2, 3], pads=[1, 1, 1, 1]),
    "padded average": lambda s: s.AveragePool("x", kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1]),
    "counted padding": lambda s: s.AveragePool("x", kernel_shape=[3, 2], pads=[1, 0, 0, 1], count_include_pad=1),
    "ceil average": lambda s: s.AveragePool("x", kernel_shape=[2, 3], strides=[2, 2], ceil_mode=1),
    "global max": lambda s: s.GlobalMaxPool("x"),
    "gemm": lambda s: s.Gemm(s.Flatten("x"), s.drawn(288, 5), s.drawn(1, 5), alpha=2.0, beta=0.5),
    "matmul on an image": lambda s: s.MatMul("x", s.drawn(8, 3)),
    "layer norm": lambda s: s.LayerNormalization("x", s.drawn(8), s.drawn(8)),
    "instance norm": lambda s: s.InstanceNormalization("x", s.drawn(4), s.drawn(4)),
    "softmax over channels": lambda s: s.Softmax("x", axis=1),
    "reflecting pad": lambda s: s.Pad("x", [0, 0, 2, 1, 0, 0, 1, 3], mode="reflect"),
    "constant pad": lambda s: s.Pad("x", [0, 1, 0, 1, 0, 0, 2, 0], 1.5),
    "slice": lambda s: s.Slice("x", [1, -5], [99, -1], [1, -1], [2, 1]),
    "gather": lambda s: s.Gather("x", [2, -1], axis=2),
    "clips": lambda s: s.Add(s.Clip("x", -0.5, 0.5), s.Sub(s.Clip("x", 0.1), s.Clip("x", "", 0.2))),
    "activations": lambda s: s.Sum(s.Selu("x"), s.PRelu("x", s.drawn(4, 1, 1)), s.HardSigmoid("x"), s.Abs("x")),
    "gelu": lambda s: s.Mean(s.Gelu("x"), s.Gelu(s.Neg("x"), approximate="tanh")),
    "powers": lambda s: s.Min(s.Sqrt(s.Pow("x", 2.0)), s.Reciprocal(s.Exp("x")), 0.7),
    "rank one output": lambda s: s.ReduceSum("x", [1, 2, 3], keepdims=0),
    "squeezing": lambda s: s.Unsqueeze(s.Squeeze(s.ReduceMean(s.Dropout("x"), [2]), [2]), [-1]),
    "computed shape": lambda s: s.Reshape("x", s.Concat(s.Unsqueeze(s.Gather(s.Shape("x"), 0), [0]), [-1], axis=0)),
}


def ours(model, shape, inputs):
    lowered = lower(model, "x", shape)
    return reference.forward(lowered.graph, lowered.weights, inputs.astype(np.float64))


def examples(count, shape=IMAGE):
    return np.random.default_rng(1).standard_normal([count, *shape[1:]]).astype(np.float32)


def one_at_a_time(model, inputs):
    return np.stack([onnx_own_answer(model, each[None]).ravel() for each in inputs])


@pytest.mark.parametrize("form", FORMS)
def test_each_form_means_what_onnx_says_at_any_batch(form):
    sketch = Sketch(IMAGE, NEWEST)
    model, inputs = sketch.model(FORMS[form](sketch)), examples(3)
    np.testing.assert_allclose(ours(model, IMAGE, inputs), one_at_a_time(model, inputs), atol=2e-5)


def test_local_response_normalization():
    sketch, x = Sketch(IMAGE), examples(2)
    model = sketch.model(sketch.LRN("x", size=4, alpha=0.9, beta=0.6, bias=2.0))
    sums = np.stack([(x[:, max(0, channel - 1) : channel + 3] ** 2).sum(axis=1) for channel in range(4)], axis=1)
    np.testing.assert_allclose(ours(model, IMAGE, x), (x / (2 + 0.9 / 4 * sums) ** 0.6).reshape(2, -1), atol=1e-6)


def test_opset_6_with_a_batch_of_two():
    shape, sketch = [2, 4, 9, 8], Sketch([2, 4, 9, 8], opset=6)
    shift, x = sketch.drawn(4), examples(5)
    y = sketch.Clip(sketch.Add("x", shift, broadcast=1, axis=1), min=-1.0, max=1.0)
    model = sketch.model(sketch.Softmax(sketch.Reshape(y, [2, 4, 72])))
    powers = np.exp(np.clip(x + shift[:, None, None], -1, 1).reshape(5, -1))
    np.testing.assert_allclose(ours(model, shape, x), powers / powers.sum(axis=1, keepdims=True), atol=1e-8)


def test_the_gradient_of_every_operator_matches_finite_differences():
    sketch, output = every_operator()
    lowered = lower(sketch.model(sketch.Erf(sketch.Mul(output, 0.3))), "x", sketch.shape)
    assert {node.op for node in lowered.graph.nodes} == set(OPERATORS)
    weights = {name: value.astype(np.float64) for name, value in lowered.weights.items()}
    inputs, labels, shares = examples(2, sketch.shape).astype(np.float64), np.array([1, 4]), np.array([0.3, 0.7])
    gradients = reference.forward_backward(lowered.graph, weights, inputs, labels, shares)[1]

    def loss(name, index, step):
        moved = weights[name].copy()
        moved[index] += step
        logits = reference.forward(lowered.graph, weights | {name: moved}, inputs)
        return shares @ (np.log(np.exp(logits).sum(axis=1)) - logits[[0, 1], labels])

    for name, gradient in gradients.items():
        for index in list(np.ndindex(gradient.shape))[:: max(1, gradient.size // 8)]:
            numeric = (loss(name, index, 1e-6) - loss(name, index, -1e-6)) / 2e-6
            assert gradient[index] == pytest.approx(numeric, abs=1e-8), name


def test_a_baked_batch_is_freed():
    sketch, output = every_operator()
    model, freed, inputs = sketch.model(output), sketch.model(output), examples(3, sketch.shape)
    free_batch(freed, "x", 1)
    assert onnx_own_answer(freed, inputs).shape == (3, *onnx_own_answer(model, inputs[:1]).shape[1:])


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda s: s.Cos(s.Relu(s.Softsign("x"))), "Softsign, Cos"),
        (lambda s: s.ReduceMean("x", axes=[0]), "ReduceMean along the batch axis"),
        (lambda s: s.Conv(s.Unsqueeze("x", [2]), s.drawn(2, 4, 1, 1, 1)), "Conv in 3 dimensions"),
    ],
)
def test_what_we_lack_is_named(build, named):
    sketch = Sketch(IMAGE)
    with pytest.raises(LackingError, match=f"^{named}$"):
        lower(sketch.model(build(sketch)), "x", IMAGE)


def spoil(kind, folder):
    sketch, output = small_classifier()
    external = {"save_as_external_data": True, "location": "weights.bin"} if "external" in kind else {}
    if kind == "free size":
        sketch.shape = ["n", 3, "h", "w"]
    if kind == "two inputs":
        sketch.nodes.clear()
    model = sketch.model(output)
    if kind == "two inputs":
        model.graph.input.append(onnx.helper.make_tensor_value_info("mask", onnx.TensorProto.INT64, [1]))
    onnx.save(model, file := folder / "model.onnx", **external)
    np.save(folder / "in.npy", np.zeros((2, 224, 224, 3) if kind == "input shape" else (2, 3, 224, 224)))
    np.save(folder / "out.npy", np.zeros((2, 7 if kind == "expected shape" else 10)))
    target = folder / ("weights.bin" if external else "in.npy" if kind == "input text" else "model.onnx")
    if kind in ("cut", "cut external"):
        target.write_bytes(target.read_bytes()[:5000])
    elif kind in ("text", "empty", "input text"):
        target.write_text("" if kind == "empty" else "<html>Not found</html>")
    elif kind == "missing external":
        target.unlink()
    data = {} if kind == "free size" else {"input": folder / "in.npy", "expected": folder / "out.npy"}
    return ModelSpec(name="onnx", path=file, **data)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("cut", "cut short or damaged"),
        ("text", "is not an ONNX model"),
        ("empty", "is not an ONNX model"),
        ("missing external", r"weights\.bin, which can't be read"),
        ("cut external", r"weights\.bin is cut short"),
        ("input shape", r"has the shape \[2, 224, 224, 3\], but the model takes \[batch, 3, 224, 224\]"),
        ("input text", "not one whole array"),
        ("expected shape", "has 7 values for each example"),
        ("free size", r"takes \[batch, 3, any, any\].*model\.shape"),
        ("two inputs", "must have one input.*mask"),
    ],
)
def test_a_bad_file_gets_one_clear_message(tmp_path, kind, words):
    with pytest.raises(UsageError, match=words):
        Models().describe(spoil(kind, tmp_path))


def test_external_data_counts_towards_the_models_identity(tmp_path):
    spec = spoil("sound external", tmp_path)
    before = Models().describe(spec)
    with (tmp_path / "weights.bin").open("r+b") as weights:
        weights.write(b"\0\0\0\0")
    assert (before.source_format, before.parameter_count) == ("onnx", 772 + 1970)
    assert Models().describe(spec).sha256 != before.sha256
