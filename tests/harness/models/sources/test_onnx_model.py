import numpy as np
import onnx
import pytest

from harness.config.spec import ModelSpec
from harness.errors import UsageError
from tests.onnx_models import Sketch, described, every_newer_operator, every_operator, onnx_own_answer, small_classifier


@pytest.fixture
def describe(tmp_path):
    def read(sketch, output=None, **keys):
        for key in keys.keys() & {"input", "expected"}:
            np.savez(tmp_path / f"{key}.npz", **keys[key])
            keys[key] = tmp_path / f"{key}.npz"
        file = sketch.save(output or sketch.Identity(next(iter(sketch.inputs), "x")), tmp_path / "model.onnx")
        return described(ModelSpec(name="onnx", path=file, **keys))

    return read


def recurrent(sketch):
    return sketch.LSTM("x", sketch.drawn(1, 8, 3), sketch.drawn(1, 8, 2), hidden_size=2)


def convolved(sketch):
    return sketch.Conv("x", sketch.drawn(2, 3, 1, 1))


@pytest.mark.parametrize(
    ("shape", "build", "keys", "at_batch_five"),
    [
        (["batch", 3], None, {}, [5, 3]),
        ([None, 3], None, {}, [5, 3]),
        (["unk__7", 3], None, {}, [5, 3]),
        (["N"], None, {}, [5]),
        ([1, 3], None, {}, [5, 3]),
        ([4, 3, 2, 2], convolved, {}, [5, 3, 2, 2]),
        ([4, 3], lambda s: s.MatMul("x", s.drawn(3, 2)), {}, [5, 3]),
        (["s0", 3], None, {}, [5, 3]),
        (["n", "past", 2], None, {"dims": {"past": 0}}, [5, 0, 2]),
        (["frames", 3, 2, 2], convolved, {}, [5, 3, 2, 2]),
        ([9, "batch_size", 3], recurrent, {}, [9, 5, 3]),
        ([9, 1, 3], recurrent, {"batch_dim": "1"}, [9, 5, 3]),
        (["nodes", 3], None, {"batch_dim": "nodes"}, [5, 3]),
        (["nodes", 3], None, {"shape": (3,)}, [5, 3]),
        (["n", "h", "w"], None, {"dims": {"h": 2, "w": 7}}, [5, 2, 7]),
        (["n", None], None, {"dims": {"x_1": 2}}, [5, 2]),
        (["n", "h"], None, {"input": {"x": np.ones((3, 6))}}, [5, 6]),
        (["n", "h"], None, {"input": {"x": np.ones(6)}}, [5, 6]),
        # These have no batch, and keep their own shape.
        ([256, 384], None, {}, [256, 384]),
        ([9, 1, 3], recurrent, {}, [9, 1, 3]),
        ([1, 9, 3], recurrent, {}, [1, 9, 3]),
        (["nodes", 3], None, {"dims": {"nodes": 7}}, [7, 3]),
        ([1, 3], None, {"batch_dim": "none"}, [1, 3]),
        ([], None, {}, []),
    ],
)
def test_the_batch_is_only_where_that_is_plain(describe, shape, build, keys, at_batch_five):
    sketch = Sketch(shape)
    assert describe(sketch, build and build(sketch), **keys).inputs["x"].shape_at(5) == at_batch_five


