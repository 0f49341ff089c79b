"""ONNX files whose faults hide behind the first example, large values or a mask."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

from tests.calls import BRIEF, write
from tests.onnx_models import Sketch

# Its step can't take other inputs, and it is wrong for inputs that are mostly negative.
WITHOUT_SET_INPUTS = """
import os
from harness.contract.adapter import Adapter, Answer, Effective, Step

class Plain(Adapter):
    def load(self, model):
        pass

    def compile(self, feed):
        x = feed.inputs["x"]
        return Step(lambda: {"y": abs(x) if os.environ["FAULT"] == "abs" else x}, Answer)

    def effective(self):
        return Effective()

ADAPTER = Plain
"""


def save(folder, name, sketch, output):
    sketch.save({"y": output}, folder / f"{name}.onnx")


def verdicts(call):
    return [record["correctness"]["passed"] for record in call.records]


@pytest.fixture
def signs(tmp_path):
    """Two files that agree on the first of 16 examples only."""
    for name in ("Identity", "Abs"):
        sketch = Sketch(["batch", 8])
        save(tmp_path, name, sketch, getattr(sketch, name)("x"))
    x = -np.random.default_rng(0).random((16, 8), np.float32)
    x[0] *= -1
    np.savez(tmp_path / "x.npz", x=x)
    return "model.input=x.npz", *BRIEF


def test_every_example_is_checked_at_any_batch(harness, signs):
    call = harness("model.path=Abs.onnx,Identity.onnx", "model.reference=Identity.onnx", "batch=1,5,40", *signs)
    assert verdicts(call) == [False] * 3 + [True] * 3
    assert all("wrong in 15 of 16 examples" in record["reason"] for record in call.records[:3])
    assert {record["correctness"]["examples"] for record in call.records} == {16}
    assert "checked on 16 examples" in call.stdout


def test_an_adapter_that_takes_no_other_inputs_is_compiled_again(harness, signs, tmp_path):
    adapter = f"framework.adapter={write(tmp_path / 'plain.py', WITHOUT_SET_INPUTS)}"
    call = harness(
        "-m", "framework=nnabla", adapter, "model.path=Identity.onnx", "framework.env.FAULT=none,abs", *signs
    )
    assert verdicts(call) == [True, False]


def test_scores_that_int8_rounds_away_beside_boxes_are_wrong(harness, tmp_path):
    sketch = Sketch(["batch", 6, 50])
    boxes, scores = (sketch.Sigmoid(sketch.Conv("x", sketch.drawn(count, 6, 1))) for count in (4, 3))
    joined = sketch.Concat(sketch.Mul(boxes, 640.0), scores, axis=1)
    save(tmp_path, "detector", sketch, joined)
    # One scale for both, as a quantiser that takes in the head gives it.
    save(tmp_path, "rounded", sketch, sketch.DequantizeLinear(sketch.QuantizeLinear(joined, 2.5), 2.5))
    np.save(tmp_path / "x.npy", np.random.default_rng(0).standard_normal((5, 6, 50), np.float32))
    narrow = harness("model.path=rounded.onnx", "model.reference=detector.onnx", "model.input=x.npy", *BRIEF).record
    assert (narrow["request"]["dtype"], narrow["status"]) == ("int8", "wrong")
    assert narrow["correctness"]["cosine"] > 0.999
    assert "channels 4 to 6" in narrow["reason"]
    assert "model.input" not in narrow["reason"]


@pytest.mark.thorough
@pytest.mark.parametrize("mask", [-1e9, np.finfo(np.float32).min])
def test_masked_logits_hide_neither_a_fault_nor_the_input(harness, tmp_path, mask):
    for name, sign in (("banned", 1), ("other", -1)):
        sketch = Sketch(["batch", 16])
        logits = sketch.MatMul("x", sign * sketch.drawn(16, 32))
        save(tmp_path, name, sketch, sketch.Add(logits, np.where(np.arange(32) < 4, mask, 0).astype(np.float32)))
    job = "model.path=banned.onnx", "model.reference=banned.onnx,other.onnx", *BRIEF
    assert verdicts(harness(*job)) == [True, False]


@pytest.mark.thorough
@pytest.mark.parametrize("padding", [0, 1])
def test_the_answers_and_not_the_name_tell_which_side_of_a_mask_is_padding(harness, tmp_path, padding):
    random = np.random.default_rng(0)
    x, is_padding = random.standard_normal((4, 8, 5), np.float32), np.arange(8) >= np.array([[6], [5], [7], [4]])
    np.savez(tmp_path / "in.npz", x=x, mask=is_padding == padding)
    kept = ~is_padding[..., None]
    truths = {"mixing": x + (x * kept).sum(axis=1, keepdims=True), "apart": np.where(kept, np.tanh(x), x)}
    cases = []
    for name, truth in truths.items():
        sketch = Sketch(x=("float32", ["batch", 8, 5]), mask=("bool", ["batch", 8]))
        is_token = sketch.Unsqueeze(sketch.Not("mask") if padding else "mask", [2])
        if name == "mixing":
            save(tmp_path, name, sketch, sketch.Add("x", sketch.ReduceSum(sketch.Where(is_token, "x", 0.0), [1])))
        else:
            save(tmp_path, name, sketch, sketch.Where(is_token, sketch.Tanh("x"), "x"))
        for side, spoiled in (("padding", ~kept), ("tokens", kept)):
            np.savez(tmp_path / f"{name}-{side}.npz", y=np.where(spoiled, 99, truth).astype(np.float32))
        cases.append((f"model.path={name}.onnx", f"model.expected={name}-padding.npz,{name}-tokens.npz"))
    for case in cases:
        call = harness(*case, "model.input=in.npz", "batch=4", *BRIEF)
    # Where positions never meet, nothing shows that either side is padding.
    assert verdicts(call) == [True, False, False, False]


def test_a_scattered_mask_marks_no_padding(harness, tmp_path):
    x, mask = np.random.default_rng(0).standard_normal((4, 8, 5), np.float32), np.tile(np.arange(8) % 3 > 0, (4, 1))
    sketch = Sketch(x=("float32", ["batch", 8, 5]), mask=("bool", ["batch", 8]))
    visible = sketch.Where(sketch.Unsqueeze("mask", [2]), "x", 0.0)
    save(tmp_path, "predicting", sketch, sketch.Add(visible, sketch.ReduceSum(visible, [1])))
    seen = x * mask[..., None]
    np.savez(tmp_path / "in.npz", x=x, mask=mask)
    np.savez(tmp_path / "out.npz", y=np.where(mask[..., None], seen + seen.sum(axis=1, keepdims=True), 0))
    assert verdicts(harness("model.path=predicting.onnx", "model.input=in.npz", "model.expected=out.npz", *BRIEF)) == [
        False
    ]


def test_a_classifiers_label_and_its_list_of_maps_are_checked(harness, tmp_path):
    classes = [7, 2, 5]
    scores = helper.make_map_type_proto(TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, []))
    weights = {"coefficients": list(np.random.default_rng(0).standard_normal(12)), "intercepts": [0.0] * 3}
    nodes = [
        helper.make_node(
            "LinearClassifier", ["x"], ["label", "s"], domain="ai.onnx.ml", classlabels_ints=classes, **weights
        ),
        helper.make_node("ZipMap", ["s"], ["p"], domain="ai.onnx.ml", classlabels_int64s=classes),
    ]
    ends = [
        helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 4]),
        helper.make_tensor_value_info("label", TensorProto.INT64, ["batch"]),
        helper.make_value_info("p", helper.make_sequence_type_proto(scores)),
    ]
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 1)]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", ends[:1], ends[1:]), opset_imports=opsets), tmp_path / "c.onnx"
    )
    outputs = harness("model.path=c.onnx", *BRIEF).record["correctness"]["outputs"]
    assert {name: each["passed"] for name, each in outputs.items()} == {"label": True, "p": True}


@pytest.mark.thorough
def test_no_winner_is_named_where_made_up_values_decide_the_work(harness, tmp_path):
    sketch = Sketch(x=("float32", ["batch", 8]), speed=("float32", [1]))
    length = sketch.Cast(sketch.Add(sketch.Mul(sketch.Abs("speed"), 9.0), 1.0), to=TensorProto.INT64)
    save(tmp_path, "speech", sketch, sketch.Tile("x", sketch.Concat([1], length, axis=0)))
    job = "model.path=speech.onnx", "threads=1,2", *BRIEF
    call = harness(*job)
    assert [record["model"]["work_deciding_inputs"] for record in call.records] == [["speed"]] * 2
    for shown in (call.stdout, harness("report").stdout, harness("tune", *job).stderr):
        assert "made-up values of speed decide how much work" in " ".join(shown.split())
        assert "astest" not in shown
    np.savez(tmp_path / "real.npz", speed=np.float32([2]))
    assert "Fastest correct" in harness(*job, "model.input=real.npz").stdout
