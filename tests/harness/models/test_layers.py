import pytest

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from harness.models.layers import build_blueprint
from tests.calls import write


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("alexnet", 61_100_840),
        ("overfeat", 145_920_872),
        ("vgg", 132_863_336),
        ("googlenet", 8_048_152),
        ("mobilenet", 4_231_976),
        ("resnet50", 25_557_032),
    ],
)
def test_parameter_counts(points, name, count):
    graph = build_blueprint(points(f"model={name}")[0].spec.model).graph
    assert (graph.parameter_count, graph.nodes[-1].op, graph.nodes[-1].shape) == (count, "Gemm", [1, 1000])


def test_a_network_is_one_file(points, tmp_path):
    write(tmp_path / "conf/model/mine.yaml", "shape: [1, 8, 8]\nlayers: [{conv: 2, kernel: 3}, {dense: 5}]")
    model = points("model=mine")[0].spec.model
    assert (model.name, build_blueprint(model).graph.parameter_count) == ("mine", 2 * 9 + 2 + 128 * 5 + 5)


@pytest.mark.parametrize(
    ("layers", "words"),
    [
        ([{"cnov": 3}], "layer 1: There is no layer 'cnov'. Did you mean 'conv'"),
        ([{"conv": 3}, {"conv": 3, "kernal": 3}], "layer 2: There is no key 'kernal'. Did you mean 'kernel'"),
        ([{"conv": 3, "kernel": 9, "padding": "valid"}], "too large"),
        ([{"dense": 3}, {"max_pool": 2}], "input is flat"),
        ([{"concat": [[{"conv": 1}], [{"max_pool": 2}]]}], "same height and width"),
        ([{"loop": []}], "uses itself"),
        ([{"pair": [4]}], r"uses \$2"),
        ([], "empty"),
        (None, "must be a list"),
    ],
)
def test_mistakes_are_named(layers, words):
    blocks = {"loop": [{"loop": []}], "pair": [{"conv": "$1"}, {"conv": "$2"}]}
    with pytest.raises(UsageError, match=f"model mine: .*{words}"):
        build_blueprint(ModelSpec(name="mine", shape=(1, 8, 8), layers=layers, blocks=blocks))