@pytest.mark.parametrize(
    ("shape", "keys", "words"),
    [
        (["n", 3, "h", "w"], {}, r"takes x \[n, 3, h, w\]. Give the open sizes with model.dims.h=N model.dims.w=N"),
        (["nodes", 3], {}, "model.dims.nodes=N.*model.batch_dim"),
        (["num_samples", 1], {}, "model.dims.num_samples=N"),
        (["n", 1], {"input": {"x": np.ones((1, 1))}, "expected": {"arr_0": np.array([["a"]])}}, "is numbers"),
        (None, {}, "leaves the shape of x open"),
        (["n", "height"], {"dims": {"heigth": 3}}, "Did you mean 'height'"),
        (["batch", 3], {"dims": {"batch": 8}}, "Write batch=8"),
        ([1, 3], {"batch_dim": "2"}, "no dimension of"),
        (["n", "h"], {"dims": {"h": 3}, "input": {"x": np.ones((2, 4))}}, r"\[2, 4\], which doesn't fit.*with h=3"),
        (["n", 3], {"input": {"y": np.ones((2, 3))}}, "holds 'y', and the model has no such tensor"),
        (["n", 3], {"input": {"x": np.full((2, 3), np.nan)}}, "holds NaN"),
        (["n", 3], {"input": {"x": np.array([["a"] * 3])}}, "don't fit the model's float32"),
        (["n", 3], {"input": {"x": np.array([{}], object)}}, "pickled"),
        (["n", 3], {"expected": {}}, "needs model.input"),
    ],
)
def test_what_is_not_plain_is_asked_for(describe, shape, keys, words):
    with pytest.raises(UsageError, match=words):
        describe(Sketch(shape), **keys)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ({"ids": [[1, 11]]}, "holds 11, but indexes a table of 11 rows"),
        ({"ids": [[1, -100]]}, "holds -100"),
        ({"ids": [[1.5, 2]]}, "don't fit the model's int64"),
        ({"ids": [[1, 2]], "mask": [[1, 1], [1, 0]]}, "1 for ids, 2 for mask"),
        ({"ids": [[1, 2]], "mask": [[1, 1, 1]]}, "with length=2"),
    ],
)
def test_tokens_that_cannot_work_are_refused(describe, given, words):
    with pytest.raises(UsageError, match=words):
        describe(*every_newer_operator(), input=given)


def test_two_numbered_dimensions_are_not_both_the_batch(describe):
    sketch = Sketch(queries=("float32", ["s0", 8]), documents=("float32", ["s1", 8]))
    with pytest.raises(UsageError, match=r"model.dims.s0=N model.dims.s1=N"):
        describe(sketch)


def test_a_sequence_beyond_the_table_of_positions_is_refused(describe):
    sketch = Sketch(["n", "length", 2])
    positions = sketch.Gather(sketch.drawn(8, 2), sketch.Range(0, sketch.Gather(sketch.Shape("x"), 1), 1))
    with pytest.raises(UsageError, match=r"x \[1, 9, 2\].*a table that has only 8"):
        describe(sketch, sketch.Add("x", positions), dims={"length": 9})


def test_made_up_inputs_are_valid(describe):
    shapes = {"ids": ["b", 40], "attention_mask": ["b", 40], "position_ids": ["b", 40], "input_lengths": ["b"]}
    others = {"image": ("uint8", ["b", 99]), "scales": ("float16", [3]), "words": ("object", ["b", 2])}
    sketch = Sketch(**{name: ("int64", ["batch", *shape[1:]]) for name, shape in shapes.items()})
    sketch.inputs |= {
        name: (dtype, ["batch" if size == "b" else size for size in shape]) for name, (dtype, shape) in others.items()
    }
    tables = [sketch.Gather(sketch.drawn(rows, 2), sketch.Unsqueeze("ids", [0])) for rows in (50, 7)]
    made = describe(sketch, sketch.Add(*tables)).source.data(seed=0).examples.inputs
    assert set(made["ids"].ravel()) == set(range(7))
    assert made["attention_mask"][0].all()
    assert all(
        row[0] == 1 and row[-1] == 0 and sorted(row, reverse=True) == list(row) for row in made["attention_mask"][1:]
    )
    assert (made["position_ids"] == np.arange(40)).all()
    assert made["input_lengths"].tolist() == [40] * 4
    assert (made["image"].dtype, made["image"].max() > 200) == (np.uint8, True)
    assert (made["scales"].shape, made["scales"].dtype, made["words"].dtype.kind) == ((3,), np.float16, "U")


def half(sketch, value):
    return sketch.MatMul(value, sketch.drawn(3, 3).astype(np.float16))


@pytest.mark.parametrize(
    ("dtype", "build", "computes_in"),
    [
        ("float16", lambda s: half(s, "x"), "float16"),
        ("float32", lambda s: s.Cast(half(s, s.Cast("x", to=10)), to=1), "float16"),
        ("float32", lambda s: s.MatMul("x", s.Cast(s.drawn(3, 3).astype(np.float16), to=1)), "float32"),
        ("float32", lambda s: s.DequantizeLinear(s.QuantizeLinear("x", 0.1), 0.1), "int8"),
        ("float64", lambda s: s.Relu("x"), "float64"),
        ("int64", lambda s: s.Neg("x"), None),
    ],
)
def test_what_a_file_computes_in(describe, dtype, build, computes_in):
    sketch = Sketch(x=(dtype, ["n", 3]))
    assert describe(sketch, build(sketch)).dtype == computes_in


