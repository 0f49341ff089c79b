import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.case.node import collect_testcases

from harness.models.model import InputFacts, UnsupportedOpsError
from harness.models.translate.lowering import RULES, lower
from tests.onnx_models import Sketch, facts_of, onnx_own_answer, our_answer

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
    "transposed conv": lambda s: s.ConvTranspose(
        "x", s.drawn(4, 3, 3, 2), s.drawn(3), strides=[2, 3], pads=[1, 0, 0, 1]
    ),
    "nearest by two": lambda s: s.Resize("x", "", np.float32([1, 1, 2, 2])),
    "linear to a size": lambda s: s.Resize("x", "", "", [20, 5], axes=[2, 3], mode="linear"),
    "tile": lambda s: s.Tile("x", [1, 2, 1, 3]),
    "softplus and log": lambda s: s.Log(s.Softplus("x")),
    "computed shape": lambda s: s.Reshape("x", s.Concat(s.Unsqueeze(s.Gather(s.Shape("x"), 0), [0]), [-1], axis=0)),
}


def ours(model, shape, inputs):
    """As a row for each example, from the graph that is stretched to their number."""
    translation = lower(model, {"x": InputFacts("float32", tuple(shape), 0)}, shape[0])
    stretched = translation.replace(graph=translation.graph.stretched(len(inputs), shape[0]))
    (output,) = our_answer(stretched, {"x": inputs}).values()
    return output.reshape(len(inputs), -1)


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


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda s: s.Cos(s.Relu(s.Softsign("x"))), "Softsign, Cos"),
        (lambda s: s.Conv(s.Unsqueeze("x", [2]), s.drawn(2, 4, 1, 1, 1)), "Conv in 3 dimensions"),
        (lambda s: s.Cast("x", to=onnx.TensorProto.INT64), "Cast from float32 to int64"),
        (lambda s: s.Div(s.Cast(s.Less("x", 0.0), to=onnx.TensorProto.INT64), 2), "Div on int64"),
        (lambda s: s.Add("x", s.RandomNormal(shape=[8])), "RandomNormal"),
    ],
)
def test_what_we_lack_is_named(build, named):
    sketch = Sketch(IMAGE)
    with pytest.raises(UnsupportedOpsError, match=f"^{named}$"):
        lower(sketch.model(build(sketch)), facts_of(sketch), 1)


def forms_of(case):
    """With only its first input and output, and with all of them."""
    inputs, _ = case.data_sets[0]
    if not all(
        isinstance(each, np.ndarray | np.generic) and each.dtype.isbuiltin == 1 and each.size for each in inputs
    ):
        return
    arrays = {each.name: np.asarray(value) for each, value in zip(case.model.graph.input, inputs, strict=True)}
    for count in {1, len(arrays)} if arrays else ():
        model = onnx.ModelProto.FromString(case.model.SerializeToString())
        model.graph.initializer.extend(
            onnx.numpy_helper.from_array(arrays[name], name) for name in list(arrays)[count:]
        )
        del model.graph.output[1 if count < len(arrays) else 99 :]
        yield model, dict(list(arrays.items())[:count])


def test_whatever_is_translated_of_onnxs_own_cases_gives_their_answers():
    """Runs and their reference share the translation, so a mistake in it would pass. This is its independent judge."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    reached = set()
    for case in cases:
        for model, inputs in forms_of(case):
            facts = {name: InputFacts(each.dtype.name, each.shape, None) for name, each in inputs.items()}
            try:
                answer = our_answer(lower(model, facts, 1), inputs)
            except UnsupportedOpsError:
                continue
            reached.update(node.op_type for node in model.graph.node)
            for found, truth in zip(answer.values(), map(np.asarray, case.data_sets[0][1]), strict=False):
                tolerance = 2e-2 if truth.dtype.itemsize == 2 else 1e-4
                assert found.shape == (truth.shape or (1,)), case.name
                np.testing.assert_allclose(found, truth.astype(float), tolerance, tolerance, err_msg=case.name)
    assert set(RULES) - reached == set()
