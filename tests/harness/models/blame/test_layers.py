"""The measure and the judging of layers. ONNX's evaluator stands where a runtime would, so no framework is needed."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from harness.contract.forms import ONNX
from harness.contract.tensors import save_tensors
from harness.models.blame.case import Case
from harness.models.blame.departure import BOUNDLESS, departure
from harness.models.blame.derived import write_exposed
from harness.models.blame.layers import judge_layers
from harness.models.blame.matching import match_tensors
from harness.models.blame.network import Network
from tests.onnx_models import Sketch

VALUES = np.random.default_rng(0).standard_normal((64, 32))
CHANNEL = np.arange(32)


@pytest.mark.parametrize(
    "disguise",
    [
        lambda x: x + 500,
        lambda x: x + 20 * CHANNEL,
        lambda x: x * np.where(CHANNEL == 0, 1e5, 1),
        lambda x: np.where(CHANNEL > 7, -1e4, x),
        lambda x: np.where(CHANNEL > 7, -np.inf, x),
    ],
    ids=["offset", "offsets", "large channel", "mask", "infinite mask"],
)
def test_nothing_hides_a_wrong_channel(disguise):
    truth = disguise(VALUES)
    assert departure(truth + 0.1 * (CHANNEL == 3), truth) > 0.01
    assert departure(truth.astype(np.float32), truth) < 1e-4


def test_a_large_channel_hides_nothing_in_a_single_example():
    truth = VALUES[:1] + 1000 * (CHANNEL == 0)
    assert departure(truth + 0.1 * (CHANNEL == 3), truth) > 0.01


def test_what_is_missing_or_not_finite_is_boundless_and_padding_is_not():
    spoiled = np.where(CHANNEL == 3, np.nan, VALUES)
    assert [departure(each, VALUES) for each in (spoiled, None, VALUES[1:])] == [BOUNDLESS] * 3
    assert departure(spoiled, VALUES, np.broadcast_to(CHANNEL != 3, VALUES.shape)) == 0


def chain(first=1.0, second=1.0, activation="Tanh"):
    sketch = Sketch([64, 32])
    x = sketch.MatMul(sketch.MatMul("x", sketch.drawn(32, 32) * first), sketch.drawn(32, 32) * second)
    x = sketch.MatMul(getattr(sketch, activation)(x), sketch.drawn(32, 32))
    for place, node in enumerate(sketch.nodes):
        node.name = f"layer{place}"
    return sketch.model({"y": x})


def departing(file, original, folder):
    paths = folder / "file.onnx", folder / "original.onnx"
    for model, path in zip((file, original), paths, strict=True):
        onnx.save(model, path)
    case = Case(folder, *paths, match_tensors(Network(file), Network(original)), ["y"], False, False)
    save_tensors(folder / "inputs", inputs := {"x": VALUES.astype(np.float32)})
    forms = write_exposed(case, case.inner_tensors, ONNX, folder / "exposed")
    found = ReferenceEvaluator(forms.onnx.files["1"]).run(None, inputs)
    save_tensors(folder / "found", dict(zip(forms.outputs, found, strict=True)))
    return [each.name for each in judge_layers(case, folder / "found") if each.own_error > 1e-5]


def test_a_scale_that_was_moved_between_layers_is_no_fault(tmp_path):
    assert departing(chain(first=4, second=0.25), chain(), tmp_path) == []


def test_two_faults_in_a_row_are_both_found(tmp_path):
    assert departing(chain(first=4, second=2), chain(), tmp_path) == ["layer0", "layer1"]


def test_another_operator_is_blamed_though_its_tensor_has_another_name(tmp_path):
    assert departing(chain(activation="Sigmoid"), chain(), tmp_path) == ["layer2"]


def test_files_that_share_no_names_are_matched_by_their_wiring(tmp_path):
    renamed = chain(second=1.1)
    for names in (each for node in renamed.graph.node for each in (node.input, node.output)):
        names[:] = [name.replace("/", "_") for name in names]
    assert departing(renamed, chain(), tmp_path) == ["layer1"]