def test_a_baked_batch_is_freed(describe):
    sketch, output = every_operator()
    source = describe(sketch, output).source
    assert source.smallest(0)[1].as_dict() == {"batch_scalable": True, "file_follows": True}
    assert onnx_own_answer(source.edited(3), np.ones((3, *sketch.shape[1:]), np.float32)).shape == (3, 2, 3)


@pytest.mark.parametrize(
    ("shape", "build", "batching"),
    [
        ([1, 4], lambda s: s.Slice("x", [0, 0], [1, 2]), (True, False)),
        ([1, 1, 2, 2], lambda s: s.Resize("x", "", "", [1, 1, 4, 4]), (True, False)),
        (["n", 4], lambda s: s.Softmax("x", axis=0), (False, True)),
        (["n", 4], lambda s: s.Sub("x", s.ReduceMean("x", axes=[0])), (False, True)),
        ([1, 4], lambda s: s.Concat("x", s.drawn(1, 2), axis=1), (False, True)),
    ],
)
def test_a_graph_is_batch_scalable_only_if_its_examples_stay_apart(describe, shape, build, batching):
    sketch = Sketch(shape)
    assert tuple(describe(sketch, build(sketch)).source.smallest(0)[1].as_dict().values()) == batching


def spoil(kind, folder):
    sketch, output = small_classifier()
    external = {"save_as_external_data": True, "location": "weights.bin"} if "external" in kind else {}
    if kind == "too small":
        sketch.shape = [1, 3, 100, 100]
    file = sketch.save(output, folder / "model.onnx", **external)
    np.save(folder / "in.npy", np.zeros((2, 224, 224, 3) if kind == "input shape" else (2, *sketch.shape[1:])))
    np.save(folder / "out.npy", np.zeros((2, 7 if kind == "expected shape" else 10)))
    target = folder / ("weights.bin" if external else "in.npy" if kind == "input text" else "model.onnx")
    if kind in ("cut", "cut external"):
        target.write_bytes(target.read_bytes()[:5000])
    elif kind in ("text", "empty", "input text"):
        target.write_text("" if kind == "empty" else "<html>Not found</html>")
    elif kind == "missing external":
        target.unlink()
    other = Sketch([1, 5])
    reference = other.save(other.Relu("x"), folder / "other.onnx") if kind == "other original" else None
    data = {} if reference else {"input": folder / "in.npy", "expected": folder / "out.npy"}
    return ModelSpec(name="onnx", path=file, reference=reference, **data)


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("cut", "cut short or damaged"),
        ("text", "is not an ONNX model"),
        ("empty", "is not an ONNX model"),
        ("missing external", r"weights\.bin, which can't be read"),
        ("cut external", r"weights\.bin is cut short"),
        ("input shape", r"has the shape \[2, 224, 224, 3\], which doesn't fit: the model takes x \[1, 3, 224, 224\]"),
        ("input text", "not one whole array"),
        ("expected shape", "has 7 values for each example"),
        ("other original", r"takes x \[batch, 5\].*Give the file that this one was made from"),
    ],
)
def test_a_bad_file_gets_one_clear_message(tmp_path, kind, words):
    with pytest.raises(UsageError, match=words):
        described(spoil(kind, tmp_path))


def test_sizes_that_the_graph_cannot_take_are_refused(describe):
    sketch = Sketch(["n", "features"])
    with pytest.raises(UsageError, match=r"can't take an input of the shape x \[1, 4\].*takes 3 features"):
        describe(sketch, sketch.MatMul("x", sketch.drawn(3, 2)), dims={"features": 4})


def test_an_input_that_numpy_cannot_hold_is_named(tmp_path):
    model = (sketch := Sketch([1, 3])).model(sketch.Relu("x"))
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.BFLOAT16
    onnx.save(model, tmp_path / "a.onnx")
    with pytest.raises(UsageError, match="BFLOAT16"):
        described(ModelSpec(name="onnx", path=tmp_path / "a.onnx"))


def test_external_data_counts_towards_the_models_identity(tmp_path):
    spec = spoil("sound external", tmp_path)
    before = described(spec)
    with (tmp_path / "weights.bin").open("r+b") as weights:
        weights.write(b"\0\0\0\0")
    assert (before.source_format, before.parameter_count) == ("onnx", 772 + 1970)
    assert described(spec).sha256 != before.sha256
