"""Which layers stay in floats, as the parent decides it for every runtime."""

import pytest

from harness.models.float_layers import CannotQuantiseError, _read_layers, plan_quantising
from tests.onnx_models import Sketch


@pytest.fixture
def floats(tmp_path):
    def decide(sketch, output, method="static", keep=(), has_attention=False):
        layers = list(_read_layers(str(sketch.save(output, tmp_path / "model.onnx"))))
        return set(plan_quantising(layers, method, keep, has_attention=has_attention).float_layers)

    return decide


@pytest.fixture
def chain():
    """Three convolutions and a product, with a Relu after each. Unnamed nodes go by their outputs."""
    sketch, names = Sketch([1, 4, 4]), ["x"]
    for weighted in (sketch.Conv, sketch.Conv, sketch.Conv, sketch.MatMul):
        names.append(weighted(names[-1], sketch.drawn(4, 4, 1)))
        names.append(sketch.Relu(names[-1]))
    return sketch, names[1:]


def test_what_leads_to_no_quantised_layer_stays_in_floats(floats, chain):
    sketch, names = chain
    assert floats(sketch, names[-1]) == {names[-1]}
    assert floats(sketch, names[-1], keep=["Conv/[24]:*"]) == {*names[1:5], names[-1]}


def test_a_branch_to_one_quantised_layer_is_enough(floats):
    sketch = Sketch([1, 4, 4])
    shared = sketch.Relu("x")
    left, right = (sketch.Conv(shared, sketch.drawn(4, 4, 1)) for _ in range(2))
    total = sketch.Add(left, right)
    assert floats(sketch, total, keep=[left]) == {left, total}


@pytest.mark.parametrize("method", ["dynamic", "weights"])
def test_the_other_methods_take_only_products(floats, chain, method):
    sketch, names = chain
    assert floats(sketch, names[-1], method) == set(names) - {names[6]}


def test_with_attention_only_weighted_layers_are_quantised(floats):
    sketch = Sketch([1, 4, 4])
    patches = sketch.Conv("x", sketch.drawn(4, 4, 1))
    scores = sketch.MatMul(patches, patches)
    shares = sketch.Softmax(scores)
    output = sketch.MatMul(shares, sketch.Transpose(sketch.drawn(4, 4)))
    assert floats(sketch, output, has_attention=True) == {scores, shares}


def test_a_kept_layer_keeps_its_bias(floats):
    sketch = Sketch([1, 4])
    product = sketch.MatMul("x", sketch.drawn(4, 4))
    biased = sketch.Add(product, sketch.drawn(4))
    assert floats(sketch, sketch.MatMul(sketch.Relu(biased), sketch.drawn(4, 4)), keep=[product]) == {product, biased}


def test_a_name_counts_before_a_pattern_and_a_nodes_own_before_its_outputs(floats, chain):
    sketch, names = chain
    sketch.nodes[0].name, sketch.nodes[2].name = "layer[0]", "layer0"
    assert floats(sketch, names[-1], keep=["layer[0]"]) == {"layer[0]", names[-1]}


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        (["Conv/2:0", "Conv/4:"], "names 'Conv/4:', which matches no layer of the model. Did you mean Conv/4:0"),
        (["head.*"], "names such as Conv/0:0, Conv/2:0"),
        (["*"], "leaves no layer to quantise"),
    ],
)
def test_a_bad_keep_is_refused(floats, chain, keep, words):
    with pytest.raises(CannotQuantiseError, match=words):
        floats(chain[0], chain[1][-1], keep=keep)


def test_a_method_with_nothing_to_quantise_is_refused(floats):
    sketch = Sketch([1, 4, 4])
    with pytest.raises(CannotQuantiseError, match=r"no matrix product .* Use dtype.method=static"):
        floats(sketch, sketch.Conv("x", sketch.drawn(4, 4, 1)), "dynamic")
