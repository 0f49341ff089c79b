import numpy as np
import pytest

from harness.models.precision import rounded
from tests.calls import BRIEF, write


def test_rounding_agrees_with_the_types_own():
    import ml_dtypes

    values = np.random.default_rng(0).standard_normal(10_000).astype(np.float32) * 1e3
    assert np.array_equal(rounded(values, "bfloat16"), values.astype(ml_dtypes.bfloat16).astype(np.float64))
    # TF32 has float16's digits, and float32's range.
    assert np.array_equal(rounded(values * 2.0**40, "tf32"), values.astype(np.float16).astype(np.float64) * 2.0**40)


@pytest.mark.thorough
def test_a_dtype_of_the_users_own_that_mixes_precisions(harness, tmp_path):
    write(tmp_path / "conf/dtype/amp.yaml", "name: bfloat16\nmixed: true\ngradient_tolerance: 0.2\n")
    job = "-cd", "conf", "model=tiny_transformer", "workload=forward_backward", "dtype=amp,bf16", *BRIEF
    mixed, pure, refused, _ = harness("framework=torch,jax", *job).records
    for record in (mixed, pure):
        assert (record["correctness"]["passed"], record["effective"]["dtype"]) == (True, "bfloat16"), record["reason"]
    assert (mixed["request"]["params"]["dtype.mixed"], mixed["correctness"]["gradients"]["tolerance"]) == (True, 0.2)
    assert "dtype.mixed" not in pure["request"]["params"]
    assert mixed["correctness"]["output_sha256"] != pure["correctness"]["output_sha256"]
    assert "JAX has no mixed precision" in refused["reason"]


@pytest.mark.parametrize("name", ["float32", "tf32"])
def test_mixed_goes_only_to_half_precisions(points, name):
    wide, half = points(f"dtype={name},float16", "dtype.mixed=true")
    assert (wide.spec.dtype.mixed, half.spec.dtype.mixed) == (None, True)
